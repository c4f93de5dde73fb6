//! Host: `sdrad run` confines its own process, and then becomes the program.

use std::convert::Infallible;
use std::error::Error;
use std::ffi::{CString, OsString};
use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};
use sdrad::{Builder, Domain, Policy};
use tempfile::NamedTempFile;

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
                "Keeps it from other processes, and refuses a policy that allows devices or io_uring",
            ),
            time("timeout", "Ends it after this long, such as 30s or 1.5"),
            time("cpu-limit", "Ends it once its processes have used this much CPU time"),
            option("memory-limit", "SIZE", "Ends it once its processes hold this much memory, such as 512M")
                .value_parser(size),
            count("thread-limit", "Ends it when it has more threads and processes than this, besides the first"),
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
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string())?,
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string())?,
    };
    if time.is_zero() { Err("for no limit, leave the option out".into()) } else { Ok(time) }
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
    let learned =
        arguments.get_one::<PathBuf>("learn").map(|it| place_for_policy(it)).transpose()?;
    let policy = match (arguments.get_one::<PathBuf>("policy"), &learned) {
        (Some(file), _) => {
            let policy = Policy::from_file(file).map_err(|error| error.to_string())?;
            policy.check().map(|()| policy).map_err(|error| format!("{}: {error}", shown(file)))?
        }
        (_, Some(_)) => Policy::learning().allow_confined("/"),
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

/// Tries the file before the run, and leaves it as it is. Returns its real path.
fn place_for_policy(file: &Path) -> Result<PathBuf, String> {
    let failed = |reason: &dyn Display| format!("cannot write {}: {reason}", shown(file));
    let real = match fs::metadata(file) {
        Ok(found) if !found.is_file() => return Err(failed(&"it is not a regular file")),
        Ok(found) if found.len() > 0 && Policy::from_file(file).is_err() => {
            return Err(failed(
                &"it holds something other than a policy; name another file, or remove it",
            ));
        }
        Ok(_) => File::options().append(true).open(file).and_then(|_| fs::canonicalize(file)),
        Err(_) => std::path::absolute(file),
    };
    let real = real.map_err(|error| failed(&error))?;
    draft_beside(&real).map_err(|error| failed(&error))?;
    Ok(real)
}

/// It has the mode of `file`, if that exists.
fn draft_beside(file: &Path) -> io::Result<NamedTempFile> {
    let mode = fs::metadata(file).map_or(Permissions::from_mode(0o666), |it| it.permissions());
    tempfile::Builder::new().permissions(mode).tempfile_in(file.parent().unwrap_or(file))
}

/// The old file stays unless the new one is whole.
fn write_learned(policy: &Policy, file: &Path) -> Result<(), String> {
    let write = || -> Result<(), Box<dyn Error>> {
        let (text, mut draft) = (policy.learned().to_toml()?, draft_beside(file)?);
        draft.write_all(text.as_bytes())?;
        Ok(draft.persist(file).map(drop)?)
    };
    write().map_err(|reason| format!("cannot write {}: {reason}", shown(file)))
}

fn start(arguments: &ArgMatches) -> Result<Infallible, (i32, String)> {
    let words = arguments.get_many::<OsString>("PROGRAM").into_iter().flatten();
    let words: Vec<_> = words.filter_map(|word| CString::new(word.as_bytes()).ok()).collect();
    nix::unistd::execvp(&words[0], &words).map_err(|errno| {
        let status = if errno == nix::Error::ENOENT { NOT_FOUND } else { CANNOT_RUN };
        (status, format!("cannot run {}: {}", printable(&words[0].to_string_lossy()), errno.desc()))
    })
}
