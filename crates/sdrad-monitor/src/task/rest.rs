//! Host: tells a thread that waits for work from one that waits in the middle of a job.
//!
//! A wait with no time limit for a futex can only be ended by another thread of the domain. Any other
//! wait counts as rest only in a place where the thread has also waited during the set-up. And once
//! a call has woken the thread, a time limit may be that of a job in the library's queue of timers.

use std::fs;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sdrad_platform::MemoryGuard;

use crate::instance::{Rest, Thread};
use crate::task::{Call, Phase, Reply, Stop, ThreadState};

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
    /// Call this when a library's thread is about to block.
    pub fn note_rest(&mut self) {
        let place = self.task.cpu.registers.call_point();
        if self.is_setting_up() {
            self.task.state.note_resting_place(place);
        }
        let (state, is_timed) = (&self.task.state, self.has_time_limit());
        *self.task.thread.rest() = if self.number() == libc::SYS_futex && !is_timed {
            Rest::Futex { word: self.args[0], value: self.args[2] as u32 }
        } else if state.resting_places.contains(&place) && !(is_timed && state.was_woken) {
            Rest::Usual
        } else {
            Rest::Not
        };
    }

    /// Call this when that wait has ended.
    pub fn note_waking(&mut self, reply: &Reply) {
        let is_futex = self.number() == libc::SYS_futex;
        let is_woken = match reply {
            Ok(count) => is_futex || *count != 0,
            Err(Stop::Errno(libc::EAGAIN)) => is_futex,
            Err(_) => self.task.deliverable() != 0,
        };
        self.task.state.was_woken |= is_woken && !self.is_setting_up();
    }

    fn is_setting_up(&self) -> bool {
        self.task.phase == Phase::Boot || self.instance().threads.caller.is_from_setup.load(Relaxed)
    }

    fn has_time_limit(&self) -> bool {
        use sdrad_abi::arch::numbers::*;
        let argument = |index: usize| self.task.cpu.registers.syscall_argument(index);
        #[allow(non_upper_case_globals)]
        match self.number() {
            SYS_nanosleep | SYS_clock_nanosleep => true,
            SYS_poll => argument(2) as c_int >= 0,
            SYS_epoll_wait | SYS_epoll_pwait => argument(3) as c_int >= 0,
            SYS_ppoll | SYS_rt_sigtimedwait => argument(2) != 0,
            SYS_futex | SYS_epoll_pwait2 => argument(3) != 0,
            SYS_select | SYS_pselect6 | SYS_mq_timedreceive => argument(4) != 0,
            _ => false,
        }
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
