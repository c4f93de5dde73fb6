//! The limits hold for a program and all that it starts.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::common::assert_has;
use crate::place::{KILLED, Place};

#[test]
fn each_limit_ends_every_process_and_says_so() {
    let place = Place::new();
    // A process that was left would keep standard output open, and the test would wait for it.
    for (options, script, report) in [
        ("--timeout 200ms", "sleep 600 & sleep 600", "Timeout: program ran for longer than 200ms"),
        ("--cpu-limit 0.2", "sleep 600 & while :; do /bin/true; done", "200ms of CPU time"),
        ("--memory-limit 32M", "sleep 600 & head -c 1G /dev/zero | tail", "OutOfMemory"),
        ("--thread-limit 3", "for i in 1 2 3 4; do sleep 600 & done; wait", "more than 3 threads"),
    ] {
        assert_has(&place.shell(options, script).expect(KILLED).stderr, report);
    }
}

#[test]
fn program_within_its_limits_is_left_alone() {
    let options =
        "--timeout 1h --cpu-limit 60 --memory-limit 1G --thread-limit 1 --descriptor-limit 16";
    let outcome = Place::new().shell(options, "sleep 0.1; /bin/true; /bin/true; ulimit -n");
    assert_eq!(outcome.expect(0).stdout, "19\n");
}

#[test]
fn descriptor_limit_holds_for_what_the_supervisor_opens() {
    let script = "exec 3</dev/null; exec 4</dev/null; echo two; exec 5</dev/null; echo three";
    let outcome = Place::new().run("--hardened --descriptor-limit 2", &["bash", "-c", script]);
    assert_has(&outcome.stderr, "Too many open files");
}

#[test]
fn timeout_holds_although_standard_error_is_full() {
    let place = Place::new();
    let mut command = place.command("--timeout 0.2", &["sh", "-c", "exec cat /dev/zero >&2"]);
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
}
