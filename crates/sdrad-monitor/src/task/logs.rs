//! Host: keeps a thread's spans, and the caller's context, in step with where the domain runs.
//!
//! The fast path of a call knows nothing of this. While other threads may need the caller's
//! context, each entry is made to take the slow one.

use std::mem;

use sdrad_abi::protocol::status;

use crate::host_output::capture;
use crate::log::{Entered, Lender};
use crate::task::{Halt, Phase, Task};

#[derive(Default)]
pub struct Logging {
    pub entered: Entered,
    /// For the caller: whether the instance may have other threads.
    has_borrowers: bool,
    /// For the caller: whether the instance's `Lender` holds its context.
    is_lending: bool,
}

impl Logging {
    #[inline]
    fn is_idle(&self) -> bool {
        !self.has_borrowers && self.entered.is_empty()
    }
}

impl Task {
    /// Call this before another real thread begins to run the domain.
    #[cold]
    pub fn lend_context(&mut self) {
        if !self.is_caller() || self.phase != Phase::Normal {
            return;
        }
        self.logging.has_borrowers = true;
        if !self.logging.is_lending && self.cpu.control().call().is_some() {
            // The span to lend is the host's, and not one that the domain has entered.
            self.logging.entered.suspend();
            self.logging.is_lending = self.instance.logs.lender.lend();
            self.logging.entered.resume();
        }
    }

    /// Call this when the caller enters the slow path.
    #[inline]
    pub fn resume_logging(&mut self) {
        if !self.logging.is_idle() {
            if self.logging.has_borrowers {
                self.lend_context();
            }
            self.logging.entered.resume();
        }
    }

    /// Call this with the outcome of the slow path. A call that only yields keeps its context.
    #[inline]
    pub fn settle_logging(&mut self, outcome: &Result<usize, Halt>) {
        if self.logging.has_borrowers
            && !outcome.as_ref().is_ok_and(|it| it & status::MASK != status::DONE)
        {
            self.stop_lending();
            self.logging.has_borrowers = self.instance.threads.any_live();
        }
    }

    /// Call this when the real thread goes back to the host.
    #[inline]
    pub(super) fn suspend_logging(&mut self) {
        if self.logging.is_idle() {
            return;
        }
        self.logging.entered.suspend();
        capture::drain();
        if self.logging.is_lending || (self.logging.has_borrowers && Lender::is_needed()) {
            self.cpu.control().flag();
        }
    }

    /// Call this at a reset, when the other threads have ended.
    pub(super) fn reset_logging(&mut self) {
        self.stop_lending();
        self.logging = Logging::default();
        self.instance.logs.close_spans();
    }

    fn stop_lending(&mut self) {
        if mem::take(&mut self.logging.is_lending) {
            self.instance.logs.lender.end();
            capture::drain();
        }
    }
}
