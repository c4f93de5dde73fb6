//! Host: runs the benchmarks of packages that need more than Rust and a C compiler.
//!
//! The root package cannot depend on them, so it starts Cargo again.

#![allow(dead_code, reason = "benches/libraries.rs starts no example")]

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{self, Command};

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

/// Cargo, with the checkout and the target folder that built this program.
pub fn cargo(arguments: &[&str]) -> Command {
    let program: OsString = std::env::var_os("CARGO").unwrap_or_else(|| env!("CARGO").into());
    let mut command: Command = Command::new(program);
    command
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("CARGO_TARGET_DIR", sdrad_measure::target_folder())
        .args(arguments);
    command
}

/// Ends this program if `command` fails, and names the Debian packages that it needs.
pub fn run(command: &mut Command, packages: &str) {
    let problem: String = match command.status() {
        Ok(status) if status.success() => return,
        Ok(status) => status.to_string(),
        Err(error) => error.to_string(),
    };
    eprintln!("error: {} failed: {problem}", command.get_program().display());
    eprintln!(
        "help: if a header, library or program is missing, run `sudo apt install {packages}`"
    );
    process::exit(1);
}

/// Builds these packages of examples/, and runs the `NAME-bench` of each.
pub fn examples(names: &[&str], packages: &str) {
    if !sdrad_measure::is_measuring() {
        return;
    }
    // One build for all, so that they share their dependencies' features.
    let mut build: Command = cargo(&["build", "--release", "--bins"]);
    run(build.args(names.iter().map(|name| format!("--package=sdrad-{name}"))), packages);
    for name in names {
        let program: PathBuf = sdrad_measure::target_folder().join(format!("release/{name}-bench"));
        run(Command::new(program).args(filter()), packages);
    }
}

/// Every benchmark gets the same arguments, so there may be some of criterion's.
fn filter() -> Option<String> {
    let arguments: Vec<String> = std::env::args().collect();
    let takes_value = |it: &str| it.starts_with('-') && !it.contains('=') && !FLAGS.contains(&it);
    let mut pairs = arguments.windows(2);
    pairs.find(|it| !takes_value(&it[0]) && !it[1].starts_with('-')).map(|it| it[1].clone())
}
