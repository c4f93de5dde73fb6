//! Files and folders.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::common::*;

fn fifo(folder: &Folder, name: &str) {
    let path = CString::new(folder.path(name).to_str().unwrap()).unwrap();
    // SAFETY: `path` is a C string.
    assert_eq!(unsafe { libc::mkfifo(path.as_ptr(), 0o600) }, 0);
}

#[test]
fn a_clean_file_exits_with_zero() {
    let folder = Folder::new();
    folder.cc("clean.so", "-shared -nostdlib clean.c");
    assert_eq!(expect(0, &mut folder.scan("clean.so")).stdout, "0 sites in 1 file\n");
    assert_eq!(expect(0, &mut folder.scan("--json clean.so")).stdout, "[]\n");
}

#[test]
fn a_named_file_that_cannot_be_scanned_is_an_error_and_the_rest_is_scanned() {
    let folder = Folder::new();
    let good = folder.library("good.so", "");
    folder.write("bad/text", "hello");
    folder.write("bad/empty", "");
    folder.write("bad/short.so", &good[..100]);
    folder.write("bad/half.so", &good[..4100]);
    folder.write("bad/arm.so", foreign(&good));
    folder.link("bad/loop", "loop");
    fifo(&folder, "bad/fifo");
    for (name, message) in [
        ("missing", "No such file"),
        ("text", "not an ELF file"),
        ("empty", "not an ELF file"),
        ("short.so", "truncated"),
        ("half.so", "truncated"),
        ("arm.so", "only 64-bit x86"),
        ("loop", "symbolic links"),
        ("fifo", "not a regular file"),
    ] {
        let run = expect(2, &mut folder.scan(&format!("--json bad/{name} good.so")));
        assert!(run.stderr.starts_with(&format!("sdrad: bad/{name}: ")), "{run:?}");
        assert_has(&run.stderr, message);
        assert_eq!(run.sites().len(), SITES);
    }
    // Being in a folder that is scanned too does not excuse it.
    assert_has(&expect(2, &mut folder.scan("bad bad/text")).stderr, "bad/text: not an ELF file");
}

#[test]
fn a_folder_scan_follows_links_and_takes_each_file_once() {
    let folder = Folder::new();
    let library = folder.library("tree/deep/down/one.so", "");
    folder.write("outside/two.so", &library);
    fs::hard_link(folder.path("tree/deep/down/one.so"), folder.path("tree/deep/down/same.so"))
        .unwrap();
    folder.link("tree/alias.so", "deep/down/one.so");
    folder.link("tree/deep/up", "..");
    folder.link("tree/ping", "pong");
    folder.link("tree/pong", "ping");
    folder.link("tree/dangling", "nowhere");
    folder.link("tree/out", "../outside");
    folder.write("tree/text", "hello");
    folder.write("tree/arm.so", foreign(&library));
    fifo(&folder, "tree/fifo");

    let run = expect(1, &mut folder.scan("--json tree tree/deep tree"));
    assert_eq!(run.files(), ["tree/deep/down/one.so", "tree/out/two.so"]);
    assert!(!run.stderr.contains("sdrad:"), "{run:?}");
    assert_has(&expect(1, &mut folder.scan("tree")).stdout, "skipped: 2 not ELF, 1 not x86-64");
}

#[test]
fn what_cannot_be_read_does_not_stop_a_folder_scan_but_fails_it() {
    let folder = Folder::new();
    let library = folder.library("tree/a-secret.so", "");
    folder.write("tree/b-short.so", &library[..100]);
    folder.write("tree/c-closed/hidden.so", &library);
    let set_mode =
        |name, mode| fs::set_permissions(folder.path(name), Permissions::from_mode(mode));
    set_mode("tree/a-secret.so", 0).unwrap();
    set_mode("tree/c-closed", 0).unwrap();

    let run = expect(2, &mut folder.scan("tree"));
    assert_eq!(run.stdout, "0 sites in 0 files\nthe scan is incomplete: 3 errors\n");
    assert_has(&run.stderr, "tree/a-secret.so: cannot be read: Permission denied");
    assert_has(&run.stderr, "tree/b-short.so: truncated");
    assert_has(&run.stderr, "tree/c-closed: cannot list the folder: Permission denied");

    folder.write("tree/d-good.so", &library);
    assert_eq!(expect(2, &mut folder.scan("--json tree")).files(), ["tree/d-good.so"]);
    set_mode("tree/c-closed", 0o700).unwrap();
}

#[test]
fn no_damaged_header_makes_it_panic() {
    let folder = Folder::new();
    let library = folder.library("good.so", "-Wl,-rpath,$ORIGIN");
    for at in 0..64 + 56 * 6 {
        let mut damaged = library.clone();
        damaged[at] ^= 0xff;
        folder.write(&format!("damaged/{at}"), damaged);
    }
    let run = expect(2, &mut folder.scan("--json --deps damaged"));
    assert!(run.files().len() > 100);
}

#[test]
fn a_wrong_command_line_exits_with_two() {
    let folder = Folder::new();
    for arguments in ["", "--json", "--pid x", "--pid 0", "--unknown ."] {
        let run = expect(2, &mut folder.scan(arguments));
        assert_has(&run.stderr, "--help");
        assert_eq!(run.stdout, "");
    }
    assert_has(&expect(2, &mut sdrad()).stderr, "doctor");
}
