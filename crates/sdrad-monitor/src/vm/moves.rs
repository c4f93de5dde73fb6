//! Host: gives a mapping other addresses, or more of them, as `mremap` does.
//!
//! The kernel's own move would leave a hole in the arena.

use std::ops::Range;

use libc::PROT_READ;
use sdrad_base::os::{self, Errno, WRITABLE, page_size};

use super::{Backing, Memory, Refusal, Region, Scan};

impl Memory<'_> {
    /// Continues the anonymous `region` over the free `tail`.
    pub fn lengthen(&mut self, tail: &Range<usize>, region: Region) -> Result<(), Refusal> {
        self.map_zeros(tail, region.protection, region.is_unreserved)
    }

    /// Maps the shared pages at `from` a second time, over `to`.
    pub fn alias(&mut self, from: usize, to: &Range<usize>, region: Region) -> Result<(), Refusal> {
        self.prepare(to, region)?;
        // The new mapping starts with the rights of the old, and may reach further.
        self.revoke(&os::span(from, page_size()))?;
        self.space.alias(from, to)?;
        let second = Region { scan: Scan::Pending, serial: self.next_serial(), ..region };
        self.layout.regions.insert(to.clone(), second);
        self.apply(to)?;
        Ok(self.admit(to)?)
    }

    /// Whether `range` is data of one file, and the kernel still knows which.
    pub fn is_tied_to_file(&self, range: &Range<usize>) -> bool {
        let regions = self.regions(range);
        regions.iter().all(|(_, it)| {
            it.backing == Backing::File
                && !(it.is_copy || it.is_code())
                && it.serial == regions[0].1.serial
        })
    }

    /// Moves `from`, which [is tied to its file](Memory::is_tied_to_file), to `to`. That may be
    /// longer. The caller unmaps `from`.
    pub fn move_file(
        &mut self,
        from: &Range<usize>,
        to: &Range<usize>,
        region: Region,
    ) -> Result<(), Refusal> {
        if !self.is_free(to) {
            self.unmap(to)?;
        }
        self.prepare(to, region)?;
        self.diverge(from)?;
        // Equal rights also make it one mapping to the kernel.
        let opened = self.space.protect(from, region.protection | PROT_READ);
        let moved = opened.and_then(|()| self.space.move_file(from, to));
        if moved.and_then(|()| self.space.protect(to, region.protection)).is_err() {
            self.space.clear(to)?;
            self.space.protect(from, region.protection)?;
            return Err(Errno(libc::ENOMEM).into());
        }
        let was_written = self.regions(from).iter().any(|(_, it)| it.was_written);
        let moved = Region { serial: self.next_serial(), was_written, ..region };
        self.layout.regions.insert(to.clone(), moved);
        Ok(())
    }

    /// Maps new pages over `to` that hold what `from` does. The caller unmaps `from`.
    pub fn copy_pages(
        &mut self,
        from: &Range<usize>,
        to: &Range<usize>,
        region: Region,
    ) -> Result<(), Refusal> {
        let at_first = if region.is_writable() { WRITABLE } else { libc::PROT_NONE };
        self.map_zeros(to, at_first, region.is_unreserved)?;
        for run in self.contents(from) {
            let target = os::span(to.start + (run.start - from.start), run.len());
            self.protect(&target, WRITABLE)?;
            self.protect(&run, region.protection | PROT_READ)?;
            self.space.copy_in(self.guard, &run, target.start);
        }
        self.protect(to, region.protection)
    }
}
