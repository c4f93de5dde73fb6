//! Policy files: what they mean, and how they fail.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use sdrad::{Domain, ErrorKind, Policy, PolicyError, Syscall};

use common::{c_path, errno, seeded};

const SAMPLE: &str = include_str!("version-1.toml");

struct Folder(PathBuf);

impl Folder {
    fn new(name: &str) -> Folder {
        let path = std::env::temp_dir().join(format!("sdrad-toml-{}-{name}", std::process::id()));
        fs::create_dir(&path).unwrap();
        Folder(path)
    }

    fn load(&self, bytes: impl AsRef<[u8]>) -> Result<Policy, PolicyError> {
        fs::write(self.0.join("policy.toml"), bytes).unwrap();
        Policy::from_file(self.0.join("policy.toml"))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn sample(folder: &Path) -> Policy {
    Policy::deny_all()
        .deny_with_errno(libc::EACCES)
        .allow_threads()
        .allow_lookup(folder.join("optional/settings.ini"))
        .allow_read(folder.join("data"))
        .allow_read("/dev/null")
        .allow_write(folder.join("out"))
        .allow_exec("/bin/sh")
        .allow_connect("127.0.0.1:5432".parse().unwrap())
        .allow_connect("[::1]:5432".parse().unwrap())
        .allow_listen("127.0.0.1:0".parse().unwrap())
        .allow_connect_unix(folder.join("database.sock"))
        .allow_connect_unix("@database")
        .allow_listen_unix(folder.join("control.sock"))
        .allow_listen_unix("@control")
        .allow_syscall(Syscall::named("pipe2"))
        .allow_syscall(Syscall::named("memfd_create").text(0, "scratch").masked(1, 3, 1))
        .allow_syscall(Syscall::named("eventfd2").at_most(0, 10).equals(1, 0))
}

#[track_caller]
fn assert_says(error: impl ToString, part: &str) {
    let text = error.to_string();
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[test]
fn the_sample_of_version_1_keeps_its_meaning() {
    assert_eq!(Policy::from_toml(SAMPLE).unwrap(), sample(Path::new("")));
    let folder = Folder::new("sample");
    let policy = folder.load(SAMPLE).unwrap();
    assert_eq!(policy, sample(&folder.0));

    fs::write(folder.0.join("data"), "").unwrap();
    let mut domain = Domain::builder().policy(policy).build().unwrap();
    let outcome = |result: i32| if result < 0 { errno() } else { 0 };
    for (name, flags, expected) in [
        ("data", libc::O_RDONLY, 0),
        ("data", libc::O_WRONLY, libc::EACCES),
        ("out", libc::O_RDWR | libc::O_CREAT, 0),
        ("optional/settings.ini", libc::O_RDONLY, libc::ENOENT),
        ("policy.toml", libc::O_RDONLY, libc::EACCES),
    ] {
        let path: CString = c_path(&folder.0.join(name));
        let found = domain.call(|| outcome(unsafe { libc::open(path.as_ptr(), flags, 0o600) }));
        assert_eq!(found.unwrap(), expected, "{name}");
    }
    let calls = domain.call(|| unsafe {
        [
            outcome(libc::memfd_create(c"scratch".as_ptr(), 1)),
            outcome(libc::eventfd(10, 0)),
            outcome(libc::memfd_create(c"other".as_ptr(), 1)),
            outcome(libc::memfd_create(c"scratch".as_ptr(), 3)),
            outcome(libc::eventfd(11, 0)),
        ]
    });
    assert_eq!(calls.unwrap(), [0, 0, libc::EACCES, libc::EACCES, libc::EACCES]);
}

#[test]
fn a_file_allows_nothing_that_it_does_not_say() {
    for text in ["version = 1", "version = 1\nthreads = false\nread = []\nsyscall = []"] {
        assert_eq!(Policy::from_toml(text).unwrap(), Policy::deny_all());
    }
    assert_eq!(Policy::from_toml("version = 1\nbase = 'standard'").unwrap(), Policy::standard());
    assert_ne!(Policy::standard(), Policy::deny_all());
}

#[test]
fn each_ordinary_form_gives_the_same_policy() {
    let folder = Folder::new("forms");
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    let forms: [Vec<u8>; 8] = [
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        windows.clone().into(),
        SAMPLE.trim_end().into(),
        SAMPLE.replace('"', "'").into(),
        SAMPLE.replace('\n', " \t# café\n\n\t").into(),
        SAMPLE.replace("\"EACCES\"", "13").into(),
        SAMPLE.replace("[::1]", "[0:0::1]").replace("127.0.0.1", "[::ffff:127.0.0.1]").into(),
    ];
    for form in forms {
        assert_eq!(folder.load(&form).unwrap(), sample(&folder.0), "{}", form.escape_ascii());
    }
    assert_eq!(Policy::from_toml(&windows).unwrap(), sample(Path::new("")));
}

#[test]
fn a_slip_gets_its_line_and_a_suggestion() {
    for (right, wrong) in [
        ("version", "verison"),
        ("deny-all", "deny_all"),
        ("EACCES", "EACCESS"),
        ("threads", "Threads"),
        ("write", "allow_write"),
        ("listen_unix", "listen-unix"),
        ("syscall", "syscalls"),
        ("name", "nmae"),
        ("memfd_create", "memfd_creat"),
        ("tests", "test"),
        ("mask", "masks"),
        ("at_most", "atmost"),
    ] {
        let (comment, rest) = SAMPLE.split_once('\n').unwrap();
        let line = 2 + rest.lines().position(|line| line.contains(right)).unwrap();
        let text = format!("{comment}\r\n{}", rest.replacen(right, wrong, 1));
        let error = Policy::from_toml(&text).unwrap_err();
        assert_eq!(error.line(), Some(line), "{error}");
        assert_says(&error, &format!("{line} | {}", text.lines().nth(line - 1).unwrap()));
        assert_says(&error, &format!("did you mean `{right}`?"));
    }
}

#[test]
fn a_malformed_file_gets_its_line_and_the_cause() {
    let test = |test: &str| format!("[[syscall]]\nname = 'openat'\ntests = [{{ {test} }}]");
    for (text, cause) in [
        ("read = []\nread = []".into(), "duplicate key"),
        ("read = ['/a'".into(), "not valid TOML"),
        ("read = []\rwrite = []".into(), "not with CR alone"),
        ("read\u{a0}= []".into(), "read\\u{a0}= []"),
        ("read = '/a'".into(), "needs a list"),
        ("read = [\n'/a',\n['/b']]".into(), "needs a string"),
        ("read = ['']".into(), "the path is empty"),
        ("read = [\"/a\\u0000b\"]".into(), "NUL"),
        ("read = ['/a\0b']".into(), "not valid TOML"),
        ("threads = 'false'".into(), "true or false"),
        ("errno = 0".into(), "from 1 to 4095"),
        ("errno = 4294967309".into(), "out of range"),
        ("connect = ['localhost:80']".into(), "host names are not looked up"),
        ("connect = ['127.0.0.1:0']".into(), "port 0"),
        ("[syscall]".into(), "start each rule with [[syscall]]"),
        ("[[syscall]]".into(), "names no call"),
        ("[[syscall]]\nname = 'pipe'\nread = []".into(), "move it above"),
        ("[[syscall]]\nname = 'ptrace'".into(), "no rule can allow"),
        (test("argument = 0"), "a test needs"),
        (test("equals = 0"), "a test needs"),
        (test("argument = 0, mask = 1"), "a test needs"),
        (test("argument = 0, equals = 1, at_most = 2"), "a test needs"),
        (test("argument = 0, at_most = -1"), "out of range"),
        (test("argument = 0, equals = 1.0"), "needs an integer"),
        (test("argument = 1, equals = 0"), "is a string"),
        (format!("read = {}", "[".repeat(20_000)), "not valid TOML"),
    ] {
        let error = Policy::from_toml(&format!("version = 1\n{text}\n")).unwrap_err();
        assert_says(&error, cause);
        assert_eq!(error.line(), Some(1 + text.lines().count()), "{error}");
        assert!(error.to_string().len() < 500);
    }
    let deep = format!("version = 1\n{}a = 1", "a.".repeat(20_000));
    assert_says(Policy::from_toml(&deep).unwrap_err(), "not valid TOML");
}

#[test]
fn only_version_1_is_read() {
    assert_says(Policy::from_toml("").unwrap_err(), "start it with `version = 1`");
    assert_says(Policy::from_toml("version = '1'").unwrap_err(), "without quotes");
    assert_says(Policy::from_toml("version = 0").unwrap_err(), "no version 0");
    assert_says(Policy::from_toml("novelty = 1\nversion = 2").unwrap_err(), "a later release");
}

#[test]
fn what_is_no_small_text_file_is_refused() {
    let folder = Folder::new("refused");
    let full = format!("version = 1\n#{}", " ".repeat((1 << 20) - 13));
    assert_eq!(folder.load(&full).unwrap(), Policy::deny_all());
    assert_says(Policy::from_toml(&(full + " ")).unwrap_err(), "larger than 1 MiB");

    let (huge, fifo) = (folder.0.join("huge"), folder.0.join("fifo"));
    File::create(&huge).unwrap().set_len(1 << 40).unwrap();
    assert_says(Policy::from_file(huge).unwrap_err(), "larger than 1 MiB");
    assert_eq!(unsafe { libc::mkfifo(c_path(&fifo).as_ptr(), 0o600) }, 0);
    for path in [&fifo, &folder.0, Path::new("/dev/zero")] {
        assert_says(Policy::from_file(path).unwrap_err(), "not a regular file");
    }

    let error = folder.load(b"version = 1\nread = ['caf\xe9']").unwrap_err();
    assert_eq!(error.line(), Some(2));
    assert_says(error, "save it as UTF-8");
    for broken in [&b"\xff\xfev"[..], b"\xff\xfe\x00\xd8"] {
        assert_says(folder.load(broken).unwrap_err(), "is not valid UTF-16");
    }
}

#[test]
fn what_no_file_can_say_is_not_written() {
    let (empty, latin) = (Policy::deny_all, OsStr::from_bytes(b"/caf\xe9"));
    for (policy, cause) in [
        (empty().lend(File::open("/dev/null").unwrap()), "lent descriptor"),
        (Policy::learning(), "`learned`"),
        (empty().allow_read(latin), "UTF-8"),
        (empty().allow_syscall(Syscall::named("open").text(0, latin)), "UTF-8"),
        (empty().allow_read(""), "empty"),
        (empty().deny_with_errno(-1), "from 1 to 4095"),
        (empty().allow_read("a".repeat(1 << 20)), "1 MiB"),
    ] {
        assert_says(policy.to_toml().unwrap_err(), cause);
    }
}

#[test]
fn a_bad_rule_fails_build_with_its_name_and_the_cure() {
    let empty = Policy::deny_all;
    let call = |call| empty().allow_syscall(call);
    let open = || Syscall::named("openat");
    let shapes = |count| (0..count).fold(empty(), |it, n| it.allow_syscall(open().at_most(0, n)));
    shapes(16).check().unwrap();
    for (policy, rule, cure) in [
        (empty().allow_read("/no/such"), "allow_read(\"/no/such\")", "`allow_lookup`"),
        (empty().allow_write("/no/such"), "allow_write(\"/no/such\")", "make its folder"),
        (empty().allow_write("/dev/null/a"), "/dev/null/a", "make its folder"),
        (empty().allow_listen_unix("/no/such"), "allow_listen_unix", "make its folder"),
        (empty().allow_connect_unix("/dev"), "allow_connect_unix", "each socket"),
        (empty().allow_exec("sh"), "allow_exec(\"sh\")", "PATH is not searched"),
        (empty().allow_exec("/bin"), "allow_exec(\"/bin\")", "each program"),
        (Policy::standard().deny_with_errno(4096), "deny_with_errno(4096)", "EACCES"),
        (call(Syscall::named("opnat")), "opnat", "did you mean `openat`?"),
        (call(Syscall::named("execve")), "execve", "`allow_exec`"),
        (call(Syscall::named("ptrace")), "ptrace", "never allowed"),
        (call(Syscall::named("tuxcall")), "tuxcall", "ENOSYS"),
        (call(open().equals(6, 0)), ".equals(6, 0)", "from 0 to 5"),
        (call(open().text(0, "a")), ".text(0, \"a\")", "only strings"),
        (call(open().equals(0, 1).equals(0, 2)), ".equals(0, 2)", "a rule of its own"),
        (call(open().masked(2, 1, 2)), ".masked(2, 0x1, 0x2)", "within its mask"),
        (shapes(17), "more than 16 shapes", "same masks and bounds"),
    ] {
        let error = Domain::builder().policy(policy).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidValue, "{error}");
        assert_says(&error, rule);
        assert_says(&error, cure);
    }
}

#[test]
fn policies_and_their_errors_cross_threads_and_panics() {
    fn shared<T: Send + Sync + UnwindSafe + RefUnwindSafe + 'static>(value: T) -> T {
        std::thread::spawn(|| value).join().unwrap()
    }
    assert_eq!(shared(sample(Path::new("/"))), sample(Path::new("/")));
    assert_eq!(shared(Policy::from_toml("?").unwrap_err()).line(), Some(1));
}

fn policies() -> impl Strategy<Value = Policy> {
    let rule = (0..17, "[^\0]{1,12}|@(?s:.){0,6}\0?", any::<SocketAddr>(), any::<[u64; 2]>());
    let rules = prop::collection::vec(rule, 0..10);
    (any::<bool>(), rules).prop_map(|(standard, rules)| {
        let base = if standard { Policy::standard() } else { Policy::deny_all() };
        rules.into_iter().fold(base, |policy, (kind, name, mut address, [a, b])| {
            let (path, open) = (name.replace('\0', ""), Syscall::named("openat"));
            address.set_port(address.port().max(1));
            match kind {
                0 => policy.allow_lookup(path),
                1 => policy.allow_read(path),
                2 => policy.allow_write(path),
                3 => policy.allow_exec(path),
                4 => policy.allow_connect(address),
                5 => policy.allow_listen(address),
                6 => policy.allow_connect_unix(name),
                7 => policy.allow_listen_unix(name),
                8 => policy.allow_threads(),
                9 => policy.deny_with_errno(1 + (a % 140) as i32),
                10 => policy.deny_with_errno(1 + (a % 4095) as i32),
                11 => policy.allow_syscall(open),
                14 => policy.allow_list(path),
                15 => policy.allow_confined(path),
                16 => {
                    let inner = Policy::standard().allow_confined_to(&path, Policy::deny_all());
                    policy.allow_confined_to(&path, inner.allow_syscall(open).allow_read(&path))
                }
                12 => policy.allow_syscall(open.equals(0, a as i64).text(1, path)),
                _ => policy.allow_syscall(open.masked(2, a, a & b).at_most(3, b)),
            }
        })
    })
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn what_is_written_reads_back_equal(policy in policies()) {
        let text = policy.to_toml().unwrap();
        prop_assert_eq!(Policy::from_toml(&text).unwrap(), policy, "{}", text);
    }

    /// A key that loses a letter must not be dropped, since a test that is dropped widens its rule.
    #[test]
    fn no_slip_in_a_key_is_accepted(pick: prop::sample::Index, letter in "[A-Z0-9é\0]?") {
        let in_key = |at: &usize| {
            let rest = SAMPLE[*at..].trim_start_matches(|c: char| c.is_lowercase() || c == '_');
            rest.len() < SAMPLE.len() - at && (rest.starts_with(" =") || rest.starts_with("]]"))
        };
        let at = *pick.get(&(0..SAMPLE.len()).filter(in_key).collect::<Vec<_>>());
        let text = format!("{}{letter}{}", &SAMPLE[..at], &SAMPLE[at + 1..]);
        prop_assert!(Policy::from_toml(&text).is_err(), "{}", text);
    }

    #[test]
    fn damage_gives_a_policy_or_an_error_within_the_file(
        at in 0..SAMPLE.len(), lost in 0..8_usize, noise in "(?s:.){0,4}",
    ) {
        let text = format!("{}{noise}{}", &SAMPLE[..at], SAMPLE.get(at + lost..).unwrap_or(""));
        match Policy::from_toml(&text) {
            Ok(policy) => prop_assert_eq!(Policy::from_toml(&policy.to_toml()?)?, policy),
            Err(error) => prop_assert!(error.line() <= Some(text.lines().count()), "{}", error),
        }
    }
}
