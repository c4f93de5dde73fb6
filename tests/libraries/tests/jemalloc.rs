//! Runs on the host, with jemalloc as the global allocator.

mod allocator;
mod common;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;
