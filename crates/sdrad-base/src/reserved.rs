//! Host: the address ranges that are not the host's own memory, such as instances and secrets.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use sdrad_sys::layout::PEER_GUARDS;

use crate::error::Place;
use crate::os::{self, ForkLock, Rank};

/// From the start of each range to its end, and what an error calls it.
static RANGES: Mutex<BTreeMap<usize, (usize, Place)>> = Mutex::new(BTreeMap::new());
/// Held around each use of `RANGES`, this copy's or a peer's. A `fork` takes the peers' locks in
/// any order, so no peer may wait for this one.
static IN_USE: ForkLock<()> = ForkLock::new(Rank::ReservedRanges, ());

pub fn add(range: &Range<usize>, place: Place) {
    let _in_use = IN_USE.lock();
    os::lock(&RANGES).insert(range.start, (range.end, place));
}

pub fn remove(range: &Range<usize>) {
    let _in_use = IN_USE.lock();
    os::lock(&RANGES).remove(&range.start);
}

/// Whether `range` overlaps a reserved range.
pub fn touches(range: &Range<usize>) -> bool {
    place_of(range).is_some()
}

pub fn place_of(range: &Range<usize>) -> Option<Place> {
    let _in_use = IN_USE.lock();
    let peers = || sdrad_sys::sdrad_peers_ask(PEER_GUARDS, range.start as u64, range.end as u64);
    own_place_of(range).or_else(|| peers().then_some(Place::OtherDomain))
}

/// Without the peers' ranges. Only a peer calls it from outside this module.
pub fn own_place_of(range: &Range<usize>) -> Option<Place> {
    let (end, place) = *os::lock(&RANGES).range(..range.end).next_back()?.1;
    (end > range.start).then_some(place)
}
