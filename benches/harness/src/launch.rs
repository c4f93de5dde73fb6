//! Host: runs the benchmarks of packages that need more than Rust and a C compiler.
//!
//! A default member of the workspace cannot depend on them, so this starts Cargo again.

use std::process::{self, Command};

const PACKAGES: [&str; 7] = [
    "bench-libraries",
    "bench-plugin",
    "capi",
    "cli",
    "https-server",
    "memcached-client",
    "studies",
];

/// Among the programs to build, it stands for the libraries of all packages, the C API's among them.
pub const LIBRARIES: &str = "--lib";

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

/// Ends this program if `command` fails, which has then said why.
pub fn run(command: &mut Command) {
    let problem = match command.status() {
        Ok(status) if status.success() => return,
        Ok(status) => status.to_string(),
        Err(error) => error.to_string(),
    };
    eprintln!("error: {} failed: {problem}", command.get_program().display());
    process::exit(1);
}

/// Builds `programs` for the benchmark `name`, in the target folder that holds this one.
/// Returns whether they are to run.
pub fn build(name: &str, programs: &[impl AsRef<str>]) -> bool {
    if !sdrad_measure::is_measuring() {
        return false;
    }
    let needs_all = programs.iter().any(|it| it.as_ref() == LIBRARIES);
    if let Some(command) = crate::packages::advice(|it| it == name || needs_all) {
        eprintln!("error: the benchmark {name} lacks system packages\nhelp: {command}");
        process::exit(1);
    }
    let cargo = std::env::var_os("CARGO").unwrap_or_else(|| env!("CARGO").into());
    let mut command = Command::new(cargo);
    // Each build names all the packages. So their dependencies get the same features, and are built once.
    command
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("CARGO_TARGET_DIR", sdrad_measure::target_folder())
        .args(["build", "--release"])
        .args(PACKAGES.map(|name| format!("--package=sdrad-{name}")))
        .args(programs.iter().map(|name| match name.as_ref() {
            LIBRARIES => LIBRARIES.into(),
            name => format!("--bin={name}"),
        }));
    run(&mut command);
    true
}

fn program(name: &str) -> Command {
    Command::new(sdrad_measure::target_folder().join(format!("release/{name}-bench")))
}

/// Runs `NAME-bench`, which takes criterion's arguments.
pub fn with_arguments(name: &str) {
    run(program(name).args(std::env::args_os().skip(1)));
}

/// Runs `NAME-bench`, which takes only a filter.
pub fn with_filter(name: &str) {
    run(program(name).args(filter()));
}

/// Every benchmark gets the same arguments, so there may be some of criterion's.
pub(crate) fn filter() -> Option<String> {
    let arguments: Vec<String> = std::env::args().collect();
    let takes_value = |it: &str| it.starts_with('-') && !it.contains('=') && !FLAGS.contains(&it);
    let mut pairs = arguments.windows(2);
    pairs.find(|it| !takes_value(&it[0]) && !it[1].starts_with('-')).map(|it| it[1].clone())
}
