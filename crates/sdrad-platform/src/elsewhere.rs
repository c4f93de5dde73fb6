//! Host: the CPU time of a domain's thread whose code runs in another process.

use std::ffi::c_int;
use std::fs;
use std::time::Duration;

use crate::worker;

#[derive(Default)]
pub struct Elsewhere {
    /// The process and the thread that run the code now.
    ids: Option<[c_int; 2]>,
    /// What that thread had used before.
    start: Duration,
    /// The last reading, which stands while there can be no other.
    last: Duration,
    /// The time on the threads before it.
    earlier: Duration,
}

impl Elsewhere {
    /// The process and the thread that run the code, if the host's thread does not.
    pub fn ids(&self) -> Option<[c_int; 2]> {
        self.ids
    }

    pub fn time(&mut self) -> Duration {
        self.read().saturating_sub(self.start) + self.earlier
    }

    pub(crate) fn switch(&mut self, ids: Option<[c_int; 2]>) {
        (self.earlier, self.ids) = (self.time(), ids);
        (self.start, self.last) = (Duration::MAX, Duration::MAX);
        self.read();
    }

    /// Only a thread's own process can read its clock, but anyone can read its statistics.
    fn read(&mut self) -> Duration {
        let read = |[pid, tid]: [c_int; 2]| {
            let counts = fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
            counts.split(' ').next()?.parse().ok().map(Duration::from_nanos)
        };
        self.last = self.ids.and_then(|ids| worker::apart(move || read(ids))).unwrap_or(self.last);
        // If the first reading has failed, this one takes its place.
        self.start = self.start.min(self.last);
        self.last
    }
}
