//! Host: the mappings behind buffers. They lie beyond the reach of the domain's
//! memory calls, and are no part of a snapshot.

use std::ops::Range;

use super::{Memory, WRITABLE};
use crate::os::{self, Errno, PAGE};

impl Memory {
    /// Maps `length` new bytes twice. Returns the host's range, and the instance's.
    pub fn attach(&mut self, length: usize) -> Result<(Range<usize>, Range<usize>), Errno> {
        // A page on each side stops an overrun.
        let room: Option<Range<usize>> = self
            .buffers
            .gaps(&self.arena.buffers)
            .find(|gap| gap.len() >= length.saturating_add(2 * PAGE));
        let range: Range<usize> = os::span(room.ok_or(Errno(libc::ENOMEM))?.start + PAGE, length);
        let in_host: Range<usize> = self.arena.share(&range, WRITABLE, self.key)?;
        self.buffers.insert(range.clone());
        Ok((in_host, range))
    }

    pub fn detach(&mut self, range: &Range<usize>) {
        // After a failure it stays on record, so that it still changes keys.
        if self.arena.clear(range).is_ok() {
            self.buffers.remove(range.clone());
        }
    }

    /// Returns whether none is left.
    pub fn detach_all(&mut self) -> bool {
        self.buffers.clone().iter().for_each(|range| self.detach(range));
        !self.has_buffers()
    }

    pub fn has_buffers(&self) -> bool {
        !self.buffers.is_empty()
    }

    pub(super) fn is_buffer(&self, range: &Range<usize>) -> bool {
        self.buffers.get(&range.start).is_some_and(|buffer| range.end <= buffer.end)
    }
}
