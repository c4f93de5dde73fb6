//! Host: the saved registers of one thread of an instance.

use std::ffi::{c_int, c_long};

use sdrad_base::arch::DwarfRegisters;
use sdrad_base::os::Errno;
use sdrad_sys::layout::TRAP_ARCH;
use sdrad_sys::{Entry, REGISTERS, RawSyscallCache};

use crate::arch::pkru::Seal;

// Indices of `Saved::regs`.
const NUMBER: usize = 8;
const TARGET: usize = 16;
pub(super) const FP: usize = 29;
pub(super) const LINK: usize = 30;
pub(super) const SP: usize = 31;
pub(super) const PC: usize = 32;
pub(super) const STATE: usize = 33;

const INSTRUCTION: usize = 4;

/// What a signal has saved, and why it came.
pub(crate) struct Saved {
    pub regs: [usize; REGISTERS],
    /// x0 at the last stop. A system call's result takes its place.
    pub first_argument: usize,
    pub thread_pointer: usize,
    /// All other registers, as the records of a signal frame. Empty if they are initial.
    pub records: Vec<u8>,
    pub signal: c_int,
    pub code: c_int,
    pub address: usize,
    pub arch: u32,
    pub syndrome: u64,
    pub cache: RawSyscallCache,
}

pub struct Registers {
    pub(crate) raw: Box<Saved>,
}

impl Registers {
    /// No domain is private here, so there is no seal.
    pub(crate) fn new(_: Option<Seal>) -> Registers {
        let raw = Box::new(Saved {
            regs: [0; _],
            first_argument: 0,
            thread_pointer: 0,
            records: Vec::new(),
            signal: 0,
            code: 0,
            address: 0,
            arch: 0,
            syndrome: 0,
            cache: RawSyscallCache::NOTHING,
        });
        Registers { raw }
    }

    pub fn ip(&self) -> usize {
        self.raw.regs[PC]
    }

    pub fn set_ip(&mut self, ip: usize) {
        self.raw.regs[PC] = ip;
    }

    pub fn sp(&self) -> usize {
        self.raw.regs[SP]
    }

    pub fn set_sp(&mut self, sp: usize) {
        self.raw.regs[SP] = sp;
    }

    pub fn thread_pointer(&self) -> usize {
        self.raw.thread_pointer
    }

    /// The register takes any value.
    pub fn set_thread_pointer(&mut self, address: usize) -> Result<(), Errno> {
        self.raw.thread_pointer = address;
        Ok(())
    }

    /// The number of the system call that the thread is at. The kernel looks at the low half only.
    pub fn syscall_number(&self) -> c_long {
        (self.raw.regs[NUMBER] as u32).into()
    }

    /// Whether the system call uses the 64-bit ABI.
    pub fn is_native_syscall(&self) -> bool {
        self.raw.arch == TRAP_ARCH
    }

    pub fn syscall_argument(&self, index: usize) -> usize {
        if index == 0 { self.raw.first_argument } else { self.raw.regs[index] }
    }

    pub fn result(&self) -> usize {
        self.raw.regs[0]
    }

    pub fn set_result(&mut self, value: usize) {
        self.raw.regs[0] = value;
    }

    /// Makes the thread repeat the system call that it is at.
    pub fn restart_syscall(&mut self) {
        self.set_ip(self.ip().wrapping_sub(INSTRUCTION));
        self.set_result(self.raw.first_argument);
    }

    /// Lets the thread go on after the system call that it is about to make.
    pub(crate) fn skip_syscall(&mut self, result: usize) {
        self.set_ip(self.ip().wrapping_add(INSTRUCTION));
        self.set_result(result);
    }

    /// Identifies the system call that the thread has just made.
    pub fn call_point(&self) -> [usize; 2] {
        [self.ip().wrapping_sub(INSTRUCTION), self.sp()]
    }

    /// What [`Registers::call_point`] was, if the thread is about to repeat a system call.
    pub fn restart_point(&self) -> [usize; 2] {
        [self.ip(), self.sp()]
    }

    /// Stops the thread at a system call, for a platform that runs no code.
    pub fn set_syscall(&mut self, number: c_long, arguments: [usize; 6]) {
        (self.raw.arch, self.raw.first_argument) = (TRAP_ARCH, arguments[0]);
        self.raw.regs[..arguments.len()].copy_from_slice(&arguments);
        self.raw.regs[NUMBER] = number as usize;
    }

    pub fn for_unwinding(&self) -> DwarfRegisters {
        sdrad_base::arch::dwarf_registers(&self.raw.regs)
    }

    /// Gives a debugger its chance to stop at a failure.
    pub fn show_failure(&self) {
        super::debugger::sdrad_debugger_failed(&self.raw.regs);
    }

    /// Clears every register except the thread pointer.
    pub fn clear(&mut self) {
        self.raw.regs.fill(0);
        self.raw.records.clear();
    }

    pub fn copy_from(&mut self, other: &Registers) {
        let (raw, other) = (&mut self.raw, &other.raw);
        (raw.regs, raw.first_argument) = (other.regs, other.first_argument);
        raw.thread_pointer = other.thread_pointer;
        raw.records.clone_from(&other.records);
    }

    /// Makes the thread go on at `caller`, which calls x16.
    pub(crate) fn prepare_call(
        &mut self,
        caller: usize,
        entry: &Entry,
        [function, argument]: [usize; 2],
    ) {
        let regs = &mut self.raw.regs;
        regs.fill(0);
        (regs[PC], regs[TARGET], regs[SP]) = (caller, entry.call, entry.stack);
        (regs[0], regs[1]) = (argument, function);
        self.raw.thread_pointer = entry.thread_pointer;
    }
}

impl Clone for Registers {
    fn clone(&self) -> Registers {
        let mut copy = Registers::new(None);
        copy.copy_from(self);
        copy
    }
}
