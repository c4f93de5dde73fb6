//! Host: gets an instance its protection key, and takes it away again.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Shared;
use crate::error::Error;
use crate::runtime::arenas;
use crate::runtime::keys::{self, Keys};
use crate::runtime::pool::{POLL, Pool, Tenant};
use crate::runtime::seat::{Seat, State};

impl Shared {
    /// Where it gets its key.
    pub fn pool(&self) -> Result<&'static Pool, Error> {
        self.sealed.map_or_else(|| self.runtime.keys().map(|keys| &keys.pool), Ok)
    }

    /// Whether it may read all of `range`, which is not its own.
    pub fn may_read(&self, range: &Range<usize>) -> bool {
        self.reads_host && !arenas::touches(range)
    }

    /// Call this under the lock of the pool that has lent `key`.
    fn tag(&self, key: u32) -> Result<(), Error> {
        if self.key.load(Relaxed) != key {
            self.memory().retag(key).map_err(Error::no_mapping)?;
            self.key.store(key, Relaxed);
            self.key_misses.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// Gets it a key, marks `seat` as running, and returns the PKRU to run with.
    #[cold]
    pub fn obtain_rights(self: &Arc<Shared>, seat: &Seat) -> Result<u32, Error> {
        seat.set_state(State::InMonitor);
        let keys: &Keys = self.runtime.keys()?;
        let (_loans, key) = self.pool()?.lend(self)?;
        if self.pkru.load(Relaxed) == 0 {
            self.tag(key)?;
            let host: u32 = if self.reads_host { keys::read_bit(0) } else { 0 };
            self.pkru.store(keys.rights(key) & !host, Release);
        }
        seat.set_state(State::Running);
        Ok(self.pkru.load(Relaxed))
    }
}

impl Tenant for Shared {
    fn last_used(&self) -> &AtomicU64 {
        &self.last_used
    }

    fn is_busy(&self) -> bool {
        self.is_running()
    }

    fn is_interruptible(&self) -> bool {
        true
    }

    fn give_way(&self, parked: u32) -> Result<bool, Error> {
        self.key.store(0, Relaxed);
        self.pkru.store(0, Relaxed);
        // Nobody can start to run now, so the seats are done one by one.
        for seat in self.seats() {
            while seat.alert(State::Running) {
                std::thread::sleep(POLL);
            }
        }
        self.memory().retag(parked).map(|()| true).map_err(Error::no_mapping)
    }
}
