//! Host: turns each site into equivalent code without the pattern.
//!
//! A patch replaces one whole instruction, and at most some dead padding. So no branch
//! target, landing pad or return address moves, and a thread that is stopped between two
//! instructions survives the change.

#![forbid(unsafe_code)]

mod assembler;
mod branch;
mod check;
mod detour;
mod frame;
mod operand;
mod original;
mod plan;
mod reencode;
mod refusal;
mod sanitise;
mod translate;
mod view;

pub use plan::{rewrite, rewrite_with_patched_calls};
pub use refusal::{refusal, refusal_at};
pub use translate::translate;

use crate::change::{Fix, Patch, Rewrite, Role, Translation};
