//! Runs on the host. Libraries whose code had to be rewritten give the same results.

use std::ffi::CStr;

use sdrad::Domain;
use sdrad_fixtures::code::{SITES, patterns_in_library, symbol};
use sdrad_libraries::{openssl, text};

/// Checks that `library` has sites in the host and none in a domain, and that `work` agrees.
fn check(library: &str, function: &CStr, work: impl Fn() -> Vec<u8>) {
    let sites = || patterns_in_library(symbol(library, function)).len();
    let mut domain = Domain::new();
    println!("{library} has {} sites", sites());
    assert_eq!(domain.call(sites).unwrap(), 0);
    assert!(domain.call(&work).unwrap() == work());
}

/// Two sites span instructions in the rounds of nettle's SM3.
#[test]
fn nettle_hashes_the_same() {
    const NETTLE: &str = "libnettle.so.8";
    let input = text(1, 100_000);
    assert!(!patterns_in_library(symbol(NETTLE, c"nettle_sm3_init")).is_empty());
    // SAFETY: the three functions have these arguments, and the context has room to spare.
    check(NETTLE, c"nettle_sm3_init", || unsafe {
        let [init, update, digest] =
            [c"nettle_sm3_init", c"nettle_sm3_update", c"nettle_sm3_digest"].map(|name| {
                std::mem::transmute::<usize, extern "C" fn(*mut u64, usize, *const u8)>(symbol(
                    NETTLE, name,
                ))
            });
        let (mut context, mut hash) = ([0_u64; 32], vec![0; 32]);
        init(context.as_mut_ptr(), 0, std::ptr::null());
        update(context.as_mut_ptr(), input.len(), input.as_ptr());
        digest(context.as_mut_ptr(), hash.len(), hash.as_mut_ptr());
        hash
    });
}

#[test]
fn openssl_encrypts_and_signs_the_same() {
    let input = text(2, 100_000);
    check("libcrypto.so.3", c"EVP_sha256", || openssl::round_trip(&input));
}

#[test]
fn exception_unwinds_through_a_rewritten_call() {
    unsafe extern "C" {
        fn shim_throw_through(middle: usize) -> i32;
    }
    let middle = || symbol(SITES, c"site_call");
    assert!(patterns_in_library(middle()).contains(&(middle() + 2)));
    // SAFETY: the fixture only calls its argument.
    let caught = || unsafe { shim_throw_through(middle()) };
    check(SITES, c"site_call", || caught().to_le_bytes().into());
    assert_eq!(caught(), 42);
}
