//! Its own directory, umask and resource limits.

use std::env::{current_dir, set_current_dir};
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::process::Command;

use common::{crash, fails, fails_in};
use libc::*;
use sdrad::{Domain, ErrorKind, Policy};
use sdrad_fixtures::process::Scratch;

use crate::{error, outcome, same};

fn names(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn limit(resource: u32, soft: u64) -> i64 {
    let mut limit = rlimit { rlim_cur: 0, rlim_max: 0 };
    unsafe {
        getrlimit(resource, &mut limit);
        outcome(setrlimit(resource, &rlimit { rlim_cur: soft, ..limit }))
    }
}

#[test]
fn relative_paths_start_at_its_own_directory() {
    let expected = ["datagrams", "folder", "hard", "moved", "socket", "soft"].map(String::from);
    same((expected.to_vec(), vec!["sub".to_owned()], 4, true), || {
        let start = current_dir().unwrap();
        fs::create_dir("sub").and_then(|()| set_current_dir("sub")).unwrap();
        fs::write("file", "text").and(fs::write("gone", "")).unwrap();
        fs::rename("file", "moved").and(fs::remove_file("gone")).unwrap();
        fs::hard_link("moved", "hard").and(symlink("moved", "soft")).unwrap();
        fs::create_dir("folder").unwrap();
        let (_listener, _bound) =
            (UnixListener::bind("socket").unwrap(), UnixDatagram::bind("datagrams").unwrap());
        UnixStream::connect("socket").unwrap();
        UnixDatagram::unbound().unwrap().send_to(b"x", "datagrams").unwrap();
        let is_named = [current_dir(), fs::read_link("/proc/self/cwd")]
            .into_iter()
            .all(|it| it.unwrap() == start.join("sub"));
        (names("."), names(".."), fs::metadata("soft").unwrap().len(), is_named)
    });
}

#[test]
fn change_of_directory_checks_its_target() {
    same([error(ENOENT), error(ENOTDIR), error(ENOTDIR), 0, error(ENOENT)], || unsafe {
        let file = File::create("file").unwrap();
        let folder = fs::create_dir("sub").and_then(|()| File::open("sub")).unwrap();
        [
            outcome(chdir(c"missing".as_ptr())),
            outcome(chdir(c"file".as_ptr())),
            outcome(fchdir(file.as_raw_fd())),
            outcome(fchdir(folder.as_raw_fd())),
            outcome(rmdir(c"../sub".as_ptr()))
                + outcome(syscall(SYS_getcwd, [0; 99].as_mut_ptr(), 99)),
        ]
    });
}

#[test]
fn policy_holds_after_a_change_of_directory() {
    let scratch = Scratch::new();
    let (open, closed) = (scratch.join("open"), scratch.join("closed"));
    [&open, &closed].into_iter().for_each(|it| fs::create_dir(it).unwrap());
    fs::write(closed.join("secret"), "").unwrap();
    let policy = Policy::deny_all().allow_write(&open);
    let mut domain = Domain::builder().policy(policy).build().unwrap();
    let enter = || set_current_dir(&open).unwrap();
    domain.call(|| (enter(), fs::create_dir("a").and(fs::write("a/b", "x")).unwrap())).unwrap();
    assert!(open.join("a/b").exists());
    fails_in(&mut domain, ErrorKind::SyscallDenied, || {
        (enter(), fs::read("../closed/secret").is_ok())
    });
    fails_in(&mut domain, ErrorKind::SyscallDenied, || (enter(), fs::create_dir("../new").is_ok()));
    fails_in(&mut domain, ErrorKind::SyscallDenied, || set_current_dir(&closed).is_ok());
}

#[test]
fn what_init_sets_outlasts_a_reset_and_no_other_domain_gets_it() {
    let set = || unsafe { _ = (set_current_dir("/usr"), umask(0o071), limit(RLIMIT_NOFILE, 77)) };
    let get = || unsafe { (current_dir().unwrap(), umask(0), sysconf(_SC_OPEN_MAX)) };
    let mut domain = Domain::builder().init(set).build().unwrap();
    for _ in 0..2 {
        assert_eq!(domain.call(get).unwrap(), ("/usr".into(), 0o071, 77));
        crash(&mut domain);
    }
    drop(domain);
    let (directory, mask, most) = Domain::new().call(get).unwrap();
    assert!(directory == current_dir().unwrap() && mask != 0o071 && most != 77);
}

#[test]
fn umask_replaces_the_hosts() {
    for (mask, expected) in
        [(0, [0o666, 0o777, 0o666, 0o777, 0o600]), (0o077, [0o600, 0o700, 0o600, 0o700, 0o600])]
    {
        same(expected, || unsafe {
            umask(0o077);
            File::create("old").unwrap();
            umask(mask);
            File::create("file").and(File::create("old")).unwrap();
            fs::create_dir("folder").unwrap();
            mkfifo(c"fifo".as_ptr(), 0o666);
            UnixListener::bind("socket").unwrap();
            let mode = |name| fs::metadata(name).unwrap().permissions().mode() & 0o777;
            ["file", "folder", "fifo", "socket", "old"].map(mode)
        });
    }
}

#[test]
fn program_inherits_its_settings() {
    let run = || unsafe {
        _ = (set_current_dir("/usr"), umask(0o002), limit(RLIMIT_NOFILE, 77));
        Command::new("/bin/sh").args(["-c", "pwd; umask; ulimit -n"]).output().unwrap().stdout
    };
    let mut domain =
        Domain::builder().policy(Policy::standard().allow_exec("/bin/sh")).build().unwrap();
    assert_eq!(domain.call(run).unwrap(), b"/usr\n0002\n77\n");
}

#[test]
fn limits_are_checked_and_read_back() {
    same([0, 50, error(EINVAL), error(EINVAL)], || unsafe {
        let set = |resource, rlim_cur, rlim_max| {
            outcome(setrlimit(resource, &rlimit { rlim_cur, rlim_max }))
        };
        [
            set(RLIMIT_NOFILE, 50, 60),
            sysconf(_SC_OPEN_MAX),
            set(RLIMIT_NOFILE, 61, 60),
            set(99, 1, 1),
        ]
    });
}

#[test]
fn limit_that_only_the_kernel_could_enforce_is_refused() {
    assert_eq!(common::inside(|| limit(RLIMIT_CPU, 1)), error(EPERM));
}

#[test]
fn limit_on_file_sizes_holds() {
    let write_past = || unsafe {
        let file = File::from(std::os::fd::OwnedFd::from(tempfile()));
        let (fd, bytes) = (file.as_raw_fd(), [0_u8; 8]);
        let part = iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: 8 };
        // The repeats would go through the gate's cache.
        (0..3).for_each(|_| (&file).write_all(b"a").unwrap());
        limit(RLIMIT_FSIZE, 13);
        let put = || outcome(write(fd, bytes.as_ptr().cast(), 8));
        [put(), outcome(writev(fd, [part; 2].as_ptr(), 2)), put(), outcome(ftruncate(fd, 14))]
    };
    same([8, 2, error(EFBIG), error(EFBIG)], || {
        (unsafe { signal(SIGXFSZ, SIG_IGN) }, write_past()).1
    });
    assert!(fails(ErrorKind::Abort, write_past).to_string().contains("SIGXFSZ"));
}

fn tempfile() -> File {
    unsafe { std::os::fd::FromRawFd::from_raw_fd(memfd_create(c"file".as_ptr(), 0)) }
}

#[test]
fn limit_on_memory_makes_malloc_fail() {
    for resource in [RLIMIT_AS, RLIMIT_DATA] {
        same([false, true], || unsafe {
            limit(resource, 1 << 30);
            [1 << 20, 2 << 30].map(|size| std::hint::black_box(malloc(size)).is_null())
        });
    }
}

#[test]
fn harmless_requests_get_the_kernels_answer() {
    same([0, 0, 0, error(EINVAL), error(ESRCH), error(EINVAL), error(EINVAL)], || unsafe {
        [
            if cfg!(target_arch = "x86_64") { outcome(prctl(PR_GET_TSC, &mut 0)) } else { 0 },
            outcome(setuid(getuid())),
            outcome(setresgid(!0, getgid(), !0)),
            outcome(prctl(9999, 0, 0, 0, 0)),
            outcome(kill(i32::MAX, SIGTERM)),
            outcome(mlockall(0)),
            outcome(clock_settime(CLOCK_MONOTONIC, &std::mem::zeroed())),
        ]
    });
    let read = || fs::read("/proc/sys/vm/mmap_rnd_bits").map_err(|it| it.raw_os_error());
    assert_eq!(common::inside(read), read());
}

#[test]
fn limit_on_file_sizes_allows_shrinking_and_survives_any_offset() {
    same([0, error(EINVAL)], || unsafe {
        let file = tempfile();
        file.set_len(100).unwrap();
        limit(RLIMIT_FSIZE, 10);
        let far = || pwrite(file.as_raw_fd(), c"x".as_ptr().cast(), 1, i64::MAX);
        [outcome(ftruncate(file.as_raw_fd(), 50)), outcome(far())]
    });
}

#[test]
fn rule_for_a_relative_path_does_not_follow_the_directory() {
    let scratch = Scratch::new();
    fs::write(scratch.join("lock"), "").unwrap();
    let rule = sdrad::Syscall::named("unlinkat").text(1, "lock");
    let policy = Policy::deny_all().allow_read(scratch.join("")).allow_syscall(rule);
    let mut domain = Domain::builder().policy(policy).build().unwrap();
    let remove = || outcome(unsafe { unlinkat(AT_FDCWD, c"lock".as_ptr(), 0) });
    assert_eq!(domain.call(remove).unwrap(), remove());
    fails_in(&mut domain, ErrorKind::SyscallDenied, || {
        (set_current_dir(scratch.join("")).is_ok(), remove())
    });
    assert!(scratch.join("lock").exists());
}

#[test]
fn socket_keeps_the_name_that_it_was_bound_with() {
    use std::os::unix::net::UnixDatagram;
    same(["a", "b"].map(String::from), || {
        fs::create_dir("folder").unwrap();
        std::env::set_current_dir("folder").unwrap();
        let [a, b] = ["a", "b"].map(|name| UnixDatagram::bind(name).unwrap());
        b.send_to(b"x", "a").unwrap();
        let names = [a.local_addr().unwrap(), a.recv_from(&mut [0]).unwrap().1];
        names.map(|it| it.as_pathname().unwrap().to_str().unwrap().to_owned())
    });
}

#[test]
fn queue_gets_its_mode_from_the_domains_umask_alone() {
    same(0o662, || unsafe {
        let name = std::ffi::CString::new(format!("/sdrad-{}", getpid())).unwrap();
        umask(0o004);
        let (queue, mut status) =
            (mq_open(name.as_ptr(), O_CREAT | O_RDWR, 0o666, 0_usize), std::mem::zeroed());
        assert_eq!((mq_unlink(name.as_ptr()), fstat(queue, &mut status)), (0, 0));
        status.st_mode & 0o777
    });
}

#[test]
fn limits_on_addresses_and_data_count_what_the_kernel_counts() {
    const GIB: usize = 1 << 30;
    same([0, error(ENOMEM), 0, error(ENOMEM), 0, 0], || unsafe {
        let reserve = |at: usize, size: usize, more: i32| {
            let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | more;
            outcome(mmap(at as *mut _, size, PROT_NONE, flags, -1, 0) as isize)
        };
        let status = fs::read_to_string("/proc/self/status").unwrap();
        for (resource, name, more) in
            [(RLIMIT_AS, "VmSize:", 7 * GIB + GIB / 2), (RLIMIT_DATA, "VmData:", 2 * GIB)]
        {
            let used: u64 =
                crate::proc_self::field(&status, name).trim_end_matches(" kB").parse().unwrap();
            setrlimit(
                resource,
                &rlimit { rlim_cur: used * 1024 + more as u64, rlim_max: RLIM_INFINITY },
            );
        }
        let first = reserve(0, 4 * GIB, 0);
        let open = |size| outcome(mprotect(first as *mut _, size, PROT_READ | PROT_WRITE));
        let results = [
            first,
            reserve(0, 4 * GIB, 0),
            reserve(first as usize, 4 * GIB, MAP_FIXED),
            open(3 * GIB),
            open(GIB),
            open(GIB),
        ];
        results.map(|it| it.min(0))
    });
}
