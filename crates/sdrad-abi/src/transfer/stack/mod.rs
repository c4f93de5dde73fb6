//! Host or domain: the stack on which a deep value is written, read and dropped.
//!
//! Writing and reading recurse, and go on to further *segments* when the thread's stack runs low, if
//! the target has a back end.
//! Dropping recurses too, and nobody can move that, so it is what limits the depth of a result.

#[cfg(not(has_back_end))]
mod fixed;
#[cfg(has_back_end)]
mod segments;

use std::ops::Range;

use super::Invalid;
#[cfg(not(has_back_end))]
pub use fixed::*;
#[cfg(has_back_end)]
pub use segments::*;

/// What one function of the compiler's drop glue takes at most, with no optimisation.
pub const FRAME: usize = 64;
/// The stack that stays unused.
const SPARE: usize = 64 << 10;
/// A result may move to another thread, so it must be fit to drop on one of Rust's usual 2 MiB.
const DROP_BUDGET: Range<usize> = 8 << 10..1792 << 10;

pub const TOO_DEEP: Invalid = Invalid("it is nested too deeply, or has a cycle");

/// The stack that the functions of one level may take, which hold a few copies of a `T`.
pub const fn frames_for<T>() -> usize {
    size_of::<T>().saturating_mul(if cfg!(debug_assertions) { 16 } else { 8 })
}

/// [`Transfer::DROP_STACK`](super::Transfer::DROP_STACK) of a type with such fields.
pub const fn drop_stack(mut fields: &[usize]) -> usize {
    let mut most = 0;
    while let [first, rest @ ..] = fields {
        most = if *first > most { *first } else { most };
        fields = rest;
    }
    FRAME + most
}

impl Stack {
    /// How much stack the drop of a result may take. The rest lets most results be read with no
    /// segment.
    pub fn drop_budget(&mut self) -> usize {
        (self.room() / 8 * 7).clamp(DROP_BUDGET.start, DROP_BUDGET.end)
    }
}
