//! Host: the protection keys, and the cache that lends them to instances.
//!
//! An instance without a key is *parked*: its memory carries the monitor's key,
//! which no domain's PKRU opens.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::machine;
use super::seat::{Seat, State};
use crate::error::{Error, ErrorKind};
use crate::instance::Shared;
use crate::os::{self, Errno};

/// The share of the 15 keys that domains take turns with.
pub const DOMAIN_KEYS: usize = 9;
const PKEY_DISABLE_ACCESS: usize = 1;
/// Every key closed, and key 0 read-only.
const HOST_READ_ONLY: u32 = 0xffff_fffe;
/// How long a running domain keeps its key while others wait for one.
const TIME_SLICE: Duration = Duration::from_millis(2);
const POLL: Duration = Duration::from_micros(50);

/// Counts key misses. An instance notes the count when it runs, which orders
/// instances by last use with no write to a shared cache line.
pub static CLOCK: AtomicU64 = AtomicU64::new(0);

struct Key(u32);

impl Key {
    fn allocate() -> Result<Key, Errno> {
        // SAFETY: the call takes no pointer.
        unsafe { os::syscall(libc::SYS_pkey_alloc, &[0, PKEY_DISABLE_ACCESS]) }
            .map(|key| Key(key as u32))
    }

    fn bits(&self) -> u32 {
        0b11 << (2 * self.0)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: a key is dropped only by a start that failed before it tagged a page.
        let _ = unsafe { os::syscall(libc::SYS_pkey_free, &[self.0 as usize]) };
    }
}

struct Loan {
    holder: Arc<Shared>,
    since: Instant,
}

pub struct Cache(Vec<Option<Loan>>);

pub struct Keys {
    monitor: Key,
    /// Guards the signal stacks on kernels where domains must be able to write them.
    signal: Option<Key>,
    domain: Vec<Key>,
    pub cache: Mutex<Cache>,
}

impl Keys {
    pub fn allocate() -> Result<Keys, Error> {
        let explain = |errno: Errno| -> Error {
            if errno != Errno(libc::ENOSPC) {
                return machine::no_keys(&format!("pkey_alloc failed: {errno}"));
            }
            Error::new(ErrorKind::ResourceLimit, "other code has taken the protection keys")
                .help("leave at least three of the 15 keys free until the first domain starts")
        };
        let monitor: Key = Key::allocate().map_err(explain)?;
        let signal: Option<Key> = match machine::signal_frames_ignore_keys(monitor.0) {
            true => None,
            false => Some(Key::allocate().map_err(explain)?),
        };
        let mut domain: Vec<Key> = vec![Key::allocate().map_err(explain)?];
        domain.extend((1..DOMAIN_KEYS).map_while(|_| Key::allocate().ok()));
        let cache: Cache = Cache(domain.iter().map(|_| None).collect());
        Ok(Keys { monitor, signal, domain, cache: Mutex::new(cache) })
    }

    pub fn monitor(&self) -> u32 {
        self.monitor.0
    }

    pub fn signal_stacks(&self) -> u32 {
        self.signal.as_ref().unwrap_or(&self.monitor).0
    }

    /// Whether the signal stacks are out of every domain's reach.
    pub fn guard_signal_stacks(&self) -> bool {
        self.signal.is_none()
    }

    pub fn for_domains(&self) -> usize {
        self.domain.len()
    }

    /// The PKRU bits of keys that belong to other users.
    pub fn keep_mask(&self) -> u32 {
        let ours = self.domain.iter().chain(&self.signal).chain([&self.monitor]);
        !ours.fold(0, |bits, key| bits | key.bits())
    }

    /// Gets `shared` a key, marks `seat` as running, and returns the PKRU to run with.
    #[cold]
    pub fn lend(&self, shared: &Arc<Shared>, seat: &Seat) -> Result<u32, Error> {
        seat.set_state(State::InMonitor);
        let mut cache = os::lock(&self.cache);
        if shared.pkru.load(Relaxed) == 0 {
            let index: usize = cache.vacate(self.monitor.0)?;
            let key: &Key = &self.domain[index];
            // The loan comes first: even a failed retag may leave pages with the key.
            cache.0[index] = Some(Loan { holder: Arc::clone(shared), since: Instant::now() });
            shared.memory().retag(key.0).map_err(Error::no_mapping)?;
            let open: u32 = key.bits() | self.signal.as_ref().map_or(0, Key::bits);
            shared.pkru.store(HOST_READ_ONLY & !open, Release);
            shared.key_misses.fetch_add(1, Relaxed);
            shared.last_used.store(CLOCK.fetch_add(2, Relaxed) + 1, Relaxed);
        }
        seat.set_state(State::Running);
        Ok(shared.pkru.load(Relaxed))
    }
}

impl Cache {
    /// Frees a key: an unused one, or else the one used least recently. If all
    /// are running, the one that has run longest gives way.
    fn vacate(&mut self, parked: u32) -> Result<usize, Error> {
        let index: usize = loop {
            if let Some(index) = self.0.iter().position(Option::is_none) {
                return Ok(index);
            }
            let loans = || self.0.iter().flatten().enumerate();
            let idle = loans().filter(|(_, loan)| !loan.holder.is_running());
            let victim = idle
                .min_by_key(|(_, loan)| (loan.holder.last_used.load(Relaxed), loan.since))
                .or_else(|| {
                    let oldest = loans().min_by_key(|(_, loan)| loan.since);
                    oldest.filter(|(_, loan)| loan.since.elapsed() >= TIME_SLICE)
                });
            match victim {
                Some((index, _)) => break index,
                None => thread::sleep(POLL),
            }
        };
        if let Some(Loan { holder, .. }) = &self.0[index] {
            holder.pkru.store(0, Relaxed);
            // Nobody can start to run now, so the seats are done one by one.
            for seat in holder.seats() {
                while seat.alert(State::Running) {
                    thread::sleep(POLL);
                }
            }
            holder.memory().retag(parked).map_err(Error::no_mapping)?;
        }
        self.0[index] = None;
        Ok(index)
    }

    /// Takes back the key of an instance whose memory is gone.
    pub fn release(&mut self, shared: &Shared) {
        shared.pkru.store(0, Relaxed);
        for loan in &mut self.0 {
            loan.take_if(|loan| std::ptr::eq(&*loan.holder, shared));
        }
    }
}
