//! Programs that a domain starts through `allow_exec`.

mod children;
mod confined;

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;
use std::{env, hint, mem, thread};

use sdrad::{Domain, ErrorKind, Policy, Syscall};
use sdrad_fixtures::in_child;
use sdrad_fixtures::process::Scratch;

use crate::world::{DENIED, World};
use common::{block_all_signals, c_path, crash, eventually, fails_in, failure, in_fork};

const SH: &str = "/bin/sh";

fn shell_policy() -> Policy {
    Policy::standard().allow_exec(SH)
}

fn under(policy: Policy) -> Domain {
    Domain::builder().policy(policy).build().unwrap()
}

fn shell(script: &str) -> Command {
    let mut command = Command::new(SH);
    command.args(["-c", script]);
    command
}

fn after(
    set_up: impl Fn() -> io::Result<()> + Send + Sync + 'static,
    mut command: Command,
) -> Command {
    unsafe { command.pre_exec(set_up) };
    command
}

/// `Command` uses `posix_spawn`, but `fork` once it has a `pre_exec`.
fn by(forks: bool, command: Command) -> Command {
    if forks { after(|| Ok(()), command) } else { command }
}

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn spawn_errno(command: &mut Command) -> Option<i32> {
    command.status().err().and_then(|error| error.raw_os_error())
}

fn start(command: &mut Command) -> i32 {
    command.spawn().map(|child| child.id() as i32).unwrap()
}

fn sleeper() -> Command {
    shell("exec sleep 600")
}

/// Zombies count too.
fn exists(pid: i32) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}

fn write_script(path: &Path, text: &str) {
    fs::write(path, format!("#!{SH}\n{text}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Runs `body` in the child of a `fork`, and gives its wait status.
fn forked(body: impl FnOnce() -> i32) -> i32 {
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(body());
        }
        let mut status = -1;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        status
    }
}

fn exec_shell(script: &CStr) -> i32 {
    let arguments = [c"sh".as_ptr(), c"-c".as_ptr(), script.as_ptr(), null()];
    failure(unsafe { libc::execv(c"/bin/sh".as_ptr(), arguments.as_ptr()) })
}

#[test]
fn system_and_popen_run_the_shell() {
    let narrow = Policy::deny_all().allow_exec(SH).allow_syscall(Syscall::named("pipe2"));
    for policy in [shell_policy(), narrow] {
        let mut domain = under(policy);
        assert_eq!(domain.call(|| unsafe { libc::system(c"exit 7".as_ptr()) }).unwrap(), 7 << 8);
        let read = domain.call(|| unsafe {
            let stream = libc::popen(c"echo hello; exit 3".as_ptr(), c"r".as_ptr());
            let mut line = [0_u8; 6];
            libc::fread(line.as_mut_ptr().cast(), 1, 6, stream);
            (line, libc::pclose(stream))
        });
        assert_eq!(read.unwrap(), (*b"hello\n", 3 << 8));
        let written = domain.call(|| unsafe {
            let stream = libc::popen(c"read n; exit $n".as_ptr(), c"w".as_ptr());
            libc::fputs(c"9\n".as_ptr(), stream);
            libc::pclose(stream)
        });
        assert_eq!(written.unwrap(), 9 << 8);
    }
}

#[test]
fn command_sets_streams_directory_and_environment() {
    let scratch = Scratch::new();
    let folder = fs::canonicalize(scratch.join(".")).unwrap();
    let before = env::current_dir().unwrap();
    let mut domain = under(shell_policy());
    for forks in [false, true] {
        let output = domain.call(|| {
            let mut child = by(forks, shell("read x; echo $x $WORD; pwd -P >&2; exit 5"))
                .current_dir(&folder)
                .env("WORD", "two")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap();
            child.stdin.take().unwrap().write_all(b"one\n").unwrap();
            let output = child.wait_with_output().unwrap();
            (output.stdout, output.stderr, output.status.code())
        });
        let place = format!("{}\n", folder.display()).into_bytes();
        assert_eq!(output.unwrap(), (b"one two\n".to_vec(), place, Some(5)));
        assert_eq!(env::current_dir().unwrap(), before);
    }
}

#[test]
fn failed_exec_gives_its_errno_and_path_search_goes_on() {
    in_child(|| {
        let scratch = Scratch::new();
        fs::write(scratch.join("sh"), "not executable").unwrap();
        fs::write(scratch.join("junk"), "no program").unwrap();
        fs::set_permissions(scratch.join("junk"), fs::Permissions::from_mode(0o755)).unwrap();
        let path = format!("/nowhere:{}:/bin", scratch.join(".").display());
        let mut domain = under(shell_policy().allow_exec(scratch.join("junk")));
        for forks in [false, true] {
            let results = domain.call(|| {
                let run = |name| spawn_errno(&mut by(forks, Command::new(scratch.join(name))));
                let huge =
                    spawn_errno(by(forks, shell("")).arg("x".repeat(50 * common::page_size())));
                let astray = spawn_errno(by(forks, shell("")).current_dir("/nowhere"));
                [run("missing"), run("sh"), huge, astray]
            });
            let expected = [libc::ENOENT, libc::EACCES, libc::E2BIG, libc::ENOENT];
            assert_eq!(results.unwrap(), expected.map(Some));
        }
        let junk = domain.call(|| spawn_errno(&mut Command::new(scratch.join("junk"))));
        assert_eq!(junk.unwrap(), Some(libc::ENOEXEC));
        let found =
            domain.call(|| printed(Command::new("sh").env("PATH", &path).args(["-c", "echo"])));
        assert_eq!(found.unwrap(), "\n");
        let wait_any = || failure(unsafe { libc::wait(null_mut()) });
        assert_eq!((domain.call(wait_any).unwrap(), wait_any()), (libc::ECHILD, libc::ECHILD));
    })
    .assert_finished();
}

#[test]
fn program_without_a_rule_never_runs() {
    let scratch = Scratch::new();
    let marker = scratch.join("marker");
    let run = |forks| spawn_errno(by(forks, shell(": > $0")).arg(&marker));
    let real = fs::canonicalize(SH).unwrap().display().to_string();
    let other = Policy::standard().allow_exec("/bin/true");
    for forks in [false, true] {
        for (policy, named) in [(Policy::standard(), "allow_exec"), (other.clone(), &*real)] {
            let error =
                fails_in(&mut under(policy.clone()), ErrorKind::SyscallDenied, || run(forks));
            assert!(error.to_string().contains(named), "{error}");
            let quiet = under(policy.deny_with_errno(libc::EPERM)).call(|| run(forks));
            assert_eq!(quiet.unwrap(), Some(libc::EPERM));
        }
    }
    assert!(!marker.exists());
    assert_eq!(under(shell_policy()).call(|| run(false)).unwrap(), None);
    assert!(marker.exists());
}

#[test]
fn exec_never_replaces_the_host() {
    in_child(|| {
        fails_in(&mut under(shell_policy()), ErrorKind::SyscallDenied, || exec_shell(c"exit 1"));
    })
    .assert_finished();
}

#[test]
fn hardened_domain_refuses_the_rule() {
    let error = Domain::builder().policy(shell_policy()).hardened(true).build().err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    if common::can_harden(sdrad::Backend::Auto) {
        assert!(error.to_string().contains("allow_exec"), "{error}");
    }
}

#[test]
fn swapped_link_never_starts_a_forbidden_script() {
    in_child(|| {
        let scratch = Scratch::new();
        let (link, marker) = (scratch.join("link"), scratch.join("marker"));
        write_script(&scratch.join("good"), "exit $1");
        write_script(&scratch.join("bad"), &format!(": > {}", marker.display()));
        symlink("good", &link).unwrap();
        let policy = Policy::standard().allow_exec(scratch.join("good"));
        let mut domain = under(policy.deny_with_errno(libc::EPERM));
        let done = AtomicBool::new(false);
        let (mut ran, mut refused) = (0, 0);
        thread::scope(|scope| {
            scope.spawn(|| {
                for name in ["bad", "good"].iter().cycle().take(10_000_000) {
                    if done.load(SeqCst) {
                        break;
                    }
                    symlink(name, scratch.join("next")).unwrap();
                    fs::rename(scratch.join("next"), &link).unwrap();
                }
            });
            eventually(|| {
                let run = || Command::new(&link).arg("4").status().ok().and_then(|s| s.code());
                match domain.call(run).unwrap() {
                    Some(4) => ran += 1,
                    _ => refused += 1,
                }
                ran >= 20 && refused >= 20
            });
            done.store(true, SeqCst);
        });
        assert!(!marker.exists());
    })
    .assert_finished();
}

#[test]
fn fexecve_runs_an_allowed_file_but_no_copy_in_memory() {
    let run = |fd: i32| {
        let arguments = [c"sh".as_ptr(), c"-c".as_ptr(), c"exit 100".as_ptr(), null()];
        forked(|| failure(unsafe { libc::fexecve(fd, arguments.as_ptr(), [null()].as_ptr()) }))
    };
    let statuses = under(shell_policy()).call(|| unsafe {
        let (copy, bytes) = (libc::memfd_create(c"sh".as_ptr(), 0), fs::read(SH).unwrap());
        libc::write(copy, bytes.as_ptr().cast(), bytes.len());
        (run(File::open(SH).unwrap().as_raw_fd()), run(copy))
    });
    assert_eq!(statuses.unwrap(), (100 << 8, libc::EACCES << 8));
}

#[test]
fn program_gets_only_the_descriptors_set_up_for_it() {
    in_child(|| {
        const LIST: &str = "for n in $(seq 3 99); do [ -e /proc/$$/fd/$n ] && echo $n; done; :";
        let hosts = unsafe { libc::dup2(File::open("/dev/null").unwrap().as_raw_fd(), 50) };
        assert!(printed(&mut shell(LIST)).contains("50"), "outside a domain it leaks");
        let mut domain = under(shell_policy());
        assert_eq!(domain.call(|| printed(&mut shell(LIST))).unwrap(), "");
        let listed = domain.call(|| {
            let (_idle, file) = (File::open("/dev/null"), File::open("/dev/zero").unwrap());
            let set_up = move || unsafe {
                assert_eq!(failure(libc::dup2(hosts, 7)), libc::EBADF);
                assert_eq!(libc::dup2(file.as_raw_fd(), hosts), hosts);
                assert_eq!(libc::dup3(file.as_raw_fd(), 51, libc::O_CLOEXEC), 51);
                assert_eq!(libc::fcntl(file.as_raw_fd(), libc::F_DUPFD, 51), 52);
                assert_eq!(libc::fcntl(file.as_raw_fd(), libc::F_DUPFD, 60), 60);
                assert_eq!(libc::syscall(libc::SYS_close_range, 53, !0_u32, 0), 0);
                Ok(())
            };
            printed(&mut after(set_up, shell(LIST)))
        });
        assert_eq!(listed.unwrap(), "50\n52\n");
        assert_eq!(fs::read_link("/proc/self/fd/50").unwrap(), Path::new("/dev/null"));
    })
    .assert_finished();
}

#[test]
fn child_opens_files_under_the_policy() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.join("open")).unwrap();
    let mut domain = under(Policy::deny_all().allow_exec(SH).allow_write(scratch.join("open")));
    let folder = c_path(&scratch.join("open"));
    let redirect = |name: &CStr| {
        forked(|| unsafe {
            assert_eq!(libc::chdir(folder.as_ptr()), 0);
            libc::umask(0o077);
            libc::close(1);
            assert_eq!(libc::open(name.as_ptr(), libc::O_WRONLY | libc::O_CREAT, 0o666), 1);
            libc::write(1, c"umask ".as_ptr().cast(), 6);
            exec_shell(c"umask")
        })
    };
    assert_eq!(domain.call(|| redirect(c"out")).unwrap(), 0);
    let out = scratch.join("open/out");
    assert_eq!(fs::read_to_string(&out).unwrap(), "umask 0077\n");
    assert_eq!(fs::metadata(out).unwrap().permissions().mode() & 0o777, 0o600);
    fails_in(&mut domain, ErrorKind::SyscallDenied, || redirect(c"../out"));
    assert!(!scratch.join("out").exists());
}

#[test]
fn program_gets_the_childs_signal_state_and_not_the_hosts() {
    let states = thread::spawn(|| {
        block_all_signals();
        under(Policy::standard().allow_exec("/bin/cat")).call(|| unsafe {
            let set_up = || {
                let mut set = mem::zeroed();
                libc::sigaddset(&mut set, libc::SIGUSR1);
                libc::sigprocmask(libc::SIG_BLOCK, &set, null_mut());
                libc::signal(libc::SIGHUP, libc::SIG_IGN);
                Ok(())
            };
            let status =
                printed(Command::new("/bin/cat").arg("/proc/self/status").pre_exec(set_up));
            (status, libc::signal(libc::SIGHUP, libc::SIG_DFL))
        })
    });
    let (status, parents) = states.join().unwrap().unwrap();
    assert!(status.contains("SigBlk:\t0000000000000200\nSigIgn:\t0000000000000001\n"), "{status}");
    assert_eq!(parents, libc::SIG_DFL);
}

#[test]
fn failed_exec_does_not_tell_what_a_forbidden_folder_holds() {
    let w = World::new();
    w.link("work/sh", SH);
    let names = [
        "secret/none",
        "secret/file",
        "secret/file/below",
        "secret",
        "shelf/file",
        "secret/../work/sh",
        "none/../work/sh",
    ];
    let errors = under(w.quiet().allow_exec(SH)).call(|| {
        names.map(|name| spawn_errno(Command::new(w.at(name)).args(["-c", ""])).unwrap_or(0))
    });
    let (missing, refused) = (libc::ENOENT, libc::EACCES);
    assert_eq!(errors.unwrap(), [missing, missing, missing, missing, refused, DENIED, DENIED]);
}
