//! Host: finds, decodes and rewrites x86-64 instructions.

mod file_scan;
mod prefilter;
mod recognise;
mod references;
mod rewrite;
mod search;
mod step;
mod syscall;

pub use file_scan::{scan_file, system_calls, ways_to_patch};
pub use recognise::{is_filler, is_real, may_be_code};
pub use references::references;
pub use rewrite::{refusal, refusal_at, rewrite, rewrite_with_patched_calls, translate};
pub use search::{LONGEST, find};
pub use step::{Flow, Names, Step, steps};
pub use syscall::{JUMP_LENGTH, SYSCALL_LENGTH, can_patch, is_self_contained, syscall_candidates};

pub use crate::site::{Class, Kind, Site, SyscallSite, Window};

/// Whether any instruction of this CPU could lift a domain's protection.
pub const HAS_SITES: bool = true;
/// The unit in which the right to execute is given.
pub const PAGE: u64 = 4096;
