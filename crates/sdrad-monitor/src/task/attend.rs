//! Host: gives a domain's calling thread its own scheduling and CPU clock, on a thread of the host's.
//!
//! An affinity can be undone, so it holds during calls. A lower priority cannot. So a caller with any
//! other scheduling of its own runs on a *stand-in*, a new thread for which the host's waits.

use std::sync::atomic::Ordering::SeqCst;

use sdrad_base::{Error, os};
use sdrad_platform::MemoryGuard;
use sdrad_platform::worker::Worker;

use crate::task::{Halt, Task};

impl Task {
    /// Puts in force what the caller has of its own. Returns `false` if that takes a stand-in.
    #[cold]
    pub fn attend(&mut self) -> bool {
        self.thread.is_changed.store(false, SeqCst);
        self.binding = None;
        let scheduling = self.thread.scheduling().clone();
        if self.has_stand_in {
            scheduling.apply(0);
        } else if scheduling.has_more_than_affinity() {
            return false;
        } else {
            self.binding = scheduling.affinity.as_ref().and_then(|it| os::Affinity::apply(it).ok());
        }
        if scheduling.is_set() {
            self.cpu.control().note_move();
        }
        self.thread.start_stretch();
        true
    }

    #[cold]
    pub(super) fn stop_attending(&mut self) {
        self.binding = None;
        self.thread.end_stretch();
    }

    /// Call this before the user's host code runs in the middle of a system call.
    pub fn step_out(&mut self) {
        self.cpu.leave();
        self.suspend_logging();
        self.stop_attending();
    }

    /// Undoes [`Task::step_out`]. A request that has come meanwhile is seen afterwards.
    pub fn step_in(&mut self) -> Result<(), Error> {
        self.cpu.handle_interrupt()?;
        self.logging.entered.resume();
        self.cpu.control().flag();
        match self.is_caller() {
            true => self.note_attendance(),
            false => self.thread.start_stretch(),
        }
        Ok(())
    }

    /// Has the loop that runs the caller [attend](Task::attend) to it, if that is needed.
    pub fn note_attendance(&self) {
        if self.instance.threads.is_attended.load(SeqCst) {
            self.thread.is_changed.store(true, SeqCst);
        }
    }

    /// Runs `body` on a stand-in, and returns the gate's status.
    #[cold]
    pub fn on_stand_in(
        &mut self,
        body: impl FnOnce(&mut Task, &MemoryGuard) -> Result<usize, Halt> + Send,
    ) -> Result<usize, Halt> {
        let host_tid = self.cpu.control().host_tid();
        self.lend_context();
        self.leave();
        let outcome = Worker::stand_in(|| {
            let _loan = self.instance.logs.lender.borrow_here();
            let guard = self.instance.space().open()?;
            self.cpu.control().begin_call(guard.thread().tid());
            self.has_stand_in = true;
            self.attend();
            let outcome = body(self, &guard);
            self.has_stand_in = false;
            self.leave();
            self.cpu.control().begin_call(host_tid);
            outcome
        });
        // The instance may have got another key, which this thread needs to read the result.
        self.instance.space().open()?;
        outcome?
    }
}
