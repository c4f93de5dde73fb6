//! Host: starts the benchmarks of the Memcached client.

use sdrad_bench::launch;

fn main() {
    if launch::build("memcached", &["memcached-client-bench"]) {
        launch::with_arguments("memcached-client");
    }
}
