//! Host: a call's checked way from the domain's descriptor numbers to the process's descriptors.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::sync::{Arc, MutexGuard};

use crate::files::{Descriptor, Slot};
use crate::instance::Resources;
use crate::task::{Call, Reply, Stop};

pub const BAD_DESCRIPTOR: Stop = Stop::Errno(libc::EBADF);

impl Call<'_> {
    /// Checks that the domain may use `fd`, and keeps it open for this call. A number gives the same
    /// descriptor all through a call, whatever another thread puts there.
    #[inline]
    pub fn hold(&mut self, fd: c_int) -> Result<Arc<Descriptor>, Stop> {
        match self.held.iter().find(|it| it.0 == fd && fd >= 0) {
            Some((_, descriptor)) => Ok(Arc::clone(descriptor)),
            None => self.hold_anew(fd),
        }
    }

    /// As [`Call::hold`], for one of many numbers, each of which the call uses once.
    pub fn hold_anew(&mut self, fd: c_int) -> Result<Arc<Descriptor>, Stop> {
        let slot = self.task.resources().descriptors.get(fd);
        let Slot { descriptor, .. } = slot
            .filter(|it| !(self.booting() && it.descriptor.is_hosts()))
            .ok_or(BAD_DESCRIPTOR)?;
        if descriptor.description.entropy {
            self.instance().process().entropy.note_device();
        }
        self.keep(fd, descriptor)
    }

    /// Call this before a write of `length` bytes to the descriptor that the call holds.
    #[inline]
    pub(super) fn check_capture(&self, length: usize) -> Result<(), Stop> {
        for (_, descriptor) in &self.held {
            if let Some(capture) = &descriptor.description.capture {
                capture.check_room(descriptor, length)?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, fd: c_int, descriptor: Arc<Descriptor>) -> Result<Arc<Descriptor>, Stop> {
        descriptor.check(self.space().caller.stretch())?;
        self.held.push((fd, Arc::clone(&descriptor)));
        Ok(descriptor)
    }

    /// As [`Call::hold`], for a change that the host would see on a shared descriptor.
    pub fn hold_own(&mut self, fd: c_int) -> Result<Arc<Descriptor>, Stop> {
        Some(self.hold(fd)?).filter(|descriptor| !descriptor.is_hosts()).ok_or(BAD_DESCRIPTOR)
    }

    /// As [`Call::hold`], for a call that moves the offset, or writes at another. To a domain, the
    /// host's standard streams are like pipes.
    pub fn hold_seekable(&mut self, fd: c_int) -> Result<Arc<Descriptor>, Stop> {
        Some(self.hold(fd)?)
            .filter(|it| !(it.description.hosts && it.description.stream))
            .ok_or(Stop::Errno(libc::ESPIPE))
    }

    /// Returns what the kernel gets for a descriptor that may be `AT_FDCWD`.
    pub fn hold_directory(&mut self, fd: c_int) -> Result<RawFd, Stop> {
        if fd != libc::AT_FDCWD {
            return if fd < 0 { Ok(fd) } else { Ok(self.hold(fd)?.number()) };
        }
        let directory = self.task.resources().settings.directory.clone();
        directory.map_or(Ok(fd), |it| Ok(self.keep(fd, it)?.number()))
    }

    /// Fails at the domain's own limit on descriptors. Call it before a step that has an effect.
    pub fn check_room(&self) -> Result<(), Stop> {
        let resources = self.task.resources();
        let bound = resources.settings.descriptor_bound();
        let has_room = bound == RawFd::MAX || resources.descriptors.first_free(0..bound).is_some();
        if has_room { Ok(()) } else { Err(Stop::Errno(libc::EMFILE)) }
    }

    /// Gives the domain a new descriptor, and returns its number.
    pub fn add(&self, descriptor: Descriptor, closes_on_exec: bool) -> Reply {
        self.add_from(0, descriptor, closes_on_exec)
    }

    /// As [`Call::add`], with a number from `lowest` on.
    pub fn add_from(&self, lowest: RawFd, descriptor: Descriptor, closes_on_exec: bool) -> Reply {
        let resources = self.task.resources();
        let numbers = lowest..resources.settings.descriptor_bound();
        let number = resources.descriptors.choose(descriptor.number(), numbers);
        let number = number.ok_or(Stop::Errno(libc::EMFILE))?;
        self.put(resources, number, descriptor, closes_on_exec).map(|_| number as usize)
    }

    /// Puts a new descriptor at `number`, and returns what was there.
    pub fn put(
        &self,
        mut resources: MutexGuard<'_, Resources>,
        number: RawFd,
        descriptor: Descriptor,
        closes_on_exec: bool,
    ) -> Result<Option<Slot>, Stop> {
        descriptor.note_intact(self.space().caller.stretch());
        let descriptor = Arc::new(descriptor);
        let slot = Slot { descriptor: Arc::clone(&descriptor), closes_on_exec };
        let old = resources.descriptors.insert(number, slot)?;
        drop(resources);
        if descriptor.description.signals.is_some() {
            self.instance().watch_signals(&descriptor);
        }
        Ok(old)
    }
}
