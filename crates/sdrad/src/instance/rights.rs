//! Host: what an instance may read, and the protection keys that let it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Shared;
use super::family::Lineage;
use crate::error::Error;
use crate::os;
use crate::runtime::arenas;
use crate::runtime::keys::{self, Keys};
use crate::runtime::pool::{Loans, POLL, Pool, Tenant};
use crate::runtime::seat::{Seat, State};

impl Shared {
    /// Where it gets its key.
    pub fn pool(&self) -> Result<&'static Pool, Error> {
        self.sealed.map_or_else(|| self.runtime.keys().map(|keys| &keys.pool), Ok)
    }

    /// Whether it may read all of `range`, which is not its own.
    pub fn may_read(&self, range: &Range<usize>) -> bool {
        if arenas::touches(range) { self.visible_owner(range).is_some() } else { self.reads_host }
    }

    /// The ancestor that owns `range`, with its index, if the instance can read that one.
    pub fn visible_owner(&self, range: &Range<usize>) -> Option<(usize, Arc<Shared>)> {
        let family = self.family();
        let mut visible = family.lineage()?.visible.iter().enumerate();
        visible.find(|(_, it)| it.arena.owns(range)).map(|(index, it)| (index, Arc::clone(it)))
    }

    /// If `address` is readable memory of a visible ancestor, sees to it that the next rights cover
    /// it. Its ancestors may be more than there are keys, so it has only those that it uses.
    pub fn want(&self, address: usize) -> bool {
        let byte: Range<usize> = os::span(address, 1);
        let Some((index, ancestor)) =
            self.visible_owner(&byte).filter(|(_, it)| it.memory().is_readable(&byte))
        else {
            return false;
        };
        let wanted: &mut [usize; 2] = &mut self.family().wanted;
        if wanted[0] != index {
            *wanted = [index, wanted[0]];
        }
        let key: u32 = ancestor.key.load(Relaxed);
        if key == 0 || self.pkru.load(Relaxed) & keys::read_bit(key) != 0 {
            self.pkru.store(0, Relaxed);
        }
        true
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
        let lineage: Option<Arc<Lineage>> = self.lineage().filter(|it| !it.visible.is_empty());
        let (mut loans, key): (Loans<'_>, u32) = self.pool()?.lend(self)?;
        self.tag(key)?;
        let mut readable: u32 = if self.reads_host { keys::read_bit(0) } else { 0 };
        // No visible ancestor is private. The sealed pool's lock comes first.
        let mut others: Option<Loans<'_>> =
            (self.is_private() && lineage.is_some()).then(|| keys.pool.lock());
        if let Some(lineage) = &lineage {
            readable |= self.open_ancestors(lineage, others.as_mut().unwrap_or(&mut loans))?;
        }
        let pkru: u32 = keys.rights(key) & !readable;
        self.pkru.store(pkru, Release);
        seat.set_state(State::Running);
        Ok(pkru)
    }

    /// Returns the bits that let it read each visible ancestor that has a key.
    fn open_ancestors(&self, lineage: &Lineage, loans: &mut Loans<'_>) -> Result<u32, Error> {
        let wanted: [usize; 2] = self.family().wanted;
        let mut spared: Vec<&dyn Tenant> = vec![self];
        for ancestor in wanted.map(|index| &lineage.visible[index]) {
            let key: u32 = loans.lend(ancestor, &spared)?.ok_or_else(|| {
                keys::taken("a child that reads its ancestors needs three for domains; or use `HostAccess::None`")
            })?;
            ancestor.tag(key)?;
            spared.push(&**ancestor);
        }
        let tagged = lineage.visible.iter().map(|it| it.key.load(Relaxed)).filter(|key| *key != 0);
        Ok(tagged.fold(0, |bits, key| bits | keys::read_bit(key)))
    }
}

impl Tenant for Shared {
    fn last_used(&self) -> &AtomicU64 {
        &self.last_used
    }

    fn is_busy(&self) -> bool {
        let viewers: Vec<Arc<Shared>> = self.family().viewers.clone();
        self.is_running() || viewers.iter().any(|viewer| viewer.is_running())
    }

    fn is_interruptible(&self) -> bool {
        true
    }

    fn give_way(&self, parked: u32) -> Result<bool, Error> {
        self.key.store(0, Relaxed);
        let viewers: Vec<Arc<Shared>> = self.family().viewers.clone();
        for user in viewers.iter().map(Arc::as_ref).chain([self]) {
            user.pkru.store(0, Relaxed);
            // It cannot start to run now, so the seats are done one by one.
            for seat in user.seats() {
                while seat.alert(State::Running) {
                    std::thread::sleep(POLL);
                }
            }
        }
        self.memory().retag(parked).map(|()| true).map_err(Error::no_mapping)
    }
}
