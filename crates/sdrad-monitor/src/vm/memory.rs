//! Host: maps, unmaps, protects and writes an instance's memory, and keeps the record in step.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;

use libc::{PROT_NONE, PROT_READ, PROT_WRITE};
use rangemap::{RangeMap, RangeSet};
use sdrad_base::os::{self, Errno, WRITABLE};
use sdrad_platform::{Arena, OwnedPages, Source};

use super::{Backing, Memory, Refusal, Region, Scan, pieces};

impl Memory<'_> {
    /// Maps zero pages, or `source`, over whatever `range` holds.
    pub fn map(
        &mut self,
        range: &Range<usize>,
        protection: c_int,
        source: Option<&Source<'_>>,
    ) -> Result<(), Refusal> {
        self.map_unscanned(range, protection, source)?;
        Ok(self.admit(range)?)
    }

    /// Maps zero pages over whatever `range` holds, with or without `MAP_NORESERVE`.
    pub fn map_zeros(
        &mut self,
        range: &Range<usize>,
        protection: c_int,
        is_unreserved: bool,
    ) -> Result<(), Refusal> {
        self.place(range, Region::new(protection, Backing::Anonymous, is_unreserved), None)?;
        Ok(self.admit(range)?)
    }

    pub(super) fn map_unscanned(
        &mut self,
        range: &Range<usize>,
        protection: c_int,
        source: Option<&Source<'_>>,
    ) -> Result<(), Refusal> {
        let backing = match source.map(|source| source.flags) {
            Some(flags) if flags & libc::MAP_SHARED != 0 => Backing::Shared,
            Some(flags) if flags & libc::MAP_ANONYMOUS == 0 => Backing::File,
            _ => Backing::Anonymous,
        };
        let serial = if source.is_some() { self.next_serial() } else { 0 };
        let is_unreserved = source.is_some_and(|it| it.flags & libc::MAP_NORESERVE != 0);
        let is_copy = source.is_some_and(|it| !it.patches.is_empty());
        let region = Region { serial, is_copy, ..Region::new(protection, backing, is_unreserved) };
        self.place(range, region, source)
    }

    fn place(
        &mut self,
        range: &Range<usize>,
        region: Region,
        source: Option<&Source<'_>>,
    ) -> Result<(), Refusal> {
        self.prepare(range, region)?;
        self.refuse_shared_code(region)?;
        self.wipe_in_use(range)?;
        if let Some(source) = source {
            self.space.map(range, source, region.rights())?;
        } else {
            if !self.is_free(range) {
                self.space.clear(range)?;
                self.layout.regions.remove(range.clone());
            }
            // Free addresses already hold zero pages.
            self.space.protect(range, region.rights()).inspect_err(|_| {
                let _ = self.space.protect(range, PROT_NONE);
            })?;
        }
        self.layout.regions.insert(range.clone(), region);
        Ok(())
    }

    /// Call this before giving `range` new pages or a new protection.
    pub(super) fn prepare(&mut self, range: &Range<usize>, region: Region) -> Result<(), Refusal> {
        let protection = region.protection;
        self.charge(range, protection)?;
        if region.is_writable() && region.is_promised() {
            Arena::check_commitment(range.len())?;
        }
        self.growth += if protection & PROT_WRITE != 0 { range.len() } else { 0 };
        self.mixes_rights |= protection & PROT_WRITE != 0 && protection & libc::PROT_EXEC != 0;
        self.forget_translations(range);
        Ok(self.diverge(range)?)
    }

    pub fn unmap(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        self.diverge(range)?;
        self.wipe_in_use(range)?;
        self.space.clear(range)?;
        self.layout.regions.remove(range.clone());
        if self.layout.objects.iter().any(|object| range.contains(&object.range.start)) {
            Arc::make_mut(&mut self.layout.objects)
                .retain(|object| !range.contains(&object.range.start));
        }
        self.forget_translations(range);
        self.drop_detours(range)
    }

    pub fn protect(&mut self, range: &Range<usize>, protection: c_int) -> Result<(), Refusal> {
        if !self.is_mapped(range) {
            return Err(Errno(libc::ENOMEM).into());
        }
        for (piece, region) in self.regions(range) {
            if region.protection == protection {
                continue;
            }
            let was_written = self.keeps_charge(region);
            let changed = Region { protection, scan: Scan::Pending, was_written, ..region };
            self.refuse_shared_code(changed)?;
            self.prepare(&piece, changed)?;
            self.space.protect(&piece, changed.rights()).inspect_err(|_| {
                let _ = self.apply(&piece);
            })?;
            self.layout.regions.insert(piece, changed);
        }
        Ok(self.admit(range)?)
    }

    /// Drops the pages of `range`, as `MADV_DONTNEED` does.
    pub fn discard(&mut self, range: &Range<usize>) -> Result<(), Refusal> {
        // They would become zeros, where the file's bytes are due.
        let refilled = || self.regions(range).into_iter().filter(|(_, it)| it.is_refilled);
        if refilled().any(|(_, region)| region.is_writable()) {
            return Err(Errno(libc::EINVAL).into());
        }
        let kept: RangeSet<usize> = refilled().map(|(piece, _)| piece).collect();
        kept.gaps(range).try_for_each(|run| self.drop_pages(&run))
    }

    fn drop_pages(&mut self, range: &Range<usize>) -> Result<(), Refusal> {
        // A library's pages come back from its file, without their patches.
        self.revoke(range)?;
        for (piece, region) in self.regions(range) {
            if region.is_writable() { self.warm(&piece)? } else { self.diverge(&piece)? }
        }
        self.wipe_in_use(range)?;
        Ok(self.space.advise(range, libc::MADV_DONTNEED)?)
    }

    /// Copies `bytes` in, as a store by the domain would.
    pub fn write(&mut self, address: usize, bytes: &[u8]) -> Result<(), Refusal> {
        let range = os::span(address, bytes.len());
        if self.arena.owns(&range) {
            self.warm(&range)?;
            if self.space.write(self.guard, address, bytes) {
                return Ok(());
            }
        }
        Err(Errno(libc::EFAULT).into())
    }

    /// Gives the host new pages that hold `bytes`, at the same offset within the first page. With
    /// `moves`, whole pages may leave the instance, which then finds zeros there.
    pub fn hand_over(&mut self, bytes: &Range<usize>, moves: bool) -> Result<OwnedPages, Refusal> {
        let whole = os::page_up(bytes.start)..os::page_down(bytes.end);
        let mut movable = Vec::new();
        if moves && !whole.is_empty() {
            // The snapshot must have what it will put back.
            self.warm(&whole)?;
            let plain = self.regions(&whole).into_iter().filter(|(_, region)| {
                region.backing == Backing::Anonymous && region.protection == WRITABLE
            });
            movable.extend(plain.map(|(piece, _)| piece));
        }
        Ok(self.space.hand_over(self.guard, bytes, &movable)?)
    }

    /// Moves the program break, if there is room.
    pub fn set_break(&mut self, address: usize) -> Result<(), Refusal> {
        let (old, new) = (os::page_up(self.layout.heap.end), os::page_up(address));
        if address < self.layout.heap.start || (new > old && !self.is_free(&(old..new))) {
            return Ok(());
        }
        if new > old {
            self.map(&(old..new), WRITABLE, None)?;
        } else if new < old {
            self.unmap(&(new..old))?;
        }
        self.layout.heap.end = address;
        Ok(())
    }

    pub fn open_mailbox(&self) -> Result<(), Errno> {
        self.space.protect(&self.arena.mailbox(), WRITABLE)
    }

    /// Makes the kernel's view of `range` match the record.
    pub(super) fn apply(&self, range: &Range<usize>) -> Result<(), Errno> {
        // Neighbours with equal rights merge, and then take one system call.
        let mut wanted = RangeMap::new();
        for (piece, region) in pieces(&self.layout.regions, range) {
            wanted.insert(piece.clone(), region.rights());
            for dormant in self.watch.dormant.overlapping(&piece) {
                wanted.insert(
                    os::overlap(dormant, &piece),
                    region.rights() & !libc::PROT_EXEC | PROT_READ,
                );
            }
            for cold in self.snapshot.cold(&piece) {
                wanted.insert(cold, region.rights() & !PROT_WRITE | PROT_READ);
            }
        }
        // Pages that should be inaccessible already are.
        let mut accessible = wanted.iter().filter(|(_, protection)| **protection != PROT_NONE);
        accessible.try_for_each(|(piece, protection)| {
            let is_read_only = protection & PROT_WRITE == 0;
            let pristine = RangeSet::from_iter(
                self.snapshot.pristine(piece).into_iter().filter(|_| is_read_only),
            );
            pristine.iter().try_for_each(|run| self.space.protect_pristine(run, *protection))?;
            pristine.gaps(piece).try_for_each(|run| self.space.protect(&run, *protection))
        })
    }
}
