//! Host: starts a server, and pins it to a CPU. Anything unexpected is a panic, which stops the server too.

#![deny(unsafe_code)]

pub mod os;
mod server;

pub use server::{Server, TIMEOUT, number_after};
