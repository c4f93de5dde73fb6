//! What a policy lets a domain do, and what it does not.

#[path = "../common/mod.rs"]
mod common;

mod calls;
mod files;
mod learning;
mod lending;
mod paths;
mod programs;
mod races;
mod sockets;
mod world;
