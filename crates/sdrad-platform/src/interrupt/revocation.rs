//! Host: how one thread takes another's system call cache out of use, with no signal.

use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::{Duration, Instant};

use super::{POLL, State, ThreadControl, barrier};

/// A cached call never waits for long, unless its descriptor was made to block as it began.
const PATIENCE: Duration = Duration::from_millis(100);
const SPIN: Duration = Duration::from_micros(50);

impl ThreadControl {
    /// Keeps the gate from starting another call by itself, until the thread has emptied its cache.
    #[inline]
    pub fn revoke_cache(&self) {
        self.is_revoked.store(true, SeqCst);
    }

    /// Call this after [`ThreadControl::revoke_cache`]. It waits for a call that the gate has started.
    pub fn await_cached_call(&self) {
        let began = Instant::now();
        barrier();
        while self.uses_cache.load(Acquire) {
            if began.elapsed() > PATIENCE {
                self.request_interrupt(State::InMonitor);
            }
            if began.elapsed() > SPIN { std::thread::sleep(POLL) } else { std::thread::yield_now() }
        }
    }

    /// Whether the thread must empty its cache. It asks before it checks what it may add.
    #[inline]
    pub fn take_revocation(&self) -> bool {
        self.is_revoked.load(SeqCst) && self.is_revoked.swap(false, SeqCst)
    }
}
