//! Host: the registers of a traced thread on x86-64.

use std::ffi::{c_int, c_long};

use libc::{
    ORIG_RAX, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RIP, RSI, RSP,
};
use sdrad_base::arch::DwarfRegisters;

/// A `user_regs_struct`.
pub type Registers = [usize; 27];

pub fn for_unwinding(all: &Registers) -> DwarfRegisters {
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15, RIP]
        .map(|it| all[it as usize])
}

/// The system call that a signal has ended, with its arguments and its errno.
pub fn interrupted_call(all: &Registers) -> Option<(c_long, [usize; 6], c_int)> {
    let (number, result) = (all[ORIG_RAX as usize] as c_long, all[RAX as usize] as isize);
    let args = [RDI, RSI, RDX, R10, R8, R9].map(|it| all[it as usize]);
    (number >= 0 && (-4095..0).contains(&result)).then_some((number, args, -result as c_int))
}

pub fn set_errno(all: &mut Registers, errno: c_int) {
    all[RAX as usize] = -errno as usize;
}
