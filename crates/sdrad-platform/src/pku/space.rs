//! Host: an instance's mappings, behind the one key that it has at the moment.

#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_int;
use std::num::NonZero;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use libc::PROT_NONE;
use sdrad_base::Error;
use sdrad_base::os::{self, Errno, Key, WRITABLE};

use crate::arch::Registers;
use crate::arena::{OwnedPages, Pages, Source};
use crate::code::host;
use crate::interrupt::{State, ThreadControl};
use crate::keys::Keys;
use crate::keys::cache::{KeyCache, Lease};
use crate::pku::context::KeyContext;
use crate::pku::group::Group;
use crate::pku::rights::Relatives;
use crate::pku::tags::Tags;
use crate::pku::touched;
use crate::seam::{AddressSpace, Context, Features, Parts};

pub struct KeySpace {
    pub parts: Parts,
    pub keys: &'static Keys,
    pub cache: &'static KeyCache,
    pub lease: Arc<Lease>,
    tags: Mutex<Tags>,
    /// Whether it has a key, and no page is parked.
    pub is_whole: AtomicBool,
    pub threads: Mutex<Vec<Arc<ThreadControl>>>,
    pub relatives: Mutex<Relatives>,
    /// It is locked only under the lock of the key cache.
    pub group: Mutex<Option<Arc<Group>>>,
    pub key_misses: AtomicU64,
    /// Set in the child of a `fork`, where a vanished thread may hold the locks above.
    pub is_abandoned: AtomicBool,
}

impl KeySpace {
    pub fn new(parts: Parts, keys: &'static Keys, cache: &'static KeyCache) -> KeySpace {
        let tags = Mutex::new(Tags::new(cache.parked()));
        let (lease, threads, relatives, key_misses, is_abandoned, is_whole, group) =
            Default::default();
        KeySpace {
            parts,
            keys,
            cache,
            lease,
            tags,
            is_whole,
            threads,
            relatives,
            group,
            key_misses,
            is_abandoned,
        }
    }

    /// Key 0 would be no use to an instance that cannot read the host, and would show a hardened one's
    /// canary and a private one's addresses.
    fn shares_boot(&self) -> bool {
        let isolation = self.parts.isolation;
        isolation.reads_host && isolation.secrecy.discloses() && !isolation.code.is_hardened()
    }

    /// The key that it has been lent, or `None` while it is parked.
    pub fn key(&self) -> Option<Key> {
        os::lock(&self.tags).lent()
    }

    pub fn has_key(&self) -> bool {
        os::lock(&self.tags).has_key()
    }

    pub fn is_readable(&self, address: usize) -> bool {
        os::lock(&self.tags).protection(address) != PROT_NONE
    }

    /// Takes `key`, or with `None` gives its own up. Call this under the lock of the key cache.
    pub fn change_key(&self, key: Option<Key>) -> Result<(), Error> {
        let (mut tags, arena) = (os::lock(&self.tags), &self.parts.arena);
        self.is_whole.store(false, Relaxed);
        let is_whole = match key {
            Some(key) => tags.acquire(arena, key),
            None => tags.park(arena).map(|()| false),
        };
        is_whole.map(|it| self.is_whole.store(it, Relaxed)).map_err(Error::no_mapping)
    }

    pub fn is_common(&self, address: usize) -> bool {
        os::lock(&self.tags).is_common(address)
    }

    /// Lets its own rights reach `range`, for as long as it has its key.
    pub fn reach(&self, range: &Range<usize>) -> Result<(), Error> {
        os::lock(&self.tags).tag(&self.parts.arena, range).map_err(Error::no_mapping)
    }

    pub fn reach_all(&self) -> Result<(), Error> {
        if !self.is_whole.load(Relaxed) {
            let mut tags = os::lock(&self.tags);
            tags.tag(&self.parts.arena, &(0..usize::MAX)).map_err(Error::no_mapping)?;
            self.is_whole.store(tags.lent().is_some(), Relaxed);
        }
        Ok(())
    }

    /// Answers a fault for want of a key. Returns whether the page is its own.
    pub fn reach_around(&self, address: usize) -> Result<bool, Error> {
        let mut tags = os::lock(&self.tags);
        if tags.protection(address) == PROT_NONE {
            return Ok(false);
        }
        tags.tag_around(&self.parts.arena, address).map(|()| true).map_err(Error::no_mapping)
    }
}

// SAFETY: its contexts run with a PKRU that opens only its own key for writing, and Syscall User
// Dispatch traps their system calls.
unsafe impl AddressSpace for KeySpace {
    fn protect(&self, pages: &Pages<'_>, protection: c_int) -> Result<(), Errno> {
        let mut tags = os::lock(&self.tags);
        pages
            .protect(protection, Some(tags.key()))
            .inspect_err(|_| tags.record_failure(pages, protection))?;
        tags.record(pages, protection);
        Ok(())
    }

    fn protect_pristine(&self, pages: &Pages<'_>, protection: c_int) -> Result<(), Errno> {
        match self.shares_boot() {
            true => os::lock(&self.tags).protect_pristine(&self.parts.arena, pages, protection),
            false => self.protect(pages, protection),
        }
    }

    fn note_pristine(&self, pages: &Pages<'_>) {
        if self.shares_boot() {
            os::lock(&self.tags).note_pristine(pages);
        }
    }

    fn protect_for_monitor(&self, pages: &Pages<'_>, protection: c_int) -> Result<(), Errno> {
        let mut tags = os::lock(&self.tags);
        pages
            .protect(protection, Some(self.cache.parked()))
            .inspect_err(|_| tags.record_failure(pages, PROT_NONE))?;
        tags.record(pages, PROT_NONE);
        Ok(())
    }

    fn advise(&self, pages: &Pages<'_>, advice: c_int) -> Result<(), Errno> {
        pages.advise(advice)
    }

    fn clear(&self, pages: &Pages<'_>) -> Result<(), Errno> {
        let mut tags = os::lock(&self.tags);
        pages.clear().map(|()| tags.record(pages, PROT_NONE))
    }

    fn map(&self, pages: &Pages<'_>, source: &Source<'_>, protection: c_int) -> Result<(), Errno> {
        let mut tags = os::lock(&self.tags);
        pages.map(source, protection, Some(tags.key())).map(|()| tags.record(pages, protection))
    }

    fn alias(&self, from: &Pages<'_>, to: &Pages<'_>) -> Result<(), Errno> {
        let mut tags = os::lock(&self.tags);
        tags.tag(&self.parts.arena, from)?;
        let protection = tags.protection(from.start);
        to.alias(from).map(|()| tags.record(to, protection))
    }

    fn move_file(&self, from: &Pages<'_>, to: &Pages<'_>) -> Result<(), Errno> {
        let mut tags = os::lock(&self.tags);
        // To the kernel it must be one mapping, with the key that is recorded for `to`.
        let protection = tags.protection(from.start);
        from.protect(protection, Some(tags.key()))
            .inspect_err(|_| tags.record_failure(from, protection))?;
        tags.record(from, protection);
        to.move_from(from).map(|()| tags.record(to, protection))
    }

    fn touched(&self, pages: &Pages<'_>) -> Option<Vec<Range<usize>>> {
        touched::runs(pages)
    }

    fn take(&self, pages: &Pages<'_>) -> Result<OwnedPages, Errno> {
        let _tags = os::lock(&self.tags);
        let mut taken = pages.take()?;
        // The bytes have left, so the caller must not go on to copy them.
        taken.protect(WRITABLE, Some(Key::DEFAULT)).map(|()| taken).map_err(|_| Errno(libc::EIO))
    }

    fn new_context(
        self: Arc<Self>,
        control: &Arc<ThreadControl>,
        registers: &mut Registers,
    ) -> Box<dyn Context> {
        Box::new(KeyContext::new(self, control, registers))
    }

    fn set_ancestors(self: Arc<Self>, ancestors: &[Arc<dyn AddressSpace>]) {
        let own = |it: &Arc<dyn AddressSpace>| {
            (Arc::clone(it) as Arc<dyn Any + Send + Sync>).downcast().ok()
        };
        self.join_relatives(ancestors.iter().map_while(own).collect());
    }

    fn share_key(self: Arc<Self>, group: Option<NonZero<u64>>) -> Result<(), Error> {
        self.join_group(&mut self.cache.lock(), group.map(Group::named))
    }

    fn features(&self) -> Features {
        // In the child of a `fork`, a lock that is taken belongs to a thread that is gone.
        let survives_fork = self.tags.try_lock().is_ok()
            && self.threads.try_lock().is_ok()
            && self.relatives.try_lock().is_ok();
        Features { has_gate: true, confines_kernel: true, survives_fork, may_run_on: false }
    }

    fn interrupt_running(&self) {
        for control in self
            .controls()
            .iter()
            .filter(|_| self.lease.rights(SeqCst).is_some() || host::is_tainted())
        {
            if control.request_interrupt(State::Running) {
                // The barrier returns once each CPU has taken the interrupt that brings the signal.
                let _ = os::membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
            }
        }
    }

    fn key_misses(&self) -> u64 {
        self.key_misses.load(Relaxed)
    }

    fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
        self.lease.set(None);
        if self.parts.arena.all_pages().filter(|pages| pages.clear().is_err()).count() == 0 {
            let mut slots = self.cache.lock();
            self.leave_group(&mut slots);
            slots.release(self);
        }
    }

    fn close(&self) {
        let mut slots = self.cache.lock();
        self.lease.set(None);
        // If pages still carry the key, the instance keeps its slot in the cache until it is
        // evicted.
        if self.parts.arena.all_pages().all(|pages| self.clear(&pages).is_ok()) {
            let _ = self.change_key(None);
            self.leave_group(&mut slots);
            slots.release(self);
        }
        drop(slots);
        // Another instance may get these addresses.
        self.parts.isolation.code.flush_pipelines();
    }
}
