//! Host: builds the real memcached and nginx, and starts their benchmarks.

use std::process::Command;

use sdrad_bench::launch;

fn main() {
    if !launch::build("studies", &["studies-bench", "sdrad", launch::LIBRARIES]) {
        return;
    }
    let target = sdrad_measure::target_folder();
    for server in ["memcached", "nginx"] {
        let mut build =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/studies/build"));
        launch::run(
            build
                .arg(server)
                .env("CARGO_TARGET_DIR", &target)
                .env("SDRAD_CAPI_FROM", target.join("release")),
        );
    }
    launch::with_filter("studies");
}
