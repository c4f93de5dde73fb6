//! Host: the saved registers of one thread of an instance.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ops::{Index, IndexMut};
use std::slice;

use libc::{
    REG_EFL, REG_R8, REG_R9, REG_R10, REG_R11, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP,
};
use sdrad_sys::Entry;

use super::block::Block;
use crate::runtime::pool::Pool;

/// The part of an XSAVE area that `FXSAVE` would write.
pub const LEGACY_SIZE: usize = 512;
/// The bytes below the stack pointer that a function may use.
pub const RED_ZONE: usize = 128;
const MXCSR_OFFSET: usize = 24;
const FLAGS_INITIAL: usize = 0x202;
const X87_INITIAL: u64 = 0x37f;
const MXCSR_INITIAL: u32 = 0x1f80;
const X87_AND_SSE: u64 = 0b11;

pub struct Context {
    pub raw: Block,
}

impl Context {
    pub fn new(sealed: Option<&'static Pool>) -> Context {
        let mut context: Context = Context { raw: Block::new(sealed) };
        context.raw.recent = sdrad_sys::Recent::NOTHING;
        context.clear_floats();
        context
    }

    /// One register in place, so that no copy of it is left on the stack.
    pub fn bytes_of(&self, register: c_int) -> &[u8] {
        // SAFETY: a `usize` is that many initialised bytes.
        unsafe { slice::from_raw_parts((&raw const self[register]).cast(), size_of::<usize>()) }
    }

    pub fn floats(&self) -> &[u8] {
        // SAFETY: `xsave` points into the block, which only the gate writes, under `&mut self`.
        unsafe { slice::from_raw_parts(self.raw.xsave.cast(), self.raw.xsave_size) }
    }

    pub fn floats_mut(&mut self) -> &mut [u8] {
        self.raw.only_sse = 0;
        // SAFETY: as in `floats`.
        unsafe { slice::from_raw_parts_mut(self.raw.xsave.cast(), self.raw.xsave_size) }
    }

    /// Gives the floating-point unit the state that a new program starts with.
    pub fn clear_floats(&mut self) {
        // A header of zeros marks every component as initial.
        self.floats_mut()[LEGACY_SIZE..][..64].fill(0);
        self.floats_mut()[..8].copy_from_slice(&X87_INITIAL.to_le_bytes());
        self.floats_mut()[MXCSR_OFFSET..][..4].copy_from_slice(&MXCSR_INITIAL.to_le_bytes());
        self.raw.xfeatures |= X87_AND_SSE;
    }

    /// Makes the thread go on at `caller`, which calls r11 as the gate does.
    pub fn prepare_call(&mut self, caller: usize, entry: &Entry, [function, argument]: [usize; 2]) {
        self.raw.regs.fill(0);
        (self[REG_RIP], self[REG_R11], self[REG_RSP]) = (caller, entry.call, entry.stack);
        (self[REG_RSI], self[REG_RDI], self[REG_EFL]) = (function, argument, FLAGS_INITIAL);
        self.raw.fs = entry.fs;
    }

    /// Takes over the floating-point state that the kernel saved for `other`.
    pub fn copy_floats(&mut self, other: &Context) {
        self.floats_mut().copy_from_slice(other.floats());
        self.raw.xfeatures = other.raw.xfeatures;
    }

    #[inline(always)]
    pub fn syscall_argument(&self, index: usize) -> usize {
        self[[REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9][index]]
    }
}

impl Clone for Context {
    fn clone(&self) -> Context {
        let mut copy: Context = Context::new(self.raw.sealed);
        copy.raw.regs.copy_from_slice(&self.raw.regs);
        (copy.raw.fs, copy.raw.scrub) = (self.raw.fs, self.raw.scrub);
        copy.copy_floats(self);
        copy
    }
}

/// By libc's `REG_*` constants.
impl Index<c_int> for Context {
    type Output = usize;

    fn index(&self, register: c_int) -> &usize {
        &self.raw.regs[register as usize]
    }
}

impl IndexMut<c_int> for Context {
    fn index_mut(&mut self, register: c_int) -> &mut usize {
        &mut self.raw.regs[register as usize]
    }
}
