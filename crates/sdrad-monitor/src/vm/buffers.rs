//! Host: the mappings behind buffers and grants. They lie beyond the reach of the domain's
//! memory calls, and are no part of a snapshot.

use std::ffi::c_int;
use std::ops::Range;

use sdrad_base::os::{self, Errno, WRITABLE, page_size};
use sdrad_platform::{OwnedPages, Source};

use super::Memory;
use crate::vm::Mappings;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Attached {
    pub protection: c_int,
    /// Whether it is a data domain, which others share.
    pub is_data: bool,
}

impl Mappings {
    /// Addresses are used again as late as can be, so that a pointer to old ones faults.
    fn find_attachment(&mut self, length: usize) -> Result<Range<usize>, Errno> {
        let zone = &self.arena.buffers;
        // A page on each side stops an overrun.
        let find = |zone: Range<usize>| -> Option<Range<usize>> {
            self.buffers.gaps(&zone).find(|gap| gap.len() >= length.saturating_add(2 * page_size()))
        };
        let room = find(self.last_attached.max(zone.start)..zone.end)
            .or_else(|| find(zone.clone()))
            .ok_or(Errno(libc::ENOMEM))?;
        self.last_attached = room.start + page_size() + length;
        Ok(room.start + page_size()..self.last_attached)
    }

    pub fn has_buffers(&self) -> bool {
        !self.buffers.is_empty()
    }

    pub fn is_data(&self, address: usize) -> bool {
        self.buffers.get(&address).is_some_and(|attached| attached.is_data)
    }

    /// Whether any of `range` is a data domain, or free for one.
    pub fn may_become_data(&self, range: &Range<usize>) -> bool {
        let is_buffer =
            |(buffer, it): (&Range<usize>, &Attached)| !it.is_data && os::encloses(buffer, range);
        !os::overlap(range, &self.arena.buffers).is_empty()
            && !self.buffers.get_key_value(&range.start).is_some_and(is_buffer)
    }

    pub(super) fn is_readable_buffer(&self, range: &Range<usize>) -> bool {
        let found = self.buffers.get_key_value(&range.start);
        found.is_some_and(|(buffer, it)| {
            os::encloses(buffer, range) && it.protection != libc::PROT_NONE
        })
    }
}

impl Memory<'_> {
    /// Maps `length` new bytes twice. Returns the host's pages, and the instance's range.
    pub fn attach(&mut self, length: usize) -> Result<(OwnedPages, Range<usize>), Errno> {
        let range = self.find_attachment(length)?;
        let in_host = self.space.share(&range)?;
        self.buffers.insert(range.clone(), Attached { protection: WRITABLE, is_data: false });
        Ok((in_host, range))
    }

    /// Maps a data domain, with no rights as yet.
    pub fn attach_data(
        &mut self,
        length: usize,
        source: &Source<'_>,
    ) -> Result<Range<usize>, Errno> {
        let range = self.find_attachment(length)?;
        self.space.map(&range, source, libc::PROT_NONE)?;
        self.buffers.insert(range.clone(), Attached { protection: libc::PROT_NONE, is_data: true });
        Ok(range)
    }

    /// Changes the rights to a data domain.
    pub fn set_rights(&mut self, range: &Range<usize>, protection: c_int) -> Result<(), Errno> {
        let wanted = Attached { protection, is_data: true };
        if self.buffers.get(&range.start) != Some(&wanted) {
            self.space.protect(range, protection)?;
            self.buffers.insert(range.clone(), wanted);
        }
        Ok(())
    }

    /// Changes the rights to all of its buffers.
    pub fn protect_buffers(&mut self, protection: c_int) -> Result<(), Errno> {
        for (range, _) in self.buffers.clone().into_iter().filter(|(_, it)| !it.is_data) {
            self.space.protect(&range, protection)?;
            self.buffers.insert(range, Attached { protection, is_data: false });
        }
        Ok(())
    }

    /// Unmaps a buffer or grant. Returns `false` if that fails, and then it stays on record.
    pub fn detach(&mut self, range: &Range<usize>) -> bool {
        self.space.clear(range).map(|()| self.buffers.remove(range.clone())).is_ok()
    }

    /// Returns whether none is left.
    pub fn detach_all(&mut self) -> bool {
        self.buffers.clone().iter().for_each(|(range, _)| _ = self.detach(range));
        !self.has_buffers()
    }
}
