//! Host: puts duplicates of the domain's descriptors into the crew's table, and takes over those that
//! the kernel has made there.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use sdrad_base::os::{self, Errno};

use super::channel::Channel;
use super::child::{Child, GONE};
use super::crew::Table;
use super::servant::{Order, order};
use super::space::ChildSpace;
use crate::guard::MemoryGuard;
use crate::seam::{Duplicate, OwnTable};

/// A descriptor in the crew's table, which is closed when this is dropped.
struct Granted {
    space: Weak<ChildSpace>,
    number: RawFd,
    generation: u64,
}

impl Granted {
    fn space(&self) -> Option<Arc<ChildSpace>> {
        self.space.upgrade().filter(|it| it.child.generation.load(Relaxed) == self.generation)
    }
}

impl Duplicate for Granted {
    fn is_open(&self) -> bool {
        self.space().is_some()
    }

    fn disown(&mut self) {
        self.space = Weak::new();
    }
}

impl Drop for Granted {
    fn drop(&mut self) {
        let Some(space) = self.space().filter(|it| it.child.is_ours()) else { return };
        let child = &space.child;
        // A child that kept the file could not be told from one that had closed it.
        let Ok(_guard) = MemoryGuard::host() else { return child.end() };
        if let Some(table) = &mut os::lock(&child.crew).table {
            let _ = child.carry_out(
                &child.steward,
                &[order(libc::SYS_close, &[self.number as usize])],
                &[],
            );
            table.open.remove(&self.number);
        }
    }
}

impl ChildSpace {
    fn granted(self: &Arc<Self>, number: RawFd) -> Box<dyn Duplicate> {
        let generation = self.child.generation.load(Relaxed);
        Box::new(Granted { space: Arc::downgrade(self), number, generation })
    }
}

/// A hostile thread could have a device write the pages of a direct read after they were frozen.
fn is_stream(fd: RawFd) -> bool {
    let kinds = [libc::S_IFSOCK, libc::S_IFIFO, libc::S_IFCHR];
    os::status(fd).is_ok_and(|it| kinds.contains(&(it.st_mode & libc::S_IFMT)))
}

/// Whether the receiver of each message is likely to learn the sender's process id.
fn names_sender(fd: RawFd) -> bool {
    match os::socket_option(fd, libc::SO_DOMAIN) {
        Ok(libc::AF_UNIX) => os::socket_option(fd, libc::SO_TYPE) != Ok(libc::SOCK_STREAM),
        family => family == Ok(libc::AF_NETLINK),
    }
}

impl OwnTable for Arc<ChildSpace> {
    fn grant(
        &self,
        _: &MemoryGuard,
        fd: RawFd,
        number: RawFd,
    ) -> Result<Box<dyn Duplicate>, Errno> {
        let child = &self.child;
        let mut crew = child.crew().map_err(|_| GONE)?;
        let table = crew.table.as_mut().ok_or(GONE)?;
        let is_fit = child.isolation.reaches_kernel
            || !names_sender(fd) && (!child.isolation.code.is_hardened() || is_stream(fd));
        if table.is_spoilt || table.open.contains(&number) || !is_fit || !child.has_hosts_ids() {
            return Err(Errno(libc::EBUSY));
        }
        let socket = table.socket.get().ok_or(Errno(libc::EBADF))?.as_raw_fd();
        let rights = [ControlMessage::ScmRights(&[fd])];
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        sendmsg::<()>(socket, &[IoSlice::new(&[])], &rights, flags, None)?;
        child.receive(table, number).inspect_err(|_| table.is_spoilt = true)?;
        table.open.insert(number);
        Ok(self.granted(number))
    }

    fn numbers(&self, _: &MemoryGuard) -> Result<Vec<RawFd>, Errno> {
        let mut crew = self.child.crew().map_err(|_| GONE)?;
        let table = crew.table.as_mut().ok_or(GONE)?;
        let highest = table.open.iter().rfind(|it| **it != table.inlet);
        // The kernel gives out the lowest free number, so a long gap ends the search.
        let mut end = highest.map_or(0, |it| *it as usize) + 32;
        loop {
            let mut open = self.child.open_numbers(end)?;
            open.retain(|it| *it != table.inlet);
            if open.last().is_none_or(|last| *last as usize + 16 < end) {
                table.open = open.iter().copied().chain([table.inlet]).collect();
                return Ok(open);
            }
            end *= 2;
        }
    }

    fn is_same(&self, fd: RawFd, number: RawFd) -> Result<bool, Errno> {
        const KCMP_FILE: usize = 0;
        // SAFETY: the call takes no pointer.
        let compare = |pid: c_int| unsafe {
            os::syscall(
                libc::SYS_kcmp,
                &[os::tid() as usize, pid as usize, KCMP_FILE, fd as usize, number as usize],
            )
        };
        match self.child.while_alive(compare).ok_or(GONE)? {
            Err(Errno(libc::EBADF)) => Ok(false),
            order => order.map(|it| it == 0),
        }
    }

    fn adopt(
        &self,
        _: &MemoryGuard,
        number: RawFd,
    ) -> Result<(OwnedFd, Box<dyn Duplicate>), Errno> {
        let mut crew = self.child.crew().map_err(|_| GONE)?;
        // No socket can carry an `io_uring`.
        // SAFETY: neither call takes a pointer, and each returns a new descriptor.
        let take = |pid: c_int| unsafe {
            let process = os::own(os::syscall(libc::SYS_pidfd_open, &[pid as usize])?);
            let arguments = [process.as_raw_fd() as usize, number as usize];
            os::syscall(libc::SYS_pidfd_getfd, &arguments).map(|fd| os::own(fd))
        };
        let fd = self.child.while_alive(take).ok_or(GONE)??;
        crew.table.as_mut().ok_or(GONE)?.open.insert(number);
        Ok((fd, self.granted(number)))
    }
}

impl Child {
    /// Has the steward take a descriptor from its socket, and move it to `number`.
    fn receive(&self, table: &Table, number: RawFd) -> Result<(), Errno> {
        const HEADER: usize = size_of::<libc::msghdr>();
        let (reply, room) = (&self.steward.reply, size_of::<libc::cmsghdr>() + size_of::<c_int>());
        let control = reply.scratch() + HEADER;
        // A `msghdr` with only control data, and that data, whose last word will hold the descriptor.
        reply.stage(&[0, 0, 0, 0, control as u64, room as u64, 0, 0, 0, u64::MAX]);
        let arguments = [table.inlet as usize, reply.scratch(), libc::MSG_DONTWAIT as usize];
        self.carry_out(&self.steward, &[order(libc::SYS_recvmsg, &arguments)], &[])?;
        let landed = match self.isolation.code.is_hardened() {
            // Its threads could change the message, but can open nothing.
            true => (0..).find(|it| !table.open.contains(it)),
            false => reply.unstage::<10>().last().map(|it| *it as RawFd).filter(|it| *it >= 0),
        };
        let (landed, number) = (landed.ok_or(Errno(libc::EMFILE))? as usize, number as usize);
        let moves: &[Order] = match landed == number {
            true => &[order(libc::SYS_fcntl, &[landed, libc::F_GETFD as usize])],
            false => &[order(libc::SYS_dup3, &[landed, number]), order(libc::SYS_close, &[landed])],
        };
        self.carry_out(&self.steward, moves, &[]).map(drop).inspect_err(|_| {
            let _ = self.carry_out(&self.steward, &[order(libc::SYS_close, &[landed])], &[]);
        })
    }

    /// The crew's descriptors below `end`. The domain's threads can change the answer.
    pub(super) fn open_numbers(&self, end: usize) -> Result<Vec<RawFd>, Errno> {
        const STEP: usize = 64;
        const NO_TIME: [u64; 2] = [0; 2];
        const _: () = assert!(STEP * size_of::<libc::pollfd>() <= Channel::SCRATCH);
        let (reply, mut open) = (&self.steward.reply, Vec::new());
        for first in (0..end as u64).step_by(STEP) {
            // Each is a `pollfd` that asks for no event.
            reply.stage(&std::array::from_fn::<u64, STEP, _>(|index| first + index as u64));
            let poll = order(libc::SYS_ppoll, &[reply.scratch(), STEP, self.steward.data()]);
            self.carry_out(&self.steward, &[poll], &NO_TIME)?;
            let is_open = |entry: &u64| (entry >> 48) as i16 & libc::POLLNVAL == 0;
            open.extend(reply.unstage::<STEP>().into_iter().filter(is_open).map(|it| it as RawFd));
        }
        Ok(open)
    }
}
