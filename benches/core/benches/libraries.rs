//! Host: starts the programs in benches/libraries, which link real C and C++ libraries.

use sdrad_bench::launch;

const PACKAGES: &str = "g++ make pkg-config libjpeg-dev libleveldb-dev libpcre2-dev libpng-dev \
    libsnappy-dev libsqlite3-dev libssl-dev libxml2-dev zlib1g-dev";

fn main() {
    let programs = ["leveldb", "reset-jemalloc", "reset-linked", "snappy", "sqlite", "zstd"];
    launch::libraries(&programs, PACKAGES);
}
