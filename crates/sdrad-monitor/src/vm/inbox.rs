//! Host: the pages through which input reaches an instance that cannot read its caller's memory.
//!
//! They lie beyond the reach of the domain's memory calls, and are no part of a snapshot.

use std::ops::Range;

use sdrad_base::os::{self, Errno, WRITABLE, page_size};

use super::{Memory, Refusal};

/// A reset keeps an inbox up to this size mapped.
const MAX_KEPT: usize = 64 << 10;

impl Memory<'_> {
    /// Copies `from` to `address` in the inbox, which grows to hold it.
    pub fn fill_inbox(&mut self, address: usize, from: &Range<usize>) -> Result<(), Refusal> {
        let more = self.inbox.end..os::page_up(address.saturating_add(from.len()));
        if more.end > self.arena.inbox.end {
            return Err(Errno(libc::ENOMEM).into());
        }
        if !more.is_empty() {
            self.charge_inbox(more.len())?;
            self.space.protect(&more, WRITABLE)?;
            self.inbox.end = more.end;
        }
        self.space
            .copy_in(self.guard, from, address)
            .then_some(())
            .ok_or(Errno(libc::EFAULT).into())
    }

    pub(super) fn empty_inbox(&mut self) -> Result<(), Errno> {
        if self.inbox.len() <= MAX_KEPT {
            let mut pages = self.inbox.clone().step_by(page_size());
            let is_empty = pages.all(|page| self.space.restore_page(self.guard, page, None));
            return is_empty.then_some(()).ok_or(Errno(libc::EFAULT));
        }
        self.space.wipe(self.guard, &self.inbox, false);
        self.space.clear(&self.inbox).map(|()| self.inbox.end = self.inbox.start)
    }
}
