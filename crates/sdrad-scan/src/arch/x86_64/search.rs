//! Host: searches for the bytes of `WRPKRU`, `XRSTOR` and `WRGSBASE` at every offset.

#![forbid(unsafe_code)]

use super::prefilter::{BLOCK, Prefilter};
use crate::site::{Hit, Kind};

/// No pattern is longer, since no instruction is.
pub const LONGEST: usize = 15;

/// Every pattern that lies wholly within `bytes`, in order.
pub fn find(bytes: &[u8]) -> Vec<Hit> {
    let prefilter = Prefilter::widest();
    let mut hits = Vec::new();
    let mut at: usize = 0;
    loop {
        let (block, mut candidates) = prefilter.next(bytes, at);
        if candidates == 0 {
            hits.extend((block..bytes.len()).filter_map(|at| hit_at(bytes, at)));
            return hits;
        }
        while candidates != 0 {
            if let Some(hit) = hit_at(bytes, block + candidates.trailing_zeros() as usize) {
                hits.push(hit);
            }
            candidates &= candidates - 1;
        }
        at = block + BLOCK;
    }
}

/// The pattern whose `0F` is at `at`.
fn hit_at(bytes: &[u8], at: usize) -> Option<Hit> {
    let end = at + 3;
    let (kind, start) = match bytes.get(at..end)? {
        [0x0f, 0x01, 0xef] => (Kind::Wrpkru, at),
        [0x0f, 0xae, 0x28..=0x2f | 0x68..=0x6f | 0xa8..=0xaf] => (Kind::Xrstor, at),
        // `F2` and `F0` count too: what a processor makes of rival prefixes is not promised.
        [0x0f, 0xae, 0xd8..=0xdf] => {
            let before = (end.saturating_sub(LONGEST)..at).rev();
            let mut prefixes = before.take_while(|&index| is_prefix(bytes[index]));
            (Kind::Wrgsbase, prefixes.find(|&index| bytes[index] == 0xf3)?)
        }
        _ => return None,
    };
    Some(Hit { kind, range: start..end })
}

/// Whether `byte` is a legacy prefix or a REX prefix.
pub fn is_prefix(byte: u8) -> bool {
    matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
}
