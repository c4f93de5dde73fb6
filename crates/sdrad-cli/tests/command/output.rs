//! The table, JSON and progress.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::ptr::{null, null_mut};
use std::time::Duration;

use crate::common::*;

#[test]
fn json_describes_each_site() {
    let folder = Folder::new();
    let library = folder.library("sites.so", "-Wl,-Ttext-segment=0x70000");
    let sites = expect(1, &mut folder.scan("--json sites.so")).sites();
    let described: Vec<_> = (sites.iter())
        .map(|site| {
            ["symbol", "instruction", "class", "disassembly"].map(|field| text(site, field))
        })
        .collect();
    assert_eq!(
        described,
        [
            ["sets_keys", "wrpkru", "real", "wrpkru"],
            ["restores", "xrstor", "real", "xrstor [rdi]"],
            ["moves_gs", "wrgsbase", "real", "wrgsbase rdi"],
            ["codec::decode(int)", "wrpkru", "inside", "mov eax, 0xef010f"],
            ["hash::round", "wrpkru", "spanning", "rol eax, 0xf; add edi, ebp"],
            ["table", "wrpkru", "data", "db 0x0f, 0x01, 0xef"],
        ]
    );
    assert_eq!(
        [0, 1, 2].map(|index| text(&sites[index], "fix")),
        ["refused", "checked", "refused"]
    );
    assert_eq!(text(&sites[5], "fix"), "translated");
    for site in &sites {
        let fields: Vec<_> = site.as_object().unwrap().keys().map(String::as_str).collect();
        assert_eq!(
            fields.join(" "),
            "address class disassembly file fix fixable instruction offset symbol"
        );
        let pattern: &[u8] = match text(site, "instruction") {
            "wrpkru" => b"\x0f\x01\xef",
            "xrstor" => b"\x0f\xae\x2f",
            _ => b"\xf3\x48\x0f\xae\xdf",
        };
        assert!(library[number(site, "offset") as usize..].starts_with(pattern));
        assert_eq!(number(site, "address"), 0x70000 + number(site, "offset"));
        assert_eq!(site["file"], "sites.so");
        assert_eq!(site["fixable"], site["class"] != "data");
    }
}

#[test]
fn the_table_has_a_row_for_each_site_and_the_share_that_can_be_fixed() {
    let folder = Folder::new();
    folder.library("sites.so", "");
    let table = expect(1, &mut folder.scan("sites.so")).stdout;
    let lines: Vec<_> = table.lines().collect();
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(words(lines[0]), "FILE OFFSET SYMBOL INSTRUCTION CLASS FIX DISASSEMBLY");
    assert_eq!(words(lines[1]), "sites.so 0x1008 sets_keys+0x8 wrpkru real refused wrpkru");
    assert_eq!(lines[0].find("CLASS"), lines[5].find("spanning"));
    assert_eq!(lines[SITES + 2], "6 sites in 1 file, of which 5 (83.3%) can be fixed in place");
    assert_eq!(lines[SITES + 3], "by class: 1 data, 1 inside, 3 real, 1 spanning");
    assert_has(lines[SITES + 4], "2 refused, 1 translated");
}

#[test]
fn names_cannot_steer_the_terminal_or_forge_a_row() {
    let folder = Folder::new();
    let mut library = folder.library("sites.so", "");
    while let Some(at) = library.windows(9).position(|name| name == b"sets_keys") {
        library[at..at + 5].copy_from_slice(b"\x1b[2J\n");
    }
    let tree = folder.path("tree");
    fs::create_dir(&tree).unwrap();
    fs::write(tree.join(OsStr::from_bytes(b"a\x1b[31m\n\xff\xe2\x80\xae.so")), &library).unwrap();
    folder.write("tree/b\x07\r.so", &library[..100]);

    let run = expect(2, &mut folder.scan("tree"));
    assert_has(&run.stdout, "tree/a\\u{1b}[31m\\n\u{fffd}\\u{202e}.so");
    assert_has(&run.stdout, "\\u{1b}[2J\\nkeys+0x8");
    assert_has(&run.stderr, "tree/b\\u{7}\\r.so");
    assert!(!(run.stdout + &run.stderr).contains(|c: char| c.is_control() && c != '\n'));
    assert_eq!(expect(2, &mut folder.scan("--json tree")).sites()[0]["symbol"], "\x1b[2J\nkeys");
}

#[test]
fn output_that_cannot_be_written_is_an_error_and_no_panic() {
    let folder = Folder::new();
    folder.library("sites.so", "");
    let closed = || io::pipe().unwrap().1;
    for arguments in ["sites.so", "--json sites.so"] {
        assert_eq!(expect(2, folder.scan(arguments).stdout(closed())).stderr, "");
    }
    expect(2, folder.scan("missing").stderr(closed()));
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert_has(&expect(2, folder.scan("sites.so").stdout(full)).stderr, "cannot write the output");
}

#[test]
fn a_terminal_gets_one_line_of_progress_which_is_erased() {
    let folder = Folder::new();
    folder.library("sites.so", "");
    let (mut master, mut slave) = (0, 0);
    // SAFETY: `openpty` writes two new descriptors, which nothing else owns.
    let (mut master, slave) = unsafe {
        assert_eq!(libc::openpty(&mut master, &mut slave, null_mut(), null(), null()), 0);
        (File::from_raw_fd(master), File::from_raw_fd(slave))
    };
    let run = expect(1, folder.scan("--json sites.so").env("TERM", "xterm").stderr(slave));
    assert_eq!(run.sites().len(), SITES);
    let mut shown = Vec::new();
    // A terminal with no other end gives an error for its end of file.
    let _ = master.read_to_end(&mut shown);
    assert_eq!(
        String::from_utf8(shown).unwrap(),
        "\r\x1b[Kscanning: 0 of 1 files, 0 sites\r\x1b[K"
    );
}

#[test]
fn a_log_gets_plain_lines_of_progress_on_a_long_run() {
    let folder = Folder::new();
    for number in 0..100 {
        folder.write(&format!("tree/{number:0200}"), b"\x7fELF\x02\x01\x01");
    }
    // The messages overfill the pipe, which holds the scan up for as long as it is not read.
    let (mut reader, writer) = io::pipe().unwrap();
    // SAFETY: takes no pointer.
    assert_eq!(unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETPIPE_SZ, 4096) }, 4096);
    let mut child = folder.scan("tree").stdout(Stdio::null()).stderr(writer).spawn().unwrap();
    reader.read_exact(&mut [0]).unwrap();
    std::thread::sleep(Duration::from_secs(2));
    let log = io::read_to_string(reader).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(2));
    assert_has(&log, " of 100 files, 0 sites\n");
    assert!(!log.contains(['\r', '\x1b']));
}
