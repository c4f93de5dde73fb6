//! Host: what a reset costs with jemalloc as the global allocator, when the closure allocates.

use std::hint::black_box;

use sdrad_bench::{Suite, resets};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() {
    let suite = &mut Suite::new("details");
    resets::small_calls(suite, "jemalloc", || drop(black_box(vec![7_u8; 64])));
    resets::large_allocation(suite, "jemalloc");
}
