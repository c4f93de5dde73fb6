//! Host: an instance's regions, with the sums and the gaps that would take a walk over all of them.

use std::ops::{Deref, Range};

use rangemap::RangeMap;
use sdrad_base::os;

use super::gaps::Gaps;
use super::{Region, pieces};

#[derive(Clone)]
pub struct Regions {
    map: RangeMap<usize, Region>,
    /// For each zone in which the monitor places mappings, in the order of preference.
    zones: Vec<Gaps>,
    sizes: Sizes,
}

/// The sizes of all regions of a kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    pub mapped: usize,
    pub writable: usize,
    /// Writable and private.
    pub data: usize,
    /// What can count towards a memory limit.
    pub charged: usize,
}

impl Sizes {
    fn add(&mut self, region: &Region, length: isize) {
        let add =
            |sum: usize, counts: bool| sum.wrapping_add_signed(if counts { length } else { 0 });
        *self = Sizes {
            mapped: add(self.mapped, true),
            writable: add(self.writable, region.is_writable()),
            data: add(self.data, region.is_data()),
            charged: add(self.charged, region.is_charged()),
        };
    }
}

impl Deref for Regions {
    type Target = RangeMap<usize, Region>;

    #[inline]
    fn deref(&self) -> &RangeMap<usize, Region> {
        &self.map
    }
}

impl Regions {
    pub fn new(zone: Range<usize>) -> Regions {
        Regions { map: RangeMap::new(), zones: vec![Gaps::new(zone)], sizes: Sizes::default() }
    }

    /// `zone` holds no region.
    pub fn add_zone(&mut self, zone: Range<usize>) {
        self.zones.push(Gaps::new(zone));
    }

    pub fn retain_zones(&mut self, keeps: impl Fn(&Range<usize>) -> bool) {
        self.zones.retain(|gaps| keeps(gaps.zone()));
    }

    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    pub fn find_room(&self, length: usize) -> Option<Range<usize>> {
        self.zones.iter().find_map(|gaps| gaps.find(length)).map(|start| os::span(start, length))
    }

    pub fn insert(&mut self, range: Range<usize>, region: Region) {
        self.discount(&range);
        self.sizes.add(&region, range.len() as isize);
        self.zones.iter_mut().for_each(|gaps| gaps.occupy(&range));
        self.map.insert(range, region);
    }

    pub fn remove(&mut self, range: Range<usize>) {
        self.discount(&range);
        self.zones.iter_mut().for_each(|gaps| gaps.free(&range));
        self.map.remove(range);
    }

    fn discount(&mut self, range: &Range<usize>) {
        for (piece, region) in pieces(&self.map, range) {
            self.sizes.add(&region, -(piece.len() as isize));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vm::Backing;

    #[test]
    fn sums_and_gaps_are_those_that_a_walk_finds() {
        let (zone, mut state) = (20..200, 1_usize);
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) % bound
        };
        let mut regions = Regions::new(zone.clone());
        for _ in 0..5000 {
            let range = os::span(below(210), 1 + below(12));
            let region = Region::new(
                below(4) as i32,
                [Backing::Anonymous, Backing::Shared][below(2)],
                false,
            );
            match below(2) {
                0 => regions.insert(range, Region { was_written: below(4) == 0, ..region }),
                _ => regions.remove(range),
            }
            let sum = |counts: fn(&Region) -> bool| -> usize {
                regions.iter().filter(|(_, it)| counts(it)).map(|(range, _)| range.len()).sum()
            };
            let Sizes { mapped, writable, data, charged } = regions.sizes();
            let kinds =
                [|_: &Region| true, Region::is_writable, Region::is_data, Region::is_charged];
            assert_eq!([mapped, writable, data, charged], kinds.map(sum));
            let length = 1 + below(30);
            let best = regions.gaps(&zone).filter(|gap| gap.len() >= length).min_by_key(Range::len);
            assert_eq!(regions.find_room(length), best.map(|gap| os::span(gap.start, length)));
        }
    }
}
