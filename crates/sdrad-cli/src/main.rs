//! Host: the `sdrad` command.

#![deny(unsafe_code)]
// `println!` and `eprintln!` panic when the pipe is closed.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod arch;
mod doctor;
mod policy;
#[cfg_attr(not(target_arch = "x86_64"), path = "scan/absent.rs")]
mod scan;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "`scan` uses most of it"))]
mod text;

use std::process::ExitCode;

use clap::Command;

fn main() -> ExitCode {
    let arguments = Command::new("sdrad")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Checks code, machines and policies for use with sdrad's domains")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([scan::command(), doctor::command(), policy::command()])
        .get_matches();
    match arguments.subcommand() {
        Some(("scan", arguments)) => scan::run(arguments),
        Some(("doctor", _)) => doctor::run(),
        Some(("policy", arguments)) => policy::run(arguments),
        _ => unreachable!("clap requires one of the subcommands above"),
    }
}
