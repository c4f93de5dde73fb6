//! Host: undoes what a domain's forked process wrote.
//!
//! The forked process runs on its parent's pages, and may not change any mapping. A page that is
//! cold at the `fork` needs no copy, because the snapshot saves it when it is first written.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;
use sdrad_base::os::page_size;

use super::{Backing, Memory, Refusal};
use crate::vm::{read_page, zeros};

pub struct Rollback {
    /// The pages that equalled the snapshot.
    cold: RangeSet<usize>,
    /// All other private pages that the domain could write.
    warm: RangeSet<usize>,
    /// Those of `warm` that were not all zeros.
    copies: BTreeMap<usize, Vec<u8>>,
}

fn pages(set: &RangeSet<usize>) -> impl Iterator<Item = usize> {
    set.iter().flat_map(|run| run.clone().step_by(page_size()))
}

impl Memory<'_> {
    /// Records the private memory of a domain that has no thread running.
    pub fn prepare_rollback(&self) -> Rollback {
        let private = self
            .layout
            .regions
            .iter()
            .filter(|(_, region)| region.is_writable() && region.backing != Backing::Shared);
        // Buffers are shared with the host, but to a library they are ordinary memory.
        let mut warm: RangeSet<usize> = (self.buffers.iter().filter(|(_, it)| !it.is_data))
            .map(|(range, _)| range.clone())
            .collect();
        warm.insert(self.arena.mailbox());
        warm.extend(private.map(|(range, _)| range.clone()));
        let cold: RangeSet<usize> = warm.iter().flat_map(|run| self.snapshot.cold(run)).collect();
        cold.iter().for_each(|run| warm.remove(run.clone()));
        let copy = |page: usize| -> Option<(usize, Vec<u8>)> {
            Some((page, read_page(self.guard, page).filter(|bytes| bytes != zeros())?))
        };
        Rollback { copies: pages(&self.contents_of(&warm)).filter_map(copy).collect(), cold, warm }
    }

    pub fn roll_back(&mut self, rollback: &Rollback) -> Result<(), Refusal> {
        let mut written = self.contents_of(&rollback.warm);
        written.extend(rollback.copies.keys().map(|page| *page..page + page_size()));
        for page in pages(&written) {
            self.put_back(page, rollback.copies.get(&page).map_or(zeros(), Vec::as_slice))?;
        }
        let mut warmed = rollback.cold.clone();
        let still_cold: Vec<Range<usize>> =
            warmed.iter().flat_map(|run| self.snapshot.cold(run)).collect();
        still_cold.into_iter().for_each(|run| warmed.remove(run));
        for page in pages(&warmed) {
            let saved = self
                .snapshot
                .copies
                .get(&page)
                .copied()
                .and_then(|copy| read_page(self.guard, copy));
            self.put_back(page, saved.as_deref().unwrap_or(zeros()))?;
        }
        Ok(())
    }

    fn contents_of(&self, set: &RangeSet<usize>) -> RangeSet<usize> {
        set.iter().flat_map(|run| self.contents(run)).collect()
    }

    /// Writes only a page that differs, so that untouched ones take no memory.
    fn put_back(&mut self, page: usize, bytes: &[u8]) -> Result<(), Refusal> {
        match read_page(self.guard, page) {
            Some(present) if present != *bytes => self.write(page, bytes),
            _ => Ok(()),
        }
    }
}
