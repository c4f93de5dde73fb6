//! Host: passes x86-64 registers to and from a thread of a child process.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

use sdrad_base::os;
use sdrad_sys::child::{self as sys, SLOT, TURN_CHILD, XSAVE_ROOM};

use crate::arch::{Registers, features};
use crate::process::channel::{Channel, field};

const SA_RESTORER: c_int = 0x0400_0000;

/// The kernel's `struct sigaction` for the child's handler.
pub fn signal_action() -> Vec<u64> {
    let address = |function: unsafe extern "C" fn()| function as usize as u64;
    let flags = (libc::SA_SIGINFO | libc::SA_ONSTACK | SA_RESTORER) as u64;
    vec![address(sys::sdrad_child_signal), flags, address(sys::sdrad_child_restorer), !0]
}

impl Channel {
    /// The size of [`Channel::scratch`].
    pub const SCRATCH: usize = XSAVE_ROOM;

    /// Makes a new slot ready for its thread, whose turn it then is. Returns its stack pointer.
    pub fn open(&self, runs_domain: bool) -> usize {
        field!(self, id = os::pid());
        field!(self, has_fsgsbase = (runs_domain && features::has_fsgsbase()).into());
        self.turn().store(TURN_CHILD, SeqCst);
        let top = self.address() + SLOT - 16;
        let start = (sys::sdrad_child_start as *const ()).addr();
        // SAFETY: the word is in the slot.
        unsafe { ptr::with_exposed_provenance_mut::<usize>(top).write_volatile(start) };
        top
    }

    /// Room for the buffers of the system calls that the host asks for.
    pub fn scratch(&self) -> usize {
        self.address() + std::mem::offset_of!(sys::Channel, xsave)
    }

    /// Tells the thread to go on from `registers`. With `fresh`, its floats are initial.
    pub fn store(&self, registers: &Registers, fresh: bool) {
        field!(self, regs = registers.raw.regs);
        field!(self, fs = registers.raw.fs);
        field!(self, fresh = fresh.into());
        field!(self, asks = 0);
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
