//! Host: starts the benchmarks of the Memcached client and server.

mod launch;

use std::path::PathBuf;
use std::process::Command;

const PACKAGES: &str = "libclang-dev libmemcached-dev libmemcached-tools memcached";
/// Those of criterion's options that a filter may follow. The others take a value.
const FLAGS: [&str; 8] = [
    "--",
    "--bench",
    "--exact",
    "--noplot",
    "--quick",
    "--quiet",
    "--verbose",
    "--discard-baseline",
];

/// Every benchmark gets the same arguments, so there may be some of criterion's.
fn filter() -> Option<String> {
    let arguments: Vec<String> = std::env::args().collect();
    let takes_value = |it: &str| it.starts_with('-') && !it.contains('=') && !FLAGS.contains(&it);
    let mut pairs = arguments.windows(2);
    pairs.find(|it| !takes_value(&it[0]) && !it[1].starts_with('-')).map(|it| it[1].clone())
}

fn main() {
    if !sdrad_measure::is_measuring() {
        return;
    }
    // One build for both, so that they share their dependencies' features.
    let mut build: Command = launch::cargo(&["build", "--release", "--bins"]);
    build.args(["--package=sdrad-memcached-client", "--package=sdrad-memcached-server"]);
    launch::run(&mut build, PACKAGES);
    for name in ["memcached-client-bench", "memcached-server-bench"] {
        let program: PathBuf = sdrad_measure::target_folder().join("release").join(name);
        launch::run(Command::new(program).args(filter()), PACKAGES);
    }
}
