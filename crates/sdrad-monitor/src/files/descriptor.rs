//! Host: one descriptor of a domain.

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use sdrad_base::Error;
use sdrad_base::kept::{self, Kept};
use sdrad_base::os::{self, Errno, FileId};

use crate::files::Description;
use crate::files::deferred::{self, Deferred};

pub struct Descriptor {
    number: RawFd,
    /// `None` for a descriptor that the host owns.
    owned: Option<Kept>,
    /// Whether the domain was given it, and did not open it.
    is_given: bool,
    /// The last stretch of a call in which the number was found to be intact.
    checked_in: AtomicU64,
    /// Whether the caller's system call cache has held it while there were other threads.
    pub was_cached: AtomicBool,
    pub description: Arc<Description>,
}

impl Descriptor {
    pub fn new(fd: OwnedFd, description: impl Into<Arc<Description>>) -> Descriptor {
        let description: Arc<Description> = description.into();
        let is_shared = description.hosts || description.passed.load(SeqCst);
        Descriptor::keeping(if is_shared { Kept::shared(fd) } else { Kept::new(fd) }, description)
    }

    /// Takes over a new descriptor of any kind. `passed` says that it came through a Unix socket.
    pub fn adopt(fd: OwnedFd, passed: bool) -> Descriptor {
        os::set_close_on_exec(&fd);
        let description = os::status(fd.as_raw_fd()).ok().map(|it| Description::of(&it, None));
        Descriptor::new(
            fd,
            Description { passed: passed.into(), ..description.unwrap_or_default() },
        )
    }

    /// A duplicate, which may be one whose `close` was deferred.
    pub fn duplicate(&self) -> Result<Descriptor, Errno> {
        match deferred::take(|it| Arc::ptr_eq(it, &self.description)) {
            Some(deferred) => Ok(Descriptor::revive(deferred)),
            None => {
                Ok(Descriptor::new(os::duplicate(self.number, 0)?, Arc::clone(&self.description)))
            }
        }
    }

    /// Takes a deferred descriptor that is as good as a new one opened with `flags`.
    pub fn reuse(file: FileId, flags: c_int) -> Option<Descriptor> {
        let descriptor = Descriptor::revive(deferred::take(|it| {
            (it.file, it.flags) == (Some(file), Some(flags)) && it.is_abandoned()
        })?);
        os::rewind(descriptor.number)
            .and_then(|()| os::set_flags(descriptor.number, flags))
            .ok()?;
        Some(descriptor)
    }

    fn revive(Deferred { fd, description }: Deferred) -> Descriptor {
        Descriptor::keeping(fd, description)
    }

    fn keeping(kept: Kept, description: Arc<Description>) -> Descriptor {
        description.users.fetch_add(1, SeqCst);
        Descriptor {
            number: kept.number(),
            owned: Some(kept),
            is_given: false,
            was_cached: false.into(),
            checked_in: 0.into(),
            description,
        }
    }

    pub(super) fn of_host(number: RawFd, description: Description) -> Arc<Descriptor> {
        let description = Arc::new(Description { hosts: true, ..description });
        Arc::new(Descriptor {
            number,
            owned: None,
            is_given: true,
            was_cached: false.into(),
            checked_in: 0.into(),
            description,
        })
    }

    /// One of the host's, which stays open for as long as the domain may use it.
    pub(super) fn borrow(number: RawFd) -> Arc<Descriptor> {
        // Closing a duplicate must not drop the host's record locks, so note the file.
        let flags = os::flags(number).ok();
        let plain = os::status(number).map(|it| Description::of(&it, flags)).unwrap_or_default();
        let stream = plain.stream || number <= 2;
        Descriptor::of_host(number, Description { stream, users: 1.into(), ..plain })
    }

    /// A duplicate of one of the host's, which the host may close at any time.
    pub fn loan(number: RawFd) -> Result<Arc<Descriptor>, Errno> {
        Ok(Descriptor::borrow(number).duplicate()?.given())
    }

    pub(super) fn given(mut self) -> Arc<Descriptor> {
        self.is_given = true;
        Arc::new(self)
    }

    pub fn is_given(&self) -> bool {
        self.is_given
    }

    /// Whether it is the host's, and yet a duplicate that the runtime owns.
    pub fn is_loan(&self) -> bool {
        self.is_hosts() && self.owned.is_some()
    }

    pub fn is_intact(&self) -> bool {
        self.owned.as_ref().is_none_or(|kept| kept.get().is_some())
    }

    /// Fails if the host has closed it. One check serves for all of a `ThreadControl::stretch`.
    pub fn check(&self, stretch: Option<u64>) -> Result<(), Error> {
        if stretch != Some(self.checked_in.load(Relaxed)) && !self.is_intact() {
            return Err(kept::closed_by_host("a file that the domain had open"));
        }
        self.note_intact(stretch);
        Ok(())
    }

    pub fn note_intact(&self, stretch: Option<u64>) {
        self.checked_in.store(stretch.unwrap_or(0), Relaxed);
    }

    pub fn number(&self) -> RawFd {
        self.number
    }

    pub fn file(&self) -> Option<&File> {
        self.owned.as_ref()?.get()
    }

    pub fn is_hosts(&self) -> bool {
        self.description.hosts
    }

    /// Whether its reads and writes return without waiting for anybody, until the domain changes its flags.
    pub fn never_waits(&self) -> bool {
        const NULL_AND_ZERO: [libc::dev_t; 2] = [libc::makedev(1, 3), libc::makedev(1, 5)];
        if self.description.file.is_some() {
            return os::is_stored_locally(self.number);
        }
        let Ok(status) = os::status(self.number) else { return false };
        match status.st_mode & libc::S_IFMT {
            libc::S_IFCHR => NULL_AND_ZERO.contains(&status.st_rdev),
            // Others may change the flags of a shared one.
            _ if self.is_hosts() || self.description.passed.load(SeqCst) => false,
            libc::S_IFBLK => false,
            _ => os::flags(self.number).is_ok_and(|it| it & libc::O_NONBLOCK != 0),
        }
    }

    /// Turns off `SO_LINGER` on a socket that was passed. If a queue held the last reference,
    /// closing that queue at a reset would block, out of reach of the timeout.
    fn prepare_to_close(&self) {
        if self.description.passed.load(SeqCst) && self.is_intact() && os::lingers(self.number) {
            os::stop_lingering(self.number);
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.description.users.fetch_sub(1, SeqCst);
        if self.owned.is_some() {
            self.prepare_to_close();
        }
        if let Some(kept) = self.owned.take().filter(|_| self.description.file.is_some()) {
            deferred::close(kept, &self.description);
        }
    }
}
