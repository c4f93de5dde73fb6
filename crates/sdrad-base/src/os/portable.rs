//! Host: what the layers above need of a system that has no back end.

use std::ffi::c_int;
use std::ptr;

pub fn pid() -> c_int {
    std::process::id() as c_int
}

/// Copies bytes, and returns `true`.
///
/// # Safety
/// Both ranges are mapped, and writing the target harms no Rust value.
pub unsafe fn copy(to: usize, from: usize, length: usize) -> bool {
    let (to, from) = (ptr::with_exposed_provenance_mut(to), ptr::with_exposed_provenance(from));
    // SAFETY: passed on to the caller.
    unsafe { ptr::copy::<u8>(from, to, length) };
    true
}

/// Writes zeros that the compiler may not leave out.
///
/// # Safety
/// The bytes are the caller's to write.
pub unsafe fn wipe(start: *mut u8, length: usize) {
    // SAFETY: passed on to the caller.
    (0..length).for_each(|at| unsafe { start.add(at).write_volatile(0) });
}
