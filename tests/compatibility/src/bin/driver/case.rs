//! One case, and how to run one side of it in a jail.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt, fs};

use sdrad_compatibility::{CRASH_LINE, FAILURE_PREFIX};

use crate::Result;

/// Where the jail shows the suite's folder.
const SUITE: &str = "/tmp/suite";

/// A way to run a case, other than natively.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Pku,
    Process,
    /// Under `sdrad run`.
    Run,
    Hardened,
    /// The same, under the policy that a first run has learned.
    Learned,
}

impl Side {
    pub const ALL: [Side; 5] = [Side::Pku, Side::Process, Side::Run, Side::Hardened, Side::Learned];
    pub const DOMAINS: [Side; 2] = [Side::Pku, Side::Process];
    pub const COMMANDS: [Side; 3] = [Side::Run, Side::Hardened, Side::Learned];

    pub fn is_available(self) -> bool {
        self != Side::Pku
            || fs::read_to_string("/proc/cpuinfo").is_ok_and(|it| it.contains(" ospke"))
    }

    /// A shell's script that runs its arguments under the command.
    fn script(self) -> Option<String> {
        let run = format!("{SUITE}/sdrad run");
        match self {
            Side::Pku | Side::Process => None,
            Side::Run => Some(format!(r#"exec {run} "$@""#)),
            Side::Hardened => Some(format!(r#"exec {run} --hardened "$@""#)),
            Side::Learned => Some(format!(
                r#"{run} --learn /dev/shm/policy "$@" && ({run} --policy /dev/shm/policy "$@"; exit)"#
            )),
        }
    }
}

/// For a domain, it is the value of `SDRAD_BACKEND`.
impl fmt::Display for Side {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(["pku", "process", "run", "hardened", "learned"][*self as usize])
    }
}

/// Why a case is not compared.
#[derive(Clone, PartialEq)]
pub enum Exclusion {
    /// It belongs to the other suite of POSIX cases.
    OtherSuite,
    /// With the output of the case, or of the compiler.
    FailsNatively(String),
}

pub struct Case {
    pub name: String,
    pub launch: std::result::Result<Launch, Exclusion>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    /// `main` runs once, and only its status counts.
    Main,
    /// `entry` runs before and after a crash, and must print what it does natively.
    Entry,
}

/// Paths are relative to the suite's folder.
pub struct Launch {
    pub protocol: Protocol,
    /// The folder of `native` and `host`.
    pub launchers: String,
    /// What to load with `dlopen`. `None` means that the case is linked into the launchers.
    pub object: Option<String>,
    pub policy: Option<String>,
    pub environment: Vec<(String, String)>,
}

/// What one process did.
pub struct Run {
    status: i32,
    stdout: String,
    stderr: String,
    pub time: Duration,
}

impl Run {
    pub fn succeeded(&self) -> bool {
        self.status == 0
    }

    pub fn transcript(&self) -> String {
        format!("status {} after {:.1?}\n{}{}\n", self.status, self.time, self.stdout, self.stderr)
    }

    /// Says in one line how this run falls short of the native run, if it does.
    pub fn difference(&self, native: &Run, protocol: Protocol) -> Option<String> {
        let last_words = self.stdout.lines().chain(self.stderr.lines());
        let mut last_words = last_words.map(str::trim).filter(|line| !line.is_empty());
        match self.status {
            0 if protocol == Protocol::Main => None,
            0 => {
                // What lies between the two may also have a runtime's report of the crash.
                let is_same = self.stdout.split_once(CRASH_LINE).is_some_and(|(before, after)| {
                    before.starts_with(&native.stdout) && after == native.stdout
                });
                (!is_same).then(|| "its output differs".to_owned())
            }
            124 => Some("it hangs".to_owned()),
            status => {
                Some(match self.stderr.lines().find_map(|it| it.strip_prefix(FAILURE_PREFIX)) {
                    Some(error) => error.to_owned(),
                    None => {
                        format!("status {status}: {}", last_words.next_back().unwrap_or_default())
                    }
                })
            }
        }
    }
}

pub struct Jail {
    program: PathBuf,
    folder: PathBuf,
}

impl Jail {
    pub fn new(folder: PathBuf) -> Result<Jail> {
        Ok(Jail { program: env::current_exe()?.with_file_name("compatibility-jail"), folder })
    }

    /// Runs a case on `side`, or natively if that is `None`.
    pub fn run(&self, launch: &Launch, side: Option<Side>, limit: Duration) -> Result<Run> {
        let inside = |path: &String| format!("{SUITE}/{path}");
        let mut command = Command::new(&self.program);
        command.arg(&self.folder).arg(limit.as_secs().to_string());
        if let Some(script) = side.and_then(Side::script) {
            command.args(["/bin/sh", "-c", &script, "sh"]);
        }
        let side = side.filter(|it| Side::DOMAINS.contains(it));
        command.arg(inside(&launch.launchers) + side.map_or("/native", |_| "/host"));
        command.arg(if launch.protocol == Protocol::Main { "main" } else { "entry" });
        command.arg(launch.object.as_ref().map(inside).unwrap_or_default());

        // Some CPUs need these for OpenBLAS to choose kernels that work.
        let kept = ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"];
        command.env_clear().envs(kept.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.env("PATH", "/usr/bin:/bin").envs(launch.environment.iter().cloned());
        if let Some(side) = side {
            command.env("SDRAD_BACKEND", side.to_string());
            command.args(launch.policy.as_ref().map(inside));
        }

        let start = Instant::now();
        let output = command.stdin(Stdio::null()).output()?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        match output.status.code() {
            Some(125) if stderr.starts_with("jail: ") => Err(stderr.into()),
            Some(status) => Ok(Run { status, stdout, stderr, time: start.elapsed() }),
            None => Err(format!("the jail ended with {}", output.status).into()),
        }
    }
}
