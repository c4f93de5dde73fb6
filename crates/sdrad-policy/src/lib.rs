//! Host or domain: what a domain may do, as plain data. That is its limits and its policy.
//!
//! This crate is an internal part of `sdrad`, which pins its exact version. Only what that crate
//! exports is stable.

#![forbid(unsafe_code)]
#![allow(missing_docs)]

mod address;
mod calls;
mod explain;
#[cfg(feature = "file")]
mod file;
mod flaw;
mod learn;
mod options;
mod paths;
mod pattern;
mod policy;
mod record;
mod request;
mod rule;
mod rules;
mod spelling;
mod syscall;
mod terms;
#[cfg(test)]
mod tests;
mod wire;

pub use address::Address;
#[cfg(feature = "file")]
pub use file::PolicyError;
pub use options::{Limits, Options, Stdio};
pub use policy::Policy;
pub use request::AccessRequest;
pub use rules::Rules;
pub use syscall::Syscall;
