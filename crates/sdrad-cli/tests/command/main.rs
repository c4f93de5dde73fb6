//! Runs the `sdrad` command as a user would.

mod common;
mod doctor;
mod files;
mod libraries;
#[path = "../../src/scan/loader_cache.rs"]
mod loader_cache;
mod naive;
mod output;
mod policy;
mod process;
