//! Host: the monitor. It loads an instance, answers its system calls and faults, and resets it.
//!
//! It runs on the calling thread's own stack, after the platform has stopped the domain. So it may
//! lock, allocate and wait like any host code. Its interface is the untyped [`Sandbox`].
//!
//! This crate is an internal part of `sdrad`, which pins its exact version. Nothing in it is stable.

#![deny(unsafe_code)]
#![allow(missing_docs)]

mod audit;
#[forbid(unsafe_code)]
mod authorise;
#[forbid(unsafe_code)]
mod budget;
pub mod confine;
pub mod data;
#[forbid(unsafe_code)]
mod faults;
#[forbid(unsafe_code)]
mod files;
mod host_output;
#[forbid(unsafe_code)]
mod instance;
#[forbid(unsafe_code)]
mod loader;
mod log;
#[forbid(unsafe_code)]
mod pressure;
mod programs;
#[forbid(unsafe_code)]
mod run;
mod runner;
mod sandbox;
#[forbid(unsafe_code)]
mod signals;
#[forbid(unsafe_code)]
mod syscalls;
mod task;
#[cfg(test)]
mod tests;
#[forbid(unsafe_code)]
mod vm;

pub use audit::statics::note_caller;
pub use sandbox::{Brake, MemoryGauge, Protection, Sandbox};
