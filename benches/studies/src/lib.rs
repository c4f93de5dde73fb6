//! Host: starts the servers that `examples/studies/build` has built, and loads them.
//!
//! A wrong answer is a panic, which stops the server too.

#![forbid(unsafe_code)]

mod client;
pub mod memcached;
pub mod nginx;

use std::process::Command;

pub use client::Client;

/// Runs one of the builds of `server`, such as `isolated`.
fn program(server: &str, build: &str) -> Command {
    Command::new(sdrad_measure::target_folder().join("studies").join(server).join(build))
}
