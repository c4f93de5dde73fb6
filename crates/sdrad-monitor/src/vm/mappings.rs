//! Host: reads and keeps the record of an instance's mappings. It changes no page.

use std::ops::Range;
use std::sync::Arc;

use libc::PROT_NONE;
use sdrad_base::os::objects::Object;
use sdrad_base::os::{self, Errno};

use super::{Backing, Mappings, Refusal, Region, Scan, Sizes, pieces};

impl Mappings {
    pub fn region(&self, address: usize) -> Option<Region> {
        self.layout.regions.get(&address).copied()
    }

    pub fn regions(&self, range: &Range<usize>) -> Vec<(Range<usize>, Region)> {
        pieces(&self.layout.regions, range).collect()
    }

    /// The region that all of `range` is part of, however far its scan has got.
    pub fn whole_region(&self, range: &Range<usize>) -> Option<Region> {
        let plain = |region: Region| Region {
            scan: Scan::Pending,
            was_written: false,
            is_copy: false,
            is_refilled: false,
            serial: if region.backing == Backing::Shared { region.serial } else { 0 },
            ..region
        };
        let first = plain(self.region(range.start)?);
        let is_alike = pieces(&self.layout.regions, range).all(|(_, r)| plain(r) == first);
        (is_alike && self.is_mapped(range)).then_some(first)
    }

    pub fn is_mapped(&self, range: &Range<usize>) -> bool {
        // A range that starts at the very top has been cut to nothing.
        range.end != usize::MAX && self.layout.regions.gaps(range).next().is_none()
    }

    pub fn is_free(&self, range: &Range<usize>) -> bool {
        self.arena.is_usable(range) && !self.layout.regions.overlaps(range)
    }

    pub fn is_readable(&self, range: &Range<usize>) -> bool {
        self.is_readable_buffer(range)
            || os::encloses(&self.inbox, range)
            || self.is_mapped(range)
                && pieces(&self.layout.regions, range)
                    .all(|(_, region)| region.protection != PROT_NONE)
    }

    pub fn has_writable_shared(&self) -> bool {
        self.layout
            .regions
            .iter()
            .any(|(_, region)| region.backing == Backing::Shared && region.is_writable())
    }

    /// The first writable stretch within `range`.
    pub fn first_writable(&self, range: &Range<usize>) -> Option<Range<usize>> {
        pieces(&self.layout.regions, range)
            .find(|(_, region)| region.is_writable())
            .map(|(piece, _)| piece)
    }

    /// The size of everything that the domain can write. It bounds what the host allocates for a
    /// result, so extents do not raise it beyond the size of the first range.
    pub fn writable_size(&self) -> usize {
        let buffers = self.buffers.iter().map(|(range, _)| range.len());
        self.layout.regions.sizes().writable.min(self.arena.usable.len()) + buffers.sum::<usize>()
    }

    pub fn sizes(&self) -> Sizes {
        self.layout.regions.sizes()
    }

    pub fn find_room(&self, length: usize) -> Result<Range<usize>, Refusal> {
        self.layout.regions.find_room(length).ok_or(match self.limit {
            None => Refusal::Kernel(Errno(libc::ENOMEM)),
            Some(_) if self.arena.is_cramped => Refusal::Addresses(self.arena.usable.len()),
            Some(limit) => Refusal::Limit(limit),
        })
    }

    pub(super) fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    /// Takes note that `page` has become a mapping of its own.
    pub(super) fn count_apart(&mut self, page: &Range<usize>) {
        if let Some(region) = self.region(page.start) {
            let apart = Region { serial: self.next_serial(), is_copy: true, ..region };
            self.layout.regions.insert(page.clone(), apart);
        }
    }

    pub fn heap(&self) -> Range<usize> {
        self.layout.heap.clone()
    }

    pub fn start_heap(&mut self, address: usize) {
        self.layout.heap = address..address;
    }

    pub fn objects(&self) -> &Arc<Vec<Object>> {
        &self.layout.objects
    }

    pub fn add_object(&mut self, object: Object) {
        sdrad_platform::arch::debugger::sdrad_debugger_loaded(object.range.start);
        self.watch.woken.push(object.clone());
        Arc::make_mut(&mut self.layout.objects).push(object);
    }

    /// Settles its share of the budget of mappings, after a call that may have added some.
    pub fn account(&mut self) -> Result<(), Refusal> {
        let added = match self.snapshot.free_regions {
            0 => 0,
            booted => self.layout.regions.len().saturating_sub(booted),
        };
        self.share.resize(added, 0).then_some(()).ok_or(Refusal::Budget)
    }

    /// Whether the domain has `step` writable bytes, and has made as many writable since this last
    /// returned `true`.
    pub fn has_grown_by(&mut self, step: usize) -> bool {
        let has_grown = self.growth >= step && self.writable_size() >= step;
        if has_grown {
            self.growth %= step;
        }
        has_grown
    }
}
