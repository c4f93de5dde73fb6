//! A real library's work, inside a domain and outside.

use std::ffi::c_ulong;

use sdrad::Domain;
use sdrad_bench::{Side, Suite};

fn compress(input: &[u8]) -> Vec<u8> {
    let mut output = Vec::with_capacity(input.len() + 1024);
    let mut length = output.capacity() as c_ulong;
    // SAFETY: both buffers are as long as zlib is told, and it fills `length` bytes.
    unsafe {
        assert_eq!(
            libz_sys::compress(
                output.as_mut_ptr(),
                &mut length,
                input.as_ptr(),
                input.len() as c_ulong
            ),
            0
        );
        output.set_len(length as usize);
    }
    output
}

fn main() {
    let lines =
        (0_u64..).flat_map(|n| format!("GET /item/{} 200 {}\n", n * n % 9973, n % 97).into_bytes());
    let input: Vec<u8> = lines.take(64 << 10).collect();
    let mut domain = Domain::new();
    assert_eq!(domain.call(|| compress(&input)).expect("the call succeeds"), compress(&input));

    Suite::new("libraries").compare(
        "zlib on 64 KiB",
        Side::of("the direct call", || compress(&input)),
        Side::of("domain", || domain.call(|| compress(&input)).expect("the call succeeds")),
    );
}
