//! Runs on the host and inside a domain: workloads for real C and C++ libraries.
//!
//! Nothing here knows about domains. Most modules have a `round_trip`, whose
//! result depends only on its input, and a `write_to`, which makes the library
//! itself store through a pointer that the test chooses.

pub mod exceptions;
mod images;
pub mod leveldb;
pub mod openssl;
pub mod pcre2;
pub mod snappy;
pub mod sqlite;
pub mod xml;
pub mod zlib;
pub mod zstd;

pub use images::{jpeg, png};

/// The most bytes that any `write_to` stores.
pub const TARGET_SIZE: usize = 64 << 10;

/// The width and height of every image, in pixels.
pub const IMAGE_SIDE: u32 = 96;

/// The size of every image, in bytes of RGB.
pub const IMAGE_SIZE: usize = (IMAGE_SIDE * IMAGE_SIDE * 3) as usize;

/// A seeded linear congruential generator.
pub struct Random(u64);

impl Random {
    /// Starts the sequence that belongs to `seed`.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// Returns a number in `0..bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }
}

/// Returns `size` bytes of compressible ASCII words.
pub fn text(seed: u64, size: usize) -> Vec<u8> {
    const WORDS: [&str; 8] =
        ["host", "domain", "instance", "gate", "monitor", "rewind", "reset", "key"];
    let mut random = Random::new(seed);
    let mut text = Vec::with_capacity(size);
    while text.len() < size {
        text.extend_from_slice(WORDS[random.below(WORDS.len())].as_bytes());
        text.extend_from_slice(&[b'0' + random.below(10) as u8, b' ']);
    }
    text.truncate(size);
    text
}

/// A block from `malloc`, or null. Mirrors `struct bytes` in the shims.
#[repr(C)]
struct Bytes {
    data: *mut u8,
    size: usize,
}

impl Bytes {
    fn into_vec(self) -> Option<Vec<u8>> {
        // SAFETY: only the shims make a `Bytes`, and they hand over a block of
        // `size` initialised bytes.
        (!self.data.is_null()).then(|| unsafe {
            let copy = std::slice::from_raw_parts(self.data, self.size).to_vec();
            libc::free(self.data.cast());
            copy
        })
    }
}
