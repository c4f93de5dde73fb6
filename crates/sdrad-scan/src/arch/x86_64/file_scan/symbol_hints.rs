//! Host: what the symbols and the entry points say of where code and data begin.

use std::cmp::Reverse;
use std::ops::Range;

use object::elf;

use crate::elf::{Dynamic, Elf, SymbolKind};

/// Ranges that are sorted and disjoint.
pub struct Ranges(Vec<Range<u64>>);

impl Ranges {
    /// Ranges that overlap become one.
    pub fn new(mut ranges: Vec<Range<u64>>) -> Ranges {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| (range.start, Reverse(range.end)));
        ranges.dedup_by(|next, last| {
            let overlaps = next.start < last.end;
            if overlaps {
                last.end = last.end.max(next.end);
            }
            overlaps
        });
        Ranges(ranges)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The last range that starts at or before `address`, and the start of the next.
    pub fn around(&self, address: u64) -> (Option<Range<u64>>, Option<u64>) {
        let next = self.0.partition_point(|range| range.start <= address);
        (self.0[..next].last().cloned(), self.0.get(next).map(|range| range.start))
    }

    pub fn covering(&self, address: u64) -> Option<Range<u64>> {
        self.around(address).0.filter(|range| address < range.end)
    }

    pub fn touching(&self, addresses: &Range<u64>) -> &[Range<u64>] {
        let rest = &self.0[self.0.partition_point(|it| it.end <= addresses.start)..];
        &rest[..rest.partition_point(|it| it.start < addresses.end)]
    }
}

pub struct SymbolHints {
    /// The function symbols that have a size.
    pub functions: Ranges,
    /// The first byte of every function, with a size or without.
    pub entries: Ranges,
    /// The data symbols. One without a size has its first byte.
    pub objects: Ranges,
    /// The first byte of every symbol that may be code or data.
    pub labels: Ranges,
}

impl SymbolHints {
    pub fn read(elf: &Elf<'_>) -> SymbolHints {
        let byte = |address: u64| address..address.saturating_add(1);
        let dynamic = Dynamic::read(elf).unwrap_or_default();
        let starts = [elf.entry(), dynamic.value(elf::DT_INIT), dynamic.value(elf::DT_FINI)];
        let mut entries: Vec<Range<u64>> = starts.into_iter().flatten().map(byte).collect();
        let [mut functions, mut objects, mut labels]: [Vec<Range<u64>>; 3] = Default::default();
        for symbol in elf.symbols() {
            let first = byte(symbol.addresses.start);
            match symbol.kind {
                SymbolKind::Function => {
                    entries.push(first);
                    functions.push(symbol.addresses);
                }
                SymbolKind::Object => {
                    objects.push(first.start..first.end.max(symbol.addresses.end))
                }
                SymbolKind::Label => labels.push(first),
            }
        }
        let [functions, entries, objects, labels] =
            [functions, entries, objects, labels].map(Ranges::new);
        SymbolHints { functions, entries, objects, labels }
    }
}
