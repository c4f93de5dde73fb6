//! Domains work in a shared library, whatever program loads it. `c/host.c` and `src/lib.rs` define the steps.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{env, fs};

const LOADER: &str = match cfg!(target_arch = "x86_64") {
    true => "/lib64/ld-linux-x86-64.so.2",
    false => "/lib/ld-linux-aarch64.so.1",
};
const HOSTS: [&[&str]; 3] = [&["./host"], &["./fixed-host"], &[LOADER, "./host"]];

/// Runs `steps` in each host. `PLUGIN`, `COPY` and `THIRD` stand for three files of the plug-in.
fn in_each_host(steps: &str) -> Vec<(String, ExitStatus)> {
    let (folder, built) = (tempfile::tempdir().unwrap(), Path::new(env!("OUT_DIR")));
    let place = |name: &str| folder.path().join(name);
    let link = |from: &Path, name: &str| std::os::unix::fs::symlink(from, place(name)).unwrap();
    for name in
        ["host", "fixed-host", "libneighbour.so", "libeager.so", "liblate.so", "libstranger.so"]
    {
        link(&built.join(name), name);
    }
    let plugin = env::current_exe().unwrap().with_file_name("libplugin.so");
    link(&plugin, "PLUGIN");
    for name in ["COPY", "THIRD"].into_iter().filter(|it| steps.contains(it)) {
        fs::copy(&plugin, place(name)).unwrap();
    }
    let resolve = |step: &str| if place(step).exists() { place(step) } else { step.into() };
    let run = |host: &&[&str]| {
        let mut command = Command::new(folder.path().join(host[0]));
        command.args(&host[1..]).args(steps.split(' ').map(resolve));
        let output = command.current_dir(&folder).env_remove("LD_LIBRARY_PATH").output().unwrap();
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        (String::from_utf8(output.stdout).unwrap(), output.status)
    };
    HOSTS.iter().map(run).collect()
}

#[track_caller]
fn expect(steps: &str, lines: &[&str]) {
    for (printed, status) in in_each_host(steps) {
        assert_eq!((printed.lines().collect::<Vec<_>>(), status.code()), (lines.to_vec(), Some(0)));
    }
}

#[test]
fn crash_that_kills_the_host_is_contained_in_a_domain() {
    for (_, status) in in_each_host("PLUGIN count crash-outside") {
        assert_eq!(status.signal(), Some(libc::SIGSEGV));
    }
    let lines = ["1", "2", "AccessViolation", "1", "Panic", "true"];
    expect("PLUGIN count count crash count panic backtrace", &lines);
}

#[test]
fn library_finds_itself_as_it_is_in_the_host() {
    let lines = ["true", "true", "Some(7)", "Err(AccessViolation)"];
    expect("PLUGIN constructed same-file thread child", &lines);
}

#[test]
fn missed_set_up_is_found_and_configure_is_the_cure() {
    expect(
        "PLUGIN missed-set-up configure",
        &[if cfg!(debug_assertions) { "Setup" } else { "0" }, "3"],
    );
}

#[test]
fn use_of_the_hosts_symbol_is_named_and_a_callback_is_the_cure() {
    let lines = [
        "domain used `host_answer`, which only its host has",
        "domain used `host_version`, which only its host has",
        "42",
    ];
    expect("PLUGIN host-function host-data callback", &lines);
}

#[test]
fn thread_may_be_older_than_the_library() {
    expect("start-thread PLUGIN count finish-thread", &["1", "AccessViolation", "1"]);
}

#[test]
fn constructor_may_call_domains_while_dlopen_holds_its_lock() {
    let steps = "PLUGIN in-constructor count crash thread child thread-callback cpu-limit nice";
    let lines = [
        "1",
        "AccessViolation",
        "Some(7)",
        "Err(AccessViolation)",
        "Some(42)",
        "Timeout",
        "(0, Some(7))",
    ];
    expect(steps, &lines);
}

#[test]
fn constructor_may_drop_a_domain_with_too_little_stack_for_a_call() {
    let steps = "PLUGIN count keep in-constructor drop-with-little-stack count";
    expect(steps, &["1", "()", "destroyed inside: true", "1"]);
}

#[test]
fn host_may_install_handlers_before_the_first_domain_or_after_it() {
    for start in ["handlers PLUGIN count", "PLUGIN count handlers", "PLUGIN count late-handlers"] {
        let steps = format!("{start} crash forget-ticks spin ticks crash-outside");
        for (printed, status) in in_each_host(&steps) {
            // The host's handler exits with the signal's number.
            let expected = ("1\nAccessViolation\n()\n", Some(libc::SIGSEGV));
            assert_eq!((printed.trim_end_matches("ticked\n"), status.code()), expected, "{start}");
            assert!(printed.ends_with("\nticked\n"), "{start}");
        }
    }
}

#[test]
fn host_may_block_every_signal() {
    expect("PLUGIN count block crash count", &["1", "AccessViolation", "1"]);
}

#[test]
fn both_sides_of_a_fork_go_on() {
    for (printed, status) in in_each_host("PLUGIN count fork count crash count") {
        let (child, parent) = printed.split_once("parent\n").unwrap();
        // A domain in a process stays with the parent.
        assert!(["1\n2\n", "1\nStale\n"].contains(&child.trim_end_matches("AccessViolation\n1\n")));
        assert!(child.ends_with("AccessViolation\n1\n"), "{child}");
        assert_eq!((parent, status.code()), ("2\nAccessViolation\n1\n", Some(0)));
    }
}

#[test]
fn domain_outlasts_dlclose_and_ends_in_order_at_exit() {
    let lines = ["1", "()", "2", "destroyed inside: true"];
    expect("PLUGIN count keep unload handlers PLUGIN count", &lines);
}

mod several_copies {
    use super::*;

    const CRASH: &str = "AccessViolation";

    #[test]
    fn each_has_its_own_domains_and_they_take_turns_on_a_thread() {
        let steps =
            "PLUGIN count count COPY count THIRD count crash PLUGIN count crash COPY count crash";
        expect(steps, &["1", "2", "1", "1", CRASH, "3", CRASH, "2", CRASH]);
    }

    #[test]
    fn many_threads_start_both_at_once_and_crash_in_both() {
        expect("PLUGIN COPY crowd handlers crowd count", &["1"]);
    }

    #[test]
    fn signals_may_come_while_they_take_turns() {
        expect("PLUGIN COPY alternate count PLUGIN count", &["5001", "5001"]);
    }

    #[test]
    fn descriptor_that_the_host_has_closed_does_not_lead_to_the_others_file() {
        // "true" says that the second has got the number of the first.
        let steps = "COPY count PLUGIN open read-noted close-noted COPY open PLUGIN read-noted";
        expect(steps, &["1", "false", "1", "true", "Stale"]);
    }

    #[test]
    fn neither_writes_a_library_that_the_other_runs() {
        let steps = "PLUGIN open-to-write COPY load PLUGIN open-to-write";
        expect(steps, &["true", "false", "SyscallDenied"]);
    }

    #[test]
    fn callback_of_one_may_call_the_other() {
        expect("COPY PLUGIN count other-in-callback count", &["1", CRASH, "((), true, 2)", "3"]);
    }

    #[test]
    fn call_survives_a_handler_that_calls_the_other() {
        let steps = "COPY count PLUGIN count other-in-handler spin crash COPY crash";
        expect(steps, &["1", "1", "2", "()", CRASH, CRASH]);
    }

    #[test]
    fn neither_reads_the_others_domains() {
        let steps = "PLUGIN leave-note read-note send-note COPY send-note read-note";
        expect(steps, &["()", "7", "true", "false", CRASH]);
    }

    #[test]
    fn hosts_handlers_and_masks_serve_both() {
        let steps = "PLUGIN count COPY count handlers block crash PLUGIN crash crash-outside";
        for (printed, status) in in_each_host(steps) {
            assert_eq!(
                (&*printed, status.code()),
                (&*format!("1\n1\n{CRASH}\n{CRASH}\n"), Some(libc::SIGSEGV))
            );
        }
        expect("PLUGIN count COPY count handlers spin ticks", &["1", "1", "()", "ticked"]);
    }

    #[test]
    fn copy_that_starts_no_domain_does_not_take_a_signal_away() {
        for start in ["PLUGIN count COPY", "COPY PLUGIN count COPY"] {
            for (printed, status) in
                in_each_host(&format!("{start} own-handler PLUGIN crash crash-outside"))
            {
                assert_eq!(
                    (&*printed, status.code()),
                    ("1\nAccessViolation\n", Some(libc::SIGSEGV))
                );
            }
        }
    }

    #[test]
    fn both_go_on_after_a_fork() {
        let steps = "PLUGIN crash COPY crash fork quiet-count quiet-crash PLUGIN quiet-count crash";
        expect(steps, &[CRASH, CRASH, CRASH, "parent", CRASH]);
    }

    #[test]
    fn version_that_cannot_share_the_process_is_named() {
        for (printed, _) in in_each_host("./libstranger.so PLUGIN count") {
            let end = "libstranger.so has started a version of sdrad that cannot share a process with this one\n";
            assert!(printed.ends_with(end), "{printed}");
        }
    }
}

mod with_keys {
    use super::*;

    #[test]
    fn hosts_new_thread_does_not_inherit_an_open_secret() {
        expect("PLUGIN secret COPY secret", &["read", "refused", "()"].repeat(2));
        expect("PLUGIN count private", &["1", "7"]);
    }

    #[test]
    fn two_copies_have_keys_and_a_third_has_processes() {
        expect("PLUGIN backend COPY backend THIRD backend", &["Pku", "Pku", "Process"]);
    }

    #[test]
    fn only_one_copy_has_keys_beside_a_hardened_domain() {
        let (keys, process) = ("(Pku, Err(AccessViolation))", "(Process, Err(AccessViolation))");
        expect("PLUGIN backend COPY hardened", &["Pku", process]);
        for start in ["PLUGIN hardened COPY", "COPY PLUGIN hardened COPY"] {
            let steps = format!("{start} backend crash PLUGIN hardened");
            expect(&steps, &[keys, "Process", "AccessViolation", keys]);
        }
    }
}
