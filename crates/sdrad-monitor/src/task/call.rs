//! Host: the monitor's copy of one system call, and its checked ways into the domain's memory.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_int};
use std::ops::{Deref, DerefMut};
use std::slice;
use std::sync::Arc;

use sdrad_abi::syscalls::{Row, SOCKET_ADDRESS};
use sdrad_base::os::{self, page_size};
use sdrad_base::{Error, ErrorKind};
use sdrad_platform::{MemoryGuard, Plain, Space};

use crate::files::Descriptor;
use crate::instance::Instance;
use crate::task::{Arguments, FAULT, INVALID, Phase, Stop, Task};
use crate::vm::Memory;

const MAX_COPIED: usize = 256 << 20;

pub struct Call<'a> {
    pub task: &'a mut Task,
    pub guard: &'a MemoryGuard,
    arguments: Arguments,
    /// Whether its handler must ask the policy about each path and address that it finds.
    pub is_restricted: bool,
    /// Descriptors in use, with the domain's numbers. They stay open, so that their real numbers
    /// cannot pass to the host, even if another thread of the domain closes them.
    pub(super) held: Vec<(c_int, Arc<Descriptor>)>,
    /// What the kernel gets in place of buffers in the host. See [`Call::steady_source`].
    copies: RefCell<Vec<Vec<u8>>>,
    /// Whether one of its buffers is in the host.
    pub(super) reads_host: Cell<bool>,
    /// The start and end of the last buffer that it was allowed to write.
    pub(super) last_target: Cell<[usize; 2]>,
    /// Whether it may write a data domain.
    pub(super) writes_data: Cell<bool>,
    /// Whether it may write a buffer that the host shares.
    pub(super) writes_buffer: Cell<bool>,
}

impl Deref for Call<'_> {
    type Target = Arguments;

    #[inline]
    fn deref(&self) -> &Arguments {
        &self.arguments
    }
}

impl DerefMut for Call<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Arguments {
        &mut self.arguments
    }
}

impl<'a> Call<'a> {
    /// Copies the arguments of the call at which `task` has stopped.
    #[inline]
    pub fn copy(task: &'a mut Task, guard: &'a MemoryGuard, row: &'static Row) -> Call<'a> {
        let registers = &task.cpu.registers;
        let count = row.arity(|index| registers.syscall_argument(index) as c_int);
        let args =
            std::array::from_fn(
                |index| if index < count { registers.syscall_argument(index) } else { 0 },
            );
        let (held, reads_host, last_target, writes_data, writes_buffer) = Default::default();
        Call {
            task,
            guard,
            arguments: Arguments::new(row, args),
            is_restricted: false,
            held,
            copies: RefCell::default(),
            reads_host,
            last_target,
            writes_data,
            writes_buffer,
        }
    }

    #[inline]
    pub fn instance(&self) -> &Instance {
        &self.task.instance
    }

    #[inline]
    pub fn space(&self) -> &Space {
        self.instance().space()
    }

    #[inline]
    pub fn memory(&self) -> Memory<'_> {
        self.instance().vm.memory(self.guard)
    }

    #[inline]
    pub fn booting(&self) -> bool {
        self.task.phase == Phase::Boot
    }

    /// Checks that the domain may read a buffer: its own memory, a visible ancestor's or the
    /// host's.
    #[inline]
    pub fn source(&self, address: usize, length: usize) -> Result<(), Stop> {
        let (range, space) = (os::span(address, length), self.space());
        if length == 0 || address == 0 || space.arena.owns(&range) {
            return Ok(());
        }
        if !space.visibility.may_read(&range) {
            return Err(FAULT);
        }
        // An ancestor outlasts the call, so its addresses stay its own.
        if space.visibility.ancestor_at(&range).is_none() {
            self.reads_host.set(true);
        }
        Ok(())
    }

    /// Whether a hostile domain's call at `address` must get a copy. By the time that the kernel reads
    /// a host address, it could be another domain's, and no key would stop that.
    #[inline]
    pub(super) fn needs_copy(&self, address: usize) -> bool {
        let (space, byte) = (self.space(), os::span(address, 1));
        !space.features.confines_kernel
            && space.isolation.code.is_hardened()
            && address != 0
            && !space.arena.owns(&byte)
            && space.visibility.ancestor_at(&byte).is_none()
    }

    /// Keeps `bytes` until the call ends, and returns their address.
    pub(super) fn keep_copy(&self, bytes: Vec<u8>) -> usize {
        let address = os::address_of(&*bytes);
        self.copies.borrow_mut().push(bytes);
        address
    }

    /// As [`Call::source`], and returns the address that the kernel is to get.
    #[inline]
    pub fn steady_source(&self, address: usize, length: usize) -> Result<usize, Stop> {
        self.source(address, length)?;
        if !self.needs_copy(address) {
            return Ok(address);
        }
        if self.copies.borrow().iter().map(Vec::len).fold(length, usize::saturating_add)
            > MAX_COPIED
        {
            let what =
                "a hardened domain gave the kernel over 256 MiB of the host's memory at once";
            return Err(Error::new(ErrorKind::ResourceLimit, what)
                .help("write it in parts")
                .into());
        }
        self.read_many(address, length).map(|bytes| self.keep_copy(bytes))
    }

    /// Checks that the domain may write a buffer, and lets the kernel do so.
    /// Null passes, because it often means "no buffer" and is never mapped.
    pub fn target(&self, address: usize, length: usize) -> Result<(), Stop> {
        let range = os::span(address, length);
        if length == 0 || address == 0 {
            return Ok(());
        }
        if !self.space().arena.owns(&range) {
            return Err(FAULT);
        }
        if !os::overlap(&range, &self.space().arena.buffers).is_empty() {
            self.writes_buffer.set(true);
        }
        let mut memory = self.memory();
        memory.warm(&range)?;
        match memory.may_become_data(&range) {
            true => self.writes_data.set(true),
            false => self.last_target.set([range.start, range.end]),
        }
        Ok(())
    }

    pub fn read_into<T: Plain>(&self, address: usize, values: &mut [T]) -> Result<(), Stop> {
        self.source(address, size_of_val(values))?;
        // Another domain may have been given the addresses meanwhile.
        if self.guard.read_into(address, values) {
            self.source(address, size_of_val(values))
        } else {
            Err(FAULT)
        }
    }

    /// Reads `count` values. The caller bounds `count`.
    pub fn read_many<T: Plain>(&self, address: usize, count: usize) -> Result<Vec<T>, Stop> {
        let mut values = vec![T::zeroed(); count];
        self.read_into(address, &mut values).map(|()| values)
    }

    pub fn read<T: Plain>(&self, address: usize) -> Result<T, Stop> {
        let mut value = T::zeroed();
        self.read_into(address, slice::from_mut(&mut value)).map(|()| value)
    }

    /// Reads a C string of under `limit` bytes, or fails with the errno `too_long`.
    pub fn read_string(
        &self,
        address: usize,
        limit: usize,
        too_long: c_int,
    ) -> Result<CString, Stop> {
        let mut bytes = Vec::new();
        while bytes.len() < limit {
            // The string may end just before an unmapped page.
            let at = address.wrapping_add(bytes.len());
            let chunk: Vec<u8> = self.read_many(
                at,
                (page_size() - at % page_size()).min(bytes.len().max(256)).min(limit - bytes.len()),
            )?;
            bytes.extend(chunk.iter().take_while(|&&byte| byte != 0));
            if chunk.contains(&0) {
                return CString::new(bytes).map_err(|_| FAULT);
            }
        }
        Err(Stop::Errno(too_long))
    }

    /// The string that an argument points to.
    pub fn text(&self, index: usize) -> Result<CString, Stop> {
        match self.substitute_at(index) {
            Some(bytes) => CStr::from_bytes_with_nul(bytes).map(CStr::to_owned).map_err(|_| FAULT),
            None => self.read_string(self.args[index], libc::PATH_MAX as usize, libc::ENAMETOOLONG),
        }
    }

    /// The socket address that an argument points to. The next one is its length.
    pub fn address(&self, index: usize) -> Result<Vec<u8>, Stop> {
        match (self.substitute_at(index), self.int(index + 1) as usize) {
            (Some(bytes), _) => Ok(bytes.to_vec()),
            _ if self.args[index] == 0 => Ok(Vec::new()),
            (None, length @ ..=SOCKET_ADDRESS) => self.read_many(self.args[index], length),
            _ => Err(INVALID),
        }
    }

    /// Copies an array of `iovec`s, so that no other thread can change it, and checks each buffer.
    pub fn buffers(
        &self,
        address: usize,
        count: usize,
        are_written: bool,
    ) -> Result<Vec<[usize; 2]>, Stop> {
        if count > libc::UIO_MAXIOV as usize {
            return Err(INVALID);
        }
        let buffers: Vec<[usize; 2]> = self.read_many(address, count)?;
        for &[address, length] in &buffers {
            if are_written { self.target(address, length)? } else { self.source(address, length)? }
        }
        Ok(buffers)
    }

    /// As [`Call::buffers`], for the kernel.
    pub(super) fn steady_buffers(
        &self,
        address: usize,
        count: usize,
        are_written: bool,
    ) -> Result<Vec<[usize; 2]>, Stop> {
        let mut buffers = self.buffers(address, count, are_written)?;
        for [address, length] in
            buffers.iter_mut().filter(|it| !are_written && self.needs_copy(it[0]))
        {
            *address = self.steady_source(*address, *length)?;
        }
        Ok(buffers)
    }

    pub fn write_many<T: Plain>(&self, address: usize, values: &[T]) -> Result<(), Stop> {
        if values.is_empty() {
            return Ok(());
        }
        self.target(address, size_of_val(values))?;
        if address != 0 && self.space().write(self.guard, address, values) {
            Ok(())
        } else {
            Err(FAULT)
        }
    }

    /// Reads a value. `None` for a null pointer.
    pub fn read_optional<T: Plain>(&self, address: usize) -> Result<Option<T>, Stop> {
        (address != 0).then(|| self.read(address)).transpose()
    }

    pub fn write<T: Plain>(&self, address: usize, value: T) -> Result<(), Stop> {
        self.write_many(address, &[value])
    }

    /// Writes a value, unless the pointer is null.
    pub fn write_optional<T: Plain>(&self, address: usize, value: T) -> Result<(), Stop> {
        if address == 0 { Ok(()) } else { self.write(address, value) }
    }

    /// `mode` without the bits in the domain's umask.
    pub fn apply_umask(&self, mode: usize) -> usize {
        mode & !self.task.resources().settings.umask.unwrap_or(0)
    }
}
