//! Host: starts the benchmarks of the Memcached client and server.

use sdrad_bench::launch;

fn main() {
    let programs = ["memcached-client-bench", "memcached-server", "memcached-server-bench"];
    if launch::build("memcached", &programs) {
        launch::with_arguments("memcached-client");
        if std::env::var_os("SDRAD_BENCH_SERVER").is_none() {
            launch::with_filter("memcached-server");
        }
    }
}
