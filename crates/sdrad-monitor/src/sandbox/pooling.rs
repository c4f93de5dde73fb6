//! Host: what a pool needs to know of a sandbox, and how it gives a sandbox's memory back.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use sdrad_base::Error;
use sdrad_platform::interrupt::POLL;
use sdrad_platform::worker::Worker;

use crate::instance::{Instance, Thread};
use crate::sandbox::Sandbox;

/// How long running threads get to end, or to come to rest. `std::thread::scope` returns just before its threads do.
const LAST_STEPS: Duration = Duration::from_millis(20);

/// Measures an instance's memory from any thread, also during a call.
#[derive(Clone, Default)]
pub struct MemoryGauge(Weak<Instance>);

// It only reads, under the instance's own lock.
impl UnwindSafe for MemoryGauge {}
impl RefUnwindSafe for MemoryGauge {}

impl MemoryGauge {
    /// How much of what the instance can write is in memory, or 0 if the instance is gone.
    pub fn read(&self) -> usize {
        let instance = self.0.upgrade().filter(|it| !it.space().is_orphaned());
        instance.map_or(0, |it| it.vm.resident_size())
    }
}

/// The threads that may yet report a crash that a past call has caused: those that calls have
/// started, and those of the set-up that are at work.
fn strays(instance: &Instance) -> Vec<Arc<Thread>> {
    let calls = instance.system_calls.load(SeqCst);
    let others = instance.threads.others();
    let running =
        others.started.iter().filter(|it| !it.1.as_ref().is_some_and(Worker::is_finished));
    let mut threads: Vec<Arc<Thread>> = running.map(|(thread, _)| Arc::clone(thread)).collect();
    drop(others);
    if threads.is_empty() {
        return threads;
    }
    let Ok(guard) = instance.space().open() else { return threads };
    let all = threads.clone();
    threads.retain(|it| !it.is_from_setup.load(SeqCst) || !it.is_at_rest(&guard));
    // One may have woken another after the look at that one.
    if threads.is_empty() && calls != instance.system_calls.load(SeqCst) { all } else { threads }
}

/// Whether a thread may be waiting for a timer's descriptor. Ask this before [`strays`], since a timer
/// that has expired has woken its thread.
fn awaits_timer(instance: &Instance) -> bool {
    instance.threads.any_live() && instance.resources().descriptors.has_running_timer()
}

/// Whether a crash, a timer, a signal or a callback is on its way to a later call.
fn has_leftovers(instance: &Instance) -> bool {
    instance.threads.is_stopping()
        || instance.callbacks.has_waiters()
        || instance.has_timers()
        || instance.threads.caller.pending.load(SeqCst) & instance.threads.caller.accepted() != 0
}

impl Sandbox {
    /// How many domains of its kind have a key at a time, or 0 unless the machine has chosen keys for it.
    pub fn keys_of_choice(&self) -> usize {
        self.protection()
            .ok()
            .filter(|it| it.selection.is_the_machines())
            .map_or(0, |it| it.strength.keys)
    }

    pub fn shares_memory(&self) -> bool {
        self.own_instance()
            .is_some_and(|it| it.grantee.has_grants.load(SeqCst) || it.mappings().has_buffers())
    }

    /// An orphan's locks belong to threads of another process.
    fn own_instance(&self) -> Option<&Arc<Instance>> {
        self.runner.as_ref().map(|runner| runner.instance()).filter(|_| !self.is_orphaned())
    }

    /// A gauge for its present instance, unless `old` is one.
    pub fn newer_gauge(&self, old: &MemoryGauge) -> Option<MemoryGauge> {
        let instance = self.runner.as_ref()?.instance();
        (old.0.as_ptr() != Arc::as_ptr(instance)).then(|| MemoryGauge(Arc::downgrade(instance)))
    }

    /// Whether a thread has crashed, and no call has reported that yet.
    pub fn has_failed_thread(&self) -> bool {
        self.own_instance().is_some_and(|it| it.threads.is_stopping())
    }

    /// Whether a thread, or other work that calls have left, could fail a later call.
    pub fn has_stray_threads(&self) -> bool {
        // In this order, since a thread reports its crash before it finishes.
        self.own_instance()
            .is_some_and(|it| awaits_timer(it) || !strays(it).is_empty() || has_leftovers(it))
    }

    /// As [`Sandbox::has_stray_threads`], after a short wait for those that may be about to end.
    pub fn keeps_stray_threads(&self) -> bool {
        let Some(instance) = self.own_instance() else { return false };
        let mut start = None;
        loop {
            if awaits_timer(instance) {
                return true;
            }
            let strays = strays(instance);
            if strays.is_empty() {
                return has_leftovers(instance);
            }
            let is_late = start.get_or_insert_with(Instant::now).elapsed() > LAST_STEPS;
            let will_stay = |it: &Thread| match it.is_from_setup.load(SeqCst) {
                true => it.is_held_up(),
                false => it.is_blocked.load(SeqCst),
            };
            if strays.iter().any(|it| !it.has_ended() && (is_late || will_stay(it))) {
                return true;
            }
            std::thread::sleep(POLL);
        }
    }

    /// As [`Sandbox::close`], but the instance is unmapped, and not kept as a spare.
    pub fn close_and_unmap(&mut self) -> Result<(), Error> {
        let ended = self.run_destructors_and_exit(true);
        self.discard();
        ended
    }
}
