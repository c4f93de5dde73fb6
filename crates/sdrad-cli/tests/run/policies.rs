//! What each kind of rule allows a program, and what a denial says.

use std::io::Read;
use std::net::TcpListener;

use crate::common::assert_has;
use crate::place::{KILLED, Place};

#[test]
fn denial_prints_the_rule_that_would_allow_it() {
    let place = Place::new();
    place.write("data/file", "text\n");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect =
        format!("echo sent >/dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    for script in ["read line <data/file", "echo >data/new", "echo data/*", "/bin/true", &connect] {
        // Each denial adds its rule, as a user would, until the script runs.
        let mut rules = std::collections::BTreeMap::<String, Vec<String>>::new();
        let mut calls = String::new();
        for round in 0.. {
            let lines = rules.iter().map(|(key, all)| format!("{key} = [{}]\n", all.join(",")));
            let options = place.policy(&(lines.collect::<String>() + &calls));
            let outcome = place.run(options, &["bash", "--norc", "-c", script]);
            if outcome.status == 0 {
                assert!(round > 0 && outcome.stderr.is_empty(), "{outcome:?}");
                break;
            }
            let stderr = outcome.expect(KILLED).stderr;
            assert!(round < 40 && stderr.contains("which its policy does not allow"), "{stderr}");
            let rule = stderr.split("`, or `").nth(1).and_then(|it| it.split('`').next());
            match rule.and_then(|it| it.split_once(" = [")) {
                Some(("syscall", _)) => calls = rule.unwrap().into(),
                Some((key, value)) => {
                    rules.entry(key.into()).or_default().push(value.trim_end_matches(']').into());
                }
                // The socket comes before its address is known.
                None if stderr.contains("`allow_connect` or") => {
                    rules.insert("connect".into(), vec!["'127.0.0.1:1'".into()]);
                }
                None => panic!("{stderr}"),
            }
        }
    }
    let mut text = String::new();
    listener.accept().unwrap().0.read_to_string(&mut text).unwrap();
    assert_eq!(text, "sent\n");
}

#[test]
fn denial_ends_only_the_process_that_has_caused_it() {
    let place = Place::new();
    let options = place.policy("confined = ['/bin/cat']\nlookup = ['.']");
    let outcome = place.shell(options, "/bin/cat clean.c; echo $?").expect(0);
    assert_eq!(outcome.stdout, format!("{KILLED}\n"));
    assert_has(&outcome.stderr, "sdrad: cat (process ");
    assert_has(&outcome.stderr, &format!("`read = [{:?}]`", place.path("clean.c")));
}

#[test]
fn rule_to_list_a_folder_opens_none_of_its_files() {
    let place = Place::new();
    place.write("data/file", "text\n");
    place.write("data/inner/file", "text\n");
    let script = "echo data/* data/inner/*; read line <data/file; echo $line";
    let run = |key| place.shell(place.policy(&format!("errno = 13\n{key} = ['data']")), script);
    assert_eq!(run("read").stdout, "data/file data/inner data/inner/file\ntext\n");
    assert_eq!(run("list").stdout, "data/file data/inner data/inner/*\n\n");
}

/// As an editor that `visudo` starts may change one file, whatever its parent may.
#[test]
fn program_can_be_given_a_narrower_policy_which_its_children_keep() {
    let place = Place::new();
    place.executable(
        "editor",
        "#!/bin/sh\necho edited >draft; echo edited >other; sh -c 'echo child >other'; :",
    );
    let script = "echo old >other; ./editor 2>&-; cat draft other; echo new >other; cat other";
    assert_eq!(place.shell("", script).expect(0).stdout, "edited\nchild\nnew\n");
    let rules = "base = 'standard'\nconfined = ['/']\n\
                 [[confined_to]]\nprogram = 'editor'\nerrno = 'EACCES'\nwrite = ['draft']\nconfined = ['/bin/sh']";
    assert_eq!(place.shell(place.policy(rules), script).expect(0).stdout, "edited\nold\nnew\n");
}

#[test]
fn narrower_policy_of_an_interpreter_holds_for_its_scripts() {
    let place = Place::new();
    place.executable("script", "#!/bin/bash\nread -r line <clean.c; echo $line");
    assert_has(&place.run("", &["./script"]).stdout, "int clean");
    let options =
        place.policy("base = 'standard'\n[[confined_to]]\nprogram = '/bin/bash'\nerrno = 13");
    assert_eq!(place.run(options, &["./script"]).stdout, "\n");
}

#[test]
fn rule_for_exec_frees_no_program_here() {
    let place = Place::new();
    let options = place.policy("errno = 'EACCES'\nexec = ['/bin/cat']");
    assert_has(&place.shell(options, "/bin/cat clean.c").expect(1).stderr, "Permission denied");
}

#[test]
fn standard_base_starts_no_program_without_a_rule() {
    let place = Place::new();
    let outcome = place.shell(place.policy("base = 'standard'"), "echo ran; exec /bin/true");
    assert_eq!(outcome.stdout, "ran\n");
    assert_has(&outcome.expect(KILLED).stderr, "`confined = [\"/usr/bin/true\"]`");
}

#[test]
fn policy_file_is_read_as_editors_save_it() {
    let place = Place::new();
    place.write("rules/data", "text\n");
    place.write("rules/policy.toml", "\u{feff}version = 1\r\nerrno = 13\r\nread = ['data']\r\n");
    let outcome = place.shell("--policy rules/policy.toml", "read line <rules/data; echo $line");
    assert_eq!(outcome.expect(0).stdout, "text\n");
}

mod slow_in_a_guest {
    use super::*;

    #[test]
    fn orphan_of_unknown_policy_ends_with_a_report() {
        let place = Place::with("process", include_str!("c/process.c"));
        let options = place.policy("base = 'standard'\n[[confined_to]]\nprogram = '/bin/bash'");
        let outcome = place.run(options, &["./process", "killed orphan"]).expect(0);
        assert_has(&outcome.stderr, "its parent was killed within `fork`");
    }
}
