//! Host or domain: what the two sides agree on. That is the system calls, the hypercalls, the
//! protocol of a call, and the way that values are copied.
//!
//! This crate is an internal part of `sdrad`, which pins its exact version. Only what that crate
//! exports is stable.

#![deny(unsafe_code)]
#![allow(missing_docs)]

#[cfg(has_back_end)]
#[forbid(unsafe_code)]
pub mod arch;
pub mod data;
pub mod hypercall;
pub mod instance;
pub mod mode;
#[allow(unsafe_code, reason = "`record!` implements `Transfer`")]
pub mod nesting;
pub mod objects;
pub mod protocol;
pub mod step;
#[cfg(has_back_end)]
#[forbid(unsafe_code)]
pub mod syscalls;
pub mod transfer;
pub mod weakness;

pub use instance::in_domain;
