//! Host: finds the x86-64 instructions that could lift a domain's protection, at every byte
//! offset, and rewrites the code around each so that it is gone or checked. It also has
//! the workspace's readers of [ELF files](elf) and of [`/proc/PID/maps`](maps).
//!
//! This crate is an internal part of `sdrad`, which pins its exact version. Nothing in
//! it is stable. None of it changes a file or a process.

// Every module forbids it, but for the SIMD prefilter in `arch`.
#![deny(unsafe_code)]
#![cfg_attr(
    not(target_arch = "x86_64"),
    allow(dead_code, reason = "only x86-64 files are scanned")
)]

mod arch;
mod change;
pub mod elf;
pub mod maps;
mod site;

pub use arch::{
    HAS_SITES, LONGEST, PAGE, find, references, refusal, refusal_at, rewrite,
    rewrite_with_patched_calls, scan_file, system_calls, translate, ways_to_patch,
};
pub use change::{Fix, Patch, Rewrite, Role, Translation};
pub use elf::{Error, Needs, Source, needs, symbols};
pub use site::{Class, FileScan, Hit, Kind, Site, SyscallSite, Window};
