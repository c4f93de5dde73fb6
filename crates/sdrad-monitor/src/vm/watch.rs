//! Host: ways to notice what an instance runs and writes, none of which is part of a snapshot.

use std::mem;
use std::ops::Range;

use libc::PROT_READ;
use rangemap::RangeSet;
use sdrad_base::os::objects::Object;
use sdrad_base::os::{self, Errno, WRITABLE, page_size};

use super::code::Scan;
use super::{Backing, Memory, pieces, sparse};
use crate::vm::Mappings;

#[derive(Default)]
pub struct Watch {
    /// The code of libraries that are *dormant*: not executable, so that their first use faults.
    pub(super) dormant: RangeSet<usize>,
    /// The objects that have been woken or loaded since [`Mappings::take_woken`].
    pub(super) woken: Vec<Object>,
    /// Hot pages that are read-only until they are next written.
    guarded: Vec<Range<usize>>,
}

impl Mappings {
    pub fn has_woken(&self) -> bool {
        !self.watch.woken.is_empty()
    }

    pub fn take_woken(&mut self) -> Vec<Object> {
        mem::take(&mut self.watch.woken)
    }
}

impl Memory<'_> {
    /// Makes the code within `range` dormant.
    pub fn lull(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        for (piece, _) in self.regions(range).into_iter().filter(|(_, region)| region.is_code()) {
            if !self.watch.dormant.overlaps(&piece) {
                self.watch.dormant.insert(piece.clone());
                self.apply(&piece)?;
            }
        }
        Ok(())
    }

    /// Wakes each dormant library that has code within `range`. Returns whether there was one.
    pub fn wake(&mut self, range: &Range<usize>) -> Result<bool, Errno> {
        let found: Vec<_> = self.watch.dormant.overlapping(range).cloned().collect();
        for code in &found {
            let object = self.objects().iter().find(|it| it.range.contains(&code.start)).cloned();
            let whole = object.as_ref().map_or(code.clone(), |object| object.range.clone());
            self.watch.dormant.remove(whole.clone());
            self.watch.woken.extend(object);
            self.apply(&whole)?;
        }
        Ok(!found.is_empty())
    }

    /// Makes the next write to `range` fault.
    pub fn guard(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        let pages = os::page_down(range.start)..os::page_up(range.end);
        if self.whole_region(&pages).is_some_and(|region| region.protection == WRITABLE) {
            self.watch.guarded.push(pages.clone());
            self.space.protect(&pages, PROT_READ)?;
        }
        Ok(())
    }

    #[inline]
    pub fn lift_guards(&mut self) -> Result<(), Errno> {
        while let Some(pages) = self.watch.guarded.pop() {
            self.apply(&pages)?;
        }
        Ok(())
    }

    /// Replaces one byte of scanned code. It is not scanned again, so this is not for a hardened
    /// domain.
    pub fn patch_code(&mut self, address: usize, byte: u8) -> Result<(), Errno> {
        let page = os::span(os::page_down(address), page_size());
        if self.region(address).is_some_and(|it| it.is_code() && it.scan == Scan::Passed) {
            self.space.protect_for_monitor(&page, WRITABLE)?;
            self.space.write(self.guard, address, &[byte]);
            self.apply(&page)?;
            // A reset must not bring the old byte back.
            if let Some(copy) = self.snapshot.copies.get(&page.start) {
                self.space.write(self.guard, copy + (address - page.start), &[byte]);
            }
        }
        Ok(())
    }

    /// The first block from `from` on that may hold `word`, in private memory that has been
    /// written since the snapshot.
    pub fn find_written(&self, word: usize, from: usize) -> Option<usize> {
        let rest = os::page_down(from)..usize::MAX;
        let private = pieces(&self.layout.regions, &rest)
            .filter(|(_, region)| region.is_writable() && region.backing != Backing::Shared);
        let written = private.flat_map(|(piece, region)| {
            let mut written: RangeSet<usize> = [piece.clone()].into_iter().collect();
            self.snapshot.cold(&piece).for_each(|run| written.remove(run));
            written.into_iter().map(move |run| (run, region))
        });
        // In steps, so that each of many finds does not ask the kernel about all the rest.
        let mut runs = written.flat_map(|(run, region)| sparse::resident(self.space, run, region));
        runs.find_map(|run| {
            self.guard.blocks_with(run.start.max(from)..run.end, word as u32).next()
        })
    }
}
