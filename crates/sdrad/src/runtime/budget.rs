//! Host: keeps domains from using up the process's mappings, which the host needs too.

use std::fs;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, ErrorKind};

/// What a library's thread costs: its stack and its signal stack in the host, with guards.
pub const THREAD: usize = 4;

/// The regions that all domains have mapped since their snapshots, and their threads.
static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// A quarter of the kernel's limit, since a region can cost two mappings.
fn total() -> usize {
    static TOTAL: OnceLock<usize> = OnceLock::new();
    let read =
        || fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse::<usize>().ok();
    *TOTAL.get_or_init(|| read().unwrap_or(65530) / 4)
}

/// A part of the budget, given back on drop.
#[derive(Default)]
pub struct Share(usize);

impl Share {
    /// Returns `false`, and changes nothing, if the budget does not stretch to `size`.
    #[must_use]
    pub fn resize(&mut self, size: usize) -> bool {
        let resized = |taken: usize| {
            Some(taken - self.0 + size).filter(|&taken| size <= self.0 || taken <= total())
        };
        let fits: bool = size == self.0 || TAKEN.fetch_update(Relaxed, Relaxed, resized).is_ok();
        if fits {
            self.0 = size;
        }
        fits
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        TAKEN.fetch_sub(self.0, Relaxed);
    }
}

pub fn exhausted() -> Error {
    Error::new(
        ErrorKind::ResourceLimit,
        "domains have used up their share of the process's mappings",
    )
    .help("look for a leak of mappings or threads, or raise vm.max_map_count")
}
