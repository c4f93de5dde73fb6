//! Host or parent domain: one domain of a pool, with what the pool knows about it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crate::domain::{Builder, Domain, Stats};
use crate::native::MemoryGauge;

/// In `holder`: the domain is idle, or its guard belongs to no particular thread.
pub const NOBODY: usize = 0;

/// Unlike an address, it is never given to a later thread.
pub fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(NOBODY + 1);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

pub struct Member {
    pub domain: Domain,
    /// The thread that last used its guard.
    pub holder: Arc<AtomicUsize>,
    gauge: MemoryGauge,
    /// `None` if it runs in a process because the pool has no key for it.
    ticket: Option<Arc<()>>,
    /// Its counters when it last came back.
    seen: Stats,
    /// Its count of calls at its last reset, or a little before.
    calls_at_reset: u64,
}

/// What the pool can see of a member while that is lent.
pub struct Record {
    pub holder: Weak<AtomicUsize>,
    pub gauge: MemoryGauge,
}

impl Member {
    pub fn new(builder: &Builder, ticket: Option<Arc<()>>) -> Member {
        let (holder, gauge, seen) = Default::default();
        let domain = Domain::unstarted(builder.clone());
        Member { domain, holder, gauge, ticket, seen, calls_at_reset: 0 }
    }

    pub fn is_surplus(&self) -> bool {
        self.ticket.is_none()
    }

    pub fn record(&self) -> Record {
        Record { holder: Arc::downgrade(&self.holder), gauge: self.gauge.clone() }
    }

    /// Returns whether the domain has another instance than before, and so needs a new record.
    pub fn follow_instance(&mut self) -> bool {
        self.domain.newer_gauge(&self.gauge).map(|gauge| self.gauge = gauge).is_some()
    }

    /// Makes it fit for the next borrower, if `builder` has made it. Returns whether the pool may lend it again.
    pub fn recycle(&mut self, builder: &Builder) -> bool {
        self.domain.end_loan();
        // The borrower may have swapped in a domain with other limits.
        if !self.domain.core().may_serve(builder) {
            return false;
        }
        let is_worn = builder.pool.reset_after.is_some_and(|limit| self.count_calls() >= limit);
        self.domain.clear_after_borrower(is_worn || builder.pool.resets_on_return);
        // Destructors and exit handlers may have printed.
        self.domain.end_loan();
        // No reset ends a grant or a buffer.
        if builder.pool.resets_on_return && self.domain.shares_memory() {
            return false;
        }
        if builder.pool.reset_after.is_some() {
            let now = self.domain.stats();
            if now.resets != self.seen.resets {
                self.calls_at_reset = now.calls;
            }
            self.seen = now;
        }
        // A destructor's crash may have been the last that its `rewind_limit` allows.
        !self.domain.core().engine.is_disabled()
    }

    /// The calls since its last reset. If that was during this loan, all the loan's calls count.
    fn count_calls(&mut self) -> u64 {
        let now = self.domain.stats();
        if now.resets != self.seen.resets {
            self.calls_at_reset = self.seen.calls;
        }
        self.seen = now;
        now.calls.saturating_sub(self.calls_at_reset)
    }
}
