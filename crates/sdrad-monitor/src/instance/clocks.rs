//! Host: the CPU time of a domain's threads, and of the domain as a process.
//!
//! The calling thread's is what the host's threads use during calls. To read a clock at each call
//! would cost more than the call, so that begins only when the domain first asks for the time.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use sdrad_base::os::{self, Errno};
use sdrad_platform::interrupt::State;

use crate::instance::{Instance, Thread, Threads};

/// The low bits of a negative clock id.
const KIND: c_int = 7;
const OF_THREAD: c_int = 4;
const OF_DEVICE: c_int = 3;

/// The most CPU time that the way to the host and back takes, where both sides must be woken.
const CROSSING: Duration = Duration::from_micros(200);

/// The process's CPU time as the scheduler has it.
pub const PROCESS_TIME: c_int = cpu_clock(0, 2);

/// The kernel's id for a clock of the process or thread `id`, where 0 is the one that asks.
const fn cpu_clock(id: c_int, kind: c_int) -> c_int {
    !id << 3 | kind
}

pub const fn thread_time(tid: c_int) -> c_int {
    cpu_clock(tid, OF_THREAD | 2)
}

/// Whose CPU time a clock tells.
pub enum Subject {
    Process,
    Thread(Arc<Thread>),
}

/// Adds up a thread's time over the real threads that run it.
#[derive(Default)]
pub struct Meter {
    used: Duration,
    /// The host's thread that runs it now, and that thread's time at the start.
    running: Option<(c_int, Duration)>,
    /// Its time in another process when the meter was turned on. `None` while that is off.
    elsewhere_before: Option<Duration>,
    /// When it last left for the host.
    left_at: Option<Instant>,
    /// What [`Instance::work_clock`] leaves out for its slow callbacks.
    excused: Duration,
}

impl Meter {
    /// One that is off.
    pub fn at(used: Duration) -> Meter {
        Meter { used, ..Meter::default() }
    }

    fn stretch(&self) -> Duration {
        self.running.map_or(Duration::ZERO, |(tid, start)| real_time(tid).saturating_sub(start))
    }
}

fn real_time(tid: c_int) -> Duration {
    os::clock(thread_time(tid)).unwrap_or_default()
}

impl Thread {
    /// Call this on the real thread of one that the library has started.
    pub fn time_from_start(&self) {
        let mut meter = self.meter();
        meter.running = Some((self.control.host_tid(), Duration::ZERO));
        meter.elsewhere_before = Some(Duration::ZERO);
    }

    /// Call this on the host's thread that is about to run the caller.
    pub fn start_stretch(&self) {
        let (mut meter, tid) = (self.meter(), self.control.host_tid());
        if meter.elsewhere_before.is_some() && meter.running.is_none() {
            meter.running = Some((tid, real_time(tid)));
            let away = meter.left_at.take().map(|it| it.elapsed()).unwrap_or_default();
            meter.excused += if away < CROSSING / 2 { Duration::ZERO } else { away.min(CROSSING) };
        }
    }

    pub fn end_stretch(&self) {
        let mut meter = self.meter();
        meter.left_at = meter.running.map(|_| Instant::now()).or(meter.left_at);
        (meter.used, meter.running) = (meter.used + meter.stretch(), None);
    }

    pub fn time(&self) -> Duration {
        let meter = self.meter();
        let elsewhere = |before: Duration| self.control.elsewhere().time().saturating_sub(before);
        meter.used + meter.stretch() + meter.elsewhere_before.map(elsewhere).unwrap_or_default()
    }
}

impl Instance {
    /// A clock of its CPU time, less what the runtime spends polling for another process, and on the
    /// way to callbacks that wait. Quick ones count, so that a loop of them ends.
    pub fn work_clock(self: &Arc<Instance>) -> impl FnMut() -> Duration + Send + use<> {
        let (instance, mut total) = (Arc::downgrade(self), Duration::ZERO);
        let mut last = [Duration::ZERO; 3];
        move || {
            let Some(instance) = instance.upgrade() else { return total };
            let polled = Duration::from_nanos(instance.threads.caller.control.polled.load(Relaxed));
            let excused = instance.threads.all().iter().map(|it| it.meter().excused).sum();
            let now = [instance.threads.time(PROCESS_TIME).unwrap_or(last[0]), polled, excused];
            let [used, polled, excused] =
                [0, 1, 2].map(|index| now[index].saturating_sub(last[index]));
            // Polling is an estimate, and must not hide a loop that never ends.
            total += used.saturating_sub(polled).max(used / 4).saturating_sub(excused);
            last = now;
            total
        }
    }
}

impl Threads {
    /// Call this when a domain gets the instance, and at each reset.
    #[inline]
    pub fn note_fresh_start(&self) {
        self.started_at.store(os::last_tick().as_nanos() as u64, Relaxed);
    }

    /// Turns the caller's meter on. Its time so far can be no more than its real thread's, and no
    /// more than has passed since the fresh start.
    fn time_caller(&self) {
        let (mut meter, control) = (self.caller.meter(), &self.caller.control);
        if meter.elsewhere_before.is_some() {
            return;
        }
        let started_at = Duration::from_nanos(self.started_at.load(Relaxed));
        let passed =
            os::clock(libc::CLOCK_MONOTONIC).unwrap_or_default().saturating_sub(started_at);
        let elsewhere =
            Some(control.elsewhere()).filter(|it| it.ids().is_some()).map(|mut it| it.time());
        meter.used += elsewhere.unwrap_or_else(|| real_time(control.host_tid())).min(passed);
        meter.elsewhere_before = Some(elsewhere.unwrap_or_default());
        drop(meter);
        self.attend_to_caller();
    }

    /// Makes the caller take note of a change to its scheduling or its meter, now and at each entry.
    pub fn attend_to_caller(&self) {
        self.is_attended.store(true, SeqCst);
        self.caller.is_changed.store(true, SeqCst);
        self.caller.control.request_interrupt(State::InMonitor);
    }

    /// Moves the time of a thread that is ending to the process's account.
    pub fn settle_time(&self, thread: &Thread) {
        let mut others = self.others();
        others.ended_time += thread.time();
        *thread.meter() = Meter::default();
    }

    /// `None` unless it is a clock of the domain's CPU time that names its thread or the process.
    pub fn subject_of(&self, clock: c_int) -> Option<Subject> {
        let id = !(clock >> 3);
        match clock & KIND {
            _ if clock >= 0 => None,
            kind if kind < OF_DEVICE && (id == 0 || id == os::pid()) => Some(Subject::Process),
            OF_THREAD..KIND => self.find(id).map(Subject::Thread),
            _ => None,
        }
    }

    pub fn real_clock(&self, clock: c_int) -> Result<c_int, Errno> {
        match clock & KIND {
            _ if clock >= 0 => Ok(clock),
            // It names a descriptor.
            OF_DEVICE => Err(Errno(libc::EINVAL)),
            kind @ OF_THREAD.. => Ok(cpu_clock(self.real_id(!(clock >> 3)), kind)),
            _ => Ok(clock),
        }
    }

    /// The time on a clock that names its thread, if it has one.
    pub fn time(&self, clock: c_int) -> Result<Duration, Errno> {
        match self.subject_of(clock) {
            None => os::clock(self.real_clock(clock)?),
            Some(Subject::Thread(thread)) if !Arc::ptr_eq(&thread, &self.caller) => {
                Ok(thread.time())
            }
            Some(Subject::Thread(caller)) => {
                self.time_caller();
                Ok(caller.time())
            }
            Some(Subject::Process) => {
                self.time_caller();
                let others = self.others();
                let started: Duration = others.started.iter().map(|it| it.0.time()).sum();
                Ok(self.caller.time() + started + others.ended_time)
            }
        }
    }
}
