//! Inside a domain: the runtime's own code there.
//!
//! Each function runs at its address in the instance, so the statics that it names are the
//! instance's. The host trusts nothing that it produces, and this crate cannot name the monitor.
//!
//! This crate is an internal part of `sdrad`, which pins its exact version. Nothing in it is stable.

#![deny(unsafe_code)]
#![allow(missing_docs)]

mod call;
mod callback;
mod child;
pub mod life;
pub mod logs;
mod mailbox;
pub mod output;
pub mod setup;

pub use call::{destroy, entry_for, flush, is_panicking, read, send_slice, take_signals};
pub use callback::call_host;
pub use child::{Brake, Child};
pub use mailbox::catch_up;
