//! Host: which addresses belong to which instance.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use crate::instance::Shared;
use crate::os;
use crate::report::place::Place;

pub struct Reservation {
    end: usize,
    /// Nothing for the runtime's own memory, such as the signal stacks.
    owner: Weak<Shared>,
    /// What an error calls it.
    place: Place,
}

/// By start address.
pub static ARENAS: Mutex<BTreeMap<usize, Reservation>> = Mutex::new(BTreeMap::new());

pub fn add(range: &Range<usize>, owner: Weak<Shared>) {
    let entry: Reservation = Reservation { end: range.end, owner, place: Place::OtherDomain };
    os::lock(&ARENAS).insert(range.start, entry);
}

pub fn add_as(range: &Range<usize>, place: Place) {
    os::lock(&ARENAS)
        .insert(range.start, Reservation { end: range.end, owner: Weak::new(), place });
}

pub fn remove(range: &Range<usize>) {
    os::lock(&ARENAS).remove(&range.start);
}

/// Whether `range` overlaps memory that is not the host's.
pub fn touches(range: &Range<usize>) -> bool {
    place_of(range).is_some()
}

pub fn place_of(range: &Range<usize>) -> Option<Place> {
    let arenas = os::lock(&ARENAS);
    let (_, last): (&usize, &Reservation) = arenas.range(..range.end).next_back()?;
    (last.end > range.start).then_some(last.place)
}

pub fn instances() -> Vec<Arc<Shared>> {
    os::lock(&ARENAS).values().filter_map(|it| it.owner.upgrade()).collect()
}
