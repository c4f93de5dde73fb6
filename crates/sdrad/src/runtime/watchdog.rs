//! Host: the thread that ends calls which take too long.
//!
//! It watches call numbers, so a call reads no clock and makes no system call.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::seat::Seat;
use super::worker::Worker;
use crate::error::Error;
use crate::os;

/// How long the thread outlives its last watch.
const LINGER: Duration = Duration::from_millis(500);

struct Watch {
    seat: Arc<Seat>,
    timeout: Duration,
    /// The call in progress, and when it was first seen.
    seen: Option<(u64, Instant)>,
}

pub struct Watches {
    list: Vec<Watch>,
    /// When the thread next wakes, if there is one.
    wakes: Option<Instant>,
}

pub static WATCHES: Mutex<Watches> = Mutex::new(Watches { list: Vec::new(), wakes: None });
static CHANGED: Condvar = Condvar::new();

/// How late a call may be noticed.
fn tick(timeout: Duration) -> Duration {
    (timeout / 8).clamp(Duration::from_millis(1), Duration::from_millis(250))
}

pub fn watch(seat: &Arc<Seat>, timeout: Duration) -> Result<(), Error> {
    let mut watches = os::lock(&WATCHES);
    match watches.wakes {
        None => watches.start()?,
        Some(wakes) if wakes > Instant::now() + tick(timeout) => CHANGED.notify_one(),
        Some(_) => {}
    }
    watches.list.push(Watch { seat: Arc::clone(seat), timeout, seen: None });
    Ok(())
}

pub fn unwatch(seat: &Arc<Seat>) {
    os::lock(&WATCHES).list.retain(|watch| !Arc::ptr_eq(&watch.seat, seat));
}

/// Replaces the thread, which the child of a `fork` does not have.
pub fn restart(keep: impl Fn(&Seat) -> bool) -> Result<(), Error> {
    let mut watches = os::lock(&WATCHES);
    watches.wakes = None;
    watches.list.retain(|watch| keep(&watch.seat));
    if watches.list.is_empty() { Ok(()) } else { watches.start() }
}

impl Watches {
    fn start(&mut self) -> Result<(), Error> {
        Worker::spawn(c"sdrad-watchdog", patrol)?;
        self.wakes = Some(Instant::now());
        Ok(())
    }
}

impl Watch {
    /// Returns how soon to look again.
    fn inspect(&mut self) -> Duration {
        let Some(call) = self.seat.call() else {
            return tick(self.timeout);
        };
        let now: Instant = Instant::now();
        let since: Instant = self.seen.filter(|seen| seen.0 == call).map_or(now, |seen| seen.1);
        self.seen = Some((call, since));
        let left: Duration = self.timeout.saturating_sub(now - since);
        if left.is_zero() {
            self.seat.expire(call);
            return tick(self.timeout);
        }
        left.min(tick(self.timeout))
    }
}

fn patrol() {
    let mut watches = os::lock(&WATCHES);
    let mut was_idle: bool = false;
    loop {
        let pause: Option<Duration> = watches.list.iter_mut().map(Watch::inspect).min();
        if pause.is_none() && was_idle {
            watches.wakes = None;
            return;
        }
        was_idle = pause.is_none();
        let pause: Duration = pause.unwrap_or(LINGER);
        watches.wakes = Some(Instant::now() + pause);
        watches = CHANGED.wait_timeout(watches, pause).unwrap_or_else(PoisonError::into_inner).0;
    }
}
