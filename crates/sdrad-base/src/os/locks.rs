//! Host or domain: locks, and the order in which the process-wide ones are taken.
//!
//! The child of a `fork` must not inherit a lock that a vanished thread holds. So each process-wide
//! lock is a [`ForkLock`], and the thread that forks takes them all.

use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Locks without poisoning: no runtime lock is held while user code runs.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The process-wide locks, outermost first. A thread that holds one may take only later ones.
#[derive(Clone, Copy)]
pub enum Rank {
    MemoryPressure,
    Statics,
    HardeningStart,
    /// Stands for the loader's lock, which `dl_iterate_phdr` takes.
    Loader,
    ForkCatchUp,
    SpareInstances,
    Watchdog,
    HostCode,
    SealedKeysStart,
    SealedKeys,
    DomainKeys,
    KeyQueue,
    KeyGroups,
    Launcher,
    Nursery,
    ThreadSlots,
    Libraries,
    LoadedFiles,
    Scans,
    DeferredDescriptors,
    DataZones,
    SpareRegisters,
    Spaces,
    ReservedRanges,
    KeptDescriptors,
    LogSites,
    SetUp,
    /// The C API's.
    Handles,
    Pools,
    LiveDomains,
}

/// The mutex of one rank, on a cache line of its own.
#[repr(align(128))]
struct Slot(Mutex<()>);

const RANKS: usize = Rank::LiveDomains as usize + 1;
static SLOTS: [Slot; RANKS] = [const { Slot(Mutex::new(())) }; RANKS];

/// A mutex that is never held across a `fork`. Two of one rank are the same lock.
pub struct ForkLock<T> {
    rank: Rank,
    value: UnsafeCell<T>,
}

// SAFETY: the mutex of its rank gives the value to one thread at a time.
unsafe impl<T: Send> Sync for ForkLock<T> {}

pub struct ForkGuard<'a, T> {
    held: MutexGuard<'static, ()>,
    lock: &'a ForkLock<T>,
    /// The guard is shared between threads only if the value can be.
    value: PhantomData<&'a mut T>,
}

impl<T> ForkLock<T> {
    pub const fn new(rank: Rank, value: T) -> ForkLock<T> {
        ForkLock { rank, value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> ForkGuard<'_, T> {
        ForkGuard { held: lock(&SLOTS[self.rank as usize].0), lock: self, value: PhantomData }
    }

    pub fn try_lock(&self) -> Option<ForkGuard<'_, T>> {
        let held = SLOTS[self.rank as usize].0.try_lock().ok()?;
        Some(ForkGuard { held, lock: self, value: PhantomData })
    }
}

impl<T> ForkGuard<'_, T> {
    /// As [`Condvar::wait_timeout`].
    pub fn wait_timeout(self, changed: &Condvar, limit: Duration) -> Self {
        let waited = changed.wait_timeout(self.held, limit);
        ForkGuard { held: waited.unwrap_or_else(PoisonError::into_inner).0, ..self }
    }
}

impl<T> Deref for ForkGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for ForkGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

type AllHeld = [MutexGuard<'static, ()>; RANKS];

thread_local! {
    /// It has no destructor, so that a thread may fork while it ends.
    static HELD: ManuallyDrop<Cell<Option<AllHeld>>> =
        const { ManuallyDrop::new(Cell::new(None)) };
}

/// From now on, each `fork` waits for every [`ForkLock`].
pub fn hold_locks_across_fork() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if !INSTALLED.swap(true, Relaxed) {
        #[cfg(unix)]
        // SAFETY: the handlers are plain functions that live as long as the program.
        let _ =
            unsafe { libc::pthread_atfork(Some(take_all), Some(release_all), Some(release_all)) };
    }
}

extern "C" fn take_all() {
    HELD.with(|held| held.set(Some(SLOTS.each_ref().map(|slot| lock(&slot.0)))));
}

#[cfg(unix)]
extern "C" fn release_all() {
    HELD.with(|held| held.take());
}

/// Runs `body` without the locks, if this thread is in the middle of a `fork`. Another library's
/// fork handler may load code then.
pub fn without_fork_locks<T>(body: impl FnOnce() -> T) -> T {
    let were_held = HELD.with(|held| held.take()).is_some();
    let result = body();
    if were_held {
        take_all();
    }
    result
}
