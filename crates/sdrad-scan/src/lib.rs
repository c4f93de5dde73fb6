//! Host: finds the x86-64 instructions that could lift a domain's protection, at every byte
//! offset, and rewrites the code around each so that it is gone or checked. It also has
//! the workspace's readers of [ELF files](elf) and of [`/proc/PID/maps`](maps).
//!
//! This crate is an internal part of `sdrad`, which pins its exact version. Nothing in
//! it is stable. None of it changes a file or a process.

// Elsewhere `sdrad-sys` stops the build, and its message should be the only one.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]
// Every module forbids it, but for the SIMD prefilter in `arch`.
#![deny(unsafe_code)]

mod arch;
pub mod elf;
mod file_scan;
pub mod maps;

pub use arch::{
    Class, Fix, Hit, Kind, LONGEST, PAGE, Patch, Rewrite, Role, Site, SyscallSite, Translation,
    Window, find, references, refusal, refusal_at, rewrite, rewrite_with_patched_calls, translate,
};
pub use elf::{Error, Needs, Source, needs, symbols};
pub use file_scan::{FileScan, scan_file, system_calls, ways_to_patch};
