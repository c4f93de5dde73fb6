//! `sdrad policy check`.

use crate::common::{Folder, Run, assert_has, expect, sdrad};

fn check(status: i32, folder: &Folder, rules: &str) -> Run {
    folder.write("policy.toml", format!("version = 1\n{rules}"));
    expect(status, sdrad().args(["policy", "check"]).arg(folder.path("policy.toml")))
}

#[test]
fn it_says_what_is_allowed_and_what_is_not() {
    let folder = Folder::new();
    folder.write("data/input", "");
    let rules = "read = ['data']\nconnect = ['127.0.0.1:5432']\nerrno = 13\n\
                 [[syscall]]\nname = 'pipe2'\ntests = [{ argument = 1, equals = 0 }]";
    let report = check(0, &folder, rules).stdout;
    let (allowed, denied) = report.split_once("It may not:").unwrap();
    assert_has(allowed, &format!("read {:?} and all below it\n", folder.path("data")));
    assert_has(allowed, "connect to 127.0.0.1:5432\n");
    assert_has(allowed, "call pipe2 if argument 1 is 0\n");
    for part in ["use any other file", "start threads", "start any program", "errno EACCES"] {
        assert_has(denied, part);
    }
    assert!(!report.contains("warning"), "{report}");
}

#[test]
fn it_warns_of_wide_and_idle_rules() {
    let folder = Folder::new();
    folder.link("innocent", "/");
    for (rules, warning) in [
        ("write = ['/']", "changing every file"),
        ("write = ['innocent']", "changing every file"),
        ("read = ['/usr/..']", "reading every file"),
        ("exec = ['/bin/sh']", "runs outside the policy"),
        ("listen = ['[::]:80']", "every network interface"),
        ("syscall = [{ name = 'openat' }]", "any path"),
        ("base = 'standard'\nread = ['clean.c']", "the standard base allows this anyway"),
    ] {
        let report = check(0, &folder, rules).stdout;
        assert_has(report.split_once("\nwarning: ").expect(rules).1, warning);
    }
}

#[test]
fn a_bad_policy_ends_with_status_2_and_the_cure() {
    let folder = Folder::new();
    for (rules, cure) in [
        (
            "raed = ['/']",
            "line 2: unknown key `raed`\n  2 | raed = ['/']\n  help: did you mean `read`?",
        ),
        ("read = ['missing']", "`lookup` in a policy file"),
        ("syscall = [{ name = 'ptrace' }]", "no rule can allow `ptrace`"),
    ] {
        let run = check(2, &folder, rules);
        assert_has(&run.stderr, "policy.toml: ");
        assert_has(&run.stderr, cure);
        assert_eq!(run.stdout, "");
    }
    let run = expect(2, sdrad().args(["policy", "check"]).arg(folder.path("none.toml")));
    assert_has(&run.stderr, "cannot read it");
}

#[test]
fn a_name_cannot_steer_the_terminal_or_forge_a_line() {
    let folder = Folder::new();
    for (status, key) in [(0, "lookup"), (2, "read"), (2, "connect")] {
        let run = check(status, &folder, &format!("{key} = [\"\\u001b[2J\u{202e}\\nforged\"]"));
        let text = run.stdout + &run.stderr;
        assert_has(&text, "forged");
        assert!(!text.contains(['\x1b', '\u{202e}']) && !text.contains("\nforged"), "{text:?}");
    }
}

#[test]
#[ignore = "needs a CPU without protection keys: tests/qemu/guest --no-pku"]
fn it_needs_no_protection_keys() {
    assert_has(&check(0, &Folder::new(), "read = ['clean.c']").stdout, "clean.c");
}
