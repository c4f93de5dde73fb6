//! Host: the snapshot, and the reset that returns to it.
//!
//! This is copy-on-write with dirty-page tracking. Taking a snapshot copies nothing: it
//! write-protects the writable pages, which makes them *cold*. The first write to one saves it and
//! makes it *hot* (dirty). It stays hot across resets, which copy it back. A range whose mapping
//! the domain has changed is *remapped*, and a reset maps it afresh. So the cost of a reset follows
//! the work that was done, and not the size of the program.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use libc::{PROT_NONE, PROT_READ};
use rangemap::RangeSet;
use sdrad_base::os::{self, Errno, WRITABLE, page_size};
use sdrad_platform::{Arena, MemoryGuard, Space};

use super::grain::FineRuns;
use super::watch::Watch;
use super::{Backing, Layout, Memory, Meter, Meters, Refusal, Region, pieces, sparse};
use crate::vm::{Mappings, read_page, zeros};

/// A larger hot set is cooled by the next reset, which also frees its memory.
const MAX_HOT: usize = 1024;
/// `MAX_HOT` under a memory limit, towards which hot pages count.
const MAX_HOT_LIMITED: usize = 256;
/// Every so many resets, hot pages that were not written are cooled. A large set ages sooner.
const AGE_EVERY: u32 = 1024;
const AGE_LARGE_EVERY: u32 = 32;
/// The most that one write fault warms.
const MAX_AHEAD: usize = 2 << 20;
const STORE_STEP: usize = 1 << 20;
const FAULTED: Errno = Errno(libc::EFAULT);

pub struct Snapshot {
    layout: Layout,
    /// How many extents the instance had.
    extents: usize,
    cold: RangeSet<usize>,
    hot: RangeSet<usize>,
    /// How many runs of `hot` may be single pages.
    fine: FineRuns,
    pub(super) remapped: RangeSet<usize>,
    /// The boot's pages, which no limit counts while they are cold, and the boot's count of
    /// regions.
    free: RangeSet<usize>,
    pub free_regions: usize,
    /// The pages that are in it as the boot left them.
    boot: RangeSet<usize>,
    /// The pages whose contents are recorded: in `copies`, or else as zeros.
    saved: RangeSet<usize>,
    /// From a page to its copy in the store.
    pub(super) copies: BTreeMap<usize, usize>,
    /// The part of the store that is mapped but unused. No domain can read it.
    spare_store: Range<usize>,

    /// `hot` with each page's copy, or empty if it must be worked out again.
    plan: Vec<(usize, Option<usize>)>,
    resets: u32,
}

fn within<'a>(
    set: &'a RangeSet<usize>,
    range: &'a Range<usize>,
) -> impl Iterator<Item = Range<usize>> + 'a {
    set.overlapping(range).map(|run| os::overlap(run, range)).filter(|run| !run.is_empty())
}

impl Snapshot {
    pub fn new(arena: &Arena) -> Snapshot {
        Snapshot {
            layout: Layout::new(arena),
            extents: arena.extents.count(),
            cold: RangeSet::new(),
            hot: RangeSet::new(),
            fine: FineRuns::default(),
            remapped: RangeSet::new(),
            free: RangeSet::new(),
            free_regions: 0,
            boot: RangeSet::new(),
            saved: RangeSet::new(),
            copies: BTreeMap::new(),
            spare_store: os::span(arena.store.start, 0),
            plan: Vec::new(),
            resets: 0,
        }
    }

    pub fn cold<'a>(&'a self, range: &'a Range<usize>) -> impl Iterator<Item = Range<usize>> + 'a {
        within(&self.cold, range)
    }

    /// The parts of `range` that are now as the boot left them.
    pub fn pristine(&self, range: &Range<usize>) -> Vec<Range<usize>> {
        let without = |runs: Vec<Range<usize>>, set: &RangeSet<usize>| {
            runs.iter().flat_map(|it| set.gaps(it)).collect()
        };
        without(without(within(&self.boot, range).collect(), &self.hot), &self.remapped)
    }

    fn is_too_hot(&self, limit: Option<usize>) -> bool {
        let most = if limit.is_some() { MAX_HOT_LIMITED } else { MAX_HOT };
        self.hot.iter().map(Range::len).sum::<usize>() > most * page_size()
    }

    /// Records the pages of `range`, which are readable and still unchanged.
    fn save(
        &mut self,
        space: &Space,
        guard: &MemoryGuard,
        range: &Range<usize>,
    ) -> Result<(), Errno> {
        let contents =
            |gap: Range<usize>| sparse::contents(space, guard, &self.layout.regions, &gap);
        for page in
            self.saved.gaps(range).flat_map(contents).flat_map(|run| run.step_by(page_size()))
        {
            if self.spare_store.is_empty() {
                let more =
                    os::overlap(&os::span(self.spare_store.end, STORE_STEP), &space.arena.store);
                space.protect(&more, WRITABLE)?;
                self.spare_store = more;
            }
            let copy = self.spare_store.clone().next().ok_or(Errno(libc::ENOMEM))?;
            // A page beyond the end of its file cannot be read, and counts as zeros.
            if space.save_page(guard, copy, page) {
                self.copies.insert(page, copy);
                self.spare_store.start += page_size();
            }
        }
        self.saved.insert(range.clone());
        Ok(())
    }

    /// Writes the saved pages of `range` over zeros.
    fn refill(
        &self,
        space: &Space,
        guard: &MemoryGuard,
        range: &Range<usize>,
    ) -> Result<(), Errno> {
        let mut copies = self.copies.range(range.clone());
        copies
            .all(|(page, copy)| space.restore_page(guard, *page, Some(*copy)))
            .then_some(())
            .ok_or(FAULTED)
    }
}

impl Mappings {
    pub(super) fn used_store(&self) -> Range<usize> {
        self.arena.store.start..self.snapshot.spare_store.start
    }

    /// How much of `range` counts towards the memory limit: what the domain has
    /// written of its program, and what it has mapped as writable since the boot.
    pub(super) fn used(&self, range: &Range<usize>) -> usize {
        self.charged(range) - self.exempt(range)
    }

    /// As [`Mappings::used`], for all addresses.
    pub(super) fn used_in_all(&self) -> usize {
        self.layout.regions.sizes().charged - self.exempt(&(0..usize::MAX))
    }

    fn charged(&self, range: &Range<usize>) -> usize {
        let charged = pieces(&self.layout.regions, range).filter(|(_, region)| region.is_charged());
        charged.map(|(piece, _)| piece.len()).sum()
    }

    /// How much of what is charged within `range` is still as the boot left it.
    fn exempt(&self, range: &Range<usize>) -> usize {
        let cold = |run: Range<usize>| -> usize {
            self.snapshot.cold(&run).map(|part| self.charged(&part)).sum()
        };
        within(&self.snapshot.free, range).map(cold).sum()
    }

    /// Whether any of `range` is still mapped as in the snapshot.
    pub fn is_original(&self, range: &Range<usize>) -> bool {
        self.snapshot.remapped.gaps(range).any(|gap| self.snapshot.layout.regions.overlaps(&gap))
    }
}

impl Memory<'_> {
    /// Makes the present state the one that [`Memory::restore`] returns to.
    pub fn take_snapshot(&mut self) -> Result<(), Errno> {
        self.space.wipe(self.guard, &self.used_store(), false);
        self.space.clear(&self.arena.store)?;
        let fresh = Snapshot::new(&self.arena);
        let old = mem::replace(&mut self.snapshot, fresh);
        let Mappings { layout, snapshot, .. } = &mut *self.mappings;
        snapshot.layout = layout.clone();
        snapshot.boot.extend(old.pristine(&(0..usize::MAX)));
        snapshot.cold.extend(
            layout
                .regions
                .iter()
                .filter(|(_, it)| it.is_writable())
                .map(|(range, _)| range.clone()),
        );
        // Only the boot is free of charge. What came after it goes on counting.
        (self.snapshot.free, self.snapshot.free_regions) = match old.free_regions {
            0 => (self.snapshot.cold.clone(), self.layout.regions.len()),
            count => (&old.free & &old.cold, count),
        };
        let _ = self.account();
        self.snapshot.cold.iter().try_for_each(|run| self.apply(run))
    }

    /// Call this after the first snapshot, if that holds no secret.
    pub fn note_boot(&mut self) {
        let Mappings { layout, snapshot, .. } = &mut *self.mappings;
        // The pages of any other file show what a call later writes to it.
        let is_loaded =
            |run: &Range<usize>| layout.objects.iter().any(|it| it.range.contains(&run.start));
        let own = layout
            .regions
            .iter()
            .filter(|(run, it)| it.backing == Backing::Anonymous || is_loaded(run));
        snapshot.boot.extend(own.map(|(range, _)| range.clone()));
        self.snapshot.boot.iter().for_each(|run| self.space.note_pristine(run));
    }

    /// Drops every mapping of the domain's own, and the snapshot, for another boot.
    pub fn start_over(&mut self) -> Result<(), Errno> {
        self.space.arena.all_usable().try_for_each(|range| self.disarm_checks(&range))?;
        self.wipe_all();
        self.space.clear(&self.arena.usable)?;
        self.space.clear(&self.arena.store)?;
        self.keep_extents(0)?;
        self.snapshot = Snapshot::new(&self.arena);
        (self.layout, self.watch) = (Layout::new(&self.arena), Watch::default());
        Ok(())
    }

    /// Lets the domain, or the kernel on its behalf, write `range`.
    pub fn warm(&mut self, range: &Range<usize>) -> Result<(), Refusal> {
        let pages = os::page_down(range.start)..os::page_up(range.end);
        self.lift_guards()?;
        if self.mixes_rights && !range.is_empty() {
            self.switch_to_writing(&pages)?;
        }
        if range.is_empty() || !self.snapshot.cold.overlaps(&pages) {
            return Ok(());
        }
        for run in self.snapshot.cold(&pages).collect::<Vec<_>>() {
            self.charge(&run, WRITABLE)?;
            self.mappings.snapshot.save(self.space, self.guard, &run)?;
            self.snapshot.cold.remove(run.clone());
            self.snapshot.hot.insert(run.clone());
            self.snapshot.plan.clear();
            self.apply(&run)?;
        }
        Ok(())
    }

    /// Answers a write fault. Returns whether the write may be tried again.
    pub fn write_fault(&mut self, address: usize) -> Result<bool, Refusal> {
        if !self.region(address).is_some_and(|region| region.is_writable()) {
            return Ok(false);
        }
        let page = os::span(os::page_down(address), page_size());
        self.switch_to_writing(&page)?;
        let Snapshot { hot, fine, .. } = &mut self.mappings.snapshot;
        // A run that grows is a stack or a fill, so reach ahead of it.
        let reach = |neighbour: usize| -> usize {
            hot.get(&neighbour).map_or(0, |run| os::page_down(run.len() / 4).min(MAX_AHEAD))
        };
        let block = fine.block(hot.len());
        let start = (page.start - reach(page.end)) / block * block;
        let end = (page.end + reach(page.start - 1)).next_multiple_of(block);
        let Some(cold) = self.snapshot.cold.get(&address) else {
            // It was code, or another thread of the domain got there first.
            return Ok(self.apply(&page).map(|()| true)?);
        };
        match self.warm(&os::overlap(cold, &(start..end))) {
            Err(Refusal::Limit(_)) => self.warm(&page).map(|()| true),
            result => result.map(|()| true),
        }
    }

    /// Saves `range` and marks it as remapped. Call this before changing how it is mapped.
    pub fn diverge(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        self.wake(range)?;
        let snapshot = &mut self.mappings.snapshot;
        for fresh in snapshot.remapped.gaps(range).collect::<Vec<_>>() {
            for (piece, region) in pieces(&snapshot.layout.regions, &fresh).collect::<Vec<_>>() {
                if region.protection == PROT_NONE {
                    self.space.protect_for_monitor(&piece, PROT_READ)?;
                    let saved = snapshot.save(self.space, self.guard, &piece);
                    saved.and(self.space.protect(&piece, PROT_NONE))?;
                }
                snapshot.save(self.space, self.guard, &piece)?;
                snapshot.remapped.insert(piece.clone());
                snapshot.cold.remove(piece.clone());
                snapshot.hot.remove(piece.clone());
                snapshot.plan.clear();
                self.space.protect(&piece, region.rights())?;
            }
            snapshot.remapped.insert(fresh);
        }
        self.disarm_checks(range)
    }

    /// Makes every mapping and every byte what it was in the snapshot. The instance's threads and its
    /// children must have ended, since addresses may go back to the host.
    pub fn restore(&mut self) -> Result<(), Errno> {
        self.layout.heap = self.snapshot.layout.heap.clone();
        self.lift_guards()?;
        self.empty_inbox()?;
        if !self.snapshot.remapped.is_empty() {
            self.restore_mappings()?;
        }
        if self.arena.extents.count() > self.snapshot.extents {
            self.keep_extents(self.snapshot.extents)?;
        }
        let (space, guard, limit) = (self.space, self.guard, self.limit);
        let snapshot = &mut self.snapshot;
        if snapshot.plan.is_empty() {
            if snapshot.is_too_hot(limit) {
                self.cool_all()?;
                return self.restore();
            }
            let pages = snapshot.hot.iter().flat_map(|run| run.clone().step_by(page_size()));
            snapshot.plan.extend(pages.map(|page| (page, snapshot.copies.get(&page).copied())));
        }
        snapshot.resets = snapshot.resets.wrapping_add(1);
        let is_large = snapshot.plan.len() > MAX_HOT_LIMITED;
        let mut unwritten = RangeSet::new();
        let period = if is_large { AGE_LARGE_EVERY } else { AGE_EVERY };
        // The comparison would leave a private instance's pages on the host's stack.
        if snapshot.resets.is_multiple_of(period) && space.isolation.secrecy.discloses() {
            let is_unwritten = |(page, copy): &&(usize, Option<usize>)| -> bool {
                read_page(guard, *page)
                    == copy.map_or_else(|| Some(zeros().to_vec()), |copy| read_page(guard, copy))
            };
            unwritten.extend(
                snapshot
                    .plan
                    .iter()
                    .filter(is_unwritten)
                    .map(|(page, _)| os::span(*page, page_size())),
            );
        }
        let mailbox = (space.arena.mailbox().start, None);
        if !snapshot
            .plan
            .iter()
            .chain([&mailbox])
            .all(|(page, copy)| space.restore_page(guard, *page, *copy))
        {
            return Err(FAULTED);
        }
        unwritten.iter().try_for_each(|run| self.cool(run))
    }

    /// Sets the memory limit of an instance that equals its snapshot.
    pub fn set_limit(&mut self, limit: Option<usize>, outer: &[Arc<Meter>]) -> Result<(), Errno> {
        (self.limit, self.meters) = (limit, Meters::new(outer, limit));
        if limit.is_some() && self.snapshot.is_too_hot(limit) { self.cool_all() } else { Ok(()) }
    }

    fn restore_mappings(&mut self) -> Result<(), Errno> {
        for range in mem::take(&mut self.snapshot.remapped) {
            self.disarm_checks(&range)?;
            self.wipe(&range);
            self.space.clear(&range)?;
            self.layout.regions.remove(range.clone());
            for (piece, region) in pieces(&self.snapshot.layout.regions, &range).collect::<Vec<_>>()
            {
                // A reservation may be more than the kernel would make writable.
                let mut pages = self.snapshot.copies.range(piece.clone()).map(|(page, _)| *page);
                if let Some(first) = pages.next() {
                    let filled = first..pages.next_back().unwrap_or(first) + page_size();
                    self.space.protect_for_monitor(&filled, WRITABLE)?;
                    self.snapshot.refill(self.space, self.guard, &filled)?;
                }
                let is_copy = region.is_copy || region.backing == Backing::File;
                let is_refilled = region.backing == Backing::File;
                self.layout
                    .regions
                    .insert(piece.clone(), Region { is_copy, is_refilled, ..region });
                if region.is_writable() {
                    self.snapshot.cold.insert(piece);
                } else if region.protection == PROT_NONE {
                    self.space.protect(&piece, PROT_NONE)?;
                }
            }
            self.apply(&range)?;
        }
        self.layout.objects = self.snapshot.layout.objects.clone();
        self.layout.detours = self.snapshot.layout.detours.clone();
        // It can fail only if others have taken what this one had given back.
        let _ = self.account();
        Ok(())
    }

    fn cool_all(&mut self) -> Result<(), Errno> {
        for run in self.snapshot.hot.clone() {
            self.wipe(&run);
            for (piece, region) in self.regions(&run) {
                let has_blanks =
                    self.snapshot.copies.range(piece.clone()).count() < piece.len() / page_size();
                if region.backing == Backing::Anonymous
                    && has_blanks
                    && self.space.advise(&piece, libc::MADV_DONTNEED).is_ok()
                {
                    self.snapshot.refill(self.space, self.guard, &piece)?;
                    continue;
                }
                let restore = |page: usize| {
                    self.space.restore_page(
                        self.guard,
                        page,
                        self.snapshot.copies.get(&page).copied(),
                    )
                };
                piece.step_by(page_size()).all(restore).then_some(()).ok_or(FAULTED)?;
            }
            self.cool(&run)?;
        }
        self.snapshot.fine = FineRuns::default();
        Ok(())
    }

    /// Write-protects hot pages that equal the snapshot.
    fn cool(&mut self, run: &Range<usize>) -> Result<(), Errno> {
        self.snapshot.hot.remove(run.clone());
        self.snapshot.cold.insert(run.clone());
        self.snapshot.plan.clear();
        self.apply(run)
    }
}
