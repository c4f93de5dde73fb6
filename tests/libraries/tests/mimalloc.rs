//! Runs on the host, with mimalloc as the global allocator.

mod allocator;
mod common;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
