//! Host: the registers and signal frames of AArch64.

pub mod debugger;
pub(crate) mod features;
pub mod gate;
mod registers;
mod signal_frame;
pub(crate) mod thread;
mod trap;

use std::ffi::c_int;

pub use registers::Registers;
pub use sdrad_base::arch::RED_ZONE;
use sdrad_base::os;
pub use signal_frame::SignalFrame;
pub use trap::{TRAP, TRAP_OFFSET, is_trap, refused_instruction, takes_lock};

/// The string behind `AT_PLATFORM`.
pub const PLATFORM: &[u8] = b"aarch64\0";

pub const STACK_ALIGNMENT: usize = 16;
/// What the base frame of a call pushes.
pub const CALL_FRAME: usize = 16;
/// Well within the reach of a branch.
pub const NEAR: usize = 1 << 26;
/// An operand leads to its target exactly.
pub const MAX_IMMEDIATE: usize = 0;
/// No flag of `mmap` asks for a low address.
pub const MAP_LOW_ADDRESS: Option<c_int> = None;

/// The flags of `mprotect` that say how code may be entered.
pub const CODE_FLAGS: c_int = libc::PROT_BTI;

const HWCAP2_BTI: usize = 1 << 17;
const HWCAP2_MTE: usize = 1 << 18 | 1 << 22;

/// Those of [`CODE_FLAGS`] that the kernel takes.
pub fn code_flags() -> c_int {
    if os::auxiliary(libc::AT_HWCAP2) & HWCAP2_BTI != 0 { CODE_FLAGS } else { 0 }
}

/// What an instance is told of the entry `key` of the auxiliary vector. A snapshot holds no memory
/// tags, so it is told that the CPU has none.
pub fn for_instance(key: u64, value: usize) -> usize {
    if key == libc::AT_HWCAP2 { value & !HWCAP2_MTE } else { value }
}
