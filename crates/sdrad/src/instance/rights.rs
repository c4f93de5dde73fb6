//! Host: gets an instance its protection key, and takes it away again.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Shared;
use crate::error::Error;
use crate::runtime::keys::{self, Keys};
use crate::runtime::pool::{POLL, Tenant};
use crate::runtime::seat::{Seat, State};

impl Shared {
    /// Gets it a key, marks `seat` as running, and returns the PKRU to run with.
    #[cold]
    pub fn obtain_rights(self: &Arc<Shared>, seat: &Seat) -> Result<u32, Error> {
        seat.set_state(State::InMonitor);
        let keys: &Keys = self.runtime.keys()?;
        let (_loans, key) = keys.pool.lend(self)?;
        if self.pkru.load(Relaxed) == 0 {
            self.memory().retag(key).map_err(Error::no_mapping)?;
            self.pkru.store(keys.rights(key) & !keys::read_bit(0), Release);
            self.key_misses.fetch_add(1, Relaxed);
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
