//! Host: the monitor's own state at the snapshot.

use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sdrad_base::os::Scheduling;

use crate::files::deferred;
use crate::instance::{Entropy, Meter, Settings};
use crate::signals::Actions;
use crate::task::{Task, ThreadState};

#[derive(Default)]
pub struct Baseline {
    actions: Actions,
    settings: Settings,
    has_own_state: bool,
    watches_writes: bool,
    pub entropy: Entropy,
    thread: ThreadState,
    blocked: u64,
    name: Option<CString>,
    scheduling: Scheduling,
    /// The CPU time of the caller, and of the threads that have ended.
    times: [Duration; 2],
}

impl Baseline {
    /// Also closes the descriptors that no snapshot can hold.
    pub fn take(task: &mut Task) -> Baseline {
        let times = [task.thread.time(), task.instance.threads.others().ended_time];
        let (instance, process) = (&task.instance, task.instance.process());
        let baseline = Baseline {
            actions: process.actions.clone(),
            settings: instance.resources().settings.clone(),
            has_own_state: instance.has_own_state.load(Relaxed),
            watches_writes: instance.watches_writes.load(Relaxed),
            entropy: process.entropy,
            thread: ThreadState { touched: false, ..task.state.clone() },
            blocked: task.thread.blocked.load(Relaxed),
            scheduling: task.thread.scheduling().clone(),
            name: task.thread.name().clone(),
            times,
        };
        drop(process);
        task.state.touched = true;
        baseline.restore(task);
        baseline
    }

    /// Gives the instance the state of one that has yet to boot.
    pub fn forget(task: &mut Task) {
        task.state.touched = true;
        task.instance.resources().descriptors.forget_kept_files();
        Baseline::default().restore(task);
    }

    pub fn restore(&self, task: &mut Task) {
        if task.state.touched {
            self.restore_state(task);
        }
        if deferred::any() {
            deferred::close_unlocked();
        }
        task.instance.threads.note_fresh_start();
        task.cpu.registers.clear();
    }

    fn restore_state(&self, task: &mut Task) {
        task.clear_cache();
        task.reset_logging();
        task.errand = None;
        while task.instance.callbacks.next_waiter().is_some() {}
        let instance = &task.instance;
        instance.clear_timers();
        instance.clear_signals();
        let mut process = instance.process();
        process.children.clear();
        process.carriers.clear();
        process.last_words.take();
        (process.panic, process.unwritten, process.entropy) = (None, None, self.entropy);
        process.actions.clone_from(&self.actions);
        drop(process);
        task.state.clone_from(&self.thread);
        let mut resources = instance.resources();
        resources.descriptors.clear();
        resources.settings.clone_from(&self.settings);
        drop(resources);
        instance.has_own_state.store(self.has_own_state, Relaxed);
        instance.watches_writes.store(self.watches_writes, Relaxed);
        instance.threads.are_held.store(false, Relaxed);
        if task.thread.scheduling().is_set() {
            task.cpu.control().note_move();
        }
        instance.threads.is_attended.store(self.scheduling.is_set(), Relaxed);
        instance.threads.others().ended_time = self.times[1];
        *task.thread.meter() = Meter::at(self.times[0]);
        task.thread.name().clone_from(&self.name);
        task.thread.blocked.store(self.blocked, Relaxed);
        task.thread.scheduling().clone_from(&self.scheduling);
        task.leave();
    }
}
