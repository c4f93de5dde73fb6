//! Host: sets up a server and its clients, for the tests and the benchmark.
//!
//! Anything unexpected is a panic, which stops the processes too.

mod client;
mod files;
mod wrk;

pub use client::{Client, Response};
pub use files::{Files, body, output_of};
pub use sdrad_servers::{Server, os};
pub use wrk::Wrk;
