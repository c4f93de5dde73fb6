//! Host: decides when the two sides of a channel poll, and adds up the time that this takes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::arch::features;
use crate::interrupt::ThreadControl;
use crate::process::channel::Channel;

/// After this many failed polls, as when both sides share a CPU, polling becomes occasional.
const TRIES: u32 = 4;
const RETRY_EVERY: u32 = 512;

#[derive(Default)]
pub struct Polling {
    /// Failed polls since the last successful one.
    misses: u32,
    /// The shortest time that a failed poll has taken.
    whole_spin: Option<Duration>,
    /// Whether the child polls after this turn.
    is_child_polling: bool,
    child_since: Option<Instant>,
}

impl Polling {
    /// Gives the child its turn, and returns whether that came back during a poll. The time of both
    /// sides goes to `caller`.
    pub fn give(&mut self, channel: &Channel, caller: &ThreadControl) -> bool {
        let spin = if self.misses % RETRY_EVERY < TRIES { features::cycles_to_poll() } else { 0 };
        channel.give(spin);
        let start = Instant::now();
        let is_back = channel.poll(spin) && spin != 0;
        let own = start.elapsed();
        if !is_back && spin != 0 && !channel.is_back() {
            self.whole_spin = Some(self.whole_spin.map_or(own, |it| it.min(own)));
        }
        let most = self.whole_spin.unwrap_or(Duration::from_micros(20));
        let childs = self.child_since.take().map_or(Duration::ZERO, |since| start - since);
        caller.polled.fetch_add((own.min(most) + childs.min(most)).as_nanos() as u64, Relaxed);
        self.misses = if is_back { 0 } else { self.misses.wrapping_add(1) };
        self.is_child_polling = spin != 0;
        is_back
    }

    /// Call this when the turn has come back.
    pub fn note_return(&mut self) {
        self.child_since = self.is_child_polling.then(Instant::now);
    }
}
