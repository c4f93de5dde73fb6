//! Host or inside a domain: OpenSSL's start-up.

#![allow(unsafe_code)]

/// `OPENSSL_INIT_NO_LOAD_CONFIG`, which `openssl-sys` lacks.
const NO_LOAD_CONFIG: u64 = 0x80;

/// Starts OpenSSL without its configuration file, so that a policy need allow no file but the
/// keys, and OpenSSL is set up alike in a domain and outside. Call it before any other use.
///
/// # Errors
/// If OpenSSL cannot start.
pub fn start_openssl() -> Result<(), String> {
    // SAFETY: OpenSSL takes null for no settings, and may be started any number of times.
    match unsafe { openssl_sys::OPENSSL_init_ssl(NO_LOAD_CONFIG, std::ptr::null()) } {
        1 => Ok(()),
        _ => Err("OpenSSL cannot start; check its installation with `openssl version`".into()),
    }
}
