//! Host: a domain's timers. None is the kernel's, whose signals would go to the host. A thread of
//! the host's sleeps until the next is due, from the domain's first timer until its reset.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sdrad_base::Error;
use sdrad_base::os::{self, Errno};
use sdrad_platform::worker::Worker;

use crate::instance::{Instance, Thread};
use crate::signals::{Info, bit};

/// However fast a timer is, the thread sleeps this long. Expiries in between count as overruns.
const LEAST_SLEEP: Duration = Duration::from_micros(100);
/// The real-time clock can be set, and the thread sleeps by the monotonic one.
const MOST_SLEEP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerId {
    /// One of `setitimer`'s three.
    Interval(c_int),
    Posix(c_int),
}

/// When a timer next expires, or zero for never, and its period, or zero for none.
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    pub next: Duration,
    pub period: Duration,
}

pub struct Timer {
    /// As the domain names it.
    clock: c_int,
    /// `None` for a timer that only counts down.
    signal: Option<Info>,
    target: Option<Arc<Thread>>,
    /// On `clock`.
    schedule: Schedule,
}

#[derive(Default)]
struct State {
    timers: BTreeMap<TimerId, Timer>,
    next_id: c_int,
    worker: Option<Worker>,
}

#[derive(Default)]
pub struct Timers {
    state: Mutex<State>,
    changed: Condvar,
    /// Whether there may be a timer or a thread, so that a reset without any takes no lock.
    are_used: AtomicBool,
}

impl Timers {
    /// How long to sleep before the next look at a clock of CPU time that has `left` to go. Several
    /// threads can advance such a clock at once.
    pub fn pause_for_cpu_time(left: Duration) -> Duration {
        (left / 8).max(LEAST_SLEEP)
    }

    /// Whether none has been armed. It gives `false` rather than wait for a lock.
    pub(super) fn are_off(&self) -> bool {
        self.state.try_lock().is_ok_and(|state| state.worker.is_none())
    }
}

impl Timer {
    pub fn new(clock: c_int, signal: Option<Info>, target: Option<Arc<Thread>>) -> Timer {
        Timer { clock, signal, target, schedule: Schedule::default() }
    }

    /// Moves the schedule past `now`, and returns how often the timer has expired.
    fn advance(&mut self, now: Duration) -> u128 {
        let Schedule { next, period } = &mut self.schedule;
        if next.is_zero() || *next > now {
            return 0;
        }
        let late = (now - *next).as_nanos();
        let Some(missed) = late.checked_div(period.as_nanos()) else {
            *next = Duration::ZERO;
            return 1;
        };
        let into_period = Duration::from_nanos((late % period.as_nanos()) as u64);
        *next = (now - into_period).saturating_add(*period);
        missed + 1
    }
}

impl Instance {
    /// Whether it has a timer that a snapshot would lose.
    pub fn has_timers(&self) -> bool {
        let is_live = |(id, timer): (&TimerId, &Timer)| {
            matches!(id, TimerId::Posix(_)) || !timer.schedule.next.is_zero()
        };
        os::lock(&self.timers.state).timers.iter().any(is_live)
    }

    /// `timer_create`. `make` gets the new id.
    pub fn create_timer(&self, make: impl FnOnce(c_int) -> Timer) -> Result<c_int, Errno> {
        let (most, mut state) = (self.max_queued(), os::lock(&self.timers.state));
        let id = state.next_id;
        if state.timers.len() >= most || state.timers.contains_key(&TimerId::Posix(id)) {
            return Err(Errno(libc::EAGAIN));
        }
        state.next_id = id.checked_add(1).unwrap_or(0);
        self.timers.are_used.store(true, Relaxed);
        state.timers.insert(TimerId::Posix(id), make(id));
        Ok(id)
    }

    /// Adds `timer` unless it has one of that id.
    pub fn provide_timer(&self, id: TimerId, timer: Timer) {
        self.timers.are_used.store(true, Relaxed);
        os::lock(&self.timers.state).timers.entry(id).or_insert(timer);
    }

    pub fn delete_timer(&self, id: TimerId) -> Option<()> {
        os::lock(&self.timers.state).timers.remove(&id).map(|_| self.forget_timer(id))
    }

    /// Returns the old schedule, counted from now, or `None` if there is no such timer. The new one
    /// counts from now too, unless `is_absolute`.
    pub fn swap_schedule(
        self: &Arc<Instance>,
        id: TimerId,
        new: Option<Schedule>,
        is_absolute: bool,
    ) -> Result<Option<Schedule>, Error> {
        let mut state = os::lock(&self.timers.state);
        let State { timers, worker, .. } = &mut *state;
        let Some(timer) = timers.get_mut(&id) else { return Ok(None) };
        let now = self.expire(id, timer).unwrap_or_default();
        let old = Schedule { next: timer.schedule.next.saturating_sub(now), ..timer.schedule };
        let Some(new) = new else { return Ok(Some(old)) };
        if matches!(id, TimerId::Posix(_)) {
            self.forget_timer(id);
        }
        let start = if is_absolute { Duration::ZERO } else { now };
        timer.schedule = match new.next.is_zero() {
            true => Schedule::default(),
            false => Schedule { next: start.saturating_add(new.next), ..new },
        };
        self.expire(id, timer);
        if worker.is_none() && !timer.schedule.next.is_zero() {
            let instance = Arc::clone(self);
            *worker = Some(Worker::spawn(c"sdrad-timers", move || instance.run_timers())?);
        }
        self.timers.changed.notify_one();
        Ok(Some(old))
    }

    /// Sends the signal of a timer that is due. Returns the time on its clock, unless that belongs
    /// to a thread that has ended.
    fn expire(&self, id: TimerId, timer: &mut Timer) -> Option<Duration> {
        let now = self.threads.time(timer.clock).ok()?;
        let is_profiling = matches!(id, TimerId::Interval(_)) && timer.clock < 0;
        if let (count @ 1.., Some(mut info)) = (timer.advance(now), timer.signal) {
            let id = matches!(id, TimerId::Posix(_)).then_some(id);
            id.inspect(|_| info.add_overruns((count - 1).try_into().unwrap_or(c_int::MAX)));
            // A timer's signal always has room.
            let target = if is_profiling { self.sample(info, now) } else { timer.target.clone() };
            let _ = self.send_signal(info, target.as_ref(), None, id);
        }
        Some(now)
    }

    /// One of the threads that are using a CPU, as a profiler expects. `now` serves as chance.
    fn sample(&self, info: Info, now: Duration) -> Option<Arc<Thread>> {
        let mut threads = self.threads.all();
        threads.retain(|it| it.control.is_running() && it.accepted() & bit(info.signal()) != 0);
        let index = (now.subsec_micros() as usize).checked_rem(threads.len())?;
        Some(threads.swap_remove(index))
    }

    fn run_timers(&self) {
        let mut state = os::lock(&self.timers.state);
        while state.worker.is_some() {
            let start = Instant::now();
            let left = state.timers.iter_mut().filter_map(|(id, timer)| {
                let now = (!timer.schedule.next.is_zero()).then(|| self.expire(*id, timer))??;
                let left = timer.schedule.next.checked_sub(now)?;
                Some(if timer.clock < 0 { Timers::pause_for_cpu_time(left) } else { left })
            });
            let sleep = left.min().map_or(Duration::MAX, |it| it.clamp(LEAST_SLEEP, MOST_SLEEP));
            // Many fast timers must not take all of a CPU, or keep the lock.
            let sleep = sleep.max(start.elapsed() * 4);
            let woken = self.timers.changed.wait_timeout(state, sleep);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Deletes all timers, and waits for their thread. No thread of the domain may run.
    #[inline]
    pub fn clear_timers(&self) {
        if self.timers.are_used.load(Relaxed) {
            let state = std::mem::take(&mut *os::lock(&self.timers.state));
            self.timers.changed.notify_one();
            state.worker.into_iter().for_each(Worker::join);
            self.timers.are_used.store(false, Relaxed);
        }
    }
}
