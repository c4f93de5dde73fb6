//! Host: starts the programs in benches/libraries, which link real C and C++ libraries.

use sdrad_bench::launch;

fn main() {
    let programs = ["leveldb", "reset-jemalloc", "reset-linked", "snappy", "sqlite", "zstd"];
    if launch::build("libraries", &programs.map(|name| format!("{name}-bench"))) {
        programs.into_iter().for_each(launch::with_arguments);
    }
}
