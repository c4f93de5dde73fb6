//! Host: an instance's lasting callbacks, and the errands that its threads have for the caller.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeBounds;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};

use sdrad_abi::protocol::Lasting;
use sdrad_base::os;
use sdrad_platform::mailbox::Sender;

/// A thread that waits for a callback which only the caller may run.
pub struct Waiter {
    /// The address of its `Errand`.
    pub errand: usize,
    pub reply: Sender<Vec<u8>>,
}

#[derive(Default)]
pub struct Callbacks {
    has_waiters: AtomicBool,
    waiters: Mutex<VecDeque<Waiter>>,
    has_lasting: AtomicBool,
    lasting: Mutex<Tied>,
}

/// No closure is dropped while its lock is held.
#[derive(Default)]
struct Tied {
    by_id: BTreeMap<usize, Arc<Lasting>>,
    /// The numbers of those that end with each object, by its serial number.
    by_object: BTreeMap<u64, Vec<usize>>,
}

impl Callbacks {
    pub fn post(&self, waiter: Waiter) {
        let mut waiters = os::lock(&self.waiters);
        waiters.push_back(waiter);
        self.has_waiters.store(true, SeqCst);
    }

    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.has_waiters.load(Relaxed)
    }

    pub fn next_waiter(&self) -> Option<Waiter> {
        let mut waiters = os::lock(&self.waiters);
        self.has_waiters.store(waiters.len() > 1, SeqCst);
        waiters.pop_front()
    }

    /// Returns whether the errand at that address was still waiting.
    pub fn withdraw(&self, errand: usize) -> bool {
        let mut waiters = os::lock(&self.waiters);
        let found = waiters.iter().position(|it| it.errand == errand).map(|at| waiters.remove(at));
        self.has_waiters.store(!waiters.is_empty(), SeqCst);
        found.is_some()
    }

    pub fn tie(&self, serial: u64, callback: Lasting) {
        let mut tied = os::lock(&self.lasting);
        tied.by_object.entry(serial).or_default().push(callback.id);
        tied.by_id.insert(callback.id, Arc::new(callback));
        self.has_lasting.store(true, Relaxed);
    }

    pub fn find(&self, id: usize) -> Option<Arc<Lasting>> {
        os::lock(&self.lasting).by_id.get(&id).cloned()
    }

    #[inline]
    pub fn has_lasting(&self) -> bool {
        self.has_lasting.load(Relaxed)
    }

    /// Drops those of the objects whose serial numbers lie in `serials` and pass `is_gone`.
    pub fn untie(&self, serials: impl RangeBounds<u64>, is_gone: impl Fn(u64) -> bool) {
        let mut tied = os::lock(&self.lasting);
        let Tied { by_id, by_object } = &mut *tied;
        let ids = by_object.extract_if(serials, |serial, _| is_gone(*serial)).flat_map(|it| it.1);
        let gone = ids.filter_map(|id| by_id.remove(&id)).collect::<Vec<_>>();
        self.has_lasting.store(!by_id.is_empty(), Relaxed);
        drop((tied, gone));
    }
}
