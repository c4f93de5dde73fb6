//! Host: the segment bases. FS is a thread's pointer, and GS leads to the gate's state.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_base::os::{self, Errno};

use crate::arch::ThreadPointerRequest;

const ARCH_SET_GS: c_int = 0x1001;
const ARCH_SET_FS: c_int = 0x1002;
const ARCH_GET_FS: c_int = 0x1003;
const ARCH_SET_CPUID: c_int = 0x1012;
pub const RSEQ_SIGNATURE: usize = 0x5305_3053;
/// The system call that [`adopt_gate_state`] needs.
pub const SET_UP_CALL: &str = "arch_prctl";

impl ThreadPointerRequest {
    pub fn new(code: c_int) -> ThreadPointerRequest {
        match code {
            ARCH_SET_FS => ThreadPointerRequest::Set,
            ARCH_GET_FS => ThreadPointerRequest::Get,
            ARCH_SET_GS | ARCH_SET_CPUID => ThreadPointerRequest::Forbidden,
            _ => ThreadPointerRequest::Unknown,
        }
    }
}

/// Makes the gate use `block` on this thread.
///
/// # Safety
/// The block is this thread's, or the thread is not armed.
pub unsafe fn set_gate_state(block: &'static sdrad_sys::Thread) -> Result<(), Errno> {
    // SAFETY: passed on to the caller.
    unsafe { os::syscall(libc::SYS_arch_prctl, &[ARCH_SET_GS as usize, os::address_of(block)]) }
        .map(drop)
}

/// As [`set_gate_state`], and records the thread pointer that the gate restores on each exit.
///
/// # Safety
/// The block is this thread's.
pub unsafe fn adopt_gate_state(block: &'static sdrad_sys::Thread) -> Result<(), Errno> {
    let mut base = 0_usize;
    // SAFETY: the kernel writes one word, to `base`. The rest is passed on to the caller.
    unsafe {
        os::syscall(libc::SYS_arch_prctl, &[ARCH_GET_FS as usize, os::address_of_mut(&mut base)])?;
        block.host_fs.store(base, Relaxed);
        set_gate_state(block)
    }
}
