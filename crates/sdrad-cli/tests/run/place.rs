//! A folder to run programs in, and the ways of running them.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, ops};

use crate::common::{Folder, sdrad, without_capabilities};

/// The status of a process that has broken its policy or a limit, as a shell shows it.
pub const KILLED: i32 = 128 + libc::SIGKILL;

/// Options that lead the three ways: no call waits for the supervisor, each is made by it, and each is recorded too.
pub const WAYS: [&str; 3] = ["", "--hardened", "--learn learned.toml"];

pub struct Place(Folder);

impl ops::Deref for Place {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.0
    }
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    /// As a shell shows it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Outcome {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let status = output.status.code().or(output.status.signal().map(|it| 128 + it)).unwrap();
        Outcome { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn expect(self, status: i32) -> Outcome {
        assert_eq!(self.status, status, "{}{}", self.stderr, self.stdout);
        self
    }
}

impl Place {
    pub fn new() -> Place {
        Place(Folder::new())
    }

    /// It has the program `name`, which is built from `source`.
    pub fn with(name: &str, source: &str) -> Place {
        let place = Place::new();
        place.write(&format!("{name}.c"), source);
        place.cc(name, &format!("-g -pthread {name}.c"));
        place
    }

    pub fn root(&self) -> &Path {
        &self.0.0
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn executable(&self, name: &str, text: &str) {
        self.write(&format!("{name}.text"), text);
        // A child that another test forks meanwhile would keep a file of this process's open for writing.
        self.native(&["install", &format!("{name}.text"), name]).expect(0);
    }

    /// Writes `policy.toml`, and gives the option that names it.
    pub fn policy(&self, rules: &str) -> &'static str {
        self.write("policy.toml", format!("version = 1\n{rules}"));
        "--policy policy.toml"
    }

    fn settle(&self, mut command: Command, words: &[&str]) -> Command {
        command.args(words).current_dir(self.root()).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.root());
        // Without this, bash looks the user up.
        command.env("SHELL", "/bin/sh");
        command
    }

    pub fn command(&self, options: &str, words: &[&str]) -> Command {
        let mut command = sdrad();
        command.arg("run").args(options.split_whitespace()).arg("--");
        self.settle(command, words)
    }

    pub fn native_command(&self, words: &[&str]) -> Command {
        let mut command = Command::new("/usr/bin/env");
        without_capabilities(&mut command);
        self.settle(command, words)
    }

    pub fn run(&self, options: &str, words: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(options, words))
    }

    pub fn shell(&self, options: &str, script: &str) -> Outcome {
        self.run(options, &["sh", "-c", script])
    }

    pub fn native(&self, words: &[&str]) -> Outcome {
        Outcome::of(&mut self.native_command(words))
    }

    /// Checks that each way, and the policy that the last has learned, gives what `env` does. `before` is a
    /// script that runs natively before each.
    #[track_caller]
    pub fn same_as_natively(&self, before: &str, words: &[&str]) -> Outcome {
        let prepare = || self.native(&["sh", "-ec", before]).expect(0);
        prepare();
        let native = self.native(words);
        for options in WAYS.into_iter().chain(["--policy learned.toml"]) {
            prepare();
            assert_eq!(self.run(options, words), native, "with {options:?}");
        }
        native
    }
}
