//! Host: the saved registers of one thread of an instance.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::slice;

use libc::{
    REG_EFL, REG_R8, REG_R9, REG_R10, REG_R11, REG_RAX, REG_RCX, REG_RDI, REG_RDX, REG_RIP,
    REG_RSI, REG_RSP,
};
use sdrad_base::Error;
use sdrad_base::arch::{DwarfRegisters, RED_ZONE, address_end};
use sdrad_base::os::Errno;
use sdrad_sys::layout::{
    FLAGS_INITIAL, MXCSR_INITIAL, TRAP_ARCH, X87_INITIAL, XFEATURE_SSE, XFEATURE_X87, XSAVE_HEADER,
    XSAVE_MXCSR,
};
use sdrad_sys::{Entry, SCRUB_ON_ENTRY, SCRUB_ON_EXIT};

use super::block::Block;
use crate::arch::pkru::Seal;

/// The part of an XSAVE area that `FXSAVE` would write.
pub(super) const LEGACY_SIZE: usize = XSAVE_HEADER;

const SYSCALL_LENGTH: usize = 2;
const X32_BIT: usize = 0x4000_0000;

/// A private domain's registers lie under a sealed key, so using them needs a `MemoryGuard`.
pub struct Registers {
    pub(crate) raw: Block,
}

impl Registers {
    pub(crate) fn new(sealed: Option<Seal>) -> Registers {
        let mut registers = Registers { raw: Block::new(sealed) };
        registers.raw.cache = sdrad_sys::RawSyscallCache::NOTHING;
        registers.clear_floats();
        registers
    }

    /// Makes the gate clear the CPU's registers on the way into the domain, or out of it.
    pub(crate) fn set_scrubbing(&mut self, on_entry: bool, on_exit: bool) {
        let when = (u8::from(on_entry) * SCRUB_ON_ENTRY) | (u8::from(on_exit) * SCRUB_ON_EXIT);
        self.raw.scrub = if when == 0 { 0 } else { when | super::features::registers_to_scrub() };
    }

    #[inline(always)]
    pub(super) fn get(&self, register: c_int) -> usize {
        self.raw.regs[register as usize]
    }

    #[inline(always)]
    pub(super) fn set(&mut self, register: c_int, value: usize) {
        self.raw.regs[register as usize] = value;
    }

    #[inline]
    pub fn ip(&self) -> usize {
        self.get(REG_RIP)
    }

    #[inline]
    pub fn set_ip(&mut self, ip: usize) {
        self.set(REG_RIP, ip);
    }

    #[inline]
    pub fn sp(&self) -> usize {
        self.get(REG_RSP)
    }

    pub fn set_sp(&mut self, sp: usize) {
        self.set(REG_RSP, sp);
    }

    pub fn thread_pointer(&self) -> usize {
        self.raw.fs
    }

    /// Fails for an address that the gate could not load.
    pub fn set_thread_pointer(&mut self, address: usize) -> Result<(), Errno> {
        if address >= address_end() {
            return Err(Errno(libc::EPERM));
        }
        self.raw.fs = address;
        Ok(())
    }

    /// The number of the system call that the thread is at. The kernel looks at the low half only.
    #[inline]
    pub fn syscall_number(&self) -> c_long {
        (self.get(REG_RAX) as u32).into()
    }

    /// Whether the system call uses the 64-bit ABI, and not i386's or x32's.
    #[inline]
    pub fn is_native_syscall(&self) -> bool {
        self.raw.arch == TRAP_ARCH && self.get(REG_RAX) & X32_BIT == 0
    }

    #[inline(always)]
    pub fn syscall_argument(&self, index: usize) -> usize {
        self.get([REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9][index])
    }

    pub fn result(&self) -> usize {
        self.get(REG_RAX)
    }

    #[inline]
    pub fn set_result(&mut self, value: usize) {
        self.set(REG_RAX, value);
    }

    /// Makes the thread repeat the system call that it is at.
    pub fn restart_syscall(&mut self) {
        self.set_ip(self.ip().wrapping_sub(SYSCALL_LENGTH));
    }

    /// Lets the thread go on after the system call that it is about to make.
    pub(crate) fn skip_syscall(&mut self, result: usize) {
        self.set_ip(self.ip().wrapping_add(SYSCALL_LENGTH));
        self.set_result(result);
    }

    /// Identifies the system call that the thread has just made.
    pub fn call_point(&self) -> [usize; 2] {
        [self.ip().wrapping_sub(SYSCALL_LENGTH), self.sp()]
    }

    /// What [`Registers::call_point`] was, if the thread is about to repeat a system call.
    pub fn restart_point(&self) -> [usize; 2] {
        [self.ip(), self.sp()]
    }

    /// Stops the thread at a system call, for a platform that runs no code.
    pub fn set_syscall(&mut self, number: c_long, arguments: [usize; 6]) {
        self.raw.arch = TRAP_ARCH;
        self.set(REG_RAX, number as usize);
        for (register, value) in
            [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9].into_iter().zip(arguments)
        {
            self.set(register, value);
        }
    }

    pub fn for_unwinding(&self) -> DwarfRegisters {
        sdrad_base::arch::dwarf_registers(&self.raw.regs)
    }

    /// Gives a debugger its chance to stop at a failure.
    pub fn show_failure(&self) {
        super::debugger::sdrad_debugger_failed(&self.raw.regs);
    }

    /// Clears every register except the thread pointer.
    #[inline]
    pub fn clear(&mut self) {
        self.raw.regs.fill(0);
        self.clear_floats();
    }

    pub fn copy_from(&mut self, other: &Registers) {
        self.raw.regs.copy_from_slice(&other.raw.regs);
        self.raw.fs = other.raw.fs;
        self.copy_floats(other);
    }

    /// The gate passes three registers through a page that every domain can read. This moves them
    /// to the thread's own stack by `store`, and makes it go on at `unstow`, which takes them from
    /// there.
    pub(crate) fn stow(
        &mut self,
        unstow: usize,
        store: impl Fn(usize, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut sp = self.sp().wrapping_sub(RED_ZONE);
        for register in [REG_RIP, REG_RDX, REG_RCX, REG_RAX] {
            sp = sp.wrapping_sub(size_of::<usize>());
            // In place, so that no copy of the value is left on the host's stack.
            store(sp, as_bytes(slice::from_ref(&self.raw.regs[register as usize])))?;
            self.set(register, 0);
        }
        self.set_ip(unstow);
        self.set_sp(sp);
        Ok(())
    }

    pub(crate) fn floats(&self) -> &[u8] {
        // SAFETY: `xsave` points into the block, which only the gate writes, under `&mut self`.
        unsafe { slice::from_raw_parts(self.raw.xsave.cast(), self.raw.xsave_size) }
    }

    pub(crate) fn floats_mut(&mut self) -> &mut [u8] {
        self.raw.only_sse = 0;
        // SAFETY: as in `floats`.
        unsafe { slice::from_raw_parts_mut(self.raw.xsave.cast(), self.raw.xsave_size) }
    }

    /// Gives the floating-point unit the state that a new program starts with.
    pub(crate) fn clear_floats(&mut self) {
        // A header of zeros marks every component as initial.
        self.floats_mut()[LEGACY_SIZE..][..64].fill(0);
        self.floats_mut()[..8].copy_from_slice(&X87_INITIAL.to_le_bytes());
        self.floats_mut()[XSAVE_MXCSR..][..4].copy_from_slice(&MXCSR_INITIAL.to_le_bytes());
        self.raw.xfeatures |= XFEATURE_X87 | XFEATURE_SSE;
    }

    /// Makes the thread go on at `caller`, which calls r11 as the gate does.
    pub(crate) fn prepare_call(
        &mut self,
        caller: usize,
        entry: &Entry,
        [function, argument]: [usize; 2],
    ) {
        self.raw.regs.fill(0);
        (
            self.raw.regs[REG_RIP as usize],
            self.raw.regs[REG_R11 as usize],
            self.raw.regs[REG_RSP as usize],
        ) = (caller, entry.call, entry.stack);
        (
            self.raw.regs[REG_RSI as usize],
            self.raw.regs[REG_RDI as usize],
            self.raw.regs[REG_EFL as usize],
        ) = (function, argument, FLAGS_INITIAL);
        self.raw.fs = entry.thread_pointer;
    }

    /// Takes over the floating-point state that the kernel saved for `other`.
    pub(crate) fn copy_floats(&mut self, other: &Registers) {
        self.floats_mut().copy_from_slice(other.floats());
        self.raw.xfeatures = other.raw.xfeatures;
    }
}

impl Clone for Registers {
    fn clone(&self) -> Registers {
        let mut copy = Registers::new(self.raw.sealed);
        copy.copy_from(self);
        copy
    }
}

pub(super) fn as_bytes(words: &[usize]) -> &[u8] {
    // SAFETY: a `usize` is that many initialised bytes.
    unsafe { slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}

pub(super) fn as_bytes_mut(words: &mut [usize]) -> &mut [u8] {
    // SAFETY: as in `as_bytes`, and any bytes are a `usize`.
    unsafe { slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}
