//! A Memcached client on libmemcached, which runs either [directly](Direct) or
//! [in a domain](Isolated).
//!
//! `connection.rs` wraps the library, and knows nothing of domains. `isolated.rs` is all that
//! isolation adds.

#![deny(unsafe_code)]

mod connection;
mod direct;
mod isolated;
mod reply;
mod server;

use std::fmt;

pub use direct::Direct;
pub use isolated::Isolated;
pub use reply::{REPLY_LIMIT, Values};
pub use server::Server;

/// How the client speaks to the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Keys are printable, and have no spaces.
    Text,
    /// Keys are any bytes.
    Binary,
}

/// One operation.
#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    /// Reads a key.
    Get(&'a [u8]),
    /// Reads several keys in one round trip.
    GetMany(&'a [&'a [u8]]),
    /// Stores a value, the second field, under a key.
    Set(&'a [u8], &'a [u8]),
}

/// A client of one server. It connects at its first operation, and again after any error.
///
/// A `set` that fails may still have reached the server.
pub trait Client {
    /// Carries out `request`, and returns the reply in the form that [`Values`] reads.
    fn perform(&mut self, request: Request<'_>) -> Result<&[u8], Error>;

    /// The value of `key`, if the server has one.
    fn get(&mut self, key: &[u8]) -> Result<Option<&[u8]>, Error> {
        Ok(Values::parse(self.perform(Request::Get(key))?, 1)?.next().flatten())
    }

    /// The value of each of `keys`, in their order.
    fn get_many(&mut self, keys: &[&[u8]]) -> Result<Values<'_>, Error> {
        Values::parse(self.perform(Request::GetMany(keys))?, keys.len())
    }

    /// Stores `value` under `key`, with no expiry.
    fn set(&mut self, key: &[u8], value: &[u8]) -> Result<(), Error> {
        self.perform(Request::Set(key, value)).map(drop)
    }
}

/// Why an operation failed.
#[derive(Debug)]
pub enum Error {
    /// The library or the server reported this.
    Failed(String),
    /// The domain crashed, or could not run.
    Domain(sdrad::Error),
}

impl From<String> for Error {
    fn from(message: String) -> Error {
        Error::Failed(message)
    }
}

impl From<sdrad::Error> for Error {
    fn from(error: sdrad::Error) -> Error {
        Error::Domain(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Failed(message) => message.fmt(f),
            Error::Domain(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
