//! Host: what a request comes to, in either protocol.

mod binary;
mod text;

use crate::request::{BINARY, Request};
use crate::shard::Item;

/// Clients choose their behaviour by it, so it is that of a Memcached with these commands.
pub const VERSION: &str = "1.5.3";

#[derive(Clone, Copy)]
pub enum Reply<'a> {
    Value(&'a Item),
    Miss,
    /// With its `cas` value.
    Stored(u64),
    Number {
        number: u64,
        cas: u64,
    },
    Touched(&'a Item),
    /// With the text protocol's word for it.
    Done(&'static str),
    Stats(&'a [(&'static str, String)]),
    Version,
    Goodbye,
    NotFound,
    Exists,
    NotStored,
    NotNumeric,
    TooLarge,
    Unknown,
    Invalid(&'static str),
}

impl Reply<'_> {
    pub fn write(self, request: &Request<'_>, output: &mut Vec<u8>) {
        if request.has(BINARY) {
            binary::write(self, request, output);
        } else {
            text::write(self, request, output);
        }
    }
}
