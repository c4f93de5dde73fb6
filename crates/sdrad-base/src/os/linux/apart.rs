//! Host: makes a system call with another directory or umask than the process has.
//!
//! A thread that lacks `CLONE_FS` has its own of both. `unshare` would do too, but Docker's default
//! filter refuses that.

use std::ffi::{c_int, c_long, c_void};
use std::os::fd::RawFd;
use std::{io, ptr};

use crate::os::{Errno, swap_signal_mask, syscall};

const STACK_SIZE: usize = 64 << 10;

/// `None` stands for the process's.
#[derive(Clone, Copy)]
pub struct Apart {
    pub directory: Option<RawFd>,
    pub umask: Option<usize>,
}

struct Errand<'a> {
    apart: Apart,
    number: c_long,
    arguments: &'a [usize],
    result: Result<usize, Errno>,
}

impl Apart {
    /// No signal can interrupt the call.
    ///
    /// # Safety
    /// As for [`syscall`].
    pub unsafe fn syscall(self, number: c_long, arguments: &[usize]) -> Result<usize, Errno> {
        use libc::{CLONE_FILES, CLONE_SIGHAND, CLONE_THREAD, CLONE_VFORK, CLONE_VM};
        let mut errand = Errand { apart: self, number, arguments, result: Err(Errno(libc::EIO)) };
        let mut stack = vec![0_u8; STACK_SIZE];
        let flags = CLONE_VM | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_VFORK;
        let mask = swap_signal_mask(u64::MAX);
        // SAFETY: with `CLONE_VFORK` this thread waits until the new one has ended. That one shares
        // its thread-locals, but takes no signal and calls nothing in libc.
        let tid = unsafe {
            let top = stack.as_mut_ptr_range().end.cast();
            libc::clone(run, top, flags, ptr::from_mut(&mut errand).cast())
        };
        let refusal = Errno::from(io::Error::last_os_error());
        swap_signal_mask(mask);
        if tid < 0 { Err(refusal) } else { errand.result }
    }
}

extern "C" fn run(errand: *mut c_void) -> c_int {
    // SAFETY: `Apart::syscall` has lent the errand, and its caller answers for the last call. The
    // others change only this thread.
    unsafe {
        let Errand { apart, number, arguments, result } = &mut *errand.cast::<Errand<'_>>();
        *result = (apart.umask.map_or(Ok(0), |mask| syscall(libc::SYS_umask, &[mask])))
            .and(apart.directory.map_or(Ok(0), |fd| syscall(libc::SYS_fchdir, &[fd as usize])))
            .and_then(|_| syscall(*number, arguments));
    }
    0
}
