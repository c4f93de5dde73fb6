//! Host: takes turns with one thread of a child process. Nothing in a channel is trusted.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::Duration;
use std::{hint, ptr};

use libc::{FUTEX_WAIT, SYS_futex};
use sdrad_base::os;
use sdrad_sys::child as sys;
use sdrad_sys::child::{TURN_ASLEEP, TURN_CHILD};

use crate::arch::features;
use crate::arena::Arena;
use crate::runtime::thread::Armed;

/// Reads or writes one field of a channel.
macro_rules! field {
    ($channel:expr, $name:ident) => {
        // SAFETY: the slot is mapped for as long as the channel, and any bits are a valid field.
        unsafe { (&raw const (*$channel.pointer()).$name).read_volatile() }
    };
    ($channel:expr, $name:ident = $value:expr) => {{
        let value = $value;
        // SAFETY: as above.
        unsafe { (&raw mut (*$channel.pointer()).$name).write_volatile(value) }
    }};
}
pub(super) use field;

/// One slot of shared memory.
#[derive(Clone)]
pub struct Channel {
    address: usize,
    /// Keeps the slot's addresses reserved.
    _arena: Arc<Arena>,
}

impl Channel {
    /// # Safety
    /// The [`SLOT`](sys::SLOT) bytes at `address` are mapped for as long as `arena` lives, and each
    /// thread that uses the channel has their key open.
    pub unsafe fn new(arena: &Arc<Arena>, address: usize) -> Channel {
        Channel { address, _arena: Arc::clone(arena) }
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn stack_top(&self) -> usize {
        self.address() + sys::SLOT
    }

    pub(super) fn pointer(&self) -> *mut sys::Channel {
        ptr::with_exposed_provenance_mut(self.address)
    }

    pub(super) fn turn(&self) -> &AtomicU32 {
        // SAFETY: the slot is mapped, and the word is only ever used atomically here.
        unsafe { &(*self.pointer()).turn }
    }

    /// Gives the child its turn. After its turn the child polls for `spin` cycles before it sleeps.
    pub fn give(&self, spin: u32) {
        field!(self, spin = spin);
        field!(self, signal = 0);
        if self.turn().swap(TURN_CHILD, SeqCst) & TURN_ASLEEP != 0 {
            self.wake();
        }
    }

    /// A wild store may have erased the mark that the child sleeps, so a long wait repeats this.
    pub fn wake(&self) {
        os::wake_futex(self.address, 1);
    }

    pub fn is_back(&self) -> bool {
        self.turn().load(Acquire) & TURN_CHILD == 0
    }

    /// Returns whether the turn came back within `cycles`.
    pub fn poll(&self, cycles: u32) -> bool {
        let start = features::cycles();
        while !self.is_back() && features::cycles().wrapping_sub(start) < cycles.into() {
            hint::spin_loop();
        }
        self.is_back()
    }

    /// Waits for the turn for at most `limit`, which is under a second. With `kickable`, a
    /// kick of this thread ends the wait too.
    pub fn sleep(&self, limit: Duration, kickable: Option<Armed>) {
        const WAITING: u32 = TURN_CHILD | TURN_ASLEEP;
        let mark = |turn: u32| (turn & TURN_CHILD != 0).then_some(WAITING);
        if self.turn().fetch_update(SeqCst, SeqCst, mark).is_ok() {
            let limit: [usize; 2] = [0, limit.subsec_nanos() as usize];
            let call: [usize; 7] = [
                SYS_futex as usize,
                self.address,
                FUTEX_WAIT as usize,
                WAITING as usize,
                os::address_of(&limit),
                0,
                0,
            ];
            // SAFETY: the call reads the word and `limit`. A thread that may be kicked is armed.
            unsafe {
                match kickable {
                    Some(_) => drop(sdrad_sys::sdrad_syscall(&call, 0)),
                    None => drop(os::syscall(SYS_futex, &call[1..])),
                }
            }
        }
    }

    pub fn ask(&self, call: [usize; 7]) {
        field!(self, call = call);
        field!(self, asks = 1);
    }

    pub fn result(&self) -> isize {
        field!(self, result)
    }

    /// What lies at [`Channel::scratch`].
    pub fn unstage<const N: usize>(&self) -> [u64; N] {
        let mut words = [0; N];
        assert!(size_of_val(&words) <= Channel::SCRATCH);
        // SAFETY: the slot has as many, and no reference points into it.
        unsafe { os::copy(os::address_of_mut(&mut words), self.scratch(), size_of_val(&words)) };
        words
    }

    /// Puts `words` at [`Channel::scratch`].
    pub fn stage(&self, words: &[u64]) {
        assert!(size_of_val(words) <= Channel::SCRATCH);
        // SAFETY: they fit, and no reference points into the slot.
        unsafe { os::copy(self.scratch(), os::address_of(words), size_of_val(words)) };
    }
}
