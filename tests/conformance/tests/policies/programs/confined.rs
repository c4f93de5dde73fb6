//! Programs that a domain starts through `allow_confined`, and which stay under its policy.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use common::{crash, eventually, fails_in, hardenings};
use sdrad::{Domain, ErrorKind, Policy, Syscall};
use sdrad_fixtures::process::Scratch;

use super::{SH, by, printed, shell, under, write_script};

/// Has the files `open` and `secret`.
fn files() -> Scratch {
    let scratch = Scratch::new();
    for name in ["open", "secret"] {
        fs::write(scratch.join(name), format!("{name}\n")).unwrap();
    }
    scratch
}

/// Enough for `Command::output`, and for a shell.
fn narrow(scratch: &Scratch) -> Policy {
    let policy = Policy::deny_all().allow_write("/dev/null").allow_read(scratch.join("open"));
    ["pipe2", "socketpair"].map(Syscall::named).into_iter().fold(policy, Policy::allow_syscall)
}

/// The shell reads both files itself, in a child, and in a program that it becomes.
fn reader(scratch: &Scratch) -> String {
    let files = format!("{:?} {:?}", scratch.join("open"), scratch.join("secret"));
    format!(
        "for f in {files}; do read x < $f && echo $x; /bin/cat $f; done
         exec {SH} -c 'for f in {files}; do /bin/cat $f; done; true'"
    )
}

fn exists_and_runs(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|it| !it.contains(") Z "))
}

#[test]
fn policy_holds_for_the_program_and_all_that_it_starts() {
    let scratch = files();
    let (script, policy) = (reader(&scratch), narrow(&scratch).deny_with_errno(libc::EACCES));
    let free = under(policy.clone().allow_exec(SH)).call(|| printed(&mut shell(&script)));
    assert_eq!(free.unwrap(), "open\nopen\nsecret\nsecret\nopen\nsecret\n");

    let policy = policy.allow_confined(SH).allow_confined("/bin/cat");
    for is_hardened in hardenings() {
        let builder = Domain::builder().policy(policy.clone()).hardened(is_hardened);
        let mut domain = builder.build().unwrap();
        for forks in [false, true] {
            let text = domain.call(|| printed(&mut by(forks, shell(&script)))).unwrap();
            assert_eq!(text, "open\nopen\nopen\n");
        }
    }
}

#[test]
fn denial_ends_the_process_and_tells_its_standard_error_the_rule() {
    let scratch = files();
    let mut domain = under(narrow(&scratch).allow_confined("/bin/cat"));
    let secret = scratch.join("secret");
    let run = || {
        let output = Command::new("/bin/cat").env_clear().arg(&secret).output().unwrap();
        (output.status.signal(), output.stdout, String::from_utf8(output.stderr).unwrap())
    };
    let (signal, stdout, stderr) = domain.call(run).unwrap();
    assert_eq!((signal, &stdout[..]), (Some(libc::SIGKILL), &[][..]));
    assert!(stderr.contains(&format!("allow_read({secret:?})")), "{stderr}");

    let error = fails_in(&mut domain, ErrorKind::SyscallDenied, || shell("").status().is_ok());
    assert!(error.to_string().contains("allow_confined("), "{error}");
}

#[test]
fn narrower_policy_holds_for_its_program_alone_whatever_other_rules_say() {
    let scratch = files();
    let inner = narrow(&scratch).deny_with_errno(libc::EACCES);
    let policy = Policy::standard().allow_confined("/").allow_exec("/bin/cat");
    let mut domain = under(policy.allow_confined_to("/bin/cat", inner));
    let (script, secret) = (reader(&scratch), scratch.join("secret"));
    let text = domain.call(|| printed(&mut shell(&script))).unwrap();
    assert_eq!(text, "open\nopen\nsecret\nopen\n");
    let reads = || Command::new("/bin/cat").arg(&secret).output().unwrap().status.success();
    assert!(!domain.call(reads).unwrap());
}

#[test]
fn narrower_policy_adds_no_right() {
    let scratch = files();
    let policy = narrow(&scratch).deny_with_errno(libc::EACCES).allow_confined("/bin/cat");
    let mut domain = under(policy.allow_confined_to(SH, Policy::standard().allow_confined("/")));
    let script = reader(&scratch);
    assert_eq!(domain.call(|| printed(&mut shell(&script))).unwrap(), "open\nopen\nopen\n");
}

#[test]
fn script_runs_with_no_rule_for_its_interpreter() {
    let scratch = files();
    let script = scratch.join("script");
    write_script(&script, "echo $1");
    let mut domain = under(narrow(&scratch).deny_with_errno(libc::EACCES).allow_confined(&script));
    assert_eq!(domain.call(|| printed(Command::new(&script).arg("word"))).unwrap(), "word\n");
}

#[test]
fn all_that_the_program_has_started_ends_with_it_or_with_a_reset() {
    let mut domain = under(Policy::standard().allow_confined("/"));
    for ending in ["exit", "wait"] {
        let start = || {
            let script = format!("sleep 600 & echo $!; {ending}");
            let child = shell(&script).stdout(Stdio::piped()).spawn();
            let mut lines = BufReader::new(child.unwrap().stdout.unwrap()).lines();
            lines.next().unwrap().unwrap().parse::<i32>().unwrap()
        };
        let grandchild = domain.call(start).unwrap();
        if ending == "wait" {
            assert!(exists_and_runs(grandchild));
            crash(&mut domain);
        }
        eventually(|| !exists_and_runs(grandchild));
    }
}

#[test]
fn hardened_or_narrow_program_reaches_neither_the_hosts_memory_nor_its_signals() {
    let host = std::process::id();
    let script =
        format!("kill -0 {host} && echo signal; true < /proc/{host}/environ && echo memory; :");
    assert_eq!(printed(&mut shell(&script)), "signal\nmemory\n");
    for is_hardened in hardenings() {
        let scratch = files();
        let policy =
            if is_hardened { Policy::standard() } else { narrow(&scratch).allow_read("/proc") };
        let policy = policy.deny_with_errno(libc::EACCES).allow_confined(SH);
        let mut domain = Domain::builder().policy(policy).hardened(is_hardened).build().unwrap();
        assert_eq!(domain.call(|| printed(&mut shell(&script))).unwrap(), "");
    }
}

#[test]
fn rule_needs_a_program_or_a_folder_and_a_plain_policy() {
    let check = |policy: Policy| policy.check().unwrap_err().to_string();
    assert!(check(Policy::standard().allow_confined("sh")).contains("PATH is not searched"));
    assert!(check(Policy::standard().allow_confined("/dev/null")).contains("not an executable"));
    assert!(check(Policy::standard().allow_confined_to(SH, Policy::learning())).contains("learn"));
    let missing = Policy::deny_all().allow_read(Path::new("/no/such"));
    assert!(check(Policy::standard().allow_confined_to(SH, missing)).contains("/no/such"));
}

#[test]
fn learning_domain_refuses_to_miss_what_a_program_does() {
    let mut domain = under(Policy::learning().allow_confined(SH));
    let error = fails_in(&mut domain, ErrorKind::Unsupported, || shell("").status().is_ok());
    assert!(error.to_string().contains("sdrad run --learn"), "{error}");
}
