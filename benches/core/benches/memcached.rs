//! Host: starts the benchmarks of the Memcached client and server.

use sdrad_bench::launch;

fn main() {
    if launch::build("memcached", &["memcached-client", "memcached-server"]) {
        launch::with_arguments("memcached-client");
        if std::env::var_os("SDRAD_BENCH_SERVER").is_none() {
            launch::with_filter("memcached-server");
        }
    }
}
