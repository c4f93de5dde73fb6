//! Runs on the host and inside a domain: C++ code that throws.

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    /// Throws through `depth` frames, catches, and returns how many destructors ran.
    #[link_name = "shim_throw_and_catch"]
    pub safe fn throw_and_catch(depth: c_int) -> c_int;

    /// Throws a `std::runtime_error` that escapes to the caller. It is declared
    /// as a `-sys` crate would declare it, with no word about unwinding.
    #[link_name = "shim_throw"]
    pub fn throw(what: *const c_char);

    /// Throws a `std::runtime_error` that ends at a `noexcept` frame.
    #[link_name = "shim_throw_in_noexcept"]
    pub fn throw_in_noexcept(what: *const c_char);

    /// Writes a byte to `target` from a `catch` block.
    #[link_name = "shim_write_in_handler"]
    pub fn write_in_handler(target: *mut u8);

    /// Tells whether the C++ runtime believes that this thread is in a `catch` block.
    #[link_name = "shim_is_handling_exception"]
    pub safe fn is_handling_exception() -> bool;
}
