//! Host: the side of an in-process profiler, which is the host's handler for `SIGPROF`.

#![allow(unsafe_code)]

use std::mem;
use std::ops::ControlFlow;
use std::time::Duration;

use sdrad_base::os;
use sdrad_base::os::objects::{self, Object};
use sdrad_base::report::Capture;
use sdrad_sys::SampleFrame;
pub use sdrad_sys::{sdrad_sample_is_due as is_due, sdrad_sample_this_thread as admit_thread};

use crate::interrupt::{self, ThreadControl};
use crate::program::Program;

/// Whether the host has a handler.
#[inline]
pub fn is_on() -> bool {
    interrupt::signals_of_host() & 1 << (libc::SIGPROF - 1) != 0
}

/// Runs the handler with the frames of `capture`, or with one frame that has no name.
pub fn deliver(program: &Program, capture: Option<&Capture>) {
    let mut bases: Vec<(usize, Option<usize>)> = Vec::new();
    let mut in_host = |object: &Object, frame: SampleFrame| {
        let start = object.range.start;
        let known = bases.iter().find(|it| it.0 == start).map(|it| it.1);
        let base = known.unwrap_or_else(|| {
            let base = objects::visit(|host| match program.is_copy_of(object, host) {
                true => ControlFlow::Break(host.base),
                false => ControlFlow::Continue(()),
            });
            bases.push((start, base));
            base
        });
        Some(SampleFrame { address: frame.address - start + base?, ..frame })
    };
    let mut frames = (capture.map(Capture::sample).unwrap_or_default().into_iter())
        .map(|it| it.and_then(|(object, frame)| in_host(object, frame)).unwrap_or_default())
        .collect::<Vec<_>>();
    frames.dedup_by(|a, b| a.address == 0 && b.address == 0);
    frames.resize(frames.len().max(1), SampleFrame::default());
    // SAFETY: `Capture::sample` has read each frame's rules from a file that the host has loaded
    // too, and `in_host` has moved the frame to that copy.
    unsafe { sdrad_sys::sdrad_sample_deliver(frames.as_ptr(), frames.len()) }
}

/// Stands in for `ITIMER_PROF`, which does not count the time of a thread in another process.
#[derive(Default)]
pub(crate) struct Timer {
    /// How much of the thread's CPU time the samples so far stand for.
    sampled: Duration,
}

/// The next moment at which a thread may be sampled.
pub(crate) struct Tick {
    at: Duration,
    period: Duration,
}

fn now() -> Duration {
    os::clock(libc::CLOCK_MONOTONIC).unwrap_or_default()
}

impl Tick {
    /// `None` unless a profiler runs. Ticks keep to the clock and not to the start of a call, so
    /// that short calls get their share.
    #[inline]
    pub fn next() -> Option<Tick> {
        is_on().then(Tick::of_host_timer)?
    }

    #[cold]
    fn of_host_timer() -> Option<Tick> {
        // SAFETY: the record is plain integers, and the call only fills it in.
        let interval = unsafe {
            let mut timer: libc::itimerval = mem::zeroed();
            let arguments = [libc::ITIMER_PROF as usize, os::address_of_mut(&mut timer)];
            os::syscall(libc::SYS_getitimer, &arguments).ok()?;
            timer.it_interval
        };
        let period = Duration::new(interval.tv_sec as u64, interval.tv_usec as u32 * 1000);
        // The kernel's timer is no finer than its tick either.
        let period = (!period.is_zero()).then(|| period.max(Duration::from_millis(1)))?;
        let at = (now().as_nanos() / period.as_nanos() + 1) * period.as_nanos();
        Some(Tick { at: Duration::from_nanos(at as u64), period })
    }

    pub fn left(&self) -> Duration {
        self.at.saturating_sub(now())
    }
}

impl Timer {
    /// Whether the thread has used the CPU for a period that no sample stands for.
    pub fn expires(&mut self, tick: &Tick, control: &ThreadControl) -> bool {
        /// The kernel updates a running thread's time in steps, so a few periods are kept.
        const BACKLOG: u32 = 4;
        let used = control.elsewhere().time();
        self.sampled = self.sampled.max(used.saturating_sub(tick.period * BACKLOG));
        let expires = used >= self.sampled + tick.period;
        if expires {
            self.sampled += tick.period;
        }
        expires
    }
}
