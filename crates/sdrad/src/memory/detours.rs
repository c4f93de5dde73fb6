//! Host: code that the monitor writes for an instance: the detours of its patched
//! libraries, and the translations of its withheld pages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use libc::{PROT_EXEC, PROT_READ};
use rangemap::RangeSet;
use sdrad_scan::{LONGEST, Translation};

use super::arena::{self, Source};
use super::{Memory, Refusal, Region};
use crate::os::{self, Errno, PAGE};

/// Well within the reach of a 32-bit displacement.
const NEAR: usize = 1 << 30;

#[derive(Clone, Default)]
pub struct Detours {
    /// Each library's code, and the pages of its detours.
    of_libraries: Vec<(Range<usize>, Range<usize>)>,
    /// The bytes that were translated, and the pages that they became.
    translations: Vec<(Range<usize>, Range<usize>)>,
    /// From an instruction to its translation.
    entries: BTreeMap<usize, usize>,
    /// Translations that are out of date, but that a thread may still be running.
    retired: Vec<Range<usize>>,
}

impl Memory {
    /// Finds room close to `address`, outside `taken`, and not in the way of the heap.
    pub(super) fn find_room_near(
        &self,
        address: usize,
        length: usize,
        taken: &Range<usize>,
    ) -> Result<Range<usize>, Refusal> {
        let near: Range<usize> = address.saturating_sub(NEAR)..address + NEAR;
        let near: Range<usize> = os::overlap(&near, &self.arena.usable);
        let parts = |gap: Range<usize>| {
            [gap.start..gap.end.min(taken.start), gap.start.max(taken.end)..gap.end]
        };
        let gaps = self.layout.regions.gaps(&near).flat_map(parts).filter(|g| g.len() >= length);
        // Room below comes first: what lies above may be the rest of an object, or the heap.
        let best: Option<usize> = gaps
            .map(|gap| match gap.start <= address || gap.contains(&self.layout.heap.end) {
                true => gap.end - length,
                false => gap.start,
            })
            .min_by_key(|start| (*start > address, start.abs_diff(address)));
        best.map_or_else(|| self.find_room(length), |start| Ok(os::span(start, length)))
    }

    /// Maps code that has been scanned as it was written.
    fn install(&mut self, at: usize, code: &[u8]) -> Result<Range<usize>, Refusal> {
        let range: Range<usize> = os::span(at, os::page_up(code.len()));
        self.map_unscanned(&range, PROT_READ | PROT_EXEC, Some(&Source::holding(&[(at, code)])))?;
        self.grant(&range, RangeSet::new())?;
        Ok(range)
    }

    pub(super) fn add_detours(
        &mut self,
        library: &Range<usize>,
        at: usize,
        code: &[u8],
    ) -> Result<(), Refusal> {
        let pages: Range<usize> = self.install(at, code)?;
        Arc::make_mut(&mut self.layout.detours).of_libraries.push((library.clone(), pages));
        Ok(())
    }

    /// Unmaps the detours of the libraries within `range`, which is gone.
    pub(super) fn drop_detours(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        let is_gone = |(code, _): &(Range<usize>, Range<usize>)| os::encloses(range, code);
        while let Some(index) = self.layout.detours.of_libraries.iter().position(is_gone) {
            let (_, pages) = Arc::make_mut(&mut self.layout.detours).of_libraries.remove(index);
            self.unmap(&pages)?;
        }
        Ok(())
    }

    /// Where the instruction at `ip`, on a withheld page that ends at `end`, runs instead.
    pub(super) fn translation(&mut self, ip: usize, end: usize) -> Result<Option<usize>, Refusal> {
        match self.layout.detours.entries.get(&ip) {
            Some(known) => Ok(Some(*known)),
            None => self.translate(ip, &(ip.min(end - PAGE)..end)),
        }
    }

    /// Translates what `ip` leads to within `stay`, and returns where that starts.
    pub(super) fn translate(
        &mut self,
        ip: usize,
        stay: &Range<usize>,
    ) -> Result<Option<usize>, Refusal> {
        let mut source: Range<usize> = stay.start..stay.end + LONGEST;
        if !self.region(source.end).as_ref().is_some_and(Region::is_code) {
            source.end = source.end.min(os::page_up(stay.end));
        }
        let mut bytes: Vec<u8> = vec![0; source.len()];
        if !self.is_mapped(&source) || !arena::read(source.start, &mut bytes) {
            return Ok(None);
        }
        let (within, mut size): (Range<u64>, usize) = (stay.start as u64..stay.end as u64, PAGE);
        let (at, translation): (usize, Translation) = loop {
            let at: usize = self.find_room_near(ip, size, &(0..0))?.start;
            match sdrad_scan::translate(&bytes, within.start, ip as u64, &within, at as u64) {
                Some(translation) if translation.code.len() <= size => break (at, translation),
                Some(translation) => size = os::page_up(translation.code.len()),
                None => return Ok(None),
            }
        };
        let pages: Range<usize> = self.install(at, &translation.code)?;
        let detours: &mut Detours = Arc::make_mut(&mut self.layout.detours);
        detours.translations.push((source, pages));
        let entries = translation.entries.iter().map(|(old, new)| (*old as usize, at + new));
        detours.entries.extend(entries);
        self.account()?;
        Ok(self.layout.detours.entries.get(&ip).copied())
    }

    pub(super) fn is_translated(&self, range: &Range<usize>) -> bool {
        self.layout.detours.entries.range(range.clone()).next().is_some()
    }

    pub(super) fn forget_translations(&mut self, range: &Range<usize>) {
        let touches = |(source, _): &(Range<usize>, _)| !os::overlap(source, range).is_empty();
        while let Some(index) = self.layout.detours.translations.iter().position(touches) {
            let detours: &mut Detours = Arc::make_mut(&mut self.layout.detours);
            let (_, pages) = detours.translations.swap_remove(index);
            detours.entries.retain(|_, new| !pages.contains(new));
            detours.retired.push(pages);
        }
    }

    /// Unmaps old translations. The domain's only thread is at `ip`.
    pub fn drop_retired(&mut self, ip: usize) -> Result<(), Errno> {
        let is_idle = |pages: &Range<usize>| !pages.contains(&ip);
        while let Some(index) = self.layout.detours.retired.iter().position(is_idle) {
            let pages: Range<usize> = Arc::make_mut(&mut self.layout.detours).retired.remove(index);
            self.unmap(&pages)?;
        }
        Ok(())
    }
}
