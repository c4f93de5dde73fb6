//! Host: the ways into the gate, and the instructions for protection keys.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

pub(crate) use sdrad_base::arch::pkru as rights;
use sdrad_base::os;
use sdrad_sys::GatePage;
pub use sdrad_sys::{JUMP_TO_GATE, JUMP_TO_RAW_CALL};
pub(crate) use sdrad_sys::{
    sdrad_gate_enter as enter, sdrad_probe_signal_stack as probe_signal_stack,
    sdrad_set_pkru as set_rights,
};

/// Where the core's own patterns start, each of which a check follows.
pub(crate) fn checked_sites() -> &'static [usize] {
    &sdrad_sys::sdrad_checked_sites
}

pub(crate) fn fill(page: &GatePage) {
    page.resume_at.store(os::address_of(&page.resume), Relaxed);
    page.patched_call.store((sdrad_sys::sdrad_gate_patched_call as *const ()).addr(), Relaxed);
    page.raw_call.store((sdrad_sys::sdrad_gate_raw_call as *const ()).addr(), Relaxed);
}
