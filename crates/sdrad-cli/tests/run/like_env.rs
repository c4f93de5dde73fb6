//! A program sees what it would under `env`, and so does its parent.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use crate::common::{assert_has, expect, sdrad};
use crate::place::{Outcome, Place, WAYS};

const SDRAD: &str = env!("CARGO_BIN_EXE_sdrad");

fn process() -> Place {
    Place::with("process", include_str!("c/process.c"))
}

#[test]
fn arguments_environment_streams_and_status_pass_through() {
    let place = Place::new();
    let script = r#"printf '[%s]' "$0" "$@"; env; cat; echo error >&2; exit 7"#;
    let finish = |mut command: Command| {
        command.arg(OsStr::from_bytes(b"caf\xe9")).env("ODD", OsStr::from_bytes(b"\xff=\n"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(b"input").unwrap();
        child.wait_with_output().unwrap()
    };
    let words = ["sh", "-c", script, "name", "", "--help", "--", "a b"];
    let native = finish(place.native_command(&words));
    assert!(native.stdout.starts_with(b"[name][][--help][--][a b][caf\xe9]"), "{native:?}");
    assert_eq!(native.status.code(), Some(7));
    for options in WAYS {
        assert_eq!(finish(place.command(options, &words)), native);
    }
    assert_eq!(
        expect(0, sdrad().args(["run", "echo", "--hardened", "-x"])).stdout,
        "--hardened -x\n"
    );
}

#[test]
fn scripts_and_static_and_fixed_programs_run() {
    let place = Place::new();
    place.write(
        "hello.c",
        r#"int puts(const char *); int main(void) { return puts("hello") < 0; }"#,
    );
    place.cc("static", "-static hello.c");
    place.cc("fixed", "-no-pie hello.c");
    place.executable("script", "#!/usr/bin/env sh\n[ $0 = ./script ] && echo hello");
    place.executable("bare", "echo hello");
    for program in ["./static", "./fixed", "./script", "./bare"] {
        assert_eq!(place.same_as_natively("", &[program]).expect(0).stdout, "hello\n");
    }
}

#[test]
fn descriptors_signals_and_relatives_are_inherited_as_they_were() {
    let place = process();
    let state = |mut command: Command| {
        // SAFETY: the child makes only system calls.
        unsafe {
            command.pre_exec(|| {
                let mut blocked = std::mem::zeroed();
                libc::sigaddset(&mut blocked, libc::SIGUSR1);
                libc::sigprocmask(libc::SIG_BLOCK, &blocked, std::ptr::null_mut());
                libc::signal(libc::SIGCHLD, libc::SIG_IGN);
                libc::dup2(1, 9);
                (0..3).for_each(|fd| _ = libc::close(fd));
                Ok(())
            });
        }
        Outcome::of(&mut command).expect(0);
        place.read("state")
    };
    let native = state(place.native_command(&["./process", "state"]));
    assert!(native.starts_with("open 9\n") && native.contains("blocked 10\n"), "{native}");
    for options in WAYS {
        assert_eq!(state(place.command(options, &["./process", "state"])), native);
    }
}

#[test]
fn calls_that_the_supervisor_makes_have_their_native_results() {
    let place = process();
    let run = |case| place.same_as_natively("rm -rf made fifo socket", &["./process", case]);
    let files = run("files").expect(0).stdout;
    assert_has(&files, "descriptor 0, flags 1, mode 100640\n");
    assert_has(&files, "forbidden: EACCES\n");
    assert_eq!(run("waits").expect(0).stdout, "interrupted: EINTR\nwrite: ok\nrestarted: ok\n");
    assert_has(&run("sockets").expect(128 + libc::SIGPIPE).stdout, "which reads 0\n");
    assert!(run("names").expect(0).stdout.lines().all(|it| it.ends_with(": ok")));
    assert_has(&run("limits").expect(0).stdout, "create: EMFILE\nsize 4, created 0\n");
}

#[test]
fn child_runs_although_its_parent_was_killed_within_the_fork() {
    process().run("--timeout 5m", &["./process", "orphans"]).expect(0);
}

#[test]
fn reaper_of_orphans_does_not_get_the_supervisor() {
    let place = process();
    place.native(&["./process", "reaper", SDRAD, "run", "./process", "state"]).expect(0);
    assert_has(&place.read("state"), "children -1\n");
}

#[test]
fn program_that_gives_up_root_keeps_none_of_its_rights() {
    let place = process();
    let run = |words: &[&str]| {
        Outcome::of(
            Command::new("env").args(words).args(["./process", "drop"]).current_dir(place.root()),
        )
    };
    let native = run(&[]);
    // Any other user cannot change, and the two runs must still agree.
    let is_root = native.stdout.starts_with("setuid: ok");
    assert_eq!(native.stdout.matches("EACCES").count(), if is_root { 3 } else { 0 }, "{native:?}");
    assert_eq!(run(&[SDRAD, "run", "--hardened"]), native);
}

mod slow_in_a_guest {
    use super::*;

    #[test]
    fn it_refuses_to_be_process_1() {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--pid", "--fork", SDRAD, "run", "true"]);
        assert_has(&expect(125, &mut command).stderr, "docker run --init");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn signal_interrupts_no_call_that_it_would_not_natively() {
    let outcome = process().same_as_natively("", &["./process", "storm"]).expect(0);
    assert_eq!(outcome.stdout, "failures 0\npipe: ok\npast SIGCHLD: ok\n");
}

#[test]
fn terminal_and_job_control_work() {
    let place = process();
    let script = "test -t 0 && echo ready >/dev/tty; read line </dev/tty; echo ready; read line";
    for options in WAYS {
        let mut words = vec!["./process", "terminal", SDRAD, "run"];
        words.extend(options.split_whitespace().chain(["sh", "-c", script]));
        assert_eq!(place.native(&words).expect(0).stdout, "ready\nready\nready\n102\n");
    }
}

#[test]
fn signal_to_the_command_is_a_signal_to_the_program() {
    let place = Place::new();
    for options in WAYS {
        let script = "trap 'echo caught; trap - TERM; kill $$' TERM; echo $$; read line";
        let mut command = place.command(options, &["sh", "-c", script]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), child.id().to_string());
        // SAFETY: it takes no pointer.
        unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
        drop(child.stdin.take());
        assert_eq!(lines.next().unwrap(), "caught");
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    }
}

#[test]
fn daemon_outlives_the_program_and_holds_none_of_its_streams() {
    let place = Place::new();
    place.native(&["mkfifo", "go", "done"]).expect(0);
    for options in WAYS {
        place.shell(options, "(read line <go; echo $line >done) >&- 2>&- &").expect(0);
        place.write("go", "alive\n");
        let mut text = String::new();
        std::fs::File::open(place.path("done")).unwrap().read_to_string(&mut text).unwrap();
        assert_eq!(text, "alive\n");
    }
}

#[test]
fn its_own_failures_are_125_to_127() {
    let place = Place::new();
    for options in WAYS {
        assert_has(&place.run(options, &["missing"]).expect(127).stderr, "cannot run missing");
        assert_has(&place.run(options, &["./clean.c"]).expect(126).stderr, "Permission denied");
    }
    assert!(!place.path("learned.toml").exists());
    for (options, cause) in [
        ("--policy missing.toml", "missing.toml"),
        (place.policy("reed = []"), "did you mean `read`"),
        ("--learn no/such.toml", "cannot write no/such.toml"),
        ("--timeout soon", "--timeout"),
        ("--timeout 0", "leave the option out"),
        ("--memory-limit lots", "64K"),
        ("--policy a --learn b", "cannot be used with"),
        ("--odd", "--odd"),
    ] {
        assert_has(&place.run(options, &["touch", "ran"]).expect(125).stderr, cause);
    }
    assert_has(&place.run("", &[]).expect(125).stderr, "PROGRAM");
    assert!(!place.path("ran").exists());
}

#[test]
fn it_refuses_to_start_what_it_cannot_confine() {
    let place = Place::new();
    let nested = place.run("", &[SDRAD, "run", "touch", "ran"]).expect(125);
    assert_has(&nested.stderr, "cannot be confined");
    assert_has(&nested.stderr, "another `sdrad run`");
    let options = format!("--hardened {}", place.policy("base = 'standard'\nio_uring = true"));
    assert_has(&place.run(&options, &["touch", "ran"]).expect(125).stderr, "io_uring");
    assert!(!place.path("ran").exists());
}

#[test]
fn it_describes_itself_to_shells_and_to_man() {
    let manual = expect(0, sdrad().arg("manual")).stdout;
    for part in [".TH sdrad 1", ".SH \"SDRAD RUN\"", r"\-\-learn", ".SH \"SDRAD POLICY CHECK\""] {
        assert_has(&manual, part);
    }
    let script = expect(0, sdrad().args(["completions", "bash"])).stdout;
    let ask = "COMP_WORDS=(sdrad run --har) COMP_CWORD=2; _sdrad sdrad --har run; echo $COMPREPLY";
    let completed = Place::new().native(&["bash", "-c", &format!("{script}\n{ask}")]);
    assert_eq!(completed.expect(0).stdout, "--hardened\n");
}
