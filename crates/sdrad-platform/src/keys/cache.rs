//! Host: an LRU cache of protection keys, which instances and secrets share.
//!
//! A [`KeyUser`] without a key is *parked*: its pages carry a key that is never leased.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use sdrad_base::os::{ForkGuard, ForkLock, Key, Rank};
use sdrad_base::{Error, ErrorKind};

use super::queue::Queue;
use crate::arch::pkru::{Pkru, Seal, read_bit};
use crate::interrupt::{POLL, State, ThreadControl};
use crate::keys::OwnedKey;

/// How long a running domain keeps its key while others wait for one.
const TIME_SLICE: Duration = Duration::from_millis(2);
/// How long a secret keeps its key before it is asked to release it. Its thread may have to wait
/// for a CPU first.
const LEASE: Duration = Duration::from_millis(10);

/// Counts key misses. A user notes the count when it is used, which orders
/// users by last use with no write to a shared cache line.
pub static CLOCK: AtomicU64 = AtomicU64::new(0);

/// What the fast path reads and writes of an instance's key.
#[derive(Default)]
#[repr(align(128))]
pub struct Lease {
    /// The rights that the instance's threads run with. No domain runs with every key open, so 0
    /// stands for `None`.
    pkru: AtomicU32,
    pub(crate) last_used: AtomicU64,
}

impl Lease {
    /// Marks the thread as running, which keeps the key from being evicted, and returns the rights.
    #[inline(always)]
    pub(crate) fn claim(&self, control: &ThreadControl) -> Option<Pkru> {
        self.last_used.store(CLOCK.load(Relaxed), Relaxed);
        control.set_state(State::Running);
        self.rights(Acquire)
    }

    #[inline(always)]
    pub(crate) fn rights(&self, order: std::sync::atomic::Ordering) -> Option<Pkru> {
        Some(Pkru(self.pkru.load(order))).filter(|pkru| pkru.0 != 0)
    }

    pub(crate) fn set(&self, rights: Option<Pkru>) {
        self.pkru.store(rights.map_or(0, |pkru| pkru.0), Release);
    }
}

/// What a key guards: an instance, or a secret.
pub trait KeyUser: Send + Sync {
    /// Where the cache notes [`CLOCK`] when it lends a key.
    fn lent_at(&self) -> &AtomicU64;
    /// [`CLOCK`] at the last use.
    fn last_used(&self) -> u64 {
        self.lent_at().load(Relaxed)
    }
    /// Whether a thread has this user's key open. The answer may be out of date.
    fn is_busy(&self) -> bool;
    /// Whether this user can be evicted while busy.
    fn is_interruptible(&self) -> bool;
    /// Asks a user that cannot be interrupted to go through [`KeyCache::lend`] before its next use.
    /// Returns `false` if it has been asked already.
    fn ask_back(&self) -> bool {
        false
    }
    /// Stops using the key, and tags the pages with `parked`. Returns `false`, and changes nothing,
    /// if the user has become busy and cannot be interrupted.
    fn evict(&self, parked: Key) -> Result<bool, Error>;
}

struct Slot {
    holder: Arc<dyn KeyUser>,
    since: Instant,
}

impl Slot {
    fn is_held_by(&self, user: &dyn KeyUser) -> bool {
        ptr::addr_eq(&*self.holder, user)
    }
}

pub struct KeyCache {
    pub seal: Seal,
    parked: OwnedKey,
    keys: Vec<OwnedKey>,
    slots: ForkLock<Vec<Option<Slot>>>,
    queue: Queue,
}

/// A [`KeyCache`] under its lock. No user loses its key while this lives.
pub struct LockedCache<'a> {
    cache: &'a KeyCache,
    list: ForkGuard<'a, Vec<Option<Slot>>>,
}

impl KeyCache {
    pub fn new(rank: Rank, parked: OwnedKey, keys: Vec<OwnedKey>) -> KeyCache {
        let slots = ForkLock::new(rank, keys.iter().map(|_| None).collect());
        let bits = keys.iter().fold(parked.bits(), |bits, key| bits | key.bits());
        KeyCache { seal: Seal { parked: parked.0, bits }, parked, keys, slots, queue: Queue::new() }
    }

    pub fn parked(&self) -> Key {
        self.parked.0
    }

    /// How many keys the cache can lease.
    pub fn size(&self) -> usize {
        self.keys.len()
    }

    /// The PKRU bits of all the cache's keys.
    pub fn bits(&self) -> u32 {
        self.seal.bits
    }

    pub fn lock(&self) -> LockedCache<'_> {
        LockedCache { cache: self, list: self.slots.lock() }
    }

    /// Returns the key that `user` has, or leases one to it, in the order of asking. The caller then tags
    /// its pages, before it drops the lock. `user` is called under the lock, and `is_scope` if it is a secret.
    pub fn lend(
        &self,
        is_scope: bool,
        user: impl Fn() -> Arc<dyn KeyUser>,
    ) -> Result<(LockedCache<'_>, Key), Error> {
        if self.queue.is_empty()
            && let Some(list) = self.slots.try_lock()
        {
            let mut slots = LockedCache { cache: self, list };
            if let Some(key) = slots.lend(user(), &[])? {
                return Ok((slots, key));
            }
        }
        // The monitor opens every key for a private domain, which does not count as holding one.
        let holds_keys =
            is_scope && self.keys.iter().any(|key| self.seal.current().0 & read_bit(key.0) == 0);
        let mut place = self.queue.join(holds_keys);
        while place.wait() {
            let mut slots = self.lock();
            if let Some(key) = slots.lend(user(), &[])? {
                place.is_served = true;
                return Ok((slots, key));
            }
            slots.ask_for_one();
        }
        let what = format!(
            "all {} keys for secrets and private domains are held by open scopes",
            self.size()
        );
        Err(Error::new(ErrorKind::ResourceLimit, what)
            .help("keep scopes short, nest fewer, and do not wait for a thread in one"))
    }
}

impl LockedCache<'_> {
    /// As [`KeyCache::lend`], but evicts no user in `spared`. `None` if no other can be evicted.
    pub fn lend(
        &mut self,
        user: Arc<dyn KeyUser>,
        spared: &[Arc<dyn KeyUser>],
    ) -> Result<Option<Key>, Error> {
        let is_users = |slot: &Option<Slot>| slot.as_ref().is_some_and(|it| it.is_held_by(&*user));
        if let Some(index) = self.list.iter().position(is_users) {
            return Ok(Some(self.cache.keys[index].0));
        }
        let Some(index) = self.vacate(spared)? else {
            return Ok(None);
        };
        // Record the holder before the tagging, since even a failed tagging may leave pages with
        // the key.
        self.list[index] = Some(Slot { holder: Arc::clone(&user), since: Instant::now() });
        user.lent_at().store(CLOCK.fetch_add(2, Relaxed) + 1, Relaxed);
        Ok(Some(self.cache.keys[index].0))
    }

    /// Frees a key: an unused one, or else the one used least recently. If all
    /// are busy, evicts the user that has held its key longest.
    fn vacate(&mut self, spared: &[Arc<dyn KeyUser>]) -> Result<Option<usize>, Error> {
        if let Some(index) = self.list.iter().position(Option::is_none) {
            return Ok(Some(index));
        }
        loop {
            let slots = || {
                let all = self.list.iter().flatten().enumerate();
                all.filter(|(_, slot)| !spared.iter().any(|user| slot.is_held_by(&**user)))
            };
            let idle = (slots().filter(|(_, slot)| !slot.holder.is_busy()))
                .min_by_key(|(_, slot)| (slot.holder.last_used(), slot.since));
            let oldest = || {
                let busy = slots().filter(|(_, slot)| slot.holder.is_interruptible());
                busy.min_by_key(|(_, slot)| slot.since)
            };
            let Some((index, slot)) = idle.or_else(oldest) else {
                return Ok(None);
            };
            if idle.is_none() && slot.since.elapsed() < TIME_SLICE {
                thread::sleep(POLL);
            } else if slot.holder.evict(self.cache.parked.0)? {
                self.list[index] = None;
                return Ok(Some(index));
            }
        }
    }

    /// A thread that opens one scope after another is never found idle, so it must be asked.
    fn ask_for_one(&self) {
        let mut due: Vec<&Slot> =
            self.list.iter().flatten().filter(|slot| slot.since.elapsed() >= LEASE).collect();
        due.sort_by_key(|slot| slot.since);
        due.iter().any(|slot| slot.holder.ask_back());
    }

    /// Takes back the key of a user whose memory is gone.
    pub fn release(&mut self, user: &dyn KeyUser) {
        for slot in self.list.iter_mut() {
            slot.take_if(|slot| slot.is_held_by(user));
        }
    }
}
