//! Host: how much a write fault makes writable.
//!
//! A single page is the cheapest to save and restore, but each run costs two of the process's mappings.
//! So all snapshots share a budget of runs, and one that gets no more takes ever coarser blocks.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_base::os::page_size;

const FOR_ALL: usize = 4096;
const FOR_ONE: usize = 1024;
/// A snapshot has so many runs for free, and its blocks double with each such number past its budget.
const STEP: usize = 16;
const MAX_DOUBLINGS: usize = 12;

static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// One snapshot's part of the budget.
#[derive(Default)]
pub struct FineRuns(usize);

impl FineRuns {
    /// The size of a block, for a snapshot that has `runs` runs.
    pub fn block(&mut self, runs: usize) -> usize {
        let take = |taken: usize| (taken + STEP <= FOR_ALL).then_some(taken + STEP);
        if runs >= self.0 + STEP
            && self.0 < FOR_ONE
            && TAKEN.fetch_update(Relaxed, Relaxed, take).is_ok()
        {
            self.0 += STEP;
        }
        page_size() << (runs.saturating_sub(self.0) / STEP).min(MAX_DOUBLINGS)
    }
}

impl Drop for FineRuns {
    fn drop(&mut self) {
        TAKEN.fetch_sub(self.0, Relaxed);
    }
}
