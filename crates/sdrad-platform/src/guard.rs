//! Host: the only way to read memory that is not the host's own.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, slice};

use sdrad_base::os::{self, Errno, WRITABLE, page_size};
use sdrad_base::{Error, Place, reserved};

use crate::arch::pkru::{PkruGuard, Seal};
use crate::arena::{OwnedPages, Source};
use crate::runtime::thread::Armed;
use crate::runtime::{Runtime, thread};

/// A kernel structure that the monitor copies as bytes.
///
/// # Safety
/// Every bit pattern is a valid value.
pub unsafe trait Plain: Copy {
    #[inline]
    fn zeroed() -> Self {
        // SAFETY: zeros are a bit pattern too.
        unsafe { mem::zeroed() }
    }
}

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: made of integers and raw pointers only.
        unsafe impl Plain for $name {}
    )*};
}

plain!(u8, i32, u32, usize, u64, libc::flock, libc::pollfd, libc::msghdr);

// SAFETY: an array adds no invariant to its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// Proves that this thread is armed, so that a fault only ends a copy, and that it has the keys of
/// an instance open. `Space::open` returns one.
///
/// For a private instance, no code of the user's may run meanwhile, except the allocator and the
/// comparisons that build a result.
pub struct MemoryGuard {
    thread: Armed,
    sealed: Option<PkruGuard>,
}

impl MemoryGuard {
    /// The size and alignment of what [`MemoryGuard::blocks_with`] finds.
    pub const BLOCK: usize = 64;

    /// Opens the host's memory, data domains and all instances that are not private.
    #[inline]
    pub fn host() -> Result<MemoryGuard, Error> {
        MemoryGuard::new(None)
    }

    #[inline]
    pub(crate) fn new(seal: Option<Seal>) -> Result<MemoryGuard, Error> {
        Ok(MemoryGuard { thread: thread::armed()?.open_keys(), sealed: seal.map(Seal::open) })
    }

    #[inline]
    pub fn thread(&self) -> Armed {
        self.thread
    }

    /// Whether the guard has opened keys that the user's code must not have.
    #[inline]
    pub fn opens_sealed_keys(&self) -> bool {
        self.sealed.is_some()
    }

    /// Runs `body` with the sealed keys as they were before this guard.
    pub fn outside(&self, body: impl FnOnce()) {
        match &self.sealed {
            Some(sealed) => sealed.outside(body),
            None => body(),
        }
    }

    /// Fills `values` from any address. Returns `false` if that faults.
    #[inline]
    pub fn read_into<T: Plain>(&self, address: usize, values: &mut [T]) -> bool {
        // SAFETY: `Plain` makes whatever is copied over the values valid.
        unsafe { os::copy(os::address_of_mut(values), address, size_of_val(values)) }
    }

    #[inline]
    pub fn read<T: Plain>(&self, address: usize) -> Option<T> {
        let mut value = T::zeroed();
        self.read_into(address, slice::from_mut(&mut value)).then_some(value)
    }

    /// The blocks within `range` that hold `value`. It ends early at memory that cannot be read.
    pub fn blocks_with(&self, range: Range<usize>, value: u32) -> impl Iterator<Item = usize> {
        const BLOCK: usize = MemoryGuard::BLOCK;
        let end = range.end.next_multiple_of(BLOCK);
        let find = move |from: usize| {
            // SAFETY: both ends are aligned, it only reads, and it survives a fault.
            Some(unsafe { sdrad_sys::sdrad_find(from, end, value) })
                .filter(|at| (1..end).contains(at))
        };
        std::iter::successors(find(range.start / BLOCK * BLOCK), move |block| find(block + BLOCK))
    }
}

/// The host's mapping of a file that domains map too. It has the monitor's key, since every domain
/// can read key 0, and each host thread gets that key when it first faults on it.
pub struct HostView {
    /// The pages around the view stop a string in the host's memory from running on into it.
    whole: OwnedPages,
}

impl HostView {
    pub fn new(runtime: &Runtime, file: &File, size: usize) -> Result<HostView, Errno> {
        let view = HostView {
            whole: OwnedPages::new(size.saturating_add(2 * page_size()), libc::PROT_NONE)?,
        };
        reserved::add(&view.whole, Place::DataDomain);
        let source = Source::file(libc::MAP_SHARED, file.as_raw_fd(), 0);
        let staged = OwnedPages::stage(&view.range(), &source, WRITABLE, runtime.host_key())?;
        // SAFETY: the range is in our new reservation.
        unsafe { staged.move_to(view.range().start) }?;
        runtime.host_key().inspect(|key| sdrad_sys::sdrad_view_key.store(key.0, Relaxed));
        Ok(view)
    }

    pub fn range(&self) -> Range<usize> {
        self.whole.start + page_size()..self.whole.end - page_size()
    }

    /// Replaces `old` in the word at `address`. Returns `false` for another value, or a fault.
    ///
    /// # Safety
    /// No reference points to the word.
    pub unsafe fn compare_exchange(
        &self,
        _: &MemoryGuard,
        address: usize,
        old: u32,
        new: u32,
    ) -> bool {
        assert!(self.range().contains(&address) && address.is_multiple_of(4));
        // SAFETY: the word is aligned and ours, and the rest is passed on to the caller.
        unsafe { sdrad_sys::sdrad_compare_exchange(address, old, new) }
    }
}

impl Drop for HostView {
    fn drop(&mut self) {
        reserved::remove(&self.whole);
    }
}
