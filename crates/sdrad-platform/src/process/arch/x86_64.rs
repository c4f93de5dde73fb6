//! Host: passes x86-64 registers to and from a thread of a child process.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;

use sdrad_base::os;
use sdrad_sys::child::{self as sys, TURN_CHILD, XSAVE_ROOM};

use crate::arch::{Registers, features};
use crate::process::channel::{Channel, field};
use crate::runtime::slots::cache_kind;

/// What a new child does before it runs a domain. It may fail.
pub const FIRST_ORDER: Option<[usize; 7]> = None;

impl Channel {
    /// The size of [`Channel::scratch`].
    pub const SCRATCH: usize = XSAVE_ROOM;

    /// Makes a slot ready for a new thread of the domain, whose turn it then is.
    pub fn open(&self) {
        field!(self, has_fsgsbase = features::has_fsgsbase().into());
        field!(self, kinds = std::array::from_fn(cache_kind));
        field!(self, spin = 0);
        self.turn().store(TURN_CHILD, SeqCst);
    }

    /// Room for the buffers of the system calls that the host asks for.
    pub fn scratch(&self) -> usize {
        self.address() + std::mem::offset_of!(sys::Channel, xsave)
    }

    /// Tells the thread to go on from `registers`. With `fresh`, its floats are initial.
    pub fn store(&self, registers: &Registers, fresh: bool, makes_calls: bool) {
        field!(self, regs = registers.raw.regs);
        field!(self, fs = registers.raw.fs);
        field!(self, fresh = fresh.into());
        field!(self, asks = 0);
        field!(
            self,
            cache =
                if makes_calls { registers.raw.cache } else { sdrad_sys::RawSyscallCache::NOTHING }
        );
        field!(self, calls = 0);
        if !fresh {
            let floats = registers.floats();
            // SAFETY: the length fits both, and no reference points into the slot.
            unsafe {
                os::copy(self.scratch(), os::address_of(floats), floats.len().min(XSAVE_ROOM))
            };
        }
    }

    /// Takes the registers of the stopped thread, and the cause.
    pub fn load(&self, registers: &mut Registers) {
        let raw = &mut registers.raw;
        (raw.regs, raw.fs) = (field!(self, regs), field!(self, fs));
        (raw.signal, raw.code) = (field!(self, signal), field!(self, code));
        (raw.address, raw.arch) = (field!(self, address), field!(self, arch));
    }

    /// Takes the floating-point state, which the host never loads into its own CPU.
    pub fn load_floats(&self, registers: &mut Registers) {
        let floats = registers.floats_mut();
        let length = floats.len().min(XSAVE_ROOM);
        // SAFETY: the length fits both.
        unsafe { os::copy(os::address_of_mut(floats), self.scratch(), length) };
    }
}
