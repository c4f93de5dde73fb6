//! Host: takes an instance's snapshot, and resets the instance to it.

use std::sync::atomic::Ordering::Relaxed;

use sdrad_base::{Error, ErrorKind};
use sdrad_platform::seam::Life;

use crate::audit::statics;
use crate::runner::{Purpose, Runner};
use crate::task::{Baseline, PATIENCE, Parked, Waking};

const RELEASE: &str = "release them first, or take the checkpoint earlier";

fn refusal(what: &str, help: &'static str) -> Error {
    let what = format!("cannot take a checkpoint of a domain with {what}");
    Error::new(ErrorKind::Unsupported, what).help(help)
}

impl Runner {
    /// Whether it may differ from its snapshot.
    #[inline]
    pub fn is_used(&self) -> bool {
        self.calls != self.calls_at_reset || self.is_dirty
    }

    #[inline]
    pub fn reset_if_used(&mut self) -> Result<(), Error> {
        if self.is_used() { self.reset() } else { Ok(()) }
    }

    /// Joins the threads if all have left the domain, so that none still has to clear its exit
    /// word.
    pub(super) fn join_ended_threads(&self) {
        if !self.space().is_orphaned() && !self.instance().threads.any_live() {
            self.instance().threads.join();
        }
    }

    /// Takes a snapshot that holds the instance's idle threads. The inner error is a refusal, after
    /// which the instance is as it was. After the outer one it must be dropped.
    pub fn take_checkpoint(&mut self) -> Result<Result<(), Error>, Error> {
        let guard = self.space().open()?;
        let are_idle = self.task.await_idle_threads(PATIENCE);
        // Before the threads park, and again after it, since one may have woken in between.
        if let Err(refused) = self.check_snapshot() {
            return Ok(Err(refused));
        }
        if !are_idle {
            let what = format!("threads that have been busy for {PATIENCE:?}");
            return Ok(Err(refusal(&what, "let them finish their work first")));
        }
        let parked = self.task.park_threads()?;
        let checked = match parked.iter().any(Parked::is_forked) {
            true => Err(refusal("child processes", RELEASE)),
            false => self.check_snapshot(),
        };
        if checked.is_err() {
            return self.task.resume_threads(&guard, &parked, false).map(|()| checked);
        }
        if self.task.state.waking == Waking::Never {
            self.task.keep_threads(parked);
        }
        self.has_checkpoint = true;
        self.take_snapshot()?;
        // They go on as before.
        if self.task.state.waking == Waking::AtEntry {
            self.task.wake_threads(&guard)?;
            self.is_dirty = true;
        }
        Ok(Ok(()))
    }

    /// Fails if the instance holds what a reset could not bring back, or must not, threads aside.
    pub(super) fn check_snapshot(&self) -> Result<(), Error> {
        let refuse = |what: &str, help: &'static str| Err(refusal(what, help));
        if let Some(obstacle) = self.obstacle_to_snapshot() {
            return refuse(obstacle, RELEASE);
        }
        if self.instance().process().entropy.is_seeded() {
            return refuse(
                "a secure random seed, since each reset would repeat the same keys and nonces",
                "do that set-up in `Builder::init`, which then runs again after each reset; or take \
                 the checkpoint before the library first needs random numbers",
            );
        }
        Ok(())
    }

    fn obstacle_to_snapshot(&self) -> Option<&'static str> {
        let instance = self.instance();
        if instance.resources().descriptors.has_changed() {
            return Some("open descriptors, or changes to those of the host");
        }
        if instance.has_timers() {
            return Some("timers");
        }
        if instance.has_pending_signals() {
            return Some("pending signals");
        }
        if self.task.supervisor.has_children() {
            return Some("child domains");
        }
        if !instance.process().children.is_empty() {
            return Some("child processes");
        }
        if instance.grantee.holds_data_lock() {
            return Some("a `DataLock`");
        }
        instance.mappings().has_writable_shared().then_some("a writable shared mapping")
    }

    /// Makes the present state the one to reset to. After an error the instance must be dropped.
    pub(super) fn take_snapshot(&mut self) -> Result<(), Error> {
        let guard = self.space().open()?;
        self.task.cpu.control().begin_call(guard.thread().tid());
        self.coverage.collect(&guard, true);
        let taken = self.instance().vm.memory(&guard).take_snapshot();
        self.baseline = Baseline::take(&mut self.task);
        self.task.cpu.control().end_call();
        self.setup.note_snapshot();
        self.instance().probes().settle(true);
        (self.calls_at_reset, self.is_dirty) = (self.calls, false);
        // No reset can return to half a snapshot.
        self.is_broken = taken.is_err();
        taken.map_err(Error::no_mapping)
    }

    /// Returns to the snapshot. After an error the instance must be dropped.
    pub fn reset(&mut self) -> Result<(), Error> {
        let guard = self.space().open()?;
        if self.is_broken {
            return Err(Error::stale("domain has no snapshot to return to"));
        }
        // It counts as a call, so that a `fork` meanwhile does not copy half a reset.
        self.task.cpu.control().begin_call(guard.thread().tid());
        self.stop_threads();
        if self.space().features.may_run_on {
            self.space().halt();
            // A device goes on writing pages until it is closed.
            self.instance().resources().descriptors.clear();
        }
        let was_touched = self.task.state.touched;
        if was_touched {
            self.task.supervisor.end_children();
        }
        self.task.release_locks(&guard);
        self.coverage.collect(&guard, false);
        // Mappings go first: a mapped file keeps its locks when it is closed.
        let restored = self.instance().vm.memory(&guard).restore();
        self.baseline.restore(&mut self.task);
        self.instance().starved.store(false, Relaxed);
        self.task.cpu.control().end_call();
        (self.calls_at_reset, self.is_dirty, self.purpose) = (self.calls, false, Purpose::Call);
        self.setup.note_reset(self.baseline.entropy.is_seeded());
        if statics::IS_ON {
            self.instance().probes().settle(false);
        }
        if self.space().life() != Life::Alive {
            return self.space().check();
        }
        // The host may have closed the files that lead to the domain's own descriptors.
        if was_touched && self.space().own_table.is_some() {
            self.space().check()?;
        }
        restored
            .map_err(Error::no_mapping)
            .and_then(|()| self.config.shape.isolation.code.check_host())
    }
}
