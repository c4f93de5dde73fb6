//! Host: holds a domain, together with all of its children, to its memory limit.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Memory, Refusal};

/// One domain's limit, and what it and its descendants use.
pub struct Meter {
    limit: usize,
    used: AtomicUsize,
}

/// The meters that an instance counts towards: its ancestors', and then its own.
#[derive(Default)]
pub struct Meters {
    pub list: Vec<Arc<Meter>>,
    counted: usize,
}

impl Meters {
    pub fn new(outer: &[Arc<Meter>], limit: Option<usize>) -> Meters {
        let own = limit.map(|limit| Arc::new(Meter { limit, used: AtomicUsize::new(0) }));
        Meters { list: outer.iter().cloned().chain(own).collect(), counted: 0 }
    }

    /// Returns a limit that is exceeded now.
    fn count(&mut self, used: usize) -> Option<usize> {
        let change: usize = used.wrapping_sub(std::mem::replace(&mut self.counted, used));
        self.list.iter().fold(None, |exceeded, meter| {
            let total: usize = meter.used.fetch_add(change, Relaxed).wrapping_add(change);
            exceeded.or((total > meter.limit).then_some(meter.limit))
        })
    }
}

impl Drop for Meters {
    fn drop(&mut self) {
        self.count(0);
    }
}

impl Memory {
    /// Fails if giving `range` this protection would exceed a limit.
    pub(super) fn charge(&mut self, range: &Range<usize>, protection: i32) -> Result<(), Refusal> {
        let Some(limit) = self.limit.filter(|_| protection & libc::PROT_WRITE != 0) else {
            return Ok(());
        };
        let used: usize = self.used(&self.arena.usable);
        let wanted: usize = (used - self.used(range)).saturating_add(range.len());
        // A sum that is this large could wrap around.
        let exceeded: Option<usize> =
            if wanted > limit { Some(limit) } else { self.meters.count(wanted) };
        exceeded.map_or(Ok(()), |limit| {
            self.meters.count(used);
            Err(Refusal::Limit(limit))
        })
    }

    /// Takes note of memory that it has given back, before a relative runs.
    pub fn recount(&mut self) {
        if self.limit.is_some() {
            self.meters.count(self.used(&self.arena.usable));
        }
    }
}
