//! Host: starts the programs in benches/libraries, which link real C and C++ libraries.

use sdrad_bench::launch;

fn main() {
    if launch::build("libraries", &["bench-libraries"]) {
        let programs = ["leveldb", "reset-jemalloc", "reset-linked", "snappy", "sqlite", "zstd"];
        programs.into_iter().for_each(launch::with_arguments);
    }
}
