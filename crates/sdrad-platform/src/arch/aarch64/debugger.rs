//! Host: functions that do nothing, for `tools/sdrad-gdb.py` to break on.
//!
//! They are naked, so that no build moves their arguments or drops their calls.

#![allow(unsafe_code)]

use std::arch::naked_asm;

use sdrad_sys::REGISTERS;

/// An instance has begun to map an object at `start`.
// SAFETY: the name is the crate's own, and the body only returns.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub extern "C" fn sdrad_debugger_loaded(start: usize) {
    naked_asm!(".cfi_startproc", "hint 34", "ret", ".cfi_endproc")
}

/// A domain has failed, and its memory is not yet reset.
///
/// The unwind rules describe a signal frame over `registers`, so a debugger that
/// stops here shows the domain's frames as the callers.
// SAFETY: as above.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub extern "C" fn sdrad_debugger_failed(registers: &[usize; REGISTERS]) {
    naked_asm!(
        ".cfi_startproc simple",
        ".cfi_signal_frame",
        ".cfi_return_column 32",
        ".cfi_def_cfa x0, 0",
        ".set .Lsdrad_slot, 0",
        ".rept 33",
        ".cfi_offset .Lsdrad_slot, 8 * .Lsdrad_slot",
        ".set .Lsdrad_slot, .Lsdrad_slot + 1",
        ".endr",
        "hint 34",
        "ret",
        ".cfi_endproc",
    )
}
