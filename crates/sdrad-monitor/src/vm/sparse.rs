//! Host: finds the pages of a large mapping that can hold anything.
//!
//! Reading all of a terabyte would take minutes, and would fill the machine with page tables.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use sdrad_base::os::{self, page_size};
use sdrad_platform::{MemoryGuard, Space};

use super::{Backing, Memory, Region, Vm, pieces};

/// A smaller range is not worth the question.
const LARGE: usize = 32 << 20;
/// How much the kernel is asked about at a time.
const STEP: usize = 4 << 20;

/// `piece`, which is of `region`, without large runs of anonymous pages that were never used.
pub(super) fn touched(space: &Space, piece: Range<usize>, region: Region) -> Vec<Range<usize>> {
    let is_sparse = piece.len() >= LARGE && region.backing == Backing::Anonymous;
    is_sparse.then(|| space.touched(&piece)).flatten().unwrap_or_else(|| vec![piece])
}

/// The runs of `piece`, which is of `region`, that are in memory.
pub(super) fn resident(
    space: &Space,
    piece: Range<usize>,
    region: Region,
) -> impl Iterator<Item = Range<usize>> {
    let steps = touched(space, piece, region).into_iter().flat_map(|run| {
        run.clone().step_by(STEP).map(move |start| os::overlap(&run, &os::span(start, STEP)))
    });
    steps.flat_map(|step| os::resident(&step))
}

/// `range` without large runs that are sure to hold zeros, or to lie beyond the end of a file.
pub(super) fn contents(
    space: &Space,
    guard: &MemoryGuard,
    regions: &RangeMap<usize, Region>,
    range: &Range<usize>,
) -> Vec<Range<usize>> {
    if range.len() < LARGE {
        return vec![range.clone()];
    }
    let mut runs: RangeSet<usize> = regions.gaps(range).collect();
    for (piece, region) in pieces(regions, range) {
        if region.backing != Backing::Anonymous && region.protection & libc::PROT_READ != 0 {
            runs.extend(Some(within_file(guard, &piece)).filter(|run| !run.is_empty()));
        } else {
            runs.extend(touched(space, piece, region));
        }
    }
    runs.into_iter().collect()
}

/// The pages of a readable mapping that come before the end of its file.
fn within_file(guard: &MemoryGuard, piece: &Range<usize>) -> Range<usize> {
    let (mut unknown, mut page) = (piece.clone(), piece.end - page_size());
    while !unknown.is_empty() {
        match guard.read::<u8>(page) {
            Some(_) => unknown.start = page + page_size(),
            None => unknown.end = page,
        }
        page = unknown.start + os::page_down(unknown.len() / 2);
    }
    piece.start..unknown.start
}

impl Memory<'_> {
    /// The runs of `range` that can hold anything but zeros.
    pub fn contents(&self, range: &Range<usize>) -> Vec<Range<usize>> {
        contents(self.space, self.guard, &self.layout.regions, range)
    }
}

impl Vm {
    /// How much of what the domain can write is in memory.
    pub fn resident_size(&self) -> usize {
        let mappings = self.mappings();
        let writable = mappings.layout.regions.iter().filter(|(_, region)| region.is_writable());
        let runs = writable.flat_map(|(range, it)| resident(&self.space, range.clone(), *it));
        runs.map(|run| run.len()).sum()
    }
}
