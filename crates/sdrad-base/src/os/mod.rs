//! Host or domain: the system calls that the runtime makes for itself.
//!
//! They go through `nix`, except for those that it lacks and those that map memory. Allocators
//! interpose libc's `mmap`, and the runtime maps memory where no allocator may run.

#![allow(unsafe_code)]

mod apart;
mod files;
pub mod filter;
mod gvisor;
mod locks;
mod memory;
pub mod objects;
mod process;
mod scheduling;
mod vdso;
mod walk;

use std::ffi::{c_int, c_long};
use std::ops::Range;
use std::{fmt, io, ptr};

use crate::arch;
pub use crate::arch::{LARGEST_PAGE, page_size};
pub use apart::Apart;
pub use files::*;
pub use gvisor::is_gvisor;
pub use locks::{ForkGuard, ForkLock, Rank, hold_locks_across_fork, lock, without_fork_locks};
pub use memory::*;
pub use process::*;
pub use scheduling::*;
pub use vdso::VdsoWithoutRandom;
pub use walk::{MAX_LINKS, locate_in_steps, open_in_steps};

/// No page is smaller, on any CPU.
pub const SMALLEST_PAGE: usize = 4096;

/// What the `libc` crate lacks.
pub const PR_SET_SYSCALL_USER_DISPATCH: c_int = 59;
pub const SEGV_MAPERR: c_int = 1;
pub const SEGV_ACCERR: c_int = 2;
pub const SEGV_PKUERR: c_int = 4;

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

impl From<nix::Error> for Errno {
    fn from(error: nix::Error) -> Errno {
        Errno(error as c_int)
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        io::Error::from_raw_os_error(self.0).fmt(f)
    }
}

/// Splits the kernel's return value.
#[inline]
pub fn check(value: isize) -> Result<usize, Errno> {
    match value {
        -4095..=-1 => Err(Errno(-value as c_int)),
        _ => Ok(value as usize),
    }
}

/// Makes a system call with the host's rights. Missing arguments are zero.
///
/// # Safety
/// The caller upholds whatever the call needs of its pointers and descriptors.
pub unsafe fn syscall(number: c_long, arguments: &[usize]) -> Result<usize, Errno> {
    let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: passed on to the caller.
    check(unsafe { arch::syscall(number, arguments) })
}

pub fn address_of<T: ?Sized>(value: &T) -> usize {
    ptr::from_ref(value).expose_provenance()
}

pub fn address_of_mut<T: ?Sized>(value: &mut T) -> usize {
    ptr::from_mut(value).expose_provenance()
}
