//! Host: takes the place of `sdrad scan` on a CPU whose code needs none.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Arg, ArgMatches, Command};

pub fn command() -> Command {
    let anything = Arg::new("arguments").num_args(0..).allow_hyphen_values(true).hide(true);
    Command::new("scan").about("Scans x86-64 code, on an x86-64 machine only").arg(anything)
}

pub fn run(_: &ArgMatches) -> ExitCode {
    let _ = writeln!(
        io::stderr(),
        "sdrad: only x86-64 code has instructions that could lift a domain's protection\n\
         help: nothing needs a scan here; scan x86-64 files on an x86-64 machine"
    );
    ExitCode::from(2)
}
