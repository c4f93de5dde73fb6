//! Host: takes the place of the gate. No key is ever allocated here, and each function needs one.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use sdrad_sys::{Entry, GatePage};

use super::registers::Saved;

/// No system call is patched.
pub const JUMP_TO_GATE: [u8; 0] = [];
pub const JUMP_TO_RAW_CALL: [u8; 0] = [];

pub(crate) fn checked_sites() -> &'static [usize] {
    &[]
}

pub(crate) fn fill(_: &GatePage) {}

fn keyless() -> ! {
    unreachable!("`features::why_no_keys` has kept the runtime from allocating a key")
}

pub(crate) unsafe fn enter(_: &mut Saved, _: u32, _: &Entry, _: usize, _: usize) -> usize {
    keyless()
}

pub(crate) unsafe fn rights() -> u32 {
    keyless()
}

pub(crate) unsafe fn set_rights(_: u32) {
    keyless()
}

pub(crate) unsafe fn probe_signal_stack(_: *mut c_void) -> c_int {
    keyless()
}
