//! Host: the registers, signal frames and machine code of x86-64.

mod block;
pub mod debugger;
pub(crate) mod features;
pub mod gate;
pub(crate) mod loader;
mod registers;
mod signal_frame;
pub(crate) mod thread;
mod trap;

pub use registers::Registers;
pub use sdrad_base::arch::RED_ZONE;
pub use signal_frame::SignalFrame;
pub use trap::{TRAP, TRAP_OFFSET, is_trap, refused_instruction, takes_lock};

/// The string behind `AT_PLATFORM`.
pub const PLATFORM: &[u8] = b"x86_64\0";

pub const STACK_ALIGNMENT: usize = 16;
/// What a call instruction pushes.
pub const CALL_FRAME: usize = 8;
/// Well within the reach of a branch.
pub const NEAR: usize = 1 << 30;
/// The most bytes that follow the displacement in an instruction.
pub const MAX_IMMEDIATE: usize = 4;
/// The flag of `mmap` that asks for a low address.
pub const MAP_LOW_ADDRESS: Option<std::ffi::c_int> = Some(libc::MAP_32BIT);

/// The flags of `mprotect` that say how code may be entered.
pub const CODE_FLAGS: std::ffi::c_int = 0;

/// Those of [`CODE_FLAGS`] that the kernel takes.
pub fn code_flags() -> std::ffi::c_int {
    CODE_FLAGS
}

/// What an instance is told of the entry `key` of the auxiliary vector.
pub fn for_instance(_key: u64, value: usize) -> usize {
    value
}
