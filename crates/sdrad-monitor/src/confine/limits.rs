//! Host: measures a program's processes against the limits that hold for them all together.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use libc::pid_t;
use sdrad_base::{Error, ErrorKind, os};
use sdrad_policy::Limits;

use super::status::Status;
use super::tree::Tree;

pub struct Meter {
    limits: Limits,
    start: Instant,
    last_look: Instant,
    /// The CPU time of the processes that have ended.
    spent: Duration,
    has_run_out: bool,
}

fn cpu_time(process: pid_t) -> Duration {
    // As `clock_getcpuclockid` makes it.
    os::clock(!process << 3 | 2).unwrap_or_default()
}

/// The bytes that only memory or swap holds.
fn memory(process: pid_t) -> usize {
    let sum = |status: Status| {
        ["RssAnon", "RssShmem", "VmSwap"].map(|it| status.number(it, 10) << 10).iter().sum::<u64>()
    };
    // A first thread that has ended shows nothing.
    let threads =
        std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let ids = threads.filter_map(|it| it.file_name().to_str()?.parse().ok());
    ids.filter_map(|id| Status::of(id).ok().map(sum)).find(|it| *it > 0).unwrap_or(0) as usize
}

impl Meter {
    pub fn new(limits: Limits) -> Meter {
        let start = Instant::now();
        Meter { limits, start, last_look: start, spent: Duration::ZERO, has_run_out: false }
    }

    pub fn needs_ticks(&self) -> bool {
        self.limits.timeout.is_some()
            || self.limits.cpu_time.is_some()
            || self.limits.memory.is_some()
    }

    pub fn is_due(&mut self, tick: Duration) -> bool {
        let is_due = self.last_look.elapsed() >= tick;
        if is_due {
            self.last_look = Instant::now();
        }
        is_due
    }

    pub fn has_run_out(&self) -> bool {
        self.has_run_out
    }

    /// Call this while `process` is a zombie.
    pub fn note_end(&mut self, process: pid_t) {
        if self.limits.cpu_time.is_some() {
            self.spent += cpu_time(process);
        }
    }

    /// Fails only once.
    fn run_out(&mut self, kind: ErrorKind, what: String) -> Result<(), Error> {
        match std::mem::replace(&mut self.has_run_out, true) {
            true => Ok(()),
            false => Err(Error::new(kind, format!("program {what}"))),
        }
    }

    /// `count` includes the first thread.
    pub fn check_threads(&mut self, count: usize) -> Result<(), Error> {
        let Some(limit) = self.limits.threads.filter(|limit| count - 1 > *limit) else {
            return Ok(());
        };
        self.run_out(
            ErrorKind::ResourceLimit,
            format!("had more than {limit} threads and processes, besides the first"),
        )
    }

    pub fn check(&mut self, tree: &Tree) -> Result<(), Error> {
        let Limits { timeout, cpu_time: cpu_limit, memory: memory_limit, .. } = self.limits;
        let used = || tree.processes().into_iter().map(cpu_time).sum::<Duration>() + self.spent;
        if let Some(limit) = timeout.filter(|limit| self.start.elapsed() >= *limit) {
            self.run_out(ErrorKind::Timeout, format!("ran for longer than {limit:?}"))
        } else if let Some(limit) = cpu_limit.filter(|limit| used() >= *limit) {
            self.run_out(ErrorKind::Timeout, format!("used more than {limit:?} of CPU time"))
        } else if let Some(limit) = memory_limit
            .filter(|limit| tree.processes().into_iter().map(memory).sum::<usize>() > *limit)
        {
            self.run_out(
                ErrorKind::OutOfMemory,
                format!("needed more than {limit} bytes of memory"),
            )
        } else {
            Ok(())
        }
    }
}
