//! Host or parent domain: the objects that a caller has left in a domain, and which are still alive.

use std::collections::BTreeMap;
use std::ops::Range;

/// What a handle names.
#[derive(Clone, Copy)]
pub struct Object {
    /// As the domain reported it, so only the domain may follow it.
    pub address: usize,
    /// The address of a function that drops it.
    pub destructor: usize,
    /// The count of forks of the process that made it.
    pub generation: u64,
    /// [`Objects::issue`] sets it.
    pub serial: u64,
}

/// Each has a serial number, which is never used again.
#[derive(Default)]
pub struct Objects {
    /// The numbers of those in the checkpoint.
    kept: Vec<Range<u64>>,
    /// Those issued since the last reset or checkpoint.
    recent: Range<u64>,
    /// The objects whose destructors have yet to run.
    live: BTreeMap<u64, Object>,
}

impl Objects {
    pub fn issue(&mut self, object: Object) -> u64 {
        self.live.insert(self.recent.end, Object { serial: self.recent.end, ..object });
        self.recent.end += 1;
        self.recent.end - 1
    }

    #[inline]
    pub fn is_live(&self, serial: u64) -> bool {
        self.recent.contains(&serial) || self.kept.iter().any(|kept| kept.contains(&serial))
    }

    /// Takes the newest object, but one in the checkpoint only `for_good`.
    #[inline]
    pub fn take_newest(&mut self, for_good: bool) -> Option<Object> {
        let newest = self.live.last_entry().filter(|it| for_good || self.recent.contains(it.key()));
        newest.map(|entry| entry.remove())
    }

    /// The parent of a `fork` will destroy its own objects, and what they hold must be written once.
    pub fn forget_inherited(&mut self, generation: u64) {
        self.live.retain(|_, object| object.generation == generation);
    }

    pub fn take(&mut self, serial: u64) -> Option<Object> {
        self.live.remove(&serial)
    }

    /// Forgets all, those in the checkpoint too.
    pub fn clear(&mut self) {
        *self = Objects { recent: self.recent.end..self.recent.end, ..Objects::default() };
    }

    #[inline]
    pub fn reset(&mut self) {
        while self.take_newest(false).is_some() {}
        self.recent.start = self.recent.end;
    }

    pub fn checkpoint(&mut self) {
        match self.kept.last_mut() {
            Some(last) if last.end == self.recent.start => last.end = self.recent.end,
            _ if self.recent.is_empty() => {}
            _ => self.kept.push(self.recent.clone()),
        }
        self.recent.start = self.recent.end;
    }
}
