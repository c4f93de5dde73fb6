//! Host: which of a domain's descriptors its platform has in a table of its own.

use std::collections::BTreeMap;
use std::os::fd::RawFd;

use sdrad_base::os::Errno;
use sdrad_platform::seam::Duplicate;

/// A grant and its end cost about as much as this many calls through the monitor.
const USES: u32 = 3;

enum Entry {
    Used(u32),
    Granted(Box<dyn Duplicate>),
    Refused,
}

#[derive(Default)]
pub struct Duplicates(BTreeMap<RawFd, Entry>);

/// A forked process makes no call by itself.
impl Clone for Duplicates {
    fn clone(&self) -> Duplicates {
        Duplicates::default()
    }
}

impl Duplicates {
    pub fn has(&self, number: RawFd) -> bool {
        matches!(self.0.get(&number), Some(Entry::Granted(it)) if it.is_open())
    }

    /// Runs `grant` once `number` has been used often enough. Returns whether it has a duplicate.
    pub fn note_use(
        &mut self,
        number: RawFd,
        grant: impl FnOnce() -> Result<Box<dyn Duplicate>, Errno>,
    ) -> bool {
        match self.0.entry(number).or_insert(Entry::Used(0)) {
            Entry::Used(count @ ..USES) => *count += 1,
            Entry::Granted(it) if it.is_open() => {}
            Entry::Refused => {}
            entry => *entry = grant().map_or(Entry::Refused, Entry::Granted),
        }
        self.has(number)
    }

    pub fn insert(&mut self, number: RawFd, duplicate: Box<dyn Duplicate>) {
        self.0.insert(number, Entry::Granted(duplicate));
    }

    pub fn disown(&mut self, number: RawFd) {
        if let Some(Entry::Granted(mut duplicate)) = self.0.remove(&number) {
            duplicate.disown();
        }
    }

    /// Call this before the descriptor itself is closed, so that the last `close` is the monitor's.
    #[inline]
    pub fn remove(&mut self, number: RawFd) {
        self.0.remove(&number);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
