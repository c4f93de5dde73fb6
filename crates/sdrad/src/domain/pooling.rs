//! Host or parent domain: a pool's options, and what a domain does between two borrowers.

use std::time::Duration;

use sdrad_base::Error;

use super::core::Core;
use super::end::complain;
use crate::domain::Domain;
use crate::native::{MemoryGauge, on_any_thread};

/// The part of a `Builder` that only a pool reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PoolOptions {
    pub max_domains: usize,
    /// `None` keeps one domain, and leaves its set-up to the first call.
    pub min_domains: Option<usize>,
    pub max_idle: usize,
    pub idle_timeout: Duration,
    pub resets_on_return: bool,
    pub reset_after: Option<u64>,
    pub shares_key: bool,
}

impl PoolOptions {
    pub const DEFAULT: PoolOptions = PoolOptions {
        max_domains: usize::MAX,
        min_domains: None,
        max_idle: usize::MAX,
        idle_timeout: Duration::from_secs(2),
        resets_on_return: false,
        reset_after: None,
        shares_key: false,
    };

    /// How many domains stay, however long they are idle.
    pub fn kept(&self) -> usize {
        self.min_domains.unwrap_or(self.max_idle.min(1)).min(self.max_domains)
    }
}

impl Core {
    /// Destroys the objects of all handles. A handle that outlives its loan could otherwise run its
    /// destructor, and fail, during another borrower's.
    fn destroy_objects(&mut self) -> Result<(), Error> {
        let mut outcome = self.collect();
        while let Some(object) = self.engine.objects().take_newest(false) {
            if !self.engine.is_orphaned() {
                outcome = outcome.and(self.engine.destroy(object));
            }
        }
        self.engine.objects().reset();
        outcome
    }
}

impl Domain {
    /// Starts the instance, and resets it if a `fork` or a thread has spoilt it while it was idle.
    pub(crate) fn prepare_for_borrower(&mut self) {
        let core = &mut *self.core();
        // What keeps it from starting will also fail the borrower's call, which reports that.
        if core.engine.is_orphaned() {
            let _ = core.reset();
        } else if core.engine.has_failed_thread() {
            complain("in an idle domain of a pool", core.reset());
            core.engine.clear_terms();
        }
        core.engine.prepare();
    }

    /// Whether it has a grant or a buffer.
    pub(crate) fn shares_memory(&self) -> bool {
        self.core().engine.shares_memory()
    }

    /// Ends whatever a borrower has left that could fail the next one's call.
    pub(crate) fn clear_after_borrower(&mut self, must_reset: bool) {
        let core = &mut *self.core();
        let outcome = on_any_thread(|| {
            // A destructor may join threads, so the objects go first.
            let destroyed = core.destroy_objects();
            let needs_reset = must_reset || core.engine.keeps_stray_threads();
            destroyed.and(if needs_reset { core.reset() } else { Ok(()) })
        });
        complain("while returning a domain to its pool", outcome);
    }

    /// Drops the domain, and leaves no spare instance behind. A child's is the monitor's to keep.
    pub(crate) fn close_and_unmap(self) {
        let core = &mut *self.core();
        let outcome = on_any_thread(|| {
            let collected = core.collect();
            collected.and(core.engine.close_and_unmap())
        });
        complain("while closing a domain of a pool", outcome);
    }

    /// A gauge for its present instance, unless `old` is one. A child has none.
    pub(crate) fn newer_gauge(&self, old: &MemoryGauge) -> Option<MemoryGauge> {
        self.core().engine.newer_gauge(old)
    }
}
