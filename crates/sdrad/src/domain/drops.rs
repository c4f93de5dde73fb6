//! Host or parent domain: releases what dropped handles and buffers held in their domain.

use std::mem;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, Weak};

use sdrad_abi::in_domain;
use sdrad_abi::protocol::Lasting;
use sdrad_base::{Error, os};

use super::core::Core;
use crate::domain::Biased;
use crate::domain::lock::Tidy;
use crate::native;

/// What a dropped handle or buffer leaves for its domain to release.
pub enum Dropped {
    Object { serial: u64 },
    Buffer(Range<usize>),
}

/// Shared by a domain and its handles and buffers, so it also tells whose they are.
pub struct DropQueue {
    pending: Mutex<Vec<Dropped>>,
    domain: AssertUnwindSafe<Weak<Biased<Core>>>,
    /// How often the domain had lost its instance. Another loss makes all that hold this queue stale.
    discards: u64,
}

impl DropQueue {
    /// Releases `dropped` now if the domain is idle, and otherwise as soon as it is.
    pub fn push(&self, dropped: Dropped) {
        os::lock(&self.pending).push(dropped);
        self.domain.upgrade().inspect(|domain| domain.request());
    }
}

impl Core {
    pub(super) fn drop_queue(&mut self) -> Arc<DropQueue> {
        let discards = self.engine.discards();
        self.drops.take_if(|queue| queue.discards != discards);
        let new = || DropQueue {
            pending: Mutex::default(),
            domain: AssertUnwindSafe(self.lock.clone()),
            discards,
        };
        Arc::clone(self.drops.get_or_insert_with(|| Arc::new(new())))
    }

    #[inline]
    fn owns(&self, queue: &Arc<DropQueue>) -> bool {
        self.drops.as_ref().is_some_and(|own| Arc::ptr_eq(own, queue))
            && queue.discards == self.engine.discards()
    }

    #[inline]
    pub(super) fn check_owner(&self, queue: &Arc<DropQueue>, what: &str) -> Result<(), Error> {
        if self.owns(queue) {
            return Ok(());
        }
        Err(Error::stale(format!(
            "{what} belongs to another domain, or to one that had to start afresh"
        ))
        .help("use it only with the domain that made it"))
    }

    /// Empties the queue, and keeps the first failure to report. A destructor may crash, which resets
    /// the domain as any call does.
    pub(super) fn release_dropped(&mut self) {
        let Some(queue) = self.drops.clone() else { return };
        let all = mem::take(&mut *os::lock(&queue.pending));
        for dropped in all {
            // In the child of a `fork`, the state of an orphan is the parent's to end.
            if !self.owns(&queue) || self.engine.is_orphaned() {
                break;
            }
            match dropped {
                Dropped::Object { serial } => {
                    let object = self.engine.objects().take(serial);
                    let failure = object.and_then(|object| self.engine.destroy(object).err());
                    self.unreported = self.unreported.take().or(failure);
                }
                Dropped::Buffer(range) => self.engine.detach_buffer(&range),
            }
        }
    }

    /// For the owner, whose views have ended: empties the queue, and reports a destructor's failure.
    pub(super) fn collect(&mut self) -> Result<(), Error> {
        self.thaw_buffers()?;
        self.release_dropped();
        self.unreported.take().map_or(Ok(()), Err)
    }

    /// A visitor runs the domain while the owner may hold a view, whose bytes must not change.
    pub(super) fn freeze_viewed_buffers(&mut self) -> Result<(), Error> {
        if self.is_viewed && !self.has_frozen_buffers {
            (self.has_frozen_buffers, self.has_chores) = (true, true);
            self.engine.freeze_buffers()?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn thaw_buffers(&mut self) -> Result<(), Error> {
        self.is_viewed = false;
        if self.has_frozen_buffers {
            self.engine.thaw_buffers()?;
            self.has_frozen_buffers = false;
        }
        Ok(())
    }
}

impl Tidy for Core {
    fn tidy(&mut self) {
        // A thread that cannot call a domain leaves the work to the owner's next call.
        let can_call = in_domain()
            || self.drops.is_some()
                && !Lasting::is_running()
                && (self.engine.is_direct() || native::arm_thread());
        match can_call.then(|| self.freeze_viewed_buffers()) {
            Some(Ok(())) => self.release_dropped(),
            Some(Err(error)) => self.unreported = Some(error),
            None => self.note_request(),
        }
        if self.unreported.is_some() {
            self.note_request();
        }
    }

    fn note_request(&mut self) {
        self.has_chores = true;
    }
}
