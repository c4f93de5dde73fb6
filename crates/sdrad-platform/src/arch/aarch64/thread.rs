//! Host: a thread's own state. A program sets its thread pointer with no system call.

#![allow(unsafe_code)]

use std::ffi::c_int;

use sdrad_base::os::Errno;

use crate::arch::ThreadPointerRequest;

pub const RSEQ_SIGNATURE: usize = 0xd428_bc00;
/// What an error would call the step that [`adopt_gate_state`] takes.
pub const SET_UP_CALL: &str = "thread-locals";

impl ThreadPointerRequest {
    pub fn new(_: c_int) -> ThreadPointerRequest {
        ThreadPointerRequest::Unknown
    }
}

/// Makes the core use `block` on this thread.
///
/// # Safety
/// The block is this thread's, or the thread is not armed.
pub unsafe fn set_gate_state(block: &'static sdrad_sys::Thread) -> Result<(), Errno> {
    // SAFETY: passed on to the caller.
    unsafe { sdrad_sys::sdrad_thread_adopt(block) };
    Ok(())
}

pub use set_gate_state as adopt_gate_state;
