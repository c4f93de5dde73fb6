//! Host: gets an instance its key, and the keys of the ancestors that it reads.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use sdrad_base::Error;
use sdrad_base::os::{self, Key};

use crate::arch::pkru::{Pkru, read_bit};
use crate::interrupt::{self, POLL, State, ThreadControl};
use crate::keys;
use crate::keys::cache::{CLOCK, KeyUser, LockedCache};
use crate::pku::group::Group;
use crate::pku::space::KeySpace;

#[derive(Default)]
pub struct Relatives {
    /// The instances whose memory this one can read, nearest first.
    ancestors: Vec<Arc<KeySpace>>,
    /// The descendants that can read this instance's memory, and so may have its key open.
    viewers: Vec<Arc<KeySpace>>,
    /// The indices of the two ancestors read last. They get keys whenever this instance does.
    wanted: [usize; 2],
}

impl KeySpace {
    pub fn controls(&self) -> Vec<Arc<ThreadControl>> {
        os::lock(&self.threads).clone()
    }

    fn is_running(&self) -> bool {
        os::lock(&self.threads).iter().any(|it| it.is_running())
    }

    fn viewers(&self) -> Vec<Arc<KeySpace>> {
        os::lock(&self.relatives).viewers.clone()
    }

    pub fn join_relatives(self: &Arc<Self>, ancestors: Vec<Arc<KeySpace>>) {
        let mut own = os::lock(&self.relatives);
        let old = mem::replace(&mut own.ancestors, ancestors.clone());
        own.wanted = [0; 2];
        drop(own);
        old.iter()
            .for_each(|it| os::lock(&it.relatives).viewers.retain(|it| !Arc::ptr_eq(it, self)));
        ancestors.iter().for_each(|it| os::lock(&it.relatives).viewers.push(Arc::clone(self)));
        self.lease.set(None);
    }

    /// If `address` is readable memory of an ancestor, makes the next rights cover it. There
    /// may be more ancestors than keys, so only the ancestors in use get one.
    pub fn want(&self, address: usize) -> bool {
        let Some(index) = self.parts.visibility.ancestor_at(&os::span(address, 1)) else {
            return false;
        };
        let mut own = os::lock(&self.relatives);
        let Some(ancestor) = own.ancestors.get(index).filter(|it| it.is_readable(address)) else {
            return false;
        };
        let rights = ancestor.key().zip(self.lease.rights(Relaxed));
        if rights.is_none_or(|(key, pkru)| pkru.0 & read_bit(key) != 0)
            || !ancestor.is_whole.load(Relaxed)
        {
            self.lease.set(None);
        }
        if own.wanted[0] != index {
            own.wanted = [index, own.wanted[0]];
        }
        true
    }

    /// What holds its key in the cache, whose lock the caller holds.
    fn user(self: &Arc<Self>) -> Arc<dyn KeyUser> {
        os::lock(&self.group).clone().map_or_else(|| Arc::clone(self) as _, |group| group as _)
    }

    /// None of its threads runs.
    pub fn join_group(
        self: &Arc<Self>,
        slots: &mut LockedCache<'_>,
        group: Option<Arc<Group>>,
    ) -> Result<(), Error> {
        if self.has_key() || os::lock(&self.group).is_some() {
            self.evict(self.cache.parked())?;
        }
        self.leave_group(slots);
        slots.release(&**self);
        group.as_ref().inspect(|group| group.add(Arc::clone(self)));
        *os::lock(&self.group) = group;
        Ok(())
    }

    /// No page of its own carries the group's key.
    pub fn leave_group(&self, slots: &mut LockedCache<'_>) {
        if let Some(group) = os::lock(&self.group).take().filter(|it| !it.remove(self)) {
            slots.release(&*group);
        }
    }

    /// Call this under the lock of the cache that has lent `key`.
    fn tag(&self, key: Key) -> Result<(), Error> {
        if self.key() != Some(key) {
            self.change_key(Some(key))?;
            self.key_misses.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// Marks the thread as running, and returns the rights to run with. They last until its state
    /// next changes.
    #[inline]
    pub fn pin(self: &Arc<Self>, control: &ThreadControl) -> Result<Pkru, Error> {
        self.lease.claim(control).map_or_else(|| self.obtain_rights(control), Ok)
    }

    #[cold]
    fn obtain_rights(self: &Arc<Self>, control: &ThreadControl) -> Result<Pkru, Error> {
        control.set_state(State::InMonitor);
        let _stall = self.parts.caller.stall(control);
        let (mut slots, key) = self.cache.lend(false, || self.user())?;
        self.tag(key)?;
        let mut readable = if self.parts.isolation.reads_host { read_bit(Key::DEFAULT) } else { 0 };
        // No visible ancestor is private. The lock of the sealed keys comes first.
        let has_ancestors = self.parts.visibility.has_ancestors();
        let mut others = (has_ancestors && !ptr::eq(self.cache, &self.keys.cache))
            .then(|| self.keys.cache.lock());
        if has_ancestors {
            readable |= self.open_ancestors(others.as_mut().unwrap_or(&mut slots))?;
        }
        self.lease.last_used.store(CLOCK.load(Relaxed).saturating_sub(1), Relaxed);
        let pkru = Pkru(self.keys.rights(key).0 & !readable);
        self.lease.set(Some(pkru));
        control.set_state(State::Running);
        Ok(pkru)
    }

    /// Returns the PKRU bits to clear for reading each ancestor that has a key.
    fn open_ancestors(self: &Arc<Self>, slots: &mut LockedCache<'_>) -> Result<u32, Error> {
        const HELP: &str =
            "a child that reads its ancestors needs three for domains; or use `HostAccess::None`";
        let own = os::lock(&self.relatives);
        let (ancestors, wanted) = (own.ancestors.clone(), own.wanted);
        drop(own);
        let mut spared = vec![self.user()];
        for ancestor in wanted.map(|index| &ancestors[index]) {
            let key = slots.lend(ancestor.user(), &spared)?.ok_or_else(|| keys::taken(HELP))?;
            ancestor.tag(key)?;
            ancestor.reach_all()?;
            spared.push(ancestor.user());
        }
        Ok(ancestors.iter().filter_map(|it| it.key()).fold(0, |bits, key| bits | read_bit(key)))
    }
}

impl KeyUser for KeySpace {
    fn lent_at(&self) -> &AtomicU64 {
        &self.lease.last_used
    }

    fn is_busy(&self) -> bool {
        self.is_running() || self.viewers().iter().any(|viewer| viewer.is_running())
    }

    fn is_interruptible(&self) -> bool {
        true
    }

    fn evict(&self, _: Key) -> Result<bool, Error> {
        let viewers = self.viewers();
        let users = || viewers.iter().map(Arc::as_ref).chain([self]);
        users().for_each(|user| user.lease.set(None));
        // From here no thread can start to run, so they can be stopped one by one.
        interrupt::barrier();
        for control in users().flat_map(KeySpace::controls) {
            while control.is_running() && control.request_interrupt(State::Running) {
                std::thread::sleep(POLL);
            }
        }
        self.change_key(None).map(|()| true)
    }
}
