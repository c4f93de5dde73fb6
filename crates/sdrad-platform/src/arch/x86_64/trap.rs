//! Host: turns what a signal has saved into an [`Exit`].

use std::ffi::c_int;

use libc::{REG_CSGSFS, REG_ERR, REG_TRAPNO};
use sdrad_base::os::{SEGV_ACCERR, SEGV_MAPERR, SEGV_PKUERR};
use sdrad_base::{Access, Error, ErrorKind};
use sdrad_sys::INTERRUPTED;

use crate::arch::Registers;
use crate::exit::{Cause, Exit, Fault};

const PAGE_FAULT: usize = 14;
const ERROR_WRITE: usize = 1 << 1;
const ERROR_FETCH: usize = 1 << 4;

/// `hlt`, which faults at no page. Unlike `int3`, it does not stop a debugger that is set up for
/// domains.
pub const TRAP: u8 = 0xf4;

/// Which byte of an instruction [`TRAP`] replaces.
pub const TRAP_OFFSET: usize = 0;

/// Whether [`TRAP`] may have caused `fault`.
pub fn is_trap(fault: &Fault) -> bool {
    fault.signal == libc::SIGSEGV && fault.access.is_none()
}

/// Whether `code` starts with `lock cmpxchg`.
pub fn takes_lock(code: [u8; 4]) -> bool {
    matches!(code, [0xf0, 0x0f, 0xb0 | 0xb1, _] | [0xf0, _, 0x0f, 0xb0 | 0xb1])
}

/// The name of the instruction that the scanner has replaced with `code`, if any.
pub fn refused_instruction(code: [u8; 3]) -> Option<&'static str> {
    sdrad_scan::refusal_at(&code).map(|kind| kind.name())
}

impl Registers {
    /// Whether the system call that the thread is at has cost a signal. The gate saves no segments.
    #[inline]
    pub fn has_trapped(&self) -> bool {
        self.get(REG_CSGSFS) != 0
    }

    /// Why the thread has stopped. A trapped system call has `syscall_code` as its `si_code`.
    /// `shift` is the distance from the host's executable to the instance's.
    #[inline]
    pub(crate) fn take_exit(&mut self, syscall_code: c_int, shift: usize) -> Exit {
        let (signal, code) = (std::mem::take(&mut self.raw.signal), self.raw.code);
        if (signal, code) == (libc::SIGSYS, syscall_code) {
            return Exit::Syscall;
        }
        let violation = (sdrad_sys::sdrad_gate_violation as *const ()).addr();
        if signal != INTERRUPTED && [violation, violation.wrapping_add(shift)].contains(&self.ip())
        {
            return Exit::Violation(Error::new(
                ErrorKind::UnsafeCode,
                "domain jumped into the gate to change its rights",
            ));
        }
        // The gate resumes in 64-bit mode only.
        if ![0, sdrad_sys::USER_CS].contains(&(self.get(REG_CSGSFS) & 0xffff)) {
            return Exit::Violation(Error::new(
                ErrorKind::IllegalInstruction,
                "domain left 64-bit mode",
            ));
        }
        if signal == INTERRUPTED {
            return Exit::Interrupted;
        }
        let access = (self.get(REG_TRAPNO) == PAGE_FAULT).then(|| match self.get(REG_ERR) {
            bits if bits & ERROR_FETCH != 0 => Access::Execute,
            bits if bits & ERROR_WRITE != 0 => Access::Write,
            _ => Access::Read,
        });
        let cause = match (signal, code) {
            (libc::SIGSEGV, SEGV_MAPERR) => Cause::Unmapped,
            (libc::SIGSEGV, SEGV_ACCERR) => Cause::Protection,
            (libc::SIGSEGV, SEGV_PKUERR) => Cause::Foreign,
            _ => Cause::Other,
        };
        Exit::Fault(Fault { signal, code, address: self.raw.address, access, cause })
    }
}
