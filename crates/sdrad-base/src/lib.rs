//! Host or domain: what every other layer of `sdrad` uses, and that knows of none of them.
//!
//! This crate is an internal part of `sdrad`, which pins its exact version. Only what that crate
//! exports is stable.

#![deny(unsafe_code)]
#![allow(missing_docs)]

pub mod arch;
#[forbid(unsafe_code)]
pub mod error;
#[cfg(has_back_end)]
#[forbid(unsafe_code)]
pub mod kept;
pub mod os;
#[forbid(unsafe_code)]
pub mod report;
#[cfg(has_back_end)]
#[forbid(unsafe_code)]
pub mod reserved;

pub use error::{Access, Error, ErrorKind, Invalid, Place};
