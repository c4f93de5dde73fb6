//! Host or parent domain: handles, which are numbers and not addresses. So one that is closed, made up
//! or another side's is found out.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sdrad::{Error, ErrorKind};
use sdrad_base::os::{self, ForkLock, Rank};

use crate::status::Failure;

/// More domains than fit in a process's addresses.
const SLOTS: usize = 1 << 13;
/// The lowest bit of a slot's state. The slot's index lies above it.
const BUSY: usize = 1;

pub const CLOSED: Failure = Failure::Misuse(
    "the handle is null, is closed, or was made on the other side of a domain's wall",
);

/// A number that is not 0, with room for an index. Each instance starts from an address of its own.
pub fn new_number() -> usize {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    (os::address_of(&COUNT) + COUNT.fetch_add(1, Relaxed)) * 2 * SLOTS
}

#[repr(align(64))]
struct Slot<T> {
    /// The handle, or 0 if the slot is free.
    state: AtomicUsize,
    /// Set while the slot has a handle.
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: only the thread that has made the state busy reaches the value.
unsafe impl<T: Send> Sync for Slot<T> {}

/// Values that one thread uses at a time.
pub struct Exclusive<T>([Slot<T>; SLOTS]);

/// Keeps a slot busy.
pub struct Held<'a, T> {
    slot: &'a Slot<T>,
    /// What the state becomes.
    handle: usize,
}

impl<T: Send> Exclusive<T> {
    pub const fn new() -> Exclusive<T> {
        Exclusive(
            [const { Slot { state: AtomicUsize::new(0), value: UnsafeCell::new(MaybeUninit::uninit()) } };
                SLOTS],
        )
    }

    pub fn add(&self, value: T) -> Result<usize, Failure> {
        let claim = |slot: &Slot<T>| slot.state.compare_exchange(0, BUSY, Acquire, Relaxed).is_ok();
        let index = self.0.iter().position(claim).ok_or_else(|| {
            Error::new(ErrorKind::ResourceLimit, format!("{SLOTS} domains are open"))
                .help("close some")
        })?;
        let handle = new_number() | index << 1;
        // SAFETY: the slot is busy, and ours.
        unsafe { &mut *self.0[index].value.get() }.write(value);
        self.0[index].state.store(handle, Release);
        Ok(handle)
    }

    #[inline(always)]
    pub fn hold(&self, handle: usize) -> Result<Held<'_, T>, Failure> {
        let slot = &self.0[(handle >> 1) % SLOTS];
        if handle == 0 || handle & BUSY != 0 {
            return Err(CLOSED);
        }
        match slot.state.compare_exchange(handle, handle | BUSY, Acquire, Relaxed) {
            Ok(_) => Ok(Held { slot, handle }),
            Err(state) => Err(refusal(state == handle | BUSY)),
        }
    }

    pub fn remove(&self, handle: usize) -> Result<T, Failure> {
        let mut held = self.hold(handle)?;
        held.handle = 0;
        // SAFETY: `add` has set the value, and the slot is free once it is no longer held.
        Ok(unsafe { (*held.slot.value.get()).assume_init_read() })
    }
}

#[cold]
fn refusal(is_busy: bool) -> Failure {
    let busy = Error::new(
        ErrorKind::Busy,
        "the domain is in use, by another thread or by this callback's call",
    );
    if is_busy { busy.help("give each thread a domain of its own").into() } else { CLOSED }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a slot that has a handle has a value, and no one else reaches a busy one.
        unsafe { (*self.slot.value.get()).assume_init_ref() }
    }
}

impl<T> DerefMut for Held<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { (*self.slot.value.get()).assume_init_mut() }
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.slot.state.store(self.handle, Release);
    }
}

/// Values that any number of threads use.
pub struct Shared<T>(ForkLock<BTreeMap<usize, T>>);

impl<T: Clone> Shared<T> {
    pub const fn new() -> Shared<T> {
        Shared(ForkLock::new(Rank::Handles, BTreeMap::new()))
    }

    pub fn add(&self, handle: usize, value: T) {
        self.0.lock().insert(handle, value);
    }

    pub fn get(&self, handle: usize) -> Result<T, Failure> {
        self.0.lock().get(&handle).cloned().ok_or(CLOSED)
    }

    pub fn remove(&self, handle: usize) -> Result<T, Failure> {
        self.0.lock().remove(&handle).ok_or(CLOSED)
    }
}
