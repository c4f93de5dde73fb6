//! Host: the FIFO queue in which threads wait for a key.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar};
use std::time::{Duration, Instant};

use sdrad_base::os::{self, ForkLock, Rank};

/// How long the queue may make no progress. The holders of the keys may be waiting for a waiter.
const TIMEOUT: Duration = Duration::from_secs(2);
/// How often the first waiter polls, since a user that goes idle sends no notification.
const POLL: Duration = Duration::from_micros(500);

pub struct Queue {
    line: ForkLock<Line>,
    is_used: AtomicBool,
}

#[derive(Default)]
pub struct Line {
    /// The process of the waiters. After a `fork`, the parent's waiters would never leave.
    process: c_int,
    waiters: VecDeque<Arc<Condvar>>,
    /// When a waiter last got a key.
    moved: Option<Instant>,
}

/// A thread's place in the queue. Dropping it leaves the queue.
pub struct Place<'a> {
    queue: &'a Queue,
    bell: Arc<Condvar>,
    since: Instant,
    has_tried: bool,
    pub is_served: bool,
}

impl Line {
    fn ring_first(&self) {
        self.waiters.front().inspect(|bell| bell.notify_one());
    }
}

impl Queue {
    pub fn new() -> Queue {
        Queue { line: ForkLock::new(Rank::KeyQueue, Line::default()), is_used: false.into() }
    }

    /// The answer may be out of date.
    pub fn is_empty(&self) -> bool {
        !self.is_used.load(Relaxed)
    }

    /// A thread that `holds_keys` goes first, since it frees none until it is served.
    pub fn join(&self, holds_keys: bool) -> Place<'_> {
        let (process, bell) = (os::pid(), Arc::new(Condvar::new()));
        let mut line = self.line.lock();
        if line.process != process {
            *line = Line { process, ..Line::default() };
        }
        match holds_keys {
            true => line.waiters.push_front(Arc::clone(&bell)),
            false => line.waiters.push_back(Arc::clone(&bell)),
        }
        self.is_used.store(true, Relaxed);
        // This thread may have been asked for its key, which is then free to take.
        line.ring_first();
        Place { queue: self, bell, since: Instant::now(), has_tried: false, is_served: false }
    }
}

impl Place<'_> {
    /// Waits until this thread should try for a key. Returns `false` if it should give up.
    pub fn wait(&mut self) -> bool {
        let mut line = self.queue.line.lock();
        let mut has_rested = !self.has_tried;
        loop {
            let is_first = Arc::ptr_eq(&line.waiters[0], &self.bell);
            let still = line.moved.map_or(self.since, |it| it.max(self.since)).elapsed();
            // Each waiter gets a last try, or a process that was stopped would fail them all.
            if is_first && has_rested {
                self.has_tried = true;
                return true;
            } else if is_first && still > TIMEOUT {
                return false;
            }
            let pause = if is_first { POLL } else { TIMEOUT };
            line = line.wait_timeout(&self.bell, pause);
            has_rested = true;
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut line = self.queue.line.lock();
        if let Some(index) = line.waiters.iter().position(|bell| Arc::ptr_eq(bell, &self.bell)) {
            line.waiters.remove(index);
        }
        if self.is_served {
            line.moved = Some(Instant::now());
        }
        self.queue.is_used.store(!line.waiters.is_empty(), Relaxed);
        line.ring_first();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::thread;

    use super::*;

    #[test]
    fn waiters_are_served_in_turn_after_those_that_hold_keys() {
        let (queue, served) = (Queue::new(), &Mutex::new(Vec::new()));
        let places = [false, false, true, false].map(|holds_keys| queue.join(holds_keys));
        thread::scope(|scope| {
            for (number, mut place) in places.into_iter().enumerate().rev() {
                scope.spawn(move || {
                    assert!(place.wait());
                    served.lock().unwrap().push(number);
                });
            }
        });
        assert_eq!(*served.lock().unwrap(), [2, 0, 1, 3]);
        assert!(queue.is_empty());
    }
}
