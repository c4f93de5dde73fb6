//! Runs on the host and inside a domain: snappy, a C++ library with a C interface.

use std::ffi::c_int;

unsafe extern "C" {
    safe fn snappy_max_compressed_length(size: usize) -> usize;
    fn snappy_compress(from: *const u8, size: usize, to: *mut u8, room: &mut usize) -> c_int;
    fn snappy_uncompressed_length(from: *const u8, size: usize, length: *mut usize) -> c_int;
    fn snappy_uncompress(from: *const u8, size: usize, to: *mut u8, room: &mut usize) -> c_int;
}

/// Returns `input` compressed, having checked that it decompresses.
pub fn round_trip(input: &[u8]) -> Vec<u8> {
    let mut size = snappy_max_compressed_length(input.len());
    let mut packed = vec![0; size];
    // SAFETY: each buffer comes with its own length.
    let status =
        unsafe { snappy_compress(input.as_ptr(), input.len(), packed.as_mut_ptr(), &mut size) };
    assert_eq!(status, 0);
    packed.truncate(size);

    let mut output = vec![0; input.len()];
    // SAFETY: each buffer comes with its own length.
    let status =
        unsafe { snappy_uncompress(packed.as_ptr(), size, output.as_mut_ptr(), &mut output.len()) };
    assert_eq!(status, 0);
    assert!(output == input);
    packed
}

/// Stores the length of some compressed data at `target`.
///
/// # Safety
///
/// Outside a domain, `target` must point to [`crate::TARGET_SIZE`] writable bytes.
pub unsafe fn write_to(target: *mut u8) {
    let packed = round_trip(&crate::text(0, 4096));
    // SAFETY: the caller vouches for `target`.
    unsafe { snappy_uncompressed_length(packed.as_ptr(), packed.len(), target.cast()) };
}
