//! Host: descriptors that the runtime keeps while the host's own code runs.
//!
//! A daemon closes descriptors that it does not know, and the kernel then gives their numbers to
//! other files. So the runtime checks that a number is still its own before it uses or closes it.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::File;
use std::mem;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use crate::error::Error;
use crate::os::{self, FileId, ForkLock, Rank};

/// For each kept number, the flag that tells its keeper that the runtime has got it again.
static NUMBERS: Mutex<BTreeMap<RawFd, Arc<AtomicBool>>> = Mutex::new(BTreeMap::new());
/// Held around each use of `NUMBERS`, as in [`crate::reserved`].
static IN_USE: ForkLock<()> = ForkLock::new(Rank::KeptDescriptors, ());

/// `F_SETSIG` keeps this with the open file, where it means what the default of 0 does. Unlike an
/// inode, it tells the runtime's epoll or `/dev/null` from the host's.
const TAG: c_int = libc::SIGIO;

enum Mark {
    Tag,
    File(Option<FileId>),
}

pub struct Kept {
    /// `None` only once the descriptor has been taken out.
    file: Option<File>,
    mark: Mark,
    lost: Arc<AtomicBool>,
}

fn identify(number: RawFd) -> Option<FileId> {
    os::status(number).ok().map(|status| FileId::of(&status))
}

/// Tells any keeper of `number` that it has a new one. Only a peer calls it from outside this module.
pub fn forget(number: RawFd) {
    let mut numbers = os::lock(&NUMBERS);
    numbers.remove(&number).inspect(|earlier| earlier.store(true, SeqCst));
}

impl Kept {
    pub fn new(fd: OwnedFd) -> Kept {
        Kept::with(fd, |number| os::set_io_signal(number, TAG).is_ok())
    }

    /// For an open file that others use too, and that must therefore stay as it is.
    pub fn shared(fd: OwnedFd) -> Kept {
        Kept::with(fd, |_| false)
    }

    fn with(fd: OwnedFd, tag: impl FnOnce(RawFd) -> bool) -> Kept {
        let (number, lost) = (fd.as_raw_fd(), Arc::new(AtomicBool::new(false)));
        // Before the tag, which an earlier keeper of the number would take for its own.
        let in_use = IN_USE.lock();
        forget(number);
        sdrad_sys::sdrad_peers_ask(sdrad_sys::layout::PEER_FORGET, number as u64, 0);
        os::lock(&NUMBERS).insert(number, Arc::clone(&lost));
        drop(in_use);
        let mark = if tag(number) { Mark::Tag } else { Mark::File(identify(number)) };
        Kept { file: Some(fd.into()), mark, lost }
    }

    /// The descriptor's number, whether or not it is still the runtime's.
    pub fn number(&self) -> RawFd {
        self.file.as_ref().map_or(-1, File::as_raw_fd)
    }

    /// `None` if the host has closed the descriptor.
    pub fn get(&self) -> Option<&File> {
        let is_marked = match self.mark {
            Mark::Tag => os::io_signal(self.number()) == Ok(TAG),
            Mark::File(id) => identify(self.number()) == id,
        };
        self.file.as_ref().filter(|_| is_marked && !self.lost.load(SeqCst))
    }

    /// Stops keeping the number, with no check.
    pub fn into_inner(mut self) -> Option<File> {
        self.release()
    }

    fn release(&mut self) -> Option<File> {
        let (_in_use, mut numbers) = (IN_USE.lock(), os::lock(&NUMBERS));
        if !self.lost.swap(true, SeqCst) {
            numbers.remove(&self.number());
        }
        self.file.take()
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if self.file.is_some() && self.get().is_some() {
            drop(self.release());
        } else {
            mem::forget(self.release());
        }
    }
}

/// The error for a descriptor that [`Kept::get`] has found closed. `what` names its purpose.
pub fn closed_by_host(what: &str) -> Error {
    Error::stale(format!("the host has closed the descriptor of {what}"))
        .help("close unknown descriptors, as a daemon does, before using any domain")
}
