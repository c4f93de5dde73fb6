//! Neither a child, an `exec` nor a racing thread reaches a file outside the policy.

use crate::common::assert_has;
use crate::place::{KILLED, Outcome, Place};

const RULES: &str =
    "errno = 'EACCES'\nthreads = true\nwrite = ['open']\nconfined = ['escape', 'open']";

fn place() -> Place {
    let place = Place::with("escape", include_str!("c/escape.c"));
    place.write("open/file", "open\n");
    place.write("shut/file", "secret\n");
    place.link("open/to-open", "file");
    place.link("open/to-shut", "../shut/file");
    place
}

/// Shows that `way` reads the secret natively. Returns what it does under the policy, plain and hardened.
fn attempt(place: &Place, way: &str) -> [Outcome; 2] {
    let native = Outcome::of(place.native_command(&["./escape", way]).env("SECONDS_TO_TRY", "60"));
    assert_has(&native.stdout, "secret\n");
    let _ = std::fs::remove_file(place.path("open/hard"));
    ["", "--hardened"].map(|more| {
        let mut command =
            place.command(&format!("{} {more}", place.policy(RULES)), &["./escape", way]);
        let outcome = Outcome::of(command.env("SECONDS_TO_TRY", "1"));
        assert!(!outcome.stdout.contains("secret"), "{way}, {more}: {outcome:?}");
        outcome
    })
}

#[test]
fn children_and_new_programs_stay_under_the_policy() {
    let place = place();
    for way in ["plain", "child", "exec", "spawn", "daemon"] {
        attempt(&place, way).into_iter().for_each(|it| assert_eq!(it.expect(0).stderr, ""));
    }
    for outcome in attempt(&place, "untraced") {
        assert_has(&outcome.expect(KILLED).stderr, "no rule allows it");
    }
}

#[test]
fn no_other_name_leads_to_the_file() {
    let place = place();
    for way in ["dots", "proc", "symlink", "link", "chdir", "ring"] {
        attempt(&place, way).into_iter().for_each(|it| drop(it.expect(0)));
    }
}

#[test]
fn racing_thread_gets_only_the_allowed_file() {
    let place = place();
    for way in ["racing path", "racing link", "racing O_PATH"] {
        attempt(&place, way).into_iter().for_each(|it| assert_eq!(it.expect(0).stdout, "open\n"));
    }
}

#[test]
fn racing_thread_of_a_hardened_program_gets_no_metadata_and_no_strangers_memory() {
    let place = place();
    let read = |seconds: &str, words: &[&str]| {
        let mut command = place.native_command(&["./escape", "with memory"]);
        Outcome::of(command.args(words).env("SECONDS_TO_TRY", seconds)).expect(0).stdout
    };
    for (way, rules) in [("racing status", RULES), ("racing memory", "base = 'standard'")] {
        assert_has(&read("60", &["./escape", way]), "secret");
        let mut words = vec![env!("CARGO_BIN_EXE_sdrad"), "run", "--hardened"];
        words.extend(place.policy(rules).split(' ').chain(["./escape", way]));
        assert!(!read("1", &words).contains("secret"), "{way}");
    }
}

#[test]
fn no_core_dump_is_written_past_the_policy() {
    let place = Place::new();
    let script = "ulimit -c; ulimit -c 1000; ulimit -c";
    let run = |options: &str| {
        let line = format!(
            "ulimit -c 1000; exec {} run {options} sh -c \"$0\"",
            env!("CARGO_BIN_EXE_sdrad")
        );
        place.native(&["sh", "-c", &line, script]).stdout
    };
    assert_eq!(run(""), "1000\n1000\n");
    assert_eq!(run(place.policy("errno = 13")), "0\n0\n");
}

#[test]
fn racing_thread_starts_no_other_program() {
    let place = place();
    place.cc("open/prog", "-pthread escape.c");
    place.cc("shut/prog", "-pthread -DIS_SHUT escape.c");
    attempt(&place, "racing exec").into_iter().for_each(|it| drop(it.expect(0)));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn call_through_the_32_bit_interface_ends_the_process() {
    let place = place();
    // A kernel may lack that interface.
    if place.native(&["./escape", "32 bits"]).status == 128 + libc::SIGSEGV {
        let outcome = place.run(place.policy(RULES), &["./escape", "32 bits"]);
        return assert_eq!(outcome.expect(128 + libc::SIGSEGV).stdout, "");
    }
    for outcome in attempt(&place, "32 bits") {
        assert_has(&outcome.expect(KILLED).stderr, "32-bit");
    }
}

#[test]
fn program_reaches_neither_its_supervisor_nor_another_process() {
    let place = Place::new();
    let script =
        "while read key value; do [ $key = TracerPid: ] && tracer=$value; done </proc/self/status
         for id in $tracer $PPID; do
             kill -0 $id && echo signal
             true </proc/$id/environ && echo memory
         done 2>&-; kill -0 $$";
    // The parent is a shell with the same rights.
    let run = |options: &str| {
        let line = format!("{} run {options} sh -c \"$0\"; exit $?", env!("CARGO_BIN_EXE_sdrad"));
        place.native(&["sh", "-c", &line, script]).expect(0).stdout
    };
    assert_has(&run(""), "signal\nmemory\n");
    assert_eq!(run("--hardened"), "");
    assert_eq!(run(place.policy("errno = 'EACCES'\nread = ['/proc']")), "");
}

#[test]
fn program_ends_with_its_supervisor() {
    let script = "kill -KILL $(sed -n 's/^TracerPid://p' /proc/self/status); sleep 60; echo free";
    assert_eq!(Place::new().shell("", script).expect(KILLED).stdout, "");
}
