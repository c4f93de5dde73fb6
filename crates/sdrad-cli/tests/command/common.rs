//! Builds fixtures, and runs the command on them.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

/// How many sites `sites.S` has.
pub const SITES: usize = 6;

/// A temporary folder that holds the fixtures' sources.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new() -> Folder {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let path = std::env::temp_dir().join(format!("sdrad-cli-{}-{number}", std::process::id()));
        fs::create_dir(&path).unwrap();
        let folder = Folder(path.canonicalize().unwrap());
        folder.write("sites.S", include_str!("c/sites.S"));
        folder.write("target.c", include_str!("c/target.c"));
        folder.write("clean.c", "int clean(void) { return 1; }");
        folder
    }

    /// Also makes the folder above it.
    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    /// Returns the bytes of what it built.
    pub fn cc(&self, output: &str, arguments: &str) -> Vec<u8> {
        let mut cc = Command::new("cc");
        cc.current_dir(&self.0).args(["-Wall", "-Wextra", "-Werror", "-Wl,--no-as-needed", "-o"]);
        assert!(
            cc.arg(self.path(output))
                .args(arguments.split_whitespace())
                .status()
                .unwrap()
                .success()
        );
        fs::read(self.path(output)).unwrap()
    }

    /// A library with [`SITES`] sites, which needs no other unless `more` says so.
    pub fn library(&self, output: &str, more: &str) -> Vec<u8> {
        self.cc(output, &format!("-shared -nostdlib sites.S {more}"))
    }

    pub fn scan(&self, arguments: &str) -> Command {
        let mut command = sdrad();
        command.current_dir(&self.0).arg("scan").args(arguments.split_whitespace());
        command
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// It runs with no capabilities, so that permissions bind it even if the tests run as root.
pub fn sdrad() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sdrad"));
    command.env_remove("LD_LIBRARY_PATH").env_remove("SDRAD_BACKEND");
    without_capabilities(&mut command);
    command
}

pub fn without_capabilities(command: &mut Command) {
    // SAFETY: the child makes only system calls. They fail for a user who has nothing to drop.
    unsafe {
        command.pre_exec(|| {
            for capability in 0..64_u64 {
                libc::prctl(libc::PR_CAPBSET_DROP, capability);
            }
            Ok(())
        });
    }
}

#[derive(Debug)]
pub struct Run {
    pub stdout: String,
    pub stderr: String,
}

/// Runs `command`, which must end with `status`.
#[track_caller]
pub fn expect(status: i32, command: &mut Command) -> Run {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let run = Run { stdout: text(output.stdout), stderr: text(output.stderr) };
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{}{}", run.stderr, run.stdout);
    run
}

impl Run {
    pub fn sites(&self) -> Vec<Value> {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// The files that have sites, in order. One that is scanned twice in a row fails this.
    pub fn files(&self) -> Vec<String> {
        let sites = self.sites();
        let files = sites.chunk_by(|one, next| one["file"] == next["file"]).map(|sites| {
            assert!(sites.is_sorted_by(|one, next| number(one, "offset") < number(next, "offset")));
            text(&sites[0], "file").to_owned()
        });
        files.collect()
    }
}

pub fn text<'a>(site: &'a Value, field: &str) -> &'a str {
    site[field].as_str().unwrap()
}

pub fn number(site: &Value, field: &str) -> u64 {
    site[field].as_u64().unwrap()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// The same file, marked as being for AArch64.
pub fn foreign(elf: &[u8]) -> Vec<u8> {
    [&elf[..18], &[183, 0], &elf[20..]].concat()
}
