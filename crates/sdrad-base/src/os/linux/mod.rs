//! Host or domain: the system calls that the runtime makes for itself.
//!
//! They go through `nix`, except for those that it lacks and those that map memory. Allocators
//! interpose libc's `mmap`, and the runtime maps memory where no allocator may run.

mod apart;
mod files;
pub mod filter;
mod gvisor;
mod memory;
pub mod objects;
mod process;
mod scheduling;
mod vdso;
mod walk;

use std::ffi::{c_int, c_long};

use super::{Errno, address_of, address_of_mut, span};
use crate::arch;
pub use crate::arch::LARGEST_PAGE;
pub use apart::Apart;
pub use files::*;
pub use gvisor::is_gvisor;
pub use memory::*;
pub use process::*;
pub use scheduling::*;
pub use vdso::VdsoWithoutRandom;
pub use walk::{MAX_LINKS, locate_in_steps, open_in_steps};

/// What the `libc` crate lacks.
pub const PR_SET_SYSCALL_USER_DISPATCH: c_int = 59;
pub const SEGV_MAPERR: c_int = 1;
pub const SEGV_ACCERR: c_int = 2;
pub const SEGV_PKUERR: c_int = 4;

impl From<nix::Error> for Errno {
    fn from(error: nix::Error) -> Errno {
        Errno(error as c_int)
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
