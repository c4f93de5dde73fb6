//! Host: the time that an instance has spent waiting for a key, which counts towards no timeout.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use sdrad_base::os;

use crate::interrupt::ThreadControl;

#[derive(Default)]
pub struct Stalls(Mutex<Record>);

#[derive(Default)]
struct Record {
    past: Duration,
    /// How many threads are waiting, and since when one has been.
    present: Option<(usize, Instant)>,
    /// The thread of the parent domain whose call this one's is a part of.
    outer: Weak<ThreadControl>,
}

/// Lasts while a thread waits.
pub struct Stall(Vec<Arc<ThreadControl>>);

impl Stalls {
    pub fn set_outer(&self, outer: Option<&Arc<ThreadControl>>) {
        os::lock(&self.0).outer = outer.map(Arc::downgrade).unwrap_or_default();
    }

    /// The time so far. `None` if it is just changing, or a `fork` has left it locked.
    pub fn total(&self) -> Option<Duration> {
        let record = self.0.try_lock().ok()?;
        Some(record.past + record.present.map_or(Duration::ZERO, |it| it.1.elapsed()))
    }
}

impl ThreadControl {
    /// Stops the clock of this caller's timeout, and of its ancestors'.
    pub(crate) fn stall(self: &Arc<Self>) -> Stall {
        let begin = |control: &Arc<ThreadControl>| {
            let mut record = os::lock(&control.stalls.0);
            record.present.get_or_insert_with(|| (0, Instant::now())).0 += 1;
            record.outer.upgrade()
        };
        Stall(std::iter::successors(Some(Arc::clone(self)), begin).collect())
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        for control in &self.0 {
            let record = &mut *os::lock(&control.stalls.0);
            let ended = record.present.take_if(|(count, _)| (*count -= 1, *count == 0).1);
            record.past += ended.map_or(Duration::ZERO, |it| it.1.elapsed());
        }
    }
}
