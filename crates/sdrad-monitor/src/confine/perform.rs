//! Host: makes a program's call that has passed its check, on copies of all that its row describes.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int};
use std::os::fd::{OwnedFd, RawFd};

use libc::AT_FDCWD;
use sdrad_abi::syscalls::{Arg, CREATES, Class, WAITS};
use sdrad_base::os::{self, Errno};

use super::answer::Outcome;
use super::call::ProgramCall;
use super::ways::F_SETOWN_EX;
use crate::authorise::{self, Asker, through};
use crate::task::{INVALID, Stop};

/// The kernel takes no longer value of an attribute, and has no longer list of them.
const MAX_BYTES: usize = 64 << 10;

/// A buffer that the kernel fills, for this address of the program's.
struct Output {
    address: usize,
    bytes: Vec<u8>,
    /// Whether the call's result is its length.
    is_counted: bool,
}

pub fn perform(call: &mut ProgramCall<'_, '_>) -> Result<Outcome, Stop> {
    if let Some(text) = own_link(call) {
        let text = &text[..text.len().min(call.args[3])];
        return Ok(call.thread.write(call.args[2], text).map(|()| Outcome::Value(text.len()))?);
    }
    let (row, mut outputs) = (call.row, Vec::new());
    anchor_paths(call)?;
    let mut args = call.args;
    for (index, arg) in row.args.iter().enumerate() {
        let address = args[index];
        let mut input = |length: usize| -> Result<usize, Stop> {
            let bytes = call.bytes(address, length)?;
            call.substitute(index, bytes, None);
            Ok(call.args[index])
        };
        let mut output = |length: usize, is_counted: bool| {
            outputs.push(Output { address, bytes: vec![0; length], is_counted });
            outputs.last_mut().map_or(0, |it| os::address_of_mut(&mut *it.bytes))
        };
        args[index] = match *arg {
            Arg::Int | Arg::Mode => address,
            _ if arg.may_point() && address == 0 => 0,
            Arg::In(length) => input(length)?,
            Arg::InBytes if args[index + 1] > MAX_BYTES => return Err(Stop::Errno(libc::E2BIG)),
            Arg::InBytes => input(args[index + 1])?,
            Arg::Ptr if row.number == libc::SYS_mq_open => input(size_of::<libc::mq_attr>())?,
            Arg::Out(length) => output(length, false),
            Arg::OutBytes(at) => {
                args[at] = args[at].min(MAX_BYTES);
                output(args[at], true)
            }
            _ if call.substitute_at(index).is_some() => address,
            Arg::Dir if address as c_int == AT_FDCWD => address,
            _ if *arg == Arg::Dir || arg.is_descriptor() => {
                call.hold(address as c_int)?.number as usize
            }
            _ => return Err(INVALID),
        };
    }
    if matches!(row.class, Class::Make(_) | Class::Bind) || row.has(CREATES) {
        call.take_umask()?;
    }
    // SAFETY: each pointer is null, or leads to a copy of the size that the row or the next argument gives.
    let make = || unsafe { os::syscall(row.number, &args) };
    let waits = row.has(WAITS) && os::flags(args[0] as RawFd)? & libc::O_NONBLOCK == 0;
    let value = if waits {
        call.servant.wait(call.thread, make)?
    } else if row.number == libc::SYS_readlinkat {
        call.with_own_rights(args[0] as RawFd, make)?
    } else {
        make().map_err(|it| Stop::Errno(it.0))?
    };
    for Output { address, bytes, is_counted } in outputs {
        call.thread.write(
            address,
            &bytes[..if is_counted { value.min(bytes.len()) } else { bytes.len() }],
        )?;
    }
    if !row.has(CREATES) {
        return Ok(Outcome::Value(value));
    }
    let closes_on_exec =
        row.number != libc::SYS_memfd_create || args[1] as u32 & libc::MFD_CLOEXEC != 0;
    // SAFETY: the kernel has just made it.
    Ok(Outcome::Descriptor(unsafe { os::own(value) }, closes_on_exec))
}

/// The text of `/proc/self` or its kin, if the call reads such a link.
fn own_link(call: &ProgramCall<'_, '_>) -> Option<Vec<u8>> {
    call.substitute_at(0).filter(|_| call.number() == libc::SYS_readlinkat)?;
    let path = authorise::real_path(call.int(0)).ok()??;
    call.view().own_link(path.strip_prefix("/proc").ok()?.as_os_str().as_encoded_bytes())
}

/// Copies each string. A path that is still relative has had a rule for the whole call, and starts in the
/// program's directory.
fn anchor_paths(call: &mut ProgramCall<'_, '_>) -> Result<(), Stop> {
    let row = call.row;
    for index in (0..row.args.len()).filter(|index| row.args[*index] == Arg::Text) {
        if call.args[index] == 0 {
            continue;
        }
        let mut text = call.text(index)?;
        if row.class.may_have_path_at(index)
            && text.as_bytes().first().is_some_and(|it| *it != b'/')
        {
            let has_directory = index > 0 && row.args[index - 1] == Arg::Dir;
            let directory =
                call.hold_directory(if has_directory { call.int(index - 1) } else { AT_FDCWD })?;
            let whole = [through(&directory).as_bytes(), b"/", text.as_bytes()].concat();
            text = CString::new(whole).map_err(|_| INVALID)?;
        }
        call.substitute_text(index, text, None);
    }
    Ok(())
}

/// Sends `data` with `control`, to `name` unless that is empty.
pub fn send(
    socket: RawFd,
    name: &[u8],
    data: &[u8],
    control: &[u8],
    flags: usize,
) -> Result<usize, Errno> {
    let place =
        |bytes: &[u8]| [if bytes.is_empty() { 0 } else { os::address_of(bytes) }, bytes.len()];
    let buffer = place(data);
    let header = [place(name), [os::address_of(&buffer), 1], place(control), [0; 2]];
    // SAFETY: the words are a `msghdr`, whose pointers lead to the slices. The kernel only reads those.
    unsafe { os::syscall(libc::SYS_sendmsg, &[socket as usize, os::address_of(&header), flags]) }
}

/// `openat`, where the supervisor takes no terminal and passes no descriptor on.
pub fn open(directory: RawFd, path: &CStr, flags: c_int, mode: usize) -> Result<OwnedFd, Errno> {
    let flags = (flags | libc::O_NOCTTY | libc::O_CLOEXEC) as usize;
    // SAFETY: the kernel only reads the path, and returns a new descriptor.
    unsafe {
        os::syscall(libc::SYS_openat, &[directory as usize, os::address_of(path), flags, mode])
            .map(|fd| os::own(fd))
    }
}

/// `owner` is an `f_owner_ex`.
pub fn set_owner(fd: RawFd, owner: [c_int; 2]) -> Result<usize, Errno> {
    // SAFETY: the kernel only reads the owner.
    unsafe {
        os::syscall(libc::SYS_fcntl, &[fd as usize, F_SETOWN_EX as usize, os::address_of(&owner)])
    }
}
