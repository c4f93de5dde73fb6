//! Host: `sdrad run` confines its own process, and then becomes the program.

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};
use sdrad::{Builder, Domain, Policy};

use crate::text::printable;

/// As for `env`.
const FAILED: i32 = 125;
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

pub fn command() -> Command {
    let option = |name: &'static str, value: &'static str, help: &'static str| {
        Arg::new(name).long(name).value_name(value).help(help)
    };
    let file = |name, help| option(name, "FILE", help).value_parser(value_parser!(PathBuf));
    let time = |name, help| option(name, "TIME", help).value_parser(duration);
    let count = |name, help| option(name, "COUNT", help).value_parser(value_parser!(usize));
    let program = Arg::new("PROGRAM")
        .required(true)
        .num_args(1..)
        .trailing_var_arg(true)
        .value_parser(value_parser!(OsString))
        .value_hint(ValueHint::CommandWithArguments);
    Command::new("run")
        .about("Runs a program, and all that it starts, under a policy")
        .args([
            file("policy", "What it may do. Without one it may use files and the network, and start programs"),
            file("learn", "Writes the least policy that allows what this run does").conflicts_with("policy"),
            Arg::new("hardened").long("hardened").action(ArgAction::SetTrue).help(
                "Keeps it from other processes, devices and io_uring under any policy",
            ),
            time("timeout", "Ends it after this long, such as 30s or 1.5"),
            time("cpu-limit", "Ends it once its processes have used this much CPU time"),
            option("memory-limit", "SIZE", "Ends it once its processes hold this much memory, such as 512M")
                .value_parser(size),
            count("thread-limit", "Ends it when it has more further threads and processes than this"),
            count("descriptor-limit", "Lets each process open this many descriptors, besides 0 to 2"),
            program.help("The program, which is looked up in PATH, and its arguments"),
        ])
        .after_help(
            "The exit status is the program's. A process that breaks the policy or a limit is killed, which a \
             shell shows as 137. It is 125 if sdrad fails, 126 if the program cannot run, and 127 if it is missing.",
        )
}

/// A plain number means seconds.
fn duration(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    }
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    bytes.map(|it| it as usize).map_err(|error| format!("{error}; write it like 4096, 64K or 2G"))
}

/// Returns only if the program has not started, with the exit status.
pub fn run(words: impl Iterator<Item = OsString>) -> i32 {
    let arguments = match command().bin_name("sdrad run").try_get_matches_from(words) {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { FAILED } else { 0 };
        }
    };
    let Err((status, text)) =
        confine(&arguments).map_err(|text| (FAILED, text)).and_then(|()| start(&arguments));
    let _ = writeln!(io::stderr(), "sdrad: {text}");
    status
}

fn confine(arguments: &ArgMatches) -> Result<(), String> {
    let is_hardened = arguments.get_flag("hardened");
    let learned = arguments.get_one::<PathBuf>("learn").cloned();
    let policy = match (arguments.get_one::<PathBuf>("policy"), &learned) {
        (Some(file), _) => {
            let policy = Policy::from_file(file).map_err(|error| error.to_string())?;
            policy.check().map(|()| policy).map_err(|error| format!("{}: {error}", shown(file)))?
        }
        (_, Some(file)) => check_writable(file).map(|()| Policy::learning().allow_confined("/"))?,
        _ if is_hardened => Policy::standard().allow_confined("/"),
        _ => Policy::standard().allow_confined("/").allow_devices().allow_io_uring(),
    };
    let builder =
        with_limits(Domain::builder().policy(policy.clone()).hardened(is_hardened), arguments);
    let at_end = move || learned.as_deref().map_or(Ok(()), |file| write_learned(&policy, file));
    sdrad::__cli::confine(builder, at_end).map_err(|error| error.to_string())
}

fn with_limits(mut builder: Builder, arguments: &ArgMatches) -> Builder {
    macro_rules! set {
        ($($name:literal: $method:ident),*) => {$(
            if let Some(value) = arguments.get_one($name) {
                builder = builder.$method(*value);
            }
        )*};
    }
    set!("timeout": timeout, "cpu-limit": cpu_limit, "memory-limit": memory_limit);
    set!("thread-limit": thread_limit, "descriptor-limit": descriptor_limit);
    builder
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// Leaves the file as it is, so that a run which never starts loses nothing.
fn check_writable(file: &Path) -> Result<(), String> {
    let result = match File::create_new(file) {
        Ok(_) => fs::remove_file(file),
        Err(_) => File::options().append(true).create(true).open(file).map(drop),
    };
    result.map_err(|error| format!("cannot write {}: {error}", shown(file)))
}

fn write_learned(policy: &Policy, file: &Path) -> Result<(), String> {
    let text = policy.learned().to_toml().map_err(|error| error.to_string());
    text.and_then(|text| fs::write(file, text).map_err(|error| error.to_string()))
        .map_err(|reason| format!("cannot write {}: {reason}", shown(file)))
}

fn start(arguments: &ArgMatches) -> Result<Infallible, (i32, String)> {
    let words = arguments.get_many::<OsString>("PROGRAM").into_iter().flatten();
    let words: Vec<_> = words.filter_map(|word| CString::new(word.as_bytes()).ok()).collect();
    nix::unistd::execvp(&words[0], &words).map_err(|errno| {
        let status = if errno == nix::Error::ENOENT { NOT_FOUND } else { CANNOT_RUN };
        (status, format!("cannot run {}: {}", printable(&words[0].to_string_lossy()), errno.desc()))
    })
}
