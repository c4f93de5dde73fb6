//! Host: the descriptors and buffers with which the gate may repeat a system call by itself.

use std::ops::Range;
use std::os::fd::RawFd;

use sdrad_base::os;
use sdrad_sys::RawSyscallCache;

use crate::interrupt::ThreadControl;

pub struct SyscallCache<'a> {
    raw: &'a mut RawSyscallCache,
    control: &'a ThreadControl,
    own: &'a Range<usize>,
}

/// A new value takes the place of the oldest.
#[inline]
fn put_first<T: PartialEq, const N: usize>(slots: &mut [T; N], value: T) {
    if !slots.contains(&value) {
        slots.rotate_right(1);
        slots[0] = value;
    }
}

impl<'a> SyscallCache<'a> {
    #[inline]
    pub(super) fn new(
        raw: &'a mut RawSyscallCache,
        control: &'a ThreadControl,
        own: &'a Range<usize>,
    ) -> SyscallCache<'a> {
        SyscallCache { raw, control, own }
    }

    /// Leaves every call to the monitor.
    #[inline]
    pub fn clear(&mut self) {
        *self.raw = RawSyscallCache::NOTHING;
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> + use<> {
        self.raw.descriptors.into_iter().filter(|fd| *fd >= 0)
    }

    pub fn clear_descriptors(&mut self) {
        self.raw.descriptors = RawSyscallCache::NOTHING.descriptors;
    }

    /// Lets a process of the domain's own sleep by the wall clock or the monotonic one.
    #[inline]
    pub fn allow_sleeps(&mut self) {
        self.raw.control = os::address_of(self.control);
    }

    /// Lets the gate read from `fd`, poll it, and write any of the instance's memory to it.
    #[inline]
    pub fn add_descriptor(&mut self, fd: RawFd) {
        (self.raw.control, self.raw.own) =
            (os::address_of(self.control), [self.own.start, self.own.end]);
        put_first(&mut self.raw.descriptors, fd);
    }

    /// Lets the gate have the kernel write the pages of `target`.
    #[inline]
    pub fn add_target(&mut self, target: &Range<usize>) {
        // An extent goes back to the host at a reset, so the gate never learns of one.
        if !os::encloses(self.own, target) {
            return;
        }
        if !self.raw.targets.iter().any(|[start, end]| os::encloses(&(*start..*end), target)) {
            self.raw.targets.rotate_right(1);
            self.raw.targets[0] = [os::page_down(target.start), os::page_up(target.end)];
        }
    }

    /// Lets the gate poll with the one `pollfd` at `address`.
    ///
    /// # Safety
    /// The gate reads the entry itself. So until the cache is cleared, it stays mapped and no other
    /// thread or process writes it.
    pub unsafe fn add_poll_entry(&mut self, address: usize) {
        if os::encloses(self.own, &os::span(address, size_of::<libc::pollfd>())) {
            put_first(&mut self.raw.poll_entries, address);
        }
    }
}
