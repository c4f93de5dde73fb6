//! Host or domain: what a domain may do, as plain data. That is its limits and its policy.
//!
//! This crate is an internal part of `sdrad`, which pins its exact version. Only what that crate
//! exports is stable.

#![forbid(unsafe_code)]
#![allow(missing_docs)]
#![cfg_attr(not(has_back_end), allow(dead_code, reason = "no monitor reads a policy"))]

mod address;
mod descriptor;
mod errno;
mod explain;
#[cfg(feature = "file")]
mod file;
mod flaw;
#[cfg(not(has_back_end))]
mod no_rules;
mod options;
mod policy;
mod record;
mod rule;
#[cfg(has_back_end)]
mod rules;
mod spelling;
mod syscall;
mod terms;
#[cfg(test)]
mod tests;
#[cfg(has_back_end)]
mod wire;

pub use address::Address;
pub use descriptor::{AsDescriptor, number_of};
#[cfg(feature = "file")]
pub use file::PolicyError;
#[cfg(not(has_back_end))]
use no_rules::{Rules, least_rules};
pub use options::{Limits, Options, Stdio};
pub use policy::Policy;
#[cfg(has_back_end)]
use rules::least_rules;
#[cfg(has_back_end)]
pub use rules::{AccessRequest, Making, Rules};
pub use syscall::Syscall;
