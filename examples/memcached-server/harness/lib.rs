//! Host: starts the server, and loads it, for the tests and the benchmark.
//!
//! A wrong answer is a panic, which stops the server too.

#![deny(unsafe_code)]

mod bad_requests;
mod load;
pub mod os;
mod server;
pub mod wire;
mod workload;

pub use bad_requests::{Survival, survive_bad_requests};
pub use load::Load;
pub use server::{Server, number_after};
pub use wire::Protocol;
pub use workload::{Operation, VALUE_SIZE, workload_b};
