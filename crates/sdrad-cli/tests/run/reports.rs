//! A crash prints a report, and the status stays the program's.

use crate::common::assert_has;
use crate::place::{Place, WAYS};

const SEGV: i32 = 128 + libc::SIGSEGV;

fn crash() -> Place {
    Place::with("crash", include_str!("c/crash.c"))
}

#[test]
fn report_has_the_backtrace_and_the_last_words_in_each_kind_of_program() {
    let place = crash();
    place.cc("static", "-g -static -pthread crash.c");
    place.cc("fixed", "-g -no-pie -pthread crash.c");
    for (options, program) in WAYS.into_iter().zip(["./crash", "./static", "./fixed"]) {
        let report = place.run(options, &[program]).expect(SEGV).stderr;
        for part in ["AccessViolation", "null pointer", "said: the record is torn"] {
            assert_has(&report, part);
        }
        for part in ["0: faulty_write (", "crash.c:11", "1: main ("] {
            assert_has(&report, part);
        }
    }
}

#[test]
fn report_names_the_kind_of_crash() {
    let place = crash();
    for (way, status, parts) in [
        ("assert", 128 + libc::SIGABRT, ["Abort: ", "Assertion `strcmp"]),
        ("overflow", SEGV, ["StackOverflow: ", "1: recurse ("]),
        ("thread", SEGV, ["AccessViolation: ", "0: faulty_write ("]),
    ] {
        let stderr = place.run("", &["./crash", way]).expect(status).stderr;
        parts.into_iter().for_each(|it| assert_has(stderr.split_once("sdrad: ").unwrap().1, it));
    }
}

#[test]
fn crash_of_a_child_is_reported_and_its_parent_goes_on() {
    let outcome = crash().shell("", "./crash 2>/dev/null; echo $?").expect(0);
    assert_eq!(outcome.stdout, format!("{SEGV}\n"));
    assert_has(&outcome.stderr, "sdrad: crash (process ");
}

#[test]
fn fault_that_the_program_handles_is_no_crash() {
    let outcome = crash().same_as_natively("", &["./crash", "handled"]).expect(libc::SIGSEGV);
    assert_eq!(outcome.stderr, "the record is torn\n");
}
