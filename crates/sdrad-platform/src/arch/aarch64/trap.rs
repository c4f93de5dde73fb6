//! Host: turns what a signal has saved into an [`Exit`].

use std::ffi::c_int;

use sdrad_base::Access;
use sdrad_base::os::{SEGV_ACCERR, SEGV_MAPERR};
use sdrad_sys::INTERRUPTED;

use crate::arch::Registers;
use crate::exit::{Cause, Exit, Fault};

// The classes of ESR, and two of its bits for a data abort.
const INSTRUCTION_ABORT: u64 = 0x20;
const DATA_ABORT: u64 = 0x24;
const WRITES: u64 = 1 << 6;
const MAINTAINS_CACHE: u64 = 1 << 8;

/// As the top byte of an instruction, it makes an undefined one.
pub const TRAP: u8 = 0x01;
/// Which byte of an instruction [`TRAP`] replaces.
pub const TRAP_OFFSET: usize = 3;

/// Whether [`TRAP`] may have caused `fault`.
pub fn is_trap(fault: &Fault) -> bool {
    fault.signal == libc::SIGILL
}

/// Whether `code` is a compare-and-swap, or the exclusive store of a loop that stands for one.
pub fn takes_lock(code: [u8; 4]) -> bool {
    let word = u32::from_le_bytes(code);
    word & 0x3fa0_7c00 == 0x08a0_7c00 || word & 0x3fe0_0000 == 0x0800_0000
}

/// No instruction is refused.
pub fn refused_instruction(_code: [u8; 3]) -> Option<&'static str> {
    None
}

impl Registers {
    /// Whether the system call that the thread is at has cost a signal.
    pub fn has_trapped(&self) -> bool {
        true
    }

    /// Why the thread has stopped. A trapped system call has `syscall_code` as its `si_code`.
    pub(crate) fn take_exit(&mut self, syscall_code: c_int, _shift: usize) -> Exit {
        let (signal, code) = (std::mem::take(&mut self.raw.signal), self.raw.code);
        if (signal, code) == (libc::SIGSYS, syscall_code) {
            return Exit::Syscall;
        }
        if signal == INTERRUPTED {
            return Exit::Interrupted;
        }
        let syndrome = self.raw.syndrome;
        let access = match (signal, code, syndrome >> 26 & 0x3f) {
            (libc::SIGBUS, libc::BUS_ADRALN, _) => None,
            (libc::SIGSEGV | libc::SIGBUS, _, INSTRUCTION_ABORT) => Some(Access::Execute),
            (libc::SIGSEGV | libc::SIGBUS, _, DATA_ABORT) => {
                let writes = syndrome & (WRITES | MAINTAINS_CACHE) == WRITES;
                Some(if writes { Access::Write } else { Access::Read })
            }
            _ => None,
        };
        let cause = match (signal, code) {
            (libc::SIGSEGV, SEGV_MAPERR) => Cause::Unmapped,
            (libc::SIGSEGV, SEGV_ACCERR) => Cause::Protection,
            _ => Cause::Other,
        };
        Exit::Fault(Fault { signal, code, address: self.raw.address, access, cause })
    }
}
