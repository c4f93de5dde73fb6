//! Inside a domain, or in the host when unprotected: the entry of the C parser.

#![allow(unsafe_code)]

pub const LONGEST_HEAD: usize = 8192;
pub const LONGEST_BODY: usize = 65536;
/// The words of `struct staging` before its data.
pub const WORDS: usize = 7;
pub const STAGING_SIZE: usize = 4 * WORDS + LONGEST_BODY;

// Cargo passes a build script's libraries only to the package's library target.
#[link(name = "http_parser", kind = "static")]
unsafe extern "C" {
    fn parse_request(input: *const u8, length: usize, plant_bugs: bool, staging: *mut u8);
}

#[inline]
pub fn parse(input: &[u8], plant_bugs: bool, staging: &mut [u8]) {
    assert!(staging.len() == STAGING_SIZE && staging.as_ptr().cast::<u32>().is_aligned());
    // SAFETY: the parser stays within the input, and within the size that is asserted above.
    // With `--plant-bugs` it does not, and then only its domain upholds anything.
    unsafe { parse_request(input.as_ptr(), input.len(), plant_bugs, staging.as_mut_ptr()) }
}
