//! Host: the time that an instance has spent waiting for a key, which counts towards no timeout.

use std::ptr;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use sdrad_base::os;

use super::ThreadControl;

/// While only a library's threads wait, the caller may well be hung. So the clock is then slowed by
/// this factor, and not stopped.
const SLOWDOWN: u32 = 16;

#[derive(Default)]
pub struct Stalls(Mutex<Record>);

#[derive(Default)]
struct Record {
    past: Duration,
    /// How many waits are going on: those of other threads, and the caller's.
    waits: [usize; 2],
    /// When that last changed.
    since: Option<Instant>,
    /// The thread of the parent domain whose call this one's is a part of.
    outer: Weak<ThreadControl>,
}

impl Record {
    fn total(&self, now: Instant) -> Duration {
        let elapsed = self.since.map_or(Duration::ZERO, |since| now - since);
        match self.waits {
            [0, 0] => self.past,
            [_, 0] => self.past + elapsed - elapsed / SLOWDOWN,
            _ => self.past + elapsed,
        }
    }

    fn count(&mut self, is_callers: bool, change: isize, now: Instant) {
        (self.past, self.since) = (self.total(now), Some(now));
        let waits = &mut self.waits[usize::from(is_callers)];
        *waits = waits.saturating_add_signed(change);
    }
}

/// Lasts while a thread waits.
pub struct Stall {
    callers: Vec<Arc<ThreadControl>>,
    is_callers: bool,
}

impl Stalls {
    pub fn set_outer(&self, outer: Option<&Arc<ThreadControl>>) {
        os::lock(&self.0).outer = outer.map(Arc::downgrade).unwrap_or_default();
    }

    /// The time so far. `None` if it is just changing, or a `fork` has left it locked.
    pub fn total(&self) -> Option<Duration> {
        Some(self.0.try_lock().ok()?.total(Instant::now()))
    }
}

impl ThreadControl {
    /// Holds the clock of this caller's timeout, and of its ancestors', while `waiter` waits.
    pub(crate) fn stall(self: &Arc<Self>, waiter: &ThreadControl) -> Stall {
        let is_callers = ptr::eq(waiter, &**self);
        let begin = |control: &Arc<ThreadControl>| {
            let mut record = os::lock(&control.stalls.0);
            record.count(is_callers, 1, Instant::now());
            record.outer.upgrade()
        };
        Stall {
            callers: std::iter::successors(Some(Arc::clone(self)), begin).collect(),
            is_callers,
        }
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        for control in &self.callers {
            os::lock(&control.stalls.0).count(self.is_callers, -1, Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_wait_stops_the_clock_and_another_threads_only_slows_it() {
        let (mut record, start) = (Record::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        record.count(false, 1, at(0));
        assert_eq!(record.total(at(16)).as_secs(), 15);
        record.count(true, 1, at(16));
        record.count(false, -1, at(20));
        record.count(true, -1, at(26));
        assert_eq!(record.total(at(99)).as_secs(), 25);
    }
}
