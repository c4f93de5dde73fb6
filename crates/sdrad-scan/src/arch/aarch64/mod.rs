//! Host: decodes and moves AArch64 instructions.

#![forbid(unsafe_code)]

mod no_sites;
mod references;

use std::ops::Range;

pub use no_sites::*;
pub use references::references;

use crate::change::Translation;

/// The length of every instruction.
pub const LONGEST: usize = 4;
/// The least unit in which the right to execute is given.
pub const PAGE: u64 = 4096;

/// Makes the store at `entry` run at `at`, and then go on behind its old place. `code` is what lies
/// at `address`. Only a store to its own page needs that, and no store depends on where it is.
pub fn translate(
    code: &[u8],
    address: u64,
    entry: u64,
    _stay: &Range<u64>,
    at: u64,
) -> Option<Translation> {
    const BRANCH: u32 = 0x1400_0000;
    let store = code.get(entry.checked_sub(address)? as usize..)?.first_chunk::<LONGEST>()?;
    let words = Some(entry.wrapping_sub(at) as i64 >> 2).filter(|it| it.abs() < 1 << 25)?;
    let back = BRANCH | words as u32 & 0x03ff_ffff;
    let code = [*store, back.to_le_bytes()].concat();
    Some(Translation { code, checked: Vec::new(), entries: vec![(entry, 0)] })
}
