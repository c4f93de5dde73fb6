//! Host: an instance's mappings, all of which carry the one key that it has at the moment.

#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use libc::PROT_NONE;
use rangemap::RangeMap;
use sdrad_base::Error;
use sdrad_base::os::{self, Errno, Key, WRITABLE};

use crate::arch::Registers;
use crate::arena::{OwnedPages, Pages, Source};
use crate::code::host;
use crate::interrupt::{State, ThreadControl};
use crate::keys::Keys;
use crate::keys::cache::{KeyCache, Lease};
use crate::pku::context::KeyContext;
use crate::pku::rights::Relatives;
use crate::pku::touched;
use crate::seam::{AddressSpace, Context, Features, Parts};

pub struct KeySpace {
    pub parts: Parts,
    pub keys: &'static Keys,
    pub cache: &'static KeyCache,
    pub lease: Arc<Lease>,
    tags: Mutex<Tags>,
    pub threads: Mutex<Vec<Arc<ThreadControl>>>,
    pub relatives: Mutex<Relatives>,
    pub key_misses: AtomicU64,
    /// Set in the child of a `fork`, where a vanished thread may hold the locks above.
    pub is_abandoned: AtomicBool,
}

/// No page gets the key but under this lock, so none is missed when the key changes.
struct Tags {
    key: Key,
    /// Whether all pages have `key`, and the cache has leased it to the instance.
    is_lent: bool,
    /// The protection of each page that carries `key` and may be accessible.
    pages: RangeMap<usize, c_int>,
}

impl Tags {
    fn record(&mut self, range: &Range<usize>, protection: c_int) {
        match protection {
            _ if range.is_empty() => {}
            PROT_NONE => self.pages.remove(range.clone()),
            _ => self.pages.insert(range.clone(), protection),
        }
    }

    /// The kernel may have given any of `range` the key and `protection` before it failed.
    fn record_failure(&mut self, range: &Range<usize>, protection: c_int) {
        let old: Vec<_> = self
            .pages
            .overlapping(range)
            .map(|(run, old)| (os::overlap(run, range), *old))
            .collect();
        self.pages.insert(range.clone(), PROT_NONE);
        self.pages.extend(old.into_iter().map(|(run, old)| (run, old & protection)));
    }
}

impl KeySpace {
    pub fn new(parts: Parts, keys: &'static Keys, cache: &'static KeyCache) -> KeySpace {
        let tags = Mutex::new(Tags { key: cache.parked(), is_lent: false, pages: RangeMap::new() });
        let (lease, threads, relatives, key_misses, is_abandoned) = Default::default();
        KeySpace { parts, keys, cache, lease, tags, threads, relatives, key_misses, is_abandoned }
    }

    /// The key that all of its pages carry, or `None` while it is parked.
    pub fn key(&self) -> Option<Key> {
        let tags = os::lock(&self.tags);
        tags.is_lent.then_some(tags.key)
    }

    pub fn is_readable(&self, address: usize) -> bool {
        os::lock(&self.tags).pages.get(&address).is_some_and(|protection| *protection != PROT_NONE)
    }

    /// Gives every accessible page `key`. Call this under the lock of the key cache.
    pub fn retag(&self, key: Key) -> Result<(), Error> {
        let tags = &mut *os::lock(&self.tags);
        (tags.key, tags.is_lent) = (key, false);
        for (run, protection) in tags.pages.iter() {
            self.parts
                .arena
                .pages(run)
                .protect(*protection, Some(key))
                .map_err(Error::no_mapping)?;
        }
        tags.is_lent = key != self.cache.parked();
        Ok(())
    }
}

// SAFETY: its contexts run with a PKRU that opens only its own key for writing, and Syscall User
// Dispatch traps their system calls.
unsafe impl AddressSpace for KeySpace {
    fn protect(&self, pages: &Pages<'_>, protection: c_int) -> Result<(), Errno> {
        let mut tags = os::lock(&self.tags);
        pages
            .protect(protection, Some(tags.key))
            .inspect_err(|_| tags.record_failure(pages, protection))?;
        tags.record(pages, protection);
        Ok(())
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
        pages.map(source, protection, Some(tags.key)).map(|()| tags.record(pages, protection))
    }

    fn alias(&self, from: &Pages<'_>, to: &Pages<'_>) -> Result<(), Errno> {
        let mut tags = os::lock(&self.tags);
        let protection = tags.pages.get(&from.start).copied().unwrap_or(PROT_NONE);
        to.alias(from).map(|()| tags.record(to, protection))
    }

    fn move_file(&self, from: &Pages<'_>, to: &Pages<'_>) -> Result<(), Errno> {
        let mut tags = os::lock(&self.tags);
        let protection = tags.pages.get(&from.start).copied().unwrap_or(PROT_NONE);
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
            self.cache.lock().release(self);
        }
    }

    fn close(&self) {
        let mut slots = self.cache.lock();
        self.lease.set(None);
        // If pages still carry the key, the instance keeps its slot in the cache until it is
        // evicted.
        if self.parts.arena.all_pages().all(|pages| self.clear(&pages).is_ok()) {
            let _ = self.retag(self.cache.parked());
            slots.release(self);
        }
        drop(slots);
        // Another instance may get these addresses.
        self.parts.isolation.code.flush_pipelines();
    }
}
