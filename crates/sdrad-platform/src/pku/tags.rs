//! Host: which key each page of an instance carries.
//!
//! Changing the key of a page takes time, so a miss leaves most alone. An instance that gets a key back
//! tags only the few runs that it used last time, and any other when it faults there. One that loses its
//! key retags only those. Its pages that are still as the boot left them then get key 0 for good.

use std::ffi::c_int;
use std::ops::Range;

use libc::PROT_NONE;
use rangemap::{RangeMap, RangeSet};
use sdrad_base::os::{self, Errno, Key};

use crate::arena::Arena;

/// What one fault tags, at least and at most.
const CHUNK: Range<usize> = 32 << 10..64 << 20;
/// How many runs are tagged ahead, and how long each may be.
const MAX_RECENT: usize = 16;
const MAX_RECENT_SIZE: usize = 128 << 10;
/// Every so many misses none is, so that those no longer in use drop out.
const FORGET_EVERY: u32 = 256;

/// No page gets a key but under the lock of this, so none is missed when the key changes.
pub struct Tags {
    parked: Key,
    /// The key that the cache has leased to the instance.
    lent: Option<Key>,
    /// The protection of each page that may be accessible.
    pages: RangeMap<usize, c_int>,
    /// Those that may carry a leased key, and those that carry key 0. The rest are parked.
    keyed: RangeSet<usize>,
    common: RangeSet<usize>,
    /// Those that hold nothing of a user's, and cannot be written.
    pristine: RangeSet<usize>,
    recent: Vec<Range<usize>>,
    evictions: u32,
    /// After a failure, a page in `keyed` may lack the key.
    is_in_doubt: bool,
}

fn within(set: &RangeSet<usize>, range: &Range<usize>) -> Vec<Range<usize>> {
    set.overlapping(range).map(|run| os::overlap(run, range)).collect()
}

impl Tags {
    pub fn new(parked: Key) -> Tags {
        let (pages, keyed, common, pristine, recent) = Default::default();
        Tags {
            parked,
            lent: None,
            pages,
            keyed,
            common,
            pristine,
            recent,
            evictions: 0,
            is_in_doubt: false,
        }
    }

    pub fn lent(&self) -> Option<Key> {
        self.lent
    }

    /// Whether any page may carry a leased key.
    pub fn has_key(&self) -> bool {
        self.lent.is_some() || !self.keyed.is_empty()
    }

    /// The key for a page that is mapped or protected now.
    pub fn key(&self) -> Key {
        self.lent.unwrap_or(self.parked)
    }

    pub fn protection(&self, address: usize) -> c_int {
        self.pages.get(&address).copied().unwrap_or(PROT_NONE)
    }

    /// Whether the page carries key 0.
    pub fn is_common(&self, address: usize) -> bool {
        self.common.contains(&address)
    }

    /// Notes that `range` has got `protection` and [`Tags::key`].
    pub fn record(&mut self, range: &Range<usize>, protection: c_int) {
        if range.is_empty() {
            return;
        }
        self.common.remove(range.clone());
        self.pristine.remove(range.clone());
        match protection {
            PROT_NONE => self.pages.remove(range.clone()),
            _ => self.pages.insert(range.clone(), protection),
        }
        match self.lent.is_some() && protection != PROT_NONE {
            true => self.keyed.insert(range.clone()),
            false => self.keyed.remove(range.clone()),
        }
    }

    /// The kernel may have given any of `range` the key and `protection` before it failed.
    pub fn record_failure(&mut self, range: &Range<usize>, protection: c_int) {
        let old = self.runs(range);
        self.pages.insert(range.clone(), PROT_NONE);
        self.pages.extend(old.into_iter().map(|(run, old)| (run, old & protection)));
        self.is_in_doubt = true;
        self.keyed.insert(range.clone());
        self.common.remove(range.clone());
        self.pristine.remove(range.clone());
    }

    pub fn note_pristine(&mut self, range: &Range<usize>) {
        self.pristine.insert(range.clone());
    }

    /// Gives `range` a `protection` with no right to write, and notes it as pristine.
    pub fn protect_pristine(
        &mut self,
        arena: &Arena,
        range: &Range<usize>,
        protection: c_int,
    ) -> Result<(), Errno> {
        // While there are keys enough, no other domain can read even these.
        let key = if self.evictions == 0 { self.key() } else { Key::DEFAULT };
        let protected = arena.pages(range).protect(protection, Some(key));
        protected.inspect_err(|_| self.record_failure(range, protection))?;
        self.record(range, protection);
        self.note_pristine(range);
        if key == Key::DEFAULT {
            self.keyed.remove(range.clone());
            self.common.insert(range.clone());
        }
        Ok(())
    }

    fn runs(&self, range: &Range<usize>) -> Vec<(Range<usize>, c_int)> {
        self.pages.overlapping(range).map(|(run, it)| (os::overlap(run, range), *it)).collect()
    }

    /// Gives the parked pages of `range` the leased key, if there is one.
    pub fn tag(&mut self, arena: &Arena, range: &Range<usize>) -> Result<(), Errno> {
        let Some(key) = self.lent else { return Ok(()) };
        for (run, protection) in self.runs(range) {
            let others = if self.is_in_doubt { vec![run] } else { self.keyed.gaps(&run).collect() };
            for parked in others.iter().flat_map(|it| self.common.gaps(it)).collect::<Vec<_>>() {
                self.keyed.insert(parked.clone());
                arena
                    .pages(&parked)
                    .protect(protection, Some(key))
                    .inspect_err(|_| self.is_in_doubt = true)?;
            }
        }
        Ok(())
    }

    /// Answers a fault on a page of the instance's that lacks its key.
    pub fn tag_around(&mut self, arena: &Arena, address: usize) -> Result<(), Errno> {
        // Each run costs two mappings, so scattered faults get ever coarser chunks.
        let chunk = (CHUNK.start << (self.keyed.len() / 16).min(16)).min(CHUNK.end);
        let start = address / chunk * chunk;
        // A run that grows is a scan, so reach ahead of it.
        let reach =
            |next: usize| self.keyed.get(&next).map_or(0, |run| (2 * run.len()).min(CHUNK.end));
        let range = start.saturating_sub(reach(start + chunk))
            ..start + chunk + reach(start.wrapping_sub(1));
        let run =
            self.pages.get_key_value(&address).map_or(0..0, |(run, _)| os::overlap(run, &range));
        self.tag(arena, &run)
    }

    /// Takes `key`. Returns whether every page has been tagged.
    pub fn acquire(&mut self, arena: &Arena, key: Key) -> Result<bool, Errno> {
        // An eviction that has failed half way leaves the record in doubt.
        self.lent = Some(key);
        let is_whole = self.evictions == 0 || !self.keyed.is_empty();
        let runs = if is_whole {
            std::iter::once(0..usize::MAX).collect()
        } else {
            std::mem::take(&mut self.recent)
        };
        let doubtful = std::mem::take(&mut self.keyed);
        let tagged = runs.iter().try_for_each(|run| self.tag(arena, run));
        if tagged.is_err() {
            self.keyed.extend(doubtful);
            self.lent = None;
        }
        tagged.map(|()| is_whole)
    }

    /// Takes the leased key off every page.
    pub fn park(&mut self, arena: &Arena) -> Result<(), Errno> {
        (self.lent, self.evictions) = (None, self.evictions.checked_add(1).unwrap_or(1));
        self.recent.clear();
        let remembers = !self.evictions.is_multiple_of(FORGET_EVERY);
        for (run, protection) in self.keyed.iter().flat_map(|it| self.runs(it)).collect::<Vec<_>>()
        {
            for pristine in within(&self.pristine, &run) {
                arena.pages(&pristine).protect(protection, Some(Key::DEFAULT))?;
                self.common.insert(pristine);
            }
            for own in self.pristine.gaps(&run) {
                arena.pages(&own).protect(protection, Some(self.parked))?;
                if remembers && own.len() <= MAX_RECENT_SIZE && self.recent.len() < MAX_RECENT {
                    self.recent.push(own);
                }
            }
        }
        self.keyed.clear();
        self.is_in_doubt = false;
        Ok(())
    }
}
