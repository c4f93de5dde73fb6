//! Host: what `sdrad run` costs a whole program, and each of its system calls.

use std::ffi::OsStr;
use std::hint::black_box;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use libc::{BPF_JEQ, BPF_JMP, BPF_RET, sock_filter};
use sdrad_bench::{Pace, Side, Suite, launch};

/// This program then times its own system calls.
const LOOP: &str = "--loop";

/// Each statement is a transaction, with a journal file of its own.
const SQL: &str =
    "pragma synchronous = off; drop table if exists t; create table t (n integer, word text);
    insert into t select value, hex(value * 7919 % 100003) from generate_series(1, 40000);
    create index words on t (word); update t set n = n + 1 where n % 3 = 0;
    select count(*) from t a join t b using (word); delete from t where n % 2; vacuum;";
/// A C source file is about this long.
const FILE_SIZE: usize = 20 << 10;
const FILES: usize = 100;

/// `words` under `sdrad run` with `options`, or natively.
fn command(folder: &Path, options: Option<&[&str]>, words: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new(match options {
        Some(_) => sdrad_measure::target_folder().join("release/sdrad").into(),
        None => words[0].as_ref().to_owned(),
    });
    match options {
        Some(options) => command.arg("run").args(options).arg("--").args(words),
        None => command.args(&words[1..]),
    };
    // Cargo's folders would be searched for each library.
    command.current_dir(folder).env_remove("LD_LIBRARY_PATH").stdout(Stdio::null());
    command
}

fn learn(folder: &Path, words: &[impl AsRef<OsStr>]) -> &'static [&'static str] {
    launch::run(&mut command(folder, Some(&["--learn", "policy.toml"]), words));
    &["--policy", "policy.toml"]
}

fn programs(suite: &mut Suite, folder: &Path) {
    fs::create_dir(folder.join("files")).expect("the folder is ours");
    for index in 0..FILES {
        let words = (index..).map(|it| format!("word{} ", it * it % 1009).into_bytes());
        let text: Vec<u8> = words.flatten().take(FILE_SIZE).collect();
        fs::write(folder.join(format!("files/{index}")), text).expect("the folder is ours");
    }
    for (name, words) in [
        ("Starting `true`", &["/bin/true"][..]),
        ("sqlite3", &["sqlite3", "data.db", SQL]),
        ("zip", &["zip", "-qr", "-", "files"]),
    ] {
        for (more, options) in [("", &[][..]), (", learned policy", learn(folder, words))] {
            let [native, confined] = [None, Some(options)].map(|options| {
                let mut command = command(folder, options, words);
                Side::of("native", move || launch::run(&mut command))
            });
            let name = format!("{name}{more}");
            match words.len() {
                1 => suite.compare(&name, native, confined),
                _ => suite.compare_turns(&name, 21, [native, confined]),
            }
        }
    }
}

fn system_calls(suite: &mut Suite, folder: &Path) {
    let own = env::current_exe().expect("/proc is mounted");
    let words = |call: &str, filter: &str, rounds: u64| {
        [
            own.as_os_str(),
            LOOP.as_ref(),
            call.as_ref(),
            filter.as_ref(),
            rounds.to_string().as_ref(),
        ]
        .map(OsStr::to_owned)
    };
    let policy = learn(folder, &words("open", "", 1));
    suite.pace = Pace { max_turns: 60, ..suite.pace };
    for (name, call, options) in [
        ("`getppid`, under any policy", "getppid", policy),
        ("`open` and `close`, default policy", "open", &[]),
        ("`open` and `close`, learned policy", "open", policy),
    ] {
        let [plain, confined] = [("plain", None), ("", Some(options))].map(|(filter, options)| {
            Side::timed("a plain seccomp filter", move |rounds| {
                let mut command = command(folder, options, &words(call, filter, rounds));
                let output = command.stdout(Stdio::piped()).output().expect("it starts").stdout;
                let nanoseconds = String::from_utf8(output).ok().and_then(|it| it.parse().ok());
                Duration::from_nanos(nanoseconds.expect("it prints its time"))
            })
        });
        suite.compare(name, plain, confined);
    }
}

/// Forbids one call, and looks at no argument. That is the cheapest that a filter can be.
fn install_plain_filter() {
    let step = |code: u32, jf: u8, k: u32| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_ptrace as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel only reads the program.
    let status = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
            | libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program)
    };
    assert_eq!(status, 0, "the kernel has seccomp");
}

fn time_calls(call: &str, filter: &str, rounds: u64) -> Duration {
    if filter == "plain" {
        install_plain_filter();
    }
    let once: fn() = match call {
        "getppid" => || _ = black_box(std::os::unix::process::parent_id()),
        _ => || drop(fs::File::open("files/0").expect("the policy allows it")),
    };
    once();
    let start = Instant::now();
    (0..rounds).for_each(|_| once());
    start.elapsed()
}

fn main() {
    if let [_, first, call, filter, rounds] = &Vec::from_iter(env::args())[..]
        && first == LOOP
    {
        let rounds = rounds.parse().expect("it is a number");
        return print!("{}", time_calls(call, filter, rounds).as_nanos());
    }
    if launch::build("run", &["sdrad"]) {
        let folder = tempfile::tempdir().expect("there is a place for temporary files");
        let suite = &mut Suite::new("run");
        programs(suite, folder.path());
        system_calls(suite, folder.path());
    }
}
