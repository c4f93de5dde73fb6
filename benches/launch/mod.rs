//! Host: runs the benchmarks of packages that need more than Rust and a C compiler.
//!
//! The root package cannot depend on them, so it starts Cargo again.

use std::ffi::OsString;
use std::process::{self, Command};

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
