//! Host: passes AArch64 registers to and from a thread of a child process.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;

use sdrad_base::os;
use sdrad_sys::RawSyscallCache;
use sdrad_sys::child::{self as sys, RECORDS_ROOM, TURN_CHILD};
use sdrad_sys::layout::FLOATS_SIZE;

use crate::arch::Registers;
use crate::process::channel::{Channel, field};
use crate::runtime::slots::cache_kind;

/// What a new child does before it runs a domain: it takes new keys for pointer authentication, with
/// which it can sign nothing for the host. That fails on a CPU that has none.
pub const FIRST_ORDER: Option<[usize; 7]> =
    Some([libc::SYS_prctl as usize, libc::PR_PAC_RESET_KEYS as usize, 0, 0, 0, 0, 0]);

impl Channel {
    /// The size of [`Channel::scratch`].
    pub const SCRATCH: usize = RECORDS_ROOM;

    /// Makes a slot ready for a new thread of the domain, whose turn it then is.
    pub fn open(&self) {
        field!(self, kinds = std::array::from_fn(cache_kind));
        field!(self, spin = 0);
        self.turn().store(TURN_CHILD, SeqCst);
    }

    /// Room for the buffers of the system calls that the host asks for.
    pub fn scratch(&self) -> usize {
        self.address() + std::mem::offset_of!(sys::Channel, records)
    }

    /// Tells the thread to go on from `registers`. With `fresh`, its floats are initial.
    pub fn store(&self, registers: &Registers, fresh: bool, makes_calls: bool) {
        let raw = &registers.raw;
        field!(self, regs = raw.regs);
        field!(self, thread_pointer = raw.thread_pointer);
        field!(self, fresh = (fresh || raw.records.is_empty()).into());
        field!(self, asks = 0);
        field!(self, cache = if makes_calls { raw.cache } else { RawSyscallCache::NOTHING });
        field!(self, calls = 0);
        if !fresh {
            field!(self, records_size = raw.records.len());
            // SAFETY: `load_floats` has bounded the length, and no reference points into the slot.
            unsafe { os::copy(self.scratch(), os::address_of(&*raw.records), raw.records.len()) };
        }
    }

    /// Takes the registers of the stopped thread, and the cause.
    pub fn load(&self, registers: &mut Registers) {
        let raw = &mut registers.raw;
        (raw.regs, raw.thread_pointer) = (field!(self, regs), field!(self, thread_pointer));
        (raw.signal, raw.code) = (field!(self, signal), field!(self, code));
        (raw.address, raw.arch) = (field!(self, address), field!(self, arch));
        (raw.syndrome, raw.first_argument) = (field!(self, syndrome), raw.regs[0]);
    }

    /// Takes the floating-point state, which the host never loads into its own CPU.
    pub fn load_floats(&self, registers: &mut Registers) {
        let records = &mut registers.raw.records;
        records.resize(field!(self, records_size).clamp(FLOATS_SIZE, RECORDS_ROOM), 0);
        // SAFETY: the length fits both.
        unsafe { os::copy(os::address_of_mut(&mut **records), self.scratch(), records.len()) };
    }
}
