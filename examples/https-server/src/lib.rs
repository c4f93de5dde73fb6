//! Host: what the HTTPS server and the file cipher share with their tests and benchmarks.

#![deny(unsafe_code)]

pub mod harness;
mod place;
mod startup;
pub mod vault;

use std::path::Path;

pub use place::Place;
pub use startup::start_openssl;

/// An error that is only ever shown.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Checks that a file is there, without opening it: a key is for its domain to read.
///
/// # Errors
/// If it is not.
pub fn existing<P: AsRef<Path>>(path: P) -> Result<P, Failure> {
    match path.as_ref().metadata() {
        Ok(_) => Ok(path),
        Err(error) => Err(format!("cannot read {}: {error}", path.as_ref().display()).into()),
    }
}
