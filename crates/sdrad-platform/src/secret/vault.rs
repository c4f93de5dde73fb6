//! Host or domain: a secret's reader-writer lock, and its key.
//!
//! One word holds both, so one atomic instruction takes the lock and pins the key. The key
//! changes only under the cache's lock, and only while no scope is open.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, Condvar, Mutex};

use sdrad_base::os::{self, Key};
use sdrad_base::{Error, ErrorKind};

use super::epoch::Epoch;
use super::pages::{Pages, no_room};
use crate::arch::pkru::{Pkru, Seal, bits, read_bit, write_bit};
use crate::keys::cache::{CLOCK, KeyCache, KeyUser};
use crate::keys::sealed;
use crate::runtime::{fork, thread};

/// The key that the pages carry, or 0 while they are parked.
const KEY: u64 = 0xf;
/// Another user waits for the key, so the next scope goes to the end of the queue.
const ASKED: u64 = 1 << 4;
/// The owner has dropped the secret.
const GONE: u64 = 1 << 5;
const WRITER: u64 = 1 << 6;
/// Counts the threads that wait to enter. Linux has at most 2²² threads.
const WAITER: u64 = 1 << 8;
const WAITERS: u64 = READER - WAITER;
const READER: u64 = 1 << 32;
const SCOPES: u64 = WRITER | !(READER - 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    Write,
}

impl Mode {
    /// What a scope adds to the state, and the bits that exclude the scope.
    #[inline]
    fn bits(self) -> (u64, u64) {
        match self {
            Mode::Read => (READER, WRITER),
            Mode::Write => (WRITER, SCOPES),
        }
    }
}

#[inline]
fn key_of(state: u64) -> Key {
    Key((state & KEY) as u32)
}

/// Whether a thread with `pkru` has the key that `state` names open.
fn opens(pkru: u32, state: u64) -> bool {
    state & KEY != 0 && pkru & read_bit(key_of(state)) == 0
}

/// Aligned so that no two share a cache line. A scope touches only the first line.
#[repr(C, align(128))]
pub struct Vault {
    state: AtomicU64,
    last_used: AtomicU64,
    epoch: Epoch,
    seal: Seal,
    cache: &'static KeyCache,
    pages: Pages,
    /// Held by the next thread to enter, so that a busy one cannot overtake it for ever.
    turn: Mutex<()>,
    sleeping: Mutex<()>,
    changed: Condvar,
}

/// Holds the lock and the key. It opens nothing by itself.
pub struct Scope<'a> {
    vault: &'a Vault,
    mode: Mode,
    state: u64,
}

impl Vault {
    /// `fill` gets the value's place, open for writing. That needs no key of the secret's own.
    pub fn new(
        layout: Layout,
        fill: impl FnOnce(NonNull<u8>),
    ) -> Result<(Arc<Vault>, NonNull<u8>), Error> {
        refuse_domain()?;
        let cache = sealed::get()?;
        // The cache may still list a parent's private domains, whose threads this process lacks.
        fork::catch_up_if_started()?;
        let epoch = Epoch::current()?;
        let (pages, place) = Pages::map(layout, cache.parked())?;
        let window = cache.seal.set(bits(cache.parked()), Pkru(0));
        fill(place);
        drop(window);
        let (state, last_used, turn, sleeping, changed) = Default::default();
        let vault = Vault {
            state,
            last_used,
            epoch,
            seal: cache.seal,
            cache,
            pages,
            turn,
            sleeping,
            changed,
        };
        Ok((Arc::new(vault), place))
    }

    /// Fails anywhere but in the host that made the secret.
    #[inline]
    pub fn check_place(&self) -> Result<(), Error> {
        refuse_domain()?;
        if self.epoch.is_current() { Ok(()) } else { Err(forked()) }
    }

    #[inline]
    pub fn enter(self: &Arc<Vault>, mode: Mode) -> Result<Scope<'_>, Error> {
        self.check_place()?;
        thread::show_idle();
        self.last_used.store(CLOCK.load(Relaxed), Relaxed);
        self.try_enter(mode, ASKED | WAITERS).map_or_else(|| self.enter_slowly(mode), Ok)
    }

    /// Enters if the secret has a key, and no bit of `obstacles` is set.
    #[inline]
    fn try_enter(&self, mode: Mode, obstacles: u64) -> Option<Scope<'_>> {
        let (weight, rivals) = mode.bits();
        let entered = self.state.try_update(Acquire, Relaxed, |state| {
            (state & KEY != 0 && state & (GONE | rivals | obstacles) == 0).then(|| state + weight)
        });
        entered.ok().map(|state| Scope { vault: self, mode, state })
    }

    #[cold]
    fn enter_slowly(self: &Arc<Vault>, mode: Mode) -> Result<Scope<'_>, Error> {
        let state = self.state.load(Acquire);
        check_owned(state)?;
        // Only a scope of this secret opens its key here, and every waiter waits for that scope.
        if state & SCOPES != 0 && opens(self.cache.seal.current().0, state) {
            return self.try_enter(mode, 0).ok_or_else(|| {
                Error::new(ErrorKind::Busy, "this thread has the secret open already")
                    .help("only reading scopes of one secret nest; use the outer one's reference")
            });
        }
        self.state.fetch_add(WAITER, AcqRel);
        let entered = self.wait_for_turn(mode);
        self.state.fetch_sub(WAITER, AcqRel);
        entered
    }

    fn wait_for_turn(self: &Arc<Vault>, mode: Mode) -> Result<Scope<'_>, Error> {
        let _turn = os::lock(&self.turn);
        loop {
            self.wait_until(|| {
                let state = self.state.load(Acquire);
                state & GONE != 0 || state & mode.bits().1 == 0
            });
            check_owned(self.state.load(Acquire))?;
            if let Some(scope) = self.try_enter(mode, ASKED) {
                return Ok(scope);
            }
            let (mut slots, key) = self.cache.lend(true, || Arc::clone(self) as _)?;
            let state = self.state.fetch_and(!ASKED, AcqRel);
            if state & KEY == 0 {
                check_owned(state).inspect_err(|_| slots.release(&**self))?;
                // SAFETY: no scope opens without a key, and `destroy` needs the cache's lock.
                unsafe { self.pages.tag(key) }.map_err(no_room)?;
                self.state.fetch_or(key.0.into(), AcqRel);
            }
            if let Some(scope) = self.try_enter(mode, 0) {
                return Ok(scope);
            }
        }
    }

    /// Whoever makes `condition` true calls [`Vault::wake`].
    pub fn wait_until(&self, condition: impl Fn() -> bool) {
        drop(self.changed.wait_while(os::lock(&self.sleeping), |()| !condition()));
    }

    pub fn wake(&self) {
        // After a `fork` nobody waits, and a vanished thread may hold the lock.
        if self.epoch.is_current() {
            drop(os::lock(&self.sleeping));
            self.changed.notify_all();
        }
    }

    /// Lets no scope open any more. The pages go with the last one.
    pub fn abandon(&self) {
        let before = self.state.fetch_or(GONE, AcqRel);
        // A second call must not unmap the pages again.
        if before & GONE == 0 {
            self.after_change(before | GONE);
        }
    }

    #[cold]
    fn after_change(&self, state: u64) {
        if state & WAITERS != 0 {
            self.wake();
        }
        if state & (GONE | SCOPES) == GONE {
            self.destroy();
        }
    }

    fn destroy(&self) {
        let mut slots = self.cache.lock();
        let key = match key_of(self.state.fetch_and(!KEY, AcqRel)) {
            Key::DEFAULT => self.cache.parked(),
            key => key,
        };
        let _window = self.cache.seal.set(bits(key), Pkru(0));
        // SAFETY: only one change leaves the secret gone and without scopes, and it leads here.
        // From now on the state has no key, so nobody tags the pages.
        unsafe { self.pages.destroy() };
        slots.release(self);
    }

    fn has_scopes(&self, state: u64) -> bool {
        // The scopes of threads that a `fork` left behind never end.
        state & SCOPES != 0
            && (self.epoch.is_current() || opens(self.epoch.survivors_pkru(), state))
    }
}

impl KeyUser for Vault {
    fn lent_at(&self) -> &AtomicU64 {
        &self.last_used
    }

    fn is_busy(&self) -> bool {
        self.has_scopes(self.state.load(Relaxed))
    }

    fn is_interruptible(&self) -> bool {
        false
    }

    fn ask_back(&self) -> bool {
        self.state.fetch_or(ASKED, AcqRel) & ASKED == 0
    }

    fn evict(&self, parked: Key) -> Result<bool, Error> {
        let without_key = |state: u64| (!self.has_scopes(state)).then_some(state & !KEY);
        let Ok(before) = self.state.try_update(AcqRel, Acquire, without_key) else {
            return Ok(false);
        };
        if before & KEY != 0
            // SAFETY: pages that had a key are mapped, and the cache's lock keeps `destroy` out.
            && let Err(errno) = unsafe { self.pages.tag(parked) }
        {
            // The pages are one mapping, which the kernel changes whole or not at all.
            self.state.fetch_or(before & KEY, AcqRel);
            return Err(no_room(errno));
        }
        Ok(true)
    }
}

impl Scope<'_> {
    /// Runs `f` with the key open on this thread.
    #[inline]
    pub fn unlocked<R>(&self, f: impl FnOnce() -> R) -> R {
        let key = key_of(self.state);
        let denied = if self.mode == Mode::Read { write_bit(key) } else { 0 };
        let _window = self.vault.seal.set(bits(key), Pkru(denied));
        f()
    }
}

impl Drop for Scope<'_> {
    #[inline]
    fn drop(&mut self) {
        let weight = self.mode.bits().0;
        let state = self.vault.state.fetch_sub(weight, AcqRel) - weight;
        if state & (GONE | WAITERS) != 0 {
            self.vault.after_change(state);
        }
    }
}

#[inline]
fn refuse_domain() -> Result<(), Error> {
    #[cold]
    fn refusal() -> Error {
        Error::new(ErrorKind::Unsupported, "a domain cannot use a secret")
            .help("use it in the host, and pass the domain only what it may know")
    }
    if sdrad_abi::in_domain() { Err(refusal()) } else { Ok(()) }
}

#[cold]
fn forked() -> Error {
    Error::stale("the secret stayed with the parent of a `fork`")
        .help("make it again in the child, or fork first")
}

fn check_owned(state: u64) -> Result<(), Error> {
    if state & GONE == 0 {
        return Ok(());
    }
    Err(Error::stale("the secret has been dropped").help("keep it as long as its capabilities"))
}
