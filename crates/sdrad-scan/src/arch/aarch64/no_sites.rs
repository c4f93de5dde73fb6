//! Host: the scanner's answers for a CPU on which every domain has a process. No instruction lifts
//! that wall, and no system call is patched.

use crate::change::{Rewrite, Role};
use crate::elf::{Error, Source};
use crate::site::{FileScan, Hit, Kind, Site, SyscallSite};

/// Whether any instruction of this CPU could lift a domain's protection.
pub const HAS_SITES: bool = false;

/// Every pattern within `bytes`.
pub fn find(_bytes: &[u8]) -> Vec<Hit> {
    Vec::new()
}

/// The sites of a file.
pub fn scan_file(_: Source<'_>) -> Result<FileScan, Error> {
    Ok(FileScan::default())
}

/// The system calls of a file that can be patched.
pub fn system_calls(_: Source<'_>, _: impl Fn(u32) -> bool) -> Result<Vec<SyscallSite>, Error> {
    Ok(Vec::new())
}

/// The ways to patch one of them.
pub fn ways_to_patch(_: Source<'_>, _end: u64) -> Result<Vec<SyscallSite>, Error> {
    Ok(Vec::new())
}

/// The changes that make an object safe.
pub fn rewrite(_: &[Site], _detours: u64, _: Role) -> Rewrite {
    Rewrite::default()
}

/// As [`rewrite`], with its system calls.
pub fn rewrite_with_patched_calls(
    sites: &[Site],
    _: &[SyscallSite],
    _onward: &[u8],
    detours: u64,
    role: Role,
) -> Rewrite {
    rewrite(sites, detours, role)
}

/// What stands in for a refused instruction.
pub fn refusal(_: Kind) -> [u8; 0] {
    []
}

/// The instruction that `code` stands in for.
pub fn refusal_at(_code: &[u8]) -> Option<Kind> {
    None
}

impl SyscallSite {
    /// The site among the bytes that its window holds now.
    pub fn among(&self, _bytes: &[u8]) -> Option<SyscallSite> {
        None
    }
}
