//! Host: the live instances, for the few events that concern them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use sdrad_base::os::{FileId, ForkLock, Rank};

pub trait Member: Send + Sync {
    /// Call this in the child of a `fork`, before any thread uses a domain.
    fn catch_up_with_fork(&self);

    /// If the instance is hardened, makes each of its running threads stop before its next
    /// instruction.
    fn interrupt_if_hardened(&self);

    fn has_loaded(&self, file: FileId) -> bool;
}

/// Keyed by the start of the arena.
static MEMBERS: ForkLock<BTreeMap<usize, Weak<dyn Member>>> =
    ForkLock::new(Rank::Spaces, BTreeMap::new());

/// Every file that some instance has loaded at some time.
pub static EVER_LOADED: ForkLock<BTreeSet<FileId>> =
    ForkLock::new(Rank::LoadedFiles, BTreeSet::new());

pub fn add(start: usize, member: Weak<dyn Member>) {
    MEMBERS.lock().insert(start, member);
}

pub fn remove(start: usize) {
    MEMBERS.lock().remove(&start);
}

pub fn members() -> Vec<Arc<dyn Member>> {
    MEMBERS.lock().values().filter_map(Weak::upgrade).collect()
}
