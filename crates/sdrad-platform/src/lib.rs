//! Host: what keeps a domain apart from the host, behind one seam.
//!
//! The monitor sees a [`Space`], which is an instance's memory, and a [`Cpu`] for each of its
//! threads, which runs until an [`Exit`]. Below them are the traits of [`seam`], which `pku`
//! implements with protection keys (MPK) and `process` with a child process. A new platform is one
//! more such module, and one more arm in [`resolve()`].
//!
//! This crate is an internal part of `sdrad`, which pins its exact version. Nothing in it is
//! stable.

#![deny(unsafe_code)]
#![allow(missing_docs)]
#![cfg_attr(
    not(target_arch = "x86_64"),
    allow(dead_code, reason = "only `pku` uses much of `keys`")
)]

pub mod arch;
mod arena;
pub mod code;
pub mod coverage;
mod cpu;
mod elsewhere;
mod exit;
mod guard;
pub mod interrupt;
mod keys;
pub mod machine;
pub mod mailbox;
#[cfg_attr(not(target_arch = "x86_64"), path = "pku/absent.rs")]
mod pku;
mod process;
pub mod profiler;
pub mod program;
mod registry;
mod resolve;
pub mod runtime;
pub mod seam;
pub mod secret;
mod space;
pub mod watchdog;
pub mod worker;

pub use arena::{Arena, OwnedPages, Pages, Source};
pub use cpu::{Cpu, Forwarded, SyscallCache};
pub use exit::{Cause, Exit, Fault};
pub use guard::{HostView, MemoryGuard, Plain};
pub use keys::sealed::while_closed;
pub use resolve::{Needs, Selection, mode_for_child, resolve};
pub use runtime::thread;
pub use sdrad_sys::Entry;
pub use seam::{CodePolicy, Isolation, Secrecy};
pub use space::{Owner, Space};
