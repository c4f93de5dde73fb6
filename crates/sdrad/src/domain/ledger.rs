//! Host: which handles and buffers are a domain's, and which are still alive.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::Domain;
use crate::error::Error;
use crate::instance::input::Input;
use crate::os;

/// What a dropped handle or buffer leaves for its domain to release.
pub enum Garbage {
    /// `destructor` is the address of an `inside::destroy`.
    Object {
        serial: u64,
        address: usize,
        destructor: usize,
    },
    Buffer(Range<usize>),
}

/// Shared by a domain and its handles and buffers. A domain that loses its instance
/// starts a new ledger, which makes them all stale.
#[derive(Default)]
pub struct Ledger {
    garbage: Mutex<Vec<Garbage>>,
    has_garbage: AtomicBool,
}

impl Ledger {
    pub fn discard(&self, garbage: Garbage) {
        let mut list = os::lock(&self.garbage);
        list.push(garbage);
        self.has_garbage.store(true, Relaxed);
    }

    #[inline]
    pub fn has_garbage(&self) -> bool {
        self.has_garbage.load(Relaxed)
    }

    fn take(&self) -> Vec<Garbage> {
        let mut list = os::lock(&self.garbage);
        self.has_garbage.store(false, Relaxed);
        std::mem::take(&mut list)
    }
}

/// The numbers of a domain's handles.
#[derive(Default)]
pub struct Serials {
    /// Those whose objects are in the checkpoint.
    kept: Vec<Range<u64>>,
    /// Those issued since the last reset or checkpoint.
    recent: Range<u64>,
}

impl Serials {
    pub fn issue(&mut self) -> u64 {
        self.recent.end += 1;
        self.recent.end - 1
    }

    #[inline]
    pub fn is_live(&self, serial: u64) -> bool {
        self.recent.contains(&serial) || self.kept.iter().any(|kept| kept.contains(&serial))
    }

    pub fn reset(&mut self) {
        self.recent.start = self.recent.end;
    }

    pub fn checkpoint(&mut self) {
        match self.kept.last_mut() {
            Some(last) if last.end == self.recent.start => last.end = self.recent.end,
            _ if self.recent.is_empty() => {}
            _ => self.kept.push(self.recent.clone()),
        }
        self.reset();
    }
}

impl Domain {
    pub(super) fn ledger(&mut self) -> Arc<Ledger> {
        Arc::clone(self.ledger.get_or_insert_default())
    }

    #[inline]
    pub(super) fn check_owner(&self, ledger: &Arc<Ledger>, what: &str) -> Result<(), Error> {
        if self.ledger.as_ref().is_some_and(|own| Arc::ptr_eq(own, ledger)) {
            return Ok(());
        }
        Err(Error::stale(format!(
            "{what} belongs to another domain, or to one that had to start afresh"
        ))
        .help("use it only with the domain that made it"))
    }

    /// Releases what dropped handles and buffers held. A destructor may crash,
    /// which resets the domain as any call does.
    #[cold]
    pub(super) fn collect(&mut self) -> Result<(), Error> {
        let Some(ledger) = self.ledger.clone() else {
            return Ok(());
        };
        let mut result: Result<(), Error> = Ok(());
        for garbage in ledger.take() {
            if self.check_owner(&ledger, "garbage").is_err() {
                break;
            }
            match (garbage, &self.instance) {
                (Garbage::Object { serial, address, destructor }, _)
                    if self.serials.is_live(serial) =>
                {
                    result = result.and(
                        self.enter(ptr::with_exposed_provenance(destructor), Input::word(address)),
                    );
                }
                (Garbage::Buffer(range), Some(instance)) if !instance.shared().is_orphaned() => {
                    instance.shared().memory().detach(&range);
                }
                _ => {}
            }
        }
        result
    }
}
