//! Runs on the host and inside a domain: PCRE2, which generates machine code.

use std::ffi::{CStr, c_char};

const PATTERN: &CStr = cr"\b(gate|rewind)(\d) \w+\2";

unsafe extern "C" {
    fn shim_pcre2_find(
        pattern: *const c_char,
        subject: *const u8,
        size: usize,
        bounds: *mut [usize; 2],
        capacity: usize,
    ) -> usize;
    fn shim_pcre2_jit_size(pattern: *const c_char, size: *mut usize);
}

/// Returns the parts of `subject` that a JIT-compiled pattern matches, joined.
pub fn matches(subject: &[u8]) -> Vec<u8> {
    // SAFETY: the buffer comes with its own length.
    let bounds = unsafe { search(subject.as_ptr(), subject.len()) };
    bounds.iter().flat_map(|&[start, end]| &subject[start..end]).copied().collect()
}

/// Runs the generated code over `subject`, and returns the bounds of its matches.
///
/// # Safety
///
/// Outside a domain, `subject` must point to `size` readable bytes.
pub unsafe fn search(subject: *const u8, size: usize) -> Vec<[usize; 2]> {
    let mut bounds = vec![[0; 2]; 1024];
    // SAFETY: the caller vouches for `subject`, and `bounds` comes with its length.
    let count = unsafe {
        shim_pcre2_find(PATTERN.as_ptr(), subject, size, bounds.as_mut_ptr(), bounds.len())
    };
    bounds.truncate(count);
    bounds
}

/// Stores the size of the generated code at `target`.
///
/// # Safety
///
/// Outside a domain, `target` must point to [`crate::TARGET_SIZE`] writable bytes.
pub unsafe fn write_to(target: *mut u8) {
    // SAFETY: the caller vouches for `target`.
    unsafe { shim_pcre2_jit_size(PATTERN.as_ptr(), target.cast()) }
}
