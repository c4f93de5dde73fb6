//! `--learn` writes a policy that replays the run, and allows little else.

use sdrad::Policy;

use crate::common::assert_has;
use crate::place::{KILLED, Place};

const LEARN: &str = "--learn learned.toml";
const REPLAY: &str = "--policy learned.toml";

#[test]
fn policy_is_the_least_for_the_run_and_its_children() {
    let place = Place::new();
    for name in ["data/used", "data/unused", "out/other"] {
        place.write(name, "text\n");
    }
    let script = "echo data/*; /bin/sh -c '/bin/cat data/used >out/copy'";
    place.shell(LEARN, script).expect(0);
    let least = Policy::deny_all()
        .allow_list(place.path("data"))
        .allow_read(place.path("data/used"))
        .allow_write(place.path("out/copy"));
    let least = ["/bin/cat", "/bin/sh"]
        .map(|it| std::fs::canonicalize(it).unwrap())
        .iter()
        .fold(least, Policy::allow_confined);
    assert_eq!(Policy::from_file(place.path("learned.toml")).unwrap(), least);
    assert_eq!(place.shell(REPLAY, script).expect(0).stdout, "data/unused data/used\n");
    for other in ["read line <data/unused", "echo >data/used", "echo >out/other", "exec /bin/true"]
    {
        place.shell(REPLAY, other).expect(KILLED);
    }
}

#[test]
fn random_names_become_their_folder() {
    let place = Place::new();
    for script in [
        "echo text >$(mktemp -p work)",
        "folder=$(mktemp -d -p work); echo text >$folder/file; rm -r $folder",
        "echo text >work/lock.$$",
        "folder=$(mktemp -d -p work); cp /bin/true $folder; $folder/true; rm -r $folder",
    ] {
        place.same_as_natively("rm -rf work; mkdir work", &["sh", "-ec", script]).expect(0);
        let text = place.read("learned.toml");
        assert_has(&text, &format!("write = [\n    {:?},\n]", place.path("work")));
        assert!(!text.contains("work/"), "{text}");
    }
}

#[test]
fn file_is_whole_when_the_command_ends_however_the_program_does() {
    let place = Place::new();
    for (ending, status) in [("exit 3", 3), ("kill -KILL $$", KILLED), ("kill -SEGV $$", 139)] {
        place.write("learned.toml", "version = 1");
        place.shell(LEARN, &format!("read line <clean.c; cd /; {ending}")).expect(status);
        assert_has(&place.read("learned.toml"), "clean.c");
    }
}

#[test]
fn run_that_never_starts_leaves_the_old_file() {
    let place = Place::new();
    place.write("learned.toml", "version = 1");
    place.run(LEARN, &["missing"]).expect(127);
    assert_eq!(place.read("learned.toml"), "version = 1");
}

#[test]
fn file_that_is_no_policy_is_refused_before_the_run() {
    let place = Place::new();
    for (file, cause) in [("clean.c", "other than a policy"), ("/dev/null", "not a regular file")] {
        assert_has(
            &place.run(&format!("--learn {file}"), &["touch", "ran"]).expect(125).stderr,
            cause,
        );
    }
    assert_has(&place.read("clean.c"), "int clean");
    assert!(!place.path("ran").exists());
}
