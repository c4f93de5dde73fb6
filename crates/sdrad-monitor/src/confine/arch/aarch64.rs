//! Host: the registers of a traced thread on AArch64.

use std::ffi::{c_int, c_long};

use sdrad_base::arch::DwarfRegisters;

/// A `user_pt_regs`.
pub type Registers = [usize; 34];

pub fn for_unwinding(all: &Registers) -> DwarfRegisters {
    std::array::from_fn(|index| all[index])
}

/// The kernel settles an interrupted call before it tells the tracer of the signal.
pub fn interrupted_call(_: &Registers) -> Option<(c_long, [usize; 6], c_int)> {
    None
}

pub fn set_errno(all: &mut Registers, errno: c_int) {
    all[0] = -errno as usize;
}
