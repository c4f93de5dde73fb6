//! Host: the thread that ends calls which take too long, or whose child process has died.
//!
//! It watches call numbers, so a call reads no clock and makes no system call.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar};
use std::time::{Duration, Instant};

use sdrad_base::Error;
use sdrad_base::os::{ForkLock, Rank};

use super::worker::Worker;
use crate::interrupt::{Expiry, ThreadControl};

/// The time for each destructor, for the exit handlers and for a flush, if no timeout is set.
pub const GRACE: Duration = Duration::from_secs(5);
/// How long the thread outlives its last watch.
const LINGER: Duration = Duration::from_millis(500);
/// The time between two inspections of a [`Patrolled`].
const ROUND: Duration = Duration::from_millis(250);

/// What ends a thread's calls.
pub enum Limit {
    /// The time that each may take.
    Timeout(Duration),
    /// The time that each may use on a clock, which is read only for calls that last a while.
    CpuTime(Duration, Box<dyn FnMut() -> Duration + Send>),
    Deadline(Instant),
    /// A cancel at that time, of one call or else of all. The watchdog repeats it, since it misses
    /// a call or a child's call that is just starting.
    Cancelled(Instant, Option<u64>),
}

impl Limit {
    fn expiry(&self) -> Expiry {
        match self {
            Limit::Timeout(_) => Expiry::Timeout,
            Limit::CpuTime(..) => Expiry::CpuTime,
            Limit::Deadline(_) => Expiry::Deadline,
            Limit::Cancelled(..) => Expiry::Cancelled,
        }
    }

    /// How soon to look, while no call is near its end.
    fn pause(&self) -> Duration {
        match *self {
            Limit::Timeout(limit) => tick(limit),
            Limit::CpuTime(limit, _) => tick(limit / 3),
            Limit::Deadline(at) | Limit::Cancelled(at, _) => at
                .checked_duration_since(Instant::now())
                .map_or(tick(at.elapsed()), |it| it.min(ROUND)),
        }
    }
}

struct Watch {
    control: Arc<ThreadControl>,
    limit: Limit,
    /// The call in progress, and when it was first seen.
    seen: Option<(u64, Instant)>,
    /// The first reading of its CPU time, or of the time that it has waited for a key.
    used: Option<Duration>,
}

/// What the watchdog looks at a few times a second.
pub(crate) trait Patrolled: Send + Sync {
    /// `caller` is the thread that calls its instance.
    fn inspect(&self, caller: &ThreadControl);
}

struct Patrol {
    caller: Arc<ThreadControl>,
    subject: Arc<dyn Patrolled>,
    due: Instant,
}

struct Watches {
    list: Vec<Watch>,
    /// The threads that have lately had a call with [`GRACE`].
    graced: Vec<Watch>,
    patrols: Vec<Patrol>,
    /// When the thread next wakes, if there is one.
    wakes: Option<Instant>,
}

static WATCHES: ForkLock<Watches> = ForkLock::new(
    Rank::Watchdog,
    Watches { list: Vec::new(), graced: Vec::new(), patrols: Vec::new(), wakes: None },
);
static CHANGED: Condvar = Condvar::new();

/// How late a call may be noticed.
fn tick(timeout: Duration) -> Duration {
    (timeout / 8).clamp(Duration::from_millis(1), Duration::from_millis(250))
}

pub fn watch(control: &Arc<ThreadControl>, limit: Limit) -> Result<(), Error> {
    let mut watches = WATCHES.lock();
    watches.wake_within(limit.pause())?;
    watches.list.push(Watch::new(control, limit));
    Ok(())
}

/// Ends the call in progress unless it is over within [`GRACE`]. A busy thread stays on the list,
/// so this takes no lock as a rule.
pub fn limit_to_grace(control: &Arc<ThreadControl>) -> Result<(), Error> {
    control.graced.store(control.call().unwrap_or(0), SeqCst);
    if !control.is_on_grace_list.load(SeqCst) {
        let mut watches = WATCHES.lock();
        watches.wake_within(tick(GRACE))?;
        if !control.is_on_grace_list.swap(true, SeqCst) {
            watches.graced.push(Watch::new(control, Limit::Timeout(GRACE)));
        }
    }
    Ok(())
}

/// Ends the watches for those reasons.
pub fn unwatch(control: &Arc<ThreadControl>, reasons: &[Expiry]) {
    let is_meant =
        |it: &Watch| Arc::ptr_eq(&it.control, control) && reasons.contains(&it.limit.expiry());
    WATCHES.lock().list.retain(|watch| !is_meant(watch));
}

pub(crate) fn patrol_for(
    caller: &Arc<ThreadControl>,
    subject: Arc<dyn Patrolled>,
) -> Result<(), Error> {
    let mut watches = WATCHES.lock();
    watches.wake_within(ROUND)?;
    let caller = Arc::clone(caller);
    watches.patrols.push(Patrol { caller, subject, due: Instant::now() });
    Ok(())
}

pub(crate) fn end_patrol(caller: &Arc<ThreadControl>) {
    WATCHES.lock().patrols.retain(|it| !Arc::ptr_eq(&it.caller, caller));
}

/// Replaces the thread, which the child of a `fork` does not have.
pub(crate) fn restart(keep: impl Fn(&ThreadControl) -> bool) -> Result<(), Error> {
    let mut watches = WATCHES.lock();
    watches.wakes = None;
    // The patrols belong to orphans, whose locks and processes are the parent's.
    std::mem::forget(std::mem::take(&mut watches.patrols));
    watches.list.retain(|watch| keep(&watch.control));
    watches.graced.drain(..).for_each(|watch| watch.control.is_on_grace_list.store(false, SeqCst));
    if watches.list.is_empty() { Ok(()) } else { watches.start() }
}

impl Watches {
    fn wake_within(&mut self, pause: Duration) -> Result<(), Error> {
        match self.wakes {
            None => self.start()?,
            Some(wakes) if wakes > Instant::now() + pause => CHANGED.notify_one(),
            Some(_) => {}
        }
        Ok(())
    }

    fn start(&mut self) -> Result<(), Error> {
        Worker::spawn(c"sdrad-watchdog", patrol)?;
        self.wakes = Some(Instant::now());
        Ok(())
    }
}

impl Watch {
    fn new(control: &Arc<ThreadControl>, limit: Limit) -> Watch {
        Watch { control: Arc::clone(control), limit, seen: None, used: None }
    }

    fn is_over(&self) -> bool {
        matches!(self.limit, Limit::Cancelled(_, call @ Some(_)) if call != self.control.call())
    }

    /// Whether the thread is in a call with [`GRACE`]. If not, the watch leaves the list.
    fn is_graced(&self) -> bool {
        // Either this sees the new call, or `limit_to_grace` sees that it must list the thread
        // again.
        self.control.is_on_grace_list.store(false, SeqCst);
        let is_graced = Some(self.control.graced.load(SeqCst)) == self.control.call();
        self.control.is_on_grace_list.store(is_graced, SeqCst);
        is_graced
    }

    /// Returns how soon to look again.
    fn inspect(&mut self) -> Duration {
        let (pause, now) = (self.limit.pause(), Instant::now());
        let Some(call) = self.control.call() else { return pause };
        let since = self.seen.filter(|seen| seen.0 == call).map(|seen| seen.1);
        (self.seen, self.used) = (Some((call, since.unwrap_or(now))), since.and(self.used));
        let left = match &mut self.limit {
            Limit::Timeout(limit) => match self.control.stalls.total() {
                Some(all) => {
                    let stalled = all.saturating_sub(*self.used.get_or_insert(all));
                    limit.saturating_add(stalled).saturating_sub(now - since.unwrap_or(now))
                }
                None => Duration::from_millis(1),
            },
            Limit::CpuTime(..) if since.is_none() => pause,
            Limit::CpuTime(limit, clock) => {
                let used = clock();
                let left =
                    limit.saturating_sub(used.saturating_sub(*self.used.get_or_insert(used)));
                // A call that waits just short of its limit must not keep this thread busy.
                if left.is_zero() { left } else { pause }
            }
            Limit::Cancelled(_, Some(only)) if *only != call => pause,
            Limit::Deadline(at) | Limit::Cancelled(at, _) => at.saturating_duration_since(now),
        };
        if left.is_zero() {
            self.control.expire(call, self.limit.expiry());
            return pause;
        }
        // A call that stalls just short of its limit must not keep this thread busy.
        left.clamp(Duration::from_micros(200).min(pause), pause)
    }
}

impl Patrol {
    /// Returns how soon to look again.
    fn inspect(&mut self, now: Instant) -> Duration {
        if self.due <= now {
            self.due = now + ROUND;
            self.subject.inspect(&self.caller);
        }
        ROUND
    }
}

fn patrol() {
    let mut watches = WATCHES.lock();
    let mut was_idle = false;
    loop {
        let (Watches { list, graced, patrols, .. }, now) = (&mut *watches, Instant::now());
        graced.retain(Watch::is_graced);
        list.retain(|watch| !watch.is_over());
        let patrols = patrols.iter_mut().map(|it| it.inspect(now));
        let pause: Option<Duration> =
            list.iter_mut().chain(graced).map(Watch::inspect).chain(patrols).min();
        if pause.is_none() && was_idle {
            watches.wakes = None;
            return;
        }
        was_idle = pause.is_none();
        let pause = pause.unwrap_or(LINGER);
        watches.wakes = Some(Instant::now() + pause);
        watches = watches.wait_timeout(&CHANGED, pause);
    }
}
