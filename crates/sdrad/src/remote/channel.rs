//! Host: takes turns with one thread of a child process. Nothing in a channel is trusted.

#![allow(unsafe_code)]

use std::arch::x86_64::_rdtsc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::Duration;
use std::{hint, ptr};

use libc::{FUTEX_WAIT, FUTEX_WAKE, SYS_futex};
use sdrad_sys::child::{self, SLOT, TURN_ASLEEP, TURN_CHILD, XSAVE_ROOM};

use crate::instance::context::Context;
use crate::memory::arena;
use crate::os;

/// Reads or writes one field of the channel.
macro_rules! field {
    ($channel:expr, $name:ident) => {
        // SAFETY: the slot is mapped for as long as its process, and any bits are a valid field.
        unsafe { (&raw const (*$channel.pointer()).$name).read_volatile() }
    };
    ($channel:expr, $name:ident = $value:expr) => {{
        let value = $value;
        // SAFETY: as above.
        unsafe { (&raw mut (*$channel.pointer()).$name).write_volatile(value) }
    }};
}

/// The slot of shared memory at this address. Its `Process` keeps it mapped.
#[derive(Clone, Copy)]
pub struct Channel(pub usize);

impl Channel {
    fn pointer(self) -> *mut child::Channel {
        ptr::with_exposed_provenance_mut(self.0)
    }

    fn turn(&self) -> &AtomicU32 {
        // SAFETY: the slot is mapped, and the word is only ever used atomically here.
        unsafe { &(*self.pointer()).turn }
    }

    /// Makes a new slot ready for its thread, whose turn it then is. Returns its stack pointer.
    pub fn open(self, has_fsgsbase: bool) -> usize {
        field!(self, id = os::pid());
        field!(self, has_fsgsbase = has_fsgsbase.into());
        self.turn().store(TURN_CHILD, SeqCst);
        let top: usize = self.0 + SLOT - 16;
        let start: usize = (child::sdrad_child_start as *const ()).addr();
        // SAFETY: the word is in the slot.
        unsafe { ptr::with_exposed_provenance_mut::<usize>(top).write_volatile(start) };
        top
    }

    /// Gives the child its turn. After that it polls for `spin` cycles before it sleeps.
    pub fn give(self, spin: u32) {
        field!(self, spin = spin);
        field!(self, signal = 0);
        if self.turn().swap(TURN_CHILD, SeqCst) & TURN_ASLEEP != 0 {
            self.wake();
        }
    }

    /// A wild store may have erased the mark that the child sleeps, so a long wait repeats this.
    pub fn wake(self) {
        // SAFETY: waking has no effect on memory.
        let _ = unsafe { os::syscall(SYS_futex, &[self.0, FUTEX_WAKE as usize, 1]) };
    }

    pub fn is_back(self) -> bool {
        self.turn().load(Acquire) & TURN_CHILD == 0
    }

    /// Returns whether the turn came back within so many cycles.
    pub fn poll(self, cycles: u32) -> bool {
        // SAFETY: every x86-64 CPU has the counter.
        let now = || -> u64 { unsafe { _rdtsc() } };
        let start: u64 = now();
        while !self.is_back() && now().wrapping_sub(start) < cycles.into() {
            hint::spin_loop();
        }
        self.is_back()
    }

    /// Waits for the turn for at most `limit`, which is under a second. With `kickable`, a
    /// kick of this thread ends the wait too.
    pub fn sleep(self, limit: Duration, kickable: bool) {
        const WAITING: u32 = TURN_CHILD | TURN_ASLEEP;
        let mark = |turn: u32| (turn & TURN_CHILD != 0).then_some(WAITING);
        if self.turn().fetch_update(SeqCst, SeqCst, mark).is_ok() {
            let limit: [usize; 2] = [0, limit.subsec_nanos() as usize];
            let call: [usize; 7] = [
                SYS_futex as usize,
                self.0,
                FUTEX_WAIT as usize,
                WAITING as usize,
                os::address_of(&limit),
                0,
                0,
            ];
            // SAFETY: the call reads the word and `limit`. A thread that may be kicked is armed.
            unsafe {
                match kickable {
                    true => drop(sdrad_sys::sdrad_syscall(&call, 0)),
                    false => drop(os::syscall(SYS_futex, &call[1..])),
                }
            }
        }
    }

    pub fn ask(self, call: [usize; 7]) {
        field!(self, call = call);
    }

    pub fn result(self) -> isize {
        field!(self, result)
    }

    /// Room for what a system call of the first thread points to.
    pub fn scratch(self) -> usize {
        self.0 + std::mem::offset_of!(child::Channel, xsave)
    }

    /// Puts `words` at [`Channel::scratch`].
    pub fn stage(self, words: &[u64]) {
        assert!(size_of_val(words) <= XSAVE_ROOM);
        // SAFETY: they fit, and no reference points into the slot.
        unsafe { arena::copy(self.scratch(), os::address_of(words), size_of_val(words)) };
    }

    /// Tells the thread to go on from `context`. With `fresh`, its floats are initial.
    pub fn store(self, context: &Context, fresh: bool) {
        field!(self, regs = context.raw.regs);
        field!(self, fs = context.raw.fs);
        field!(self, fresh = fresh.into());
        if !fresh {
            let floats: &[u8] = context.floats();
            // SAFETY: the length fits both, and no reference points into the slot.
            unsafe {
                arena::copy(self.scratch(), os::address_of(floats), floats.len().min(XSAVE_ROOM))
            };
        }
    }

    /// Takes the registers of the stopped thread, and the cause.
    pub fn load(self, context: &mut Context) {
        let raw: &mut sdrad_sys::Context = &mut context.raw;
        (raw.regs, raw.fs) = (field!(self, regs), field!(self, fs));
        (raw.signal, raw.code) = (field!(self, signal), field!(self, code));
        (raw.address, raw.arch) = (field!(self, address), field!(self, arch));
    }

    /// The host never loads these into its own CPU.
    pub fn load_floats(self, context: &mut Context) {
        let floats: &mut [u8] = context.floats_mut();
        let length: usize = floats.len().min(XSAVE_ROOM);
        arena::read(self.scratch(), &mut floats[..length]);
    }
}
