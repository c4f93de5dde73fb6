//! Host: starts the benchmarks in tests/libraries, which link real C and C++ libraries.

mod launch;

use std::fs;
use std::os::unix::process::parent_id;
use std::process::Command;

const PACKAGES: &str = "g++ make pkg-config libjpeg-dev libleveldb-dev libpcre2-dev libpng-dev \
    libsnappy-dev libsqlite3-dev libssl-dev libxml2-dev zlib1g-dev";

/// Whether the Cargo that started this runs that package's benchmarks too. Only its command
/// line tells.
fn cargo_runs_them() -> bool {
    let line: String =
        fs::read_to_string(format!("/proc/{}/cmdline", parent_id())).unwrap_or_default();
    let words: Vec<&str> = line.split('\0').take_while(|word| *word != "--").collect();
    let picks_targets: bool = words.iter().any(|word| word.split('=').next() == Some("--bench"));
    !picks_targets && words.iter().any(|word| matches!(*word, "--workspace" | "--all"))
}

fn main() {
    if sdrad_measure::is_measuring() && !cargo_runs_them() {
        let mut bench: Command = launch::cargo(&["bench", "--package=sdrad-libraries", "--"]);
        // Cargo adds this flag again, and criterion refuses a second one.
        bench.args(std::env::args_os().skip(1).filter(|argument| argument != "--bench"));
        launch::run(&mut bench, PACKAGES);
    }
}
