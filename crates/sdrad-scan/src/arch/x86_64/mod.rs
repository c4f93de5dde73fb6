//! Host: finds, decodes and rewrites x86-64 instructions.

mod prefilter;
mod recognise;
mod references;
mod rewrite;
mod search;
mod site;
mod step;
mod syscall;

pub use recognise::{is_filler, is_real, may_be_code};
pub use references::references;
pub use rewrite::{
    Fix, Patch, Rewrite, Role, Translation, refusal, refusal_at, rewrite,
    rewrite_with_patched_calls, translate,
};
pub use search::{Hit, LONGEST, find};
pub use site::{Class, Kind, PAGE, Site, SyscallSite, Window};
pub use step::{Flow, Names, Step, steps};
pub use syscall::{JUMP_LENGTH, SYSCALL_LENGTH, can_patch, is_self_contained, syscall_candidates};
