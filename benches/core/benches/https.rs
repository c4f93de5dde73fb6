//! Host: starts the benchmarks of the HTTPS server and of AES-256-GCM.

use sdrad_bench::launch;

fn main() {
    if sdrad_bench::has_keys("HTTPS and AES-256-GCM")
        && launch::build("https", &["https-server", "https-server-bench"])
    {
        launch::with_filter("https-server");
    }
}
