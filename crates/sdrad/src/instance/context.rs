//! Host: the saved registers of one thread of an instance.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ops::{Index, IndexMut};
use std::slice;

use libc::{REG_R8, REG_R9, REG_R10, REG_RDI, REG_RDX, REG_RSI};
use sdrad_sys::REGISTERS;

use crate::runtime::machine;

/// The part of an XSAVE area that `FXSAVE` would write.
pub const LEGACY_SIZE: usize = 512;
const MXCSR_OFFSET: usize = 24;
const X87_INITIAL: u64 = 0x37f;
const MXCSR_INITIAL: u32 = 0x1f80;
const X87_AND_SSE: u64 = 0b11;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

pub struct Context {
    /// Its `xsave` points into `area`.
    pub raw: sdrad_sys::Context,
    area: Box<[Line]>,
}

// SAFETY: the pointer in `raw` leads only to `area`, which moves with it.
unsafe impl Send for Context {}

impl Context {
    pub fn new() -> Context {
        let mut area: Box<[Line]> = vec![Line([0; 64]); machine::xsave_size().div_ceil(64)].into();
        let raw: sdrad_sys::Context = sdrad_sys::Context {
            regs: [0; REGISTERS],
            fs: 0,
            xsave: area.as_mut_ptr().cast(),
            xfeatures: 0,
            xsave_size: size_of_val(&*area),
            address: 0,
            signal: 0,
            code: 0,
            arch: 0,
            scrub: 0,
            only_sse: 0,
            recent: sdrad_sys::Recent::NOTHING,
        };
        let mut context: Context = Context { raw, area };
        context.clear_floats();
        context
    }

    pub fn floats(&self) -> &[u8] {
        // SAFETY: `xsave` points at `area`, which only the gate writes, under `&mut self`.
        unsafe { slice::from_raw_parts(self.raw.xsave.cast(), size_of_val(&*self.area)) }
    }

    pub fn floats_mut(&mut self) -> &mut [u8] {
        self.raw.only_sse = 0;
        // SAFETY: as in `floats`.
        unsafe { slice::from_raw_parts_mut(self.raw.xsave.cast(), size_of_val(&*self.area)) }
    }

    /// Gives the floating-point unit the state that a new program starts with.
    pub fn clear_floats(&mut self) {
        // A header of zeros marks every component as initial.
        self.floats_mut()[LEGACY_SIZE..][..64].fill(0);
        self.floats_mut()[..8].copy_from_slice(&X87_INITIAL.to_le_bytes());
        self.floats_mut()[MXCSR_OFFSET..][..4].copy_from_slice(&MXCSR_INITIAL.to_le_bytes());
        self.raw.xfeatures |= X87_AND_SSE;
    }

    /// Takes over the floating-point state that the kernel saved for `other`.
    pub fn copy_floats(&mut self, other: &Context) {
        self.floats_mut().copy_from_slice(other.floats());
        self.raw.xfeatures = other.raw.xfeatures;
    }

    #[inline(always)]
    pub fn syscall_arguments(&self) -> [usize; 6] {
        [self[REG_RDI], self[REG_RSI], self[REG_RDX], self[REG_R10], self[REG_R8], self[REG_R9]]
    }
}

impl Clone for Context {
    fn clone(&self) -> Context {
        let mut copy: Context = Context::new();
        (copy.raw.regs, copy.raw.fs, copy.raw.scrub) = (self.raw.regs, self.raw.fs, self.raw.scrub);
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
