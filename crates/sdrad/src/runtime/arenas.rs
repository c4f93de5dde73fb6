//! Host: which addresses belong to which instance.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use crate::instance::Shared;
use crate::os;

/// By start address: the end of each reservation, and its instance. The signal
/// stacks are listed too, with none.
pub static ARENAS: Mutex<BTreeMap<usize, (usize, Weak<Shared>)>> = Mutex::new(BTreeMap::new());

pub fn add(range: &Range<usize>, owner: Weak<Shared>) {
    os::lock(&ARENAS).insert(range.start, (range.end, owner));
}

pub fn remove(range: &Range<usize>) {
    os::lock(&ARENAS).remove(&range.start);
}

/// Whether `range` overlaps memory that is not the host's.
pub fn touches(range: &Range<usize>) -> bool {
    os::lock(&ARENAS).range(..range.end).next_back().is_some_and(|(_, (end, _))| *end > range.start)
}

pub fn instances() -> Vec<Arc<Shared>> {
    os::lock(&ARENAS).values().filter_map(|(_, owner)| owner.upgrade()).collect()
}
