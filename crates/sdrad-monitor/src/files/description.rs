//! Host: what the monitor knows of an open file.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use sdrad_base::os::{self, FileId};
use sdrad_platform::runtime::fork;

use crate::files::Capture;

/// What duplicates of a descriptor have in common.
#[derive(Default)]
pub struct Description {
    /// The host uses it too, so its flags and its file must stay as they are.
    pub hosts: bool,
    /// It leads to the file behind one of the host's standard streams, which must not shrink.
    pub stream: bool,
    /// Set for a stream whose output the host takes.
    pub capture: Option<Capture>,
    /// It is `/dev/random` or `/dev/urandom`.
    pub entropy: bool,
    /// Set for what the domain takes for a `signalfd`.
    pub signals: Option<SignalReader>,
    /// Whether it is known to be an `epoll` instance, which may watch a `signalfd`.
    pub is_epoll: AtomicBool,
    /// Set for a file of `/proc` whose contents are the domain's own.
    pub view: Option<View>,
    /// Whether the domain has bound this socket.
    pub bound: AtomicBool,
    /// Whether it has gone through a Unix socket, whose queue may hold the last reference.
    pub passed: AtomicBool,
    /// Set for a regular file.
    pub file: Option<FileId>,
    /// The flags that it was opened with, if the domain opened it or was lent it.
    pub flags: Option<c_int>,
    /// Whether record locks have been taken through it.
    pub locked: AtomicBool,
    /// The process that opened it. A forked host shares the open file with that process.
    pub opener: libc::pid_t,
    /// How many descriptors of it a domain has.
    pub users: AtomicUsize,
}

impl Description {
    pub fn new(file: Option<FileId>, flags: Option<c_int>) -> Description {
        Description { file, flags, opener: fork::owner(), ..Description::default() }
    }

    pub fn of(status: &libc::stat, flags: Option<c_int>) -> Description {
        let entropy = status.st_mode & libc::S_IFMT == libc::S_IFCHR
            && [libc::makedev(1, 8), libc::makedev(1, 9)].contains(&status.st_rdev);
        let file = os::is_regular(status).then(|| FileId::of(status));
        let writes = flags.is_some_and(|flags| flags & libc::O_ACCMODE != libc::O_RDONLY);
        let is_it = |stream| os::status(stream).is_ok_and(|it| Some(FileId::of(&it)) == file);
        let stream = writes && file.is_some() && (0..=2).any(is_it);
        Description { entropy, stream, ..Description::new(file, flags) }
    }

    #[inline]
    pub fn may_lead_to_signals(&self) -> bool {
        self.signals.is_some() || self.is_epoll.load(Relaxed)
    }

    /// Whether somebody else is likely to lock the file at any moment.
    pub fn is_contended(&self) -> bool {
        self.locked.load(Relaxed)
            || self.flags.is_some_and(|flags| flags & libc::O_ACCMODE == libc::O_RDWR)
    }

    /// Whether its offset and locks matter to nobody any more.
    pub fn is_abandoned(&self) -> bool {
        self.users.load(SeqCst) == 0
            && self.flags.is_some()
            && !self.hosts
            && self.opener == os::pid()
    }
}

/// A file or folder of `/proc` that tells of the domain.
#[derive(Clone, Copy)]
pub enum View {
    Maps,
    Limits,
    /// Of the thread with this id.
    Status(c_int),
    /// Of the calling thread.
    Name,
    /// The folder with this name.
    Folder(&'static str),
}

/// The monitor answers the reads of a `signalfd`. The real descriptor only serves `poll`.
pub struct SignalReader {
    set: AtomicU64,
    /// Whether the domain has left out `O_NONBLOCK`. The real descriptor always has it.
    pub blocks: AtomicBool,
}

impl SignalReader {
    pub fn new(blocks: bool) -> SignalReader {
        SignalReader { set: 0.into(), blocks: blocks.into() }
    }

    pub fn set(&self) -> u64 {
        self.set.load(SeqCst)
    }

    pub fn change(&self, set: u64) {
        self.set.store(set, SeqCst);
    }
}
