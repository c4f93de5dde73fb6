//! Host: what the layers above ask about the gate, on a CPU that has none.

use core::ops::Range;
use core::sync::atomic::AtomicU32;

/// No key is sealed.
#[expect(non_upper_case_globals, reason = "elsewhere the C core defines it")]
pub static sdrad_sealed_keys: AtomicU32 = AtomicU32::new(0);
/// No view has a key.
#[expect(non_upper_case_globals, reason = "elsewhere the C core defines it")]
pub static sdrad_view_key: AtomicU32 = AtomicU32::new(0);

/// The addresses of the gate.
pub fn gate_range() -> Range<usize> {
    0..0
}

/// The addresses of the gate's way to a system call.
pub fn patched_call_range() -> Range<usize> {
    0..0
}

/// Opens the runtime's keys, of which there are none.
///
/// # Safety
/// It asks for nothing.
pub unsafe fn sdrad_open_keys() {}
