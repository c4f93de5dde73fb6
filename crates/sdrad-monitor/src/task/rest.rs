//! Host: tells a thread that waits for work from one that waits in the middle of a job.
//!
//! A wait with no time limit for a futex can only be ended by another thread of the domain. Any other
//! wait counts as rest only in a place where the thread has also waited during the set-up.

use std::fs;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sdrad_platform::MemoryGuard;

use crate::instance::{Rest, Thread};
use crate::task::{Call, Phase, ThreadState};

const MAX_PLACES: usize = 16;

impl ThreadState {
    pub(super) fn note_resting_place(&mut self, place: [usize; 2]) {
        if !self.resting_places.contains(&place) {
            self.resting_places.drain(..self.resting_places.len().saturating_sub(MAX_PLACES));
            self.resting_places.push(place);
        }
    }
}

impl Call<'_> {
    /// Call this when a library's thread is about to block. `futex` is whether only a wake-up ends that.
    pub fn note_rest(&mut self, futex: bool) {
        let place = self.task.cpu.registers.call_point();
        if self.task.phase == Phase::Boot
            || self.instance().threads.caller.is_from_setup.load(Relaxed)
        {
            self.task.state.note_resting_place(place);
        }
        *self.task.thread.rest() = match futex {
            true => Rest::Futex { word: self.args[0], value: self.args[2] as u32 },
            false if self.task.state.resting_places.contains(&place) => Rest::Usual,
            false => Rest::Not,
        };
    }
}

impl Thread {
    /// Only the kernel can tell a wait from a read that is under way, or from a wait that has just ended.
    pub fn is_asleep(&self) -> bool {
        let sleeps = || {
            let status =
                fs::read(format!("/proc/self/task/{}/stat", self.control.host_tid())).ok()?;
            // The state follows the name, which is in brackets.
            Some(status.rsplit(|byte| *byte == b')').next()?.starts_with(b" S"))
        };
        self.stays_blocked(|| sleeps().unwrap_or(true))
    }

    fn stays_blocked(&self, test: impl FnOnce() -> bool) -> bool {
        self.is_blocked.load(SeqCst) && test() && self.is_blocked.load(SeqCst)
    }

    pub fn is_at_rest(&self, guard: &MemoryGuard) -> bool {
        let rest = *self.rest();
        match rest {
            // Whoever wakes it changes the word first.
            Rest::Futex { word, value } => self.stays_blocked(|| guard.read(word) == Some(value)),
            Rest::Usual => self.is_asleep(),
            Rest::Not => false,
        }
    }

    /// Whether it is blocked in the middle of a job.
    pub fn is_held_up(&self) -> bool {
        self.is_blocked.load(SeqCst) && matches!(*self.rest(), Rest::Not)
    }
}
