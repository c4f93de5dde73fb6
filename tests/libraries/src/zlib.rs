//! Runs on the host and inside a domain: zlib, through `libz-sys`.

use libz_sys::{Z_OK, compress2, compressBound, uncompress};

/// Returns `input` compressed, having checked that it decompresses.
pub fn round_trip(input: &[u8]) -> Vec<u8> {
    let input_size = input.len() as _;
    // SAFETY: `compressBound` only does arithmetic.
    let mut size = unsafe { compressBound(input_size) };
    let mut packed = vec![0; size as usize];
    // SAFETY: each buffer comes with its own length.
    let status =
        unsafe { compress2(packed.as_mut_ptr(), &mut size, input.as_ptr(), input_size, 6) };
    assert_eq!(status, Z_OK);
    packed.truncate(size as usize);

    let mut output = vec![0; input.len()];
    // SAFETY: `output` has the length that we pass.
    unsafe { decompress(&packed, output.as_mut_ptr(), output.len()) };
    assert!(output == input);
    packed
}

/// Decompresses into `target`.
///
/// # Safety
///
/// Outside a domain, `target` must point to [`crate::TARGET_SIZE`] writable bytes.
pub unsafe fn write_to(target: *mut u8) {
    let packed = round_trip(&crate::text(0, 4096));
    // SAFETY: the caller vouches for `target`.
    unsafe { decompress(&packed, target, 4096) }
}

unsafe fn decompress(packed: &[u8], output: *mut u8, capacity: usize) {
    let mut size = capacity as _;
    // SAFETY: the caller vouches for `capacity` bytes at `output`.
    let status = unsafe { uncompress(output, &mut size, packed.as_ptr(), packed.len() as _) };
    assert_eq!(status, Z_OK);
}
