//! Host: code that the monitor writes for an instance: the detours of its patched
//! libraries, and the translations of its non-executable pages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use libc::{PROT_EXEC, PROT_READ};
use rangemap::RangeSet;
use sdrad_base::os::{self, Errno, page_size};
use sdrad_platform::{Source, arch};
use sdrad_scan::{LONGEST, Rewrite};

use super::code::Scan;
use super::{Memory, Refusal, Region};
use crate::vm::Mappings;

/// How many retired translations are kept in case their source comes back.
const KEPT: usize = 4;

#[derive(Clone, Default)]
pub struct Detours {
    of_libraries: Vec<Detoured>,
    current: Vec<Arc<Translated>>,
    /// Translations whose source may have changed, but that a thread may still be running.
    retired: Vec<Arc<Translated>>,
}

impl Detours {
    pub fn count(&self) -> usize {
        self.of_libraries.len()
    }
}

/// A piece of a library, and the detours that its patches lead to.
#[derive(Clone)]
struct Detoured {
    code: Range<usize>,
    pages: Range<usize>,
    /// The code that leads straight to a system call, and has no unwind tables.
    patched_calls: Vec<Range<usize>>,
}

struct Translated {
    source: Range<usize>,
    /// What `source` held.
    bytes: Vec<u8>,
    pages: Range<usize>,
    /// From each instruction to its translation.
    entries: BTreeMap<usize, usize>,
}

impl Translated {
    fn entry(&self, ip: usize) -> Option<usize> {
        self.entries.get(&ip).copied()
    }
}

impl Mappings {
    /// Finds room close to `address`, outside `taken`, and not in the way of the heap.
    pub(super) fn find_room_near(
        &self,
        address: usize,
        length: usize,
        taken: &RangeSet<usize>,
    ) -> Result<Range<usize>, Refusal> {
        let near = address.saturating_sub(arch::NEAR)..address + arch::NEAR;
        let home = self.arena.extents.iter().find(|extent| extent.contains(&address));
        let near = os::overlap(&near, home.as_ref().unwrap_or(&self.arena.usable));
        let parts = |gap: Range<usize>| taken.gaps(&gap).collect::<Vec<_>>();
        let gaps = self.layout.regions.gaps(&near).flat_map(parts).filter(|g| g.len() >= length);
        // Room below comes first: what lies above may be the rest of an object, or the heap.
        let best = gaps
            .map(|gap| match gap.start <= address || gap.contains(&self.layout.heap.end) {
                true => gap.end - length,
                false => gap.start,
            })
            .min_by_key(|start| (*start > address, start.abs_diff(address)));
        best.map_or_else(|| self.find_room(length), |start| Ok(os::span(start, length)))
    }

    pub fn is_patched_call(&self, ip: usize) -> bool {
        let mut all = self.layout.detours.of_libraries.iter().flat_map(|it| &it.patched_calls);
        all.any(|patched_calls| patched_calls.contains(&ip))
    }

    pub(super) fn is_translated(&self, range: &Range<usize>) -> bool {
        self.layout
            .detours
            .current
            .iter()
            .any(|copy| copy.entries.range(range.clone()).next().is_some())
    }

    pub(super) fn forget_translations(&mut self, range: &Range<usize>) {
        let touches = |copy: &Arc<Translated>| !os::overlap(&copy.source, range).is_empty();
        while let Some(index) = self.layout.detours.current.iter().position(touches) {
            let detours = Arc::make_mut(&mut self.layout.detours);
            detours.retired.push(detours.current.swap_remove(index));
        }
    }
}

impl Memory<'_> {
    /// Maps code that has been scanned as it was written.
    fn install(
        &mut self,
        at: usize,
        code: &[u8],
        checked: &[usize],
    ) -> Result<Range<usize>, Refusal> {
        let range = os::span(at, os::page_up(code.len()));
        self.map_unscanned(&range, PROT_READ | PROT_EXEC, Some(&Source::holding(&[(at, code)])))?;
        self.grant(
            &range,
            RangeSet::new(),
            if checked.is_empty() { Scan::Passed } else { Scan::Checked },
        )?;
        Ok(range)
    }

    /// `hops` are the jumps in the library's padding that lead to a patched system call.
    pub(super) fn add_detours(
        &mut self,
        code: &Range<usize>,
        at: usize,
        rewrite: &Rewrite,
        hops: Vec<Range<usize>>,
    ) -> Result<(), Refusal> {
        let pages = self.install(at, &rewrite.detours, &rewrite.checked)?;
        let mut patched_calls = hops;
        patched_calls.push(at + rewrite.patched_calls..at + rewrite.detours.len());
        let detoured = Detoured { code: code.clone(), pages, patched_calls };
        Arc::make_mut(&mut self.layout.detours).of_libraries.push(detoured);
        Ok(())
    }

    /// Unmaps the detours of the libraries within `range`, which is gone.
    pub(super) fn drop_detours(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        let is_gone = |it: &Detoured| os::encloses(range, &it.code);
        while let Some(index) = self.layout.detours.of_libraries.iter().position(is_gone) {
            let gone = Arc::make_mut(&mut self.layout.detours).of_libraries.remove(index);
            self.unmap(&gone.pages)?;
        }
        Ok(())
    }

    /// Translates what `ip` leads to within `stay`, and returns where that starts.
    pub(super) fn translation(
        &mut self,
        ip: usize,
        stay: &Range<usize>,
    ) -> Result<Option<usize>, Refusal> {
        if let Some(known) = self.layout.detours.current.iter().find_map(|copy| copy.entry(ip)) {
            return Ok(Some(known));
        }
        let mut source = stay.start..stay.end + LONGEST;
        if !self.region(source.end).as_ref().is_some_and(Region::is_code) {
            source.end = source.end.min(os::page_up(stay.end));
        }
        let mut bytes: Vec<u8> = vec![0; source.len()];
        if !self.is_mapped(&source) || !self.guard.read_into(source.start, &mut bytes) {
            return Ok(None);
        }
        let is_valid = |old: &Arc<Translated>| {
            old.source == source && old.bytes == bytes && old.entry(ip).is_some()
        };
        let translated = match self.layout.detours.retired.iter().position(is_valid) {
            Some(index) => Arc::make_mut(&mut self.layout.detours).retired.swap_remove(index),
            None => match self.translate(ip, stay, bytes)? {
                Some(translated) => Arc::new(translated),
                None => return Ok(None),
            },
        };
        Arc::make_mut(&mut self.layout.detours).current.push(Arc::clone(&translated));
        self.account().map(|()| translated.entry(ip))
    }

    fn translate(
        &mut self,
        ip: usize,
        stay: &Range<usize>,
        bytes: Vec<u8>,
    ) -> Result<Option<Translated>, Refusal> {
        let (within, mut size) = (stay.start as u64..stay.end as u64, page_size());
        let (at, translation) = loop {
            let at = self.find_room_near(ip, size, &RangeSet::new())?.start;
            match sdrad_scan::translate(&bytes, within.start, ip as u64, &within, at as u64) {
                Some(translation) if translation.code.len() <= size => break (at, translation),
                Some(translation) => size = os::page_up(translation.code.len()),
                None => return Ok(None),
            }
        };
        let entries = translation.entries.iter().map(|(old, new)| (*old as usize, at + new));
        Ok(Some(Translated {
            source: os::span(stay.start, bytes.len()),
            bytes,
            pages: self.install(at, &translation.code, &translation.checked)?,
            entries: entries.collect(),
        }))
    }

    /// Unmaps old translations, but for a few that may serve again. The domain's only thread
    /// is at `ip`.
    pub fn drop_retired(&mut self, ip: usize) -> Result<(), Errno> {
        let is_idle = |copy: &Arc<Translated>| !copy.pages.contains(&ip);
        while self.layout.detours.retired.len() > KEPT
            && let Some(index) = self.layout.detours.retired.iter().position(is_idle)
        {
            let copy = Arc::make_mut(&mut self.layout.detours).retired.remove(index);
            self.unmap(&copy.pages)?;
        }
        Ok(())
    }
}
