//! Host: the `sdrad` command.

// Rust's own start would ignore SIGPIPE and reopen closed streams, which `run` must pass on as they were.
#![cfg_attr(not(test), no_main)]
#![deny(unsafe_code)]
// `println!` and `eprintln!` panic when the pipe is closed.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod arch;
mod doctor;
mod manual;
mod policy;
mod run;
#[cfg_attr(not(target_arch = "x86_64"), path = "scan/absent.rs")]
mod scan;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "`scan` uses most of it"))]
mod text;

use std::env;
use std::ffi::c_int;
use std::process::{self, ExitCode};

use clap::Command;

fn command() -> Command {
    Command::new("sdrad")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Runs programs under a policy, and checks code, machines and policies for sdrad's domains")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([run::command(), scan::command(), doctor::command(), policy::command()])
        .subcommands(manual::commands())
}

#[allow(unsafe_code)]
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code, reason = "the test harness has its own"))]
extern "C" fn main() -> c_int {
    if env::args_os().nth(1).is_some_and(|it| it == "run") {
        process::exit(run::run(env::args_os().skip(1)));
    }
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    let arguments = command().get_matches();
    let code = match arguments.subcommand() {
        Some(("scan", arguments)) => scan::run(arguments),
        Some(("doctor", _)) => doctor::run(),
        Some(("policy", arguments)) => policy::run(arguments),
        Some((_, arguments)) => manual::run(command(), arguments),
        None => unreachable!("clap requires a subcommand"),
    };
    // Unlike a return, it flushes standard output.
    process::exit((0..=u8::MAX).find(|it| ExitCode::from(*it) == code).unwrap_or(1).into())
}
