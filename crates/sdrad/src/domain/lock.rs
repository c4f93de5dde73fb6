//! Host or parent domain: lets a dropped handle, or the program's exit, reach a domain that is idle.
//!
//! An atomic instruction would make the empty call a tenth slower. So this is a biased lock. The
//! *owner*, who holds the `Domain`, sets `busy` and then checks that the bias is still its thread's,
//! both with plain instructions. A *visitor* takes the bias away, runs `membarrier`, and then reads
//! `busy`. So at least one of them sees the other. Without the bias, both go through `holder`.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence, fence};

use sdrad_base::arch::thread_pointer as this_thread;

use crate::native::{self, POLL};

/// What a visitor does on behalf of [`Biased::request`].
pub trait Tidy {
    fn tidy(&mut self);
    /// Tells the owner that there has been a request.
    fn note_request(&mut self);
}

pub struct Biased<T> {
    busy: AtomicBool,
    /// Whether [`Tidy::tidy`] has work. There is no bias until it has run.
    requested: AtomicBool,
    /// The thread that may own it with no atomic instruction, or 0.
    bias: AtomicUsize,
    /// The thread that is visiting or changing the bias, with its count of forks on top, or 0.
    holder: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Biased<T> {}

/// Unlike an address, it is not given to a new thread in the child of a `fork`.
fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

/// Why `holder` could not be had.
enum Taken {
    ByThisThread,
    ByAnother,
}

fn own_bias() -> usize {
    if native::has_barrier() { this_thread() } else { 0 }
}

/// Releases `holder`.
struct Held<'a>(&'a AtomicUsize);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.store(0, SeqCst);
    }
}

impl<T: Tidy> Biased<T> {
    #[inline]
    pub fn new(value: T) -> Biased<T> {
        let (busy, requested, holder) = Default::default();
        Biased { busy, requested, bias: own_bias().into(), holder, value: value.into() }
    }

    fn try_hold(&self) -> Result<Held<'_>, Taken> {
        const FORKS: u32 = usize::BITS / 4 * 3;
        let take = |expected: usize| {
            let own = thread_number() | (native::generation() as usize) << FORKS;
            self.holder.compare_exchange(expected, own, SeqCst, SeqCst).map(|_| Held(&self.holder))
        };
        take(0).or_else(|other| {
            if other & ((1 << FORKS) - 1) == thread_number() {
                return Err(Taken::ByThisThread);
            }
            let _ = native::catch_up_if_started();
            // A thread of the process that this one was forked from never lets go.
            let is_gone = other >> FORKS != usize::from(native::generation() as u16);
            take(if is_gone { other } else { 0 }).map_err(|_| Taken::ByAnother)
        })
    }

    /// # Safety
    /// There is one owner at a time, and it does not own the lock already.
    ///
    /// # Panics
    /// If this thread is visiting.
    #[inline(always)]
    pub unsafe fn own(&self) -> Owned<'_, T> {
        self.busy.store(true, Relaxed);
        compiler_fence(SeqCst);
        if self.bias.load(Acquire) != this_thread() {
            self.own_slowly();
        }
        Owned(self)
    }

    #[cold]
    fn own_slowly(&self) {
        self.busy.store(false, Release);
        let held = loop {
            match self.try_hold() {
                Ok(held) => break held,
                Err(Taken::ByAnother) => std::thread::sleep(POLL),
                Err(Taken::ByThisThread) => {
                    panic!("a callback from a handle's destructor used that domain")
                }
            }
        };
        self.busy.store(true, Relaxed);
        self.bias.store(own_bias(), Relaxed);
        drop(held);
        if self.requested.load(SeqCst) {
            self.bias.store(0, Relaxed);
            // SAFETY: this thread is the owner, and every later visitor sees `busy`.
            unsafe { &mut *self.value.get() }.note_request();
        }
    }

    /// Has [`Tidy::tidy`] run: now if the value is idle, and otherwise as soon as it is.
    pub fn request(&self) {
        self.requested.store(true, SeqCst);
        self.visit(|_| ());
    }

    /// Runs `body`, unless the value is in use. It never waits: a visitor may be in a callback that
    /// needs a lock of this thread's. So whoever lets go of `holder` looks for requests afterwards.
    pub fn visit(&self, body: impl FnOnce(&mut T)) {
        let mut may_retry = self.visit_once(body);
        while may_retry && self.requested.load(SeqCst) && !self.busy.load(SeqCst) {
            may_retry = self.visit_once(|_| ());
        }
    }

    /// Returns whether it has held `holder`, and seen the owner's state.
    fn visit_once(&self, body: impl FnOnce(&mut T)) -> bool {
        let Ok(_held) = self.try_hold() else { return false };
        let bias = self.bias.swap(0, SeqCst);
        let sees_owner = [0, this_thread()].contains(&bias) || native::barrier();
        if !sees_owner {
            // The next visitor must not take the owner for one that has no bias.
            self.bias.store(usize::MAX, Relaxed);
        } else if !self.busy.load(SeqCst) {
            // SAFETY: the owner is not busy, and cannot become so without `holder`.
            let value = unsafe { &mut *self.value.get() };
            while self.requested.swap(false, SeqCst) {
                value.tidy();
            }
            body(value);
            if bias == this_thread() && !self.requested.load(SeqCst) {
                self.bias.store(bias, Release);
            }
        }
        sees_owner
    }

    #[cold]
    fn release_slowly(&self) {
        fence(SeqCst);
        if self.requested.load(SeqCst) {
            self.visit(|_| ());
        }
    }
}

pub struct Owned<'a, T: Tidy>(&'a Biased<T>);

impl<T: Tidy> Deref for Owned<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: no visitor comes while `busy` is set.
        unsafe { &*self.0.value.get() }
    }
}

impl<T: Tidy> DerefMut for Owned<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T: Tidy> Drop for Owned<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.busy.store(false, Release);
        compiler_fence(SeqCst);
        if self.0.bias.load(Relaxed) != this_thread() {
            self.0.release_slowly();
        }
    }
}
