//! Host: what the HTTPS server and the file cipher share with their tests and benchmarks.

#![deny(unsafe_code)]

pub mod harness;
mod place;
mod startup;
pub mod vault;

pub use place::Place;
pub use startup::start_openssl;

/// An error that is only ever shown.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;
