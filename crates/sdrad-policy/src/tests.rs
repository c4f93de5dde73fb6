//! What rules permit and what is learned, asked as the monitor asks.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::*;
use sdrad_abi::arch::numbers;

struct Folder(PathBuf);

impl Folder {
    /// It holds `data/file`, `secret`, and `link`, which leads to `data` by way of `hop`.
    fn new(name: &str) -> Folder {
        let path = std::env::temp_dir().join(format!("sdrad-rules-{}-{name}", std::process::id()));
        fs::create_dir_all(path.join("data")).unwrap();
        fs::write(path.join("data/file"), "").unwrap();
        fs::write(path.join("secret"), "").unwrap();
        symlink("hop", path.join("link")).unwrap();
        symlink(path.join("data"), path.join("hop")).unwrap();
        Folder(path.canonicalize().unwrap())
    }

    fn at(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// A letter for each of look up, read, write and replace that is permitted.
    fn rights(&self, policy: &Policy, name: &str) -> String {
        let (rules, path) = (policy.compile().unwrap(), &self.at(name));
        let requests = [
            AccessRequest::Lookup(path),
            AccessRequest::Read(path),
            AccessRequest::Write(path),
            AccessRequest::Replace(path),
        ];
        "lrwx".chars().zip(requests).filter(|it| rules.permits(&it.1)).map(|it| it.0).collect()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn internet(text: &str) -> Address {
    Address::Internet(text.parse().unwrap())
}

#[test]
fn a_path_rule_gives_its_rights_and_no_more() {
    let folder = Folder::new("rights");
    symlink("loop", folder.at("loop")).unwrap();
    let policy = Policy::deny_all()
        .allow_read(folder.at("link"))
        .allow_write(folder.at("data/../out"))
        .allow_lookup(folder.at("not/there"))
        .allow_lookup(folder.at("gone/../secret"))
        .allow_lookup(folder.at("loop"))
        .allow_listen_unix(folder.at("socket"));
    for (name, rights) in [
        ("", "l"),
        ("link", "l"),
        ("hop", "l"),
        ("loop", "l"),
        ("data", "lr"),
        ("data/file", "lr"),
        ("database", ""),
        ("secret", ""),
        ("out", "lrw"),
        ("out/a/b", "lrwx"),
        ("out/../secret", "l"),
        ("out/..", "l"),
        ("not", "l"),
        ("not/there", "l"),
        ("not/there/below", ""),
        ("socket", "lw"),
        ("socket/below", ""),
    ] {
        assert_eq!(folder.rights(&policy, name), rights, "{name}");
    }
}

#[test]
fn clones_keep_the_first_resolution() {
    let folder = Folder::new("clones");
    let policy = Policy::deny_all().allow_read(folder.at("link")).allow_read(folder.at("late"));
    let clone = policy.clone();
    assert!(policy.check().is_err());
    fs::write(folder.at("late"), "").unwrap();
    policy.check().unwrap();
    fs::remove_file(folder.at("hop")).unwrap();
    symlink("secret", folder.at("hop")).unwrap();
    assert_eq!(folder.rights(&clone, "secret"), "");
    assert_eq!(folder.rights(&clone, "data/file"), "lr");
    assert_eq!(folder.rights(&clone.allow_write(folder.at("out")), "out"), "lrw");
    assert_eq!(folder.rights(&policy, "out"), "");
}

#[test]
fn a_program_needs_a_rule_under_every_base() {
    let shell = fs::canonicalize("/bin/sh").unwrap();
    for base in [Policy::standard(), Policy::deny_all(), Policy::learning()] {
        assert!(!base.compile().unwrap().permits(&AccessRequest::Exec(&shell)));
        assert_eq!(base.learned(), Policy::deny_all());
        let rules = base.allow_exec("/bin/sh").compile().unwrap();
        assert!(rules.permits(&AccessRequest::Exec(&shell)) && rules.starts_programs());
        assert!(!rules.permits(&AccessRequest::Exec(shell.parent().unwrap())));
    }
}

#[test]
fn addresses_match_exactly() {
    let policy = Policy::deny_all().allow_connect("[::ffff:127.0.0.1]:80".parse().unwrap());
    let rules = policy.compile().unwrap();
    assert!(rules.permits(&AccessRequest::Connect(&internet("127.0.0.1:80"))));
    assert!(!rules.permits(&AccessRequest::Connect(&internet("127.0.0.1:81"))));
    assert!(!rules.permits(&AccessRequest::Listen(&internet("127.0.0.1:80"))));
    assert!(rules.permits(&AccessRequest::Socket(libc::AF_INET6)));
    assert!(!rules.permits(&AccessRequest::Socket(libc::AF_UNIX)));

    let rules = Policy::deny_all().allow_listen_unix("@a//b").compile().unwrap();
    assert!(rules.permits(&AccessRequest::Listen(&Address::Abstract(b"a//b".into()))));
    assert!(!rules.permits(&AccessRequest::Listen(&Address::Abstract(b"a/b".into()))));
    assert!(rules.permits(&AccessRequest::Socket(libc::AF_UNIX)));
    assert!(!rules.permits(&AccessRequest::Socket(libc::AF_INET)));
}

#[test]
fn all_tests_of_any_rule_must_hold() {
    let open = || Syscall::named("openat");
    let rules = (0..1000)
        .fold(Policy::deny_all(), |it, n| {
            it.allow_syscall(open().equals(0, -100).text(1, n.to_string()))
        })
        .allow_syscall(open().equals(0, 3).masked(2, 3, 1).at_most(2, 0x41))
        .compile()
        .unwrap();
    assert!(rules.names(libc::SYS_openat) && !rules.names(numbers::SYS_open));
    for (directory, text, flags, expected) in [
        (-100_isize as usize, Some("999"), 0, true),
        (-100_i32 as u32 as usize, Some("0"), 0, true),
        (-100_isize as usize, Some("1000"), 1, false),
        (-100_isize as usize, None, 0, false),
        (3, Some("0"), 0, false),
        (3, None, 0x41, true),
        (3, None, 0x45, false),
        (3 | 1 << 32, None, 1, false),
    ] {
        let texts = [None, text.map(|it| CString::new(it).unwrap()), None, None, None, None];
        let args = [directory, 0, flags, 0, 0, 0];
        let request =
            AccessRequest::Syscall { number: libc::SYS_openat, args: &args, texts: &texts };
        assert_eq!(rules.permits(&request), expected, "{request:?}");
    }
}

#[test]
fn rules_for_proc_follow_the_process_and_the_thread() {
    let wanted = || ["/proc/self/status", "/proc/thread-self/stat"].map(fs::canonicalize);
    let learning = Policy::learning();
    for path in wanted() {
        assert!(learning.compile().unwrap().permits(&AccessRequest::Read(&path.unwrap())));
    }
    let learned = learning.learned();
    let expected = Policy::deny_all().allow_read("/proc/self/status");
    assert_eq!(learned, expected.allow_read("/proc/thread-self/stat"));
    let rules = learned.compile().unwrap();
    let others = PathBuf::from(format!("/proc/{}/status", std::os::unix::process::parent_id()));
    assert!(!rules.permits(&AccessRequest::Read(&others)));
    let permitted =
        move || wanted().map(|path| rules.permits(&AccessRequest::Read(&path.unwrap())));
    assert_eq!(std::thread::spawn(permitted).join().unwrap(), [true; 2]);
}

#[test]
fn no_learned_rule_implies_another() {
    let folder = Folder::new("least");
    let at = |name| folder.at(name);
    let (data, file, link, hop, out) =
        (at("data"), at("data/file"), at("link"), at("hop"), at("out"));
    let (socket, server) = (at("socket"), internet("127.0.0.1:80"));
    let listener = Address::Unix(socket.clone());
    let (args, texts) = (&[0; 6], &Default::default());
    let requests = [
        AccessRequest::Lookup(&folder.0),
        AccessRequest::Lookup(&hop),
        AccessRequest::Lookup(&link),
        AccessRequest::Read(&file),
        AccessRequest::Read(&data),
        AccessRequest::Read(&out),
        AccessRequest::Write(&out),
        AccessRequest::Write(&socket),
        AccessRequest::Listen(&listener),
        AccessRequest::Socket(libc::AF_INET),
        AccessRequest::Connect(&server),
        AccessRequest::Read(Path::new("/proc/sys/vm/overcommit_memory")),
        AccessRequest::Threads,
        AccessRequest::Syscall { number: libc::SYS_pipe2, args, texts },
    ];
    let learning = Policy::learning().lend(std::io::stdin());
    assert!(requests.iter().all(|request| learning.compile().unwrap().permits(request)));
    assert!(!learning.compile().unwrap().names(libc::SYS_pipe2));
    let expected = Policy::deny_all()
        .allow_lookup(&link)
        .allow_read(&data)
        .allow_write(&out)
        .allow_listen_unix(&socket)
        .allow_connect("127.0.0.1:80".parse().unwrap())
        .allow_threads()
        .allow_syscall(Syscall::named("pipe2"));
    assert_eq!(learning.learned(), expected);
    assert!(requests.iter().all(|request| expected.compile().unwrap().permits(request)));
}

#[test]
fn what_is_learned_outlasts_the_files_of_the_run() {
    let folder = Folder::new("lasting");
    let at = |name| folder.at(name);
    for name in ["gone/deep", "moves", "links", "run"] {
        fs::create_dir_all(at(name)).unwrap();
    }
    symlink(at("data"), at("links/old")).unwrap();
    let learning = Policy::learning();
    let rules = learning.compile().unwrap();
    rules.permits(&AccessRequest::Write(&at("gone/deep/file")));
    rules.permits(&AccessRequest::Replace(&at("moves/new")));
    rules.permits(&AccessRequest::Write(&at("links/old")));
    rules.permits(&AccessRequest::Read(&at("secret")));
    rules.permits(&AccessRequest::Listen(&Address::Unix(at("run/socket"))));
    rules.permits(&AccessRequest::Connect(&Address::Unix(at("never/socket"))));
    for name in ["gone", "run"] {
        fs::remove_dir_all(at(name)).unwrap();
    }
    for name in ["links/old", "secret"] {
        fs::remove_file(at(name)).unwrap();
    }
    let expected = ["gone", "moves", "links", "run"]
        .into_iter()
        .fold(Policy::deny_all(), |policy, name| policy.allow_write(at(name)))
        .allow_lookup(at("secret"))
        .allow_listen_unix(at("run/socket"))
        .allow_connect_unix(at("never/socket"));
    assert_eq!(learning.learned(), expected);
    expected.check().unwrap();
}

#[test]
fn the_record_is_bounded() {
    let learning = Policy::learning();
    let rules = learning.compile().unwrap();
    for number in 0..100 {
        assert!(rules.permits(&AccessRequest::Connect(&Address::Abstract(vec![number; 1 << 18]))));
    }
    assert_eq!(learning.learned().terms().rules.len(), 32);
}

#[test]
fn the_line_that_a_denial_suggests_allows_it() {
    let folder = Folder::new("suggests");
    let (file, odd) = (folder.at("data/file"), folder.at("a\"\\\n"));
    let (server, name) = (internet("[::1]:80"), Address::Abstract(b"a\0b".into()));
    let (args, texts) = (&[0; 6], &Default::default());
    for request in [
        AccessRequest::Lookup(&odd),
        AccessRequest::Read(&file),
        AccessRequest::Write(&odd),
        AccessRequest::Replace(&file),
        AccessRequest::Connect(&server),
        AccessRequest::Listen(&name),
        AccessRequest::Threads,
        AccessRequest::Syscall { number: libc::SYS_pipe2, args, texts },
    ] {
        let rule = request.rule();
        let line = rule.split('`').nth(3).unwrap();
        let policy = Policy::from_toml(&format!("version = 1\n{line}")).unwrap();
        assert!(policy.compile().unwrap().permits(&request), "{rule}");
    }
}

#[test]
fn every_kind_of_rule_crosses_to_the_monitor_as_itself() {
    let latin = std::ffi::OsStr::from_bytes(b"/caf\xe9");
    let call =
        Syscall::named("openat").equals(0, -100).text(1, latin).masked(2, 3, 1).at_most(3, 9);
    let policy = (Policy::deny_all().deny_with_errno(13).allow_threads())
        .allow_lookup("/a")
        .allow_read(latin)
        .allow_write("c")
        .allow_exec("/d")
        .allow_list("/e")
        .allow_confined("/f")
        .allow_connect("127.0.0.1:80".parse().unwrap())
        .allow_listen("[fe80::1%3]:81".parse().unwrap())
        .allow_connect_unix("@abstract")
        .allow_listen_unix("/socket")
        .allow_syscall(call)
        .allow_syscall(Syscall::named("pipe2"));
    for policy in [policy, Policy::standard()] {
        let wire = crate::wire::TermsWire::new(policy.terms()).unwrap();
        assert_eq!(wire.into_terms().as_ref(), Some(policy.terms()));
    }
}
