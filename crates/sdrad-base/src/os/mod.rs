//! Host or domain: addresses, locks and errno, and the system calls that the runtime makes for itself.

#![allow(unsafe_code)]

#[cfg(has_back_end)]
mod linux;
mod locks;
#[cfg(not(has_back_end))]
mod portable;

use std::ffi::c_int;
use std::ops::Range;
use std::{fmt, io, ptr};

pub use crate::arch::page_size;
#[cfg(has_back_end)]
pub use linux::*;
pub use locks::{ForkGuard, ForkLock, Rank, hold_locks_across_fork, lock, without_fork_locks};
#[cfg(not(has_back_end))]
pub use portable::*;

/// No page is smaller, on any CPU.
pub const SMALLEST_PAGE: usize = 4096;

#[inline]
pub fn page_down(address: usize) -> usize {
    address & !(page_size() - 1)
}

#[inline]
pub fn page_up(address: usize) -> usize {
    page_down(address.saturating_add(page_size() - 1))
}

/// `start..start + length`, cut off at the end of the address space.
#[inline]
pub const fn span(start: usize, length: usize) -> Range<usize> {
    start..start.saturating_add(length)
}

#[inline]
pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

#[inline]
pub fn encloses(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Errno {
        Errno(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        io::Error::from_raw_os_error(self.0).fmt(f)
    }
}

pub fn address_of<T: ?Sized>(value: &T) -> usize {
    ptr::from_ref(value).expose_provenance()
}

pub fn address_of_mut<T: ?Sized>(value: &mut T) -> usize {
    ptr::from_mut(value).expose_provenance()
}
