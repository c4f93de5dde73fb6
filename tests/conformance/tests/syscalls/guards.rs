//! The kernel does nothing for a domain that would harm the host.

use crate::*;

#[test]
fn kernel_never_writes_host_memory_for_a_domain() {
    let target = [const { AtomicU64::new(7) }; 128];
    let at = target.as_ptr() as usize;
    let errors = inside(|| unsafe {
        let (mut a, b) = UnixStream::pair().unwrap();
        a.write_all(b"data").unwrap();
        let (fd, vector) = (b.as_raw_fd(), [at, 4]);
        let (mut room, mut byte) = (128_u32, 0_u8);
        let header = [0, 0, vector.as_ptr() as usize, 1, 0, 0, 0];
        [
            failure(syscall(SYS_readv, fd, vector.as_ptr(), 1)),
            failure(syscall(SYS_recvmsg, fd, header.as_ptr(), 0)),
            failure(syscall(SYS_recvfrom, fd, &raw mut byte, 1, 0, at, &raw mut room)),
            failure(syscall(SYS_getsockname, fd, at, &raw mut room)),
            failure(syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_TYPE, at, &raw mut room)),
            failure(syscall(SYS_ioctl, fd, FIONREAD, at)),
            failure(syscall(SYS_fstat, fd, at)),
            failure(syscall(SYS_getrandom, at, 8, 0)),
            failure(syscall(SYS_pipe2, at, 0)),
            failure(old_call!(SYS_poll or poll(at, 1, 0))),
            failure(syscall(SYS_clock_gettime, CLOCK_REALTIME, at)),
            failure(syscall(SYS_rt_sigprocmask, SIG_BLOCK, 0, at, 8)),
            failure(syscall(SYS_futex, &raw mut room, FUTEX_WAKE_OP, 1, 1, at, 0)),
        ]
    });
    assert_eq!(errors, [EFAULT; 13]);
    assert!(target.iter().all(|word| word.load(SeqCst) == 7));
}

#[test]
fn kernel_can_write_pages_that_the_domain_has_not_touched() {
    static mut UNTOUCHED: [[u8; 4096]; 8] = [[0; 4096]; 8];
    let results = inside(|| unsafe {
        let page = |index: usize| (&raw mut UNTOUCHED[index]).cast::<c_void>();
        let (zero, vector) =
            (open(c"/dev/zero".as_ptr(), O_RDONLY), iovec { iov_base: page(3), iov_len: 4096 });
        [
            read(zero, page(0), 8192),
            readv(zero, &vector, 1),
            fstat(zero, page(5).cast()) as isize,
            getrandom(page(7), 64, 0),
        ]
    });
    assert_eq!(results, [8192, 4096, 0, 64]);
}

/// One domain for each kind of policy, and a hardened one where that is possible.
fn under_every_policy(test: impl Fn(&mut Domain)) {
    let pairs = Policy::deny_all().allow_syscall(Syscall::named("socketpair"));
    let names = ["openat", "sendto", "sendmsg", "setsockopt", "fcntl", "prctl", "tgkill", "clone"];
    let widest = (names.into_iter().map(Syscall::named))
        .fold(pairs.clone().allow_write("/").allow_threads(), Policy::allow_syscall);
    let quiet = pairs.clone().deny_with_errno(EACCES);
    for policy in [Policy::standard(), pairs, quiet, widest, Policy::learning()] {
        for hardened in hardenings() {
            println!("{policy:?}, hardened: {hardened}");
            test(&mut Domain::builder().policy(policy.clone()).hardened(hardened).build().unwrap());
        }
    }
}

macro_rules! named {
    ($($(#[$only:meta])? $call:ident)*) => { [$($(#[$only])? ($call, stringify!($call).split_at("SYS_".len()).1)),*] };
}

const NEVER_ALLOWED: &[(c_long, &str)] = &named! {
    SYS_process_vm_readv SYS_process_vm_writev SYS_process_madvise SYS_ptrace SYS_userfaultfd
    SYS_io_uring_setup SYS_io_uring_enter SYS_io_uring_register SYS_vmsplice SYS_pkey_alloc
    SYS_pkey_free SYS_pkey_mprotect SYS_seccomp SYS_personality SYS_shmat SYS_chroot
    SYS_setgroups SYS_setsid SYS_unshare SYS_pidfd_send_signal #[cfg(target_arch = "x86_64")] SYS_modify_ldt
};

#[test]
fn calls_that_get_around_keys_or_change_the_process_are_denied() {
    under_every_policy(|domain| {
        let others = [SYS_rt_sigreturn]
            .into_iter()
            .chain(cfg!(target_arch = "x86_64").then_some(SYS_getpid | 0x4000_0000));
        for number in NEVER_ALLOWED.iter().map(|call| call.0).chain(others) {
            fails_in(domain, SyscallDenied, || unsafe { syscall(number, 0, 0, 0, 0, 0, 0) });
        }
        let limit = rlimit { rlim_cur: 0, rlim_max: 0 };
        fails_in(domain, SyscallDenied, || unsafe {
            prlimit(getppid(), RLIMIT_CORE, &limit, null_mut())
        });
        for number in [SYS_setuid, SYS_setresgid] {
            let change = || failure(unsafe { syscall(number, 54321, -1, -1) });
            match unsafe { geteuid() } {
                0 => drop(fails_in(domain, SyscallDenied, change)),
                _ => assert_eq!(domain.call(change).unwrap(), EPERM),
            }
        }
        #[cfg(target_arch = "x86_64")]
        fails_in(domain, SyscallDenied, || unsafe { sdrad_fixtures::fx_syscall32(20) });
        fails_in(domain, SyscallDenied, || unsafe { prctl(59, 0, 0, 0, 0) });
        #[cfg(target_arch = "x86_64")]
        fails_in(domain, SyscallDenied, || unsafe { syscall(SYS_arch_prctl, 0x1001, 0) });
        let mut on_socket = |f: fn(i32) -> i64| {
            let error =
                fails_in(domain, SyscallDenied, || f(UnixStream::pair().unwrap().0.as_raw_fd()));
            assert!(!error.to_string().contains("socketpair"), "{error}");
        };
        on_socket(|fd| unsafe { send(fd, c"x".as_ptr().cast(), 1, MSG_ZEROCOPY) as i64 });
        on_socket(|fd| unsafe { sendmsg(fd, &std::mem::zeroed(), MSG_ZEROCOPY) as i64 });
        on_socket(|fd| unsafe {
            setsockopt(fd, SOL_SOCKET, SO_ZEROCOPY, [1].as_ptr().cast(), 4).into()
        });
        on_socket(|fd| unsafe { fcntl(fd, F_SETOWN, getpid()).into() });
    });
}

#[test]
fn no_rule_can_name_a_call_that_is_never_allowed() {
    let programs = ["fork", "vfork", "execve", "execveat"].map(|name| (0, name));
    for (_, name) in NEVER_ALLOWED.iter().chain(&programs) {
        let policy = Policy::deny_all().allow_syscall(Syscall::named(name));
        let error = Domain::builder().policy(policy).build().expect_err(name);
        assert!(error.to_string().contains(name), "{error}");
    }
}

#[test]
fn programs_are_denied_without_a_rule() {
    under_every_policy(|domain| {
        for number in [
            #[cfg(target_arch = "x86_64")]
            SYS_fork,
            #[cfg(target_arch = "x86_64")]
            SYS_vfork,
            SYS_execve,
            SYS_execveat,
            SYS_clone,
        ] {
            // A rule could allow these, so a policy may choose an errno for them.
            match domain.call(|| unsafe { failure(syscall(number, 0, 0, 0, 0, 0, 0)) }) {
                Ok(errno) => assert_eq!(errno, EACCES),
                Err(error) => assert_eq!(error.kind(), SyscallDenied, "{error}"),
            }
        }
    });
    fails(SyscallDenied, || unsafe { system(c"true".as_ptr()) });
    fails(SyscallDenied, || unsafe { popen(c"true".as_ptr(), c"r".as_ptr()) });
}

#[test]
fn own_state_never_becomes_the_hosts() {
    let state = || unsafe {
        let mut left: itimerval = std::mem::zeroed();
        syscall(SYS_getitimer, ITIMER_VIRTUAL, &mut left);
        let is_null = fs::read_link("/proc/self/fd/2").unwrap().ends_with("null");
        let facts = (std::env::current_dir().unwrap(), sysconf(_SC_OPEN_MAX), is_null);
        (facts, left.it_value.tv_sec, getpriority(PRIO_PROCESS, 0), sched_getscheduler(0))
    };
    let change = |null: i32, folder: i32| unsafe {
        [
            syscall(SYS_fchdir, folder),
            old_call!(SYS_dup2 or dup2(null, 2)),
            syscall(SYS_setrlimit, RLIMIT_NOFILE, &[9_u64; 2]),
            syscall(SYS_setitimer, ITIMER_VIRTUAL, &[0_u64, 0, 500, 0], 0),
            syscall(SYS_setpriority, PRIO_PROCESS, 0, 19),
            syscall(SYS_sched_setscheduler, 0, SCHED_BATCH, &0),
        ]
    };
    let (before, open) = (state(), |path| File::open(path).unwrap());
    let both = || change(open("/dev/null").into_raw_fd(), open("/usr").into_raw_fd());
    in_child(|| assert!(both() == [0, 2, 0, 0, 0, 0] && state() != before)).assert_finished();
    for policy in [Policy::standard(), Policy::deny_all().allow_read("/")] {
        for hardened in hardenings() {
            let builder = Domain::builder().policy(policy.clone()).hardened(hardened);
            let mut domain = builder.build().unwrap();
            assert_eq!((domain.call(both).unwrap(), state()), ([0, 2, 0, 0, 0, 0], before.clone()));
        }
    }
}

#[test]
fn calls_on_own_state_write_nothing_of_the_hosts() {
    let target = [const { AtomicU64::new(7) }; 32];
    let at = target.as_ptr();
    under_every_policy(|domain| {
        let errors = domain.call(|| unsafe {
            let (mut timer, signal) = (0, 1_u64 << (SIGUSR1 - 1));
            syscall(SYS_timer_create, CLOCK_MONOTONIC, 0, &mut timer);
            syscall(SYS_rt_sigprocmask, SIG_BLOCK, &signal, 0, 8);
            raise(SIGUSR1);
            [
                failure(syscall(SYS_rt_sigtimedwait, &signal, at, 0, 8)),
                failure(syscall(SYS_getitimer, ITIMER_REAL, at)),
                failure(syscall(SYS_setitimer, ITIMER_REAL, 0, at)),
                failure(syscall(SYS_timer_create, CLOCK_MONOTONIC, 0, at)),
                failure(syscall(SYS_timer_gettime, timer, at)),
                failure(syscall(SYS_timer_settime, timer, 0, &[0_u64; 4], at)),
                failure(syscall(SYS_prlimit64, 0, RLIMIT_CORE, 0, at)),
                failure(syscall(SYS_getcwd, at, 200)),
                failure(syscall(SYS_sched_getaffinity, 0, 128, at)),
                failure(syscall(SYS_sched_getparam, 0, at)),
                failure(syscall(SYS_sched_rr_get_interval, 0, at)),
                failure(syscall(SYS_get_mempolicy, at, 0, 0, 0, 0)),
                failure(syscall(SYS_prctl, PR_GET_TSC, at)),
                failure(syscall(SYS_prctl, PR_GET_NAME, at)),
                failure(syscall(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, at)),
            ]
        });
        assert_eq!(errors.unwrap(), [EFAULT; 15]);
    });
    for hardened in hardenings() {
        let errors = Domain::builder().hardened(hardened).build().unwrap().call(|| unsafe {
            let (signal, terminal) = (1_u64 << (SIGUSR1 - 1), posix_openpt(O_RDWR | O_NOCTTY));
            syscall(SYS_rt_sigprocmask, SIG_BLOCK, &signal, 0, 8);
            raise(SIGUSR1);
            [
                failure(syscall(SYS_read, syscall(SYS_signalfd4, -1, &signal, 8, 0), at, 128)),
                failure(syscall(SYS_ioctl, terminal, TIOCGPTN, at)),
                failure(syscall(SYS_fcntl, terminal, 16, at)),
                failure(syscall(
                    SYS_ioctl,
                    socket(AF_INET, SOCK_DGRAM, 0),
                    SIOCGIFCONF,
                    &mut [200, at as usize],
                )),
                failure(syscall(SYS_getrusage, RUSAGE_SELF, at)),
                failure(syscall(SYS_times, at)),
            ]
        });
        assert_eq!(errors.unwrap(), [EFAULT; 6]);
    }
    assert!(target.iter().all(|word| word.load(SeqCst) == 7));
}

#[test]
fn signal_to_a_host_thread_is_denied() {
    let (pid, tid) = unsafe { (getpid(), gettid()) };
    let signal = |tid: i32| unsafe { syscall(SYS_tgkill, pid, tid, SIGKILL) };
    assert_eq!(in_child(|| _ = signal(tid)).signal(), Some(SIGKILL));
    under_every_policy(|domain| {
        fails_in(domain, SyscallDenied, || signal(tid));
        let queue = || unsafe { syscall(SYS_rt_tgsigqueueinfo, pid, tid, SIGKILL, &[-1; 32]) };
        fails_in(domain, SyscallDenied, queue);
        // The process's id names the domain's own main thread.
        fails_in(domain, sdrad::ErrorKind::Abort, || signal(pid));
    });
}

#[test]
fn unknown_calls_get_enosys() {
    under_every_policy(|domain| {
        let errors = domain.call(|| {
            [SYS_rseq, SYS_clone3, SYS_bpf, SYS_openat2, 4000]
                .map(|n| unsafe { failure(syscall(n, 0, 0, 0, 0)) })
        });
        assert_eq!(errors.unwrap(), [ENOSYS; 5]);
    });
}

#[test]
fn memory_file_is_denied_by_any_path() {
    let target = AtomicU64::new(7);
    let poke = |path: &std::path::Path| {
        let file = File::options().write(true).open(path).unwrap();
        std::os::unix::fs::FileExt::write_at(&file, &[1], target.as_ptr() as u64).unwrap()
    };
    in_child(|| assert_eq!((poke("/proc/self/mem".as_ref()), target.load(SeqCst)), (1, 1)))
        .assert_finished();

    let scratch = Scratch::new();
    std::os::unix::fs::symlink("/proc/self/mem", scratch.join("link")).unwrap();
    let by_task = format!("/proc/{0}/task/{0}/../{0}/mem", std::process::id());
    let paths = [
        "/proc/self/mem".into(),
        "/proc/thread-self/mem".into(),
        by_task.into(),
        scratch.join("link"),
    ];
    under_every_policy(|domain| {
        for path in &paths {
            let error = fails_in(domain, SyscallDenied, || poke(path));
            assert!(error.to_string().contains("never allowed"), "{error}");
        }
    });
    let read =
        || unsafe { openat(open(c"/proc/self".as_ptr(), O_PATH), c"mem".as_ptr(), O_RDONLY) };
    assert_eq!(inside(|| failure(read())), EACCES);
    under_every_policy(|domain| {
        assert!(domain.call(|| File::open("/proc/self/mem").is_err()).unwrap());
    });
    assert_eq!(target.load(SeqCst), 7);
    assert!(inside(|| fs::write("/proc/self/oom_score_adj", "1000").is_err()));
    assert!(inside(|| fs::read_to_string("/proc/self/status").is_ok()));
}

#[test]
fn loaded_library_cannot_be_opened_for_writing() {
    let scratch = Scratch::new();
    let mut domain = Domain::new();
    let original =
        fs::read(format!("/lib/{}-linux-gnu/libdl.so.2", std::env::consts::ARCH)).unwrap();
    let load =
        |path: &std::path::Path| unsafe { !dlopen(c_path(path).as_ptr(), RTLD_NOW).is_null() };
    let (by_host, by_domain) = (scratch.join("host.so"), scratch.join("domain.so"));
    for path in [&by_host, &by_domain] {
        assert!(
            inside(|| fs::write(path, &original).is_ok() && fs::write(path, &original).is_ok())
        );
    }
    assert!(load(&by_host) && domain.call(|| load(&by_domain)).unwrap());
    for path in [&by_host, &by_domain] {
        fails(SyscallDenied, || File::create(path).is_ok());
        fails(SyscallDenied, || unsafe { truncate(c_path(path).as_ptr(), 0) });
        assert!(fs::read(path).unwrap() == original);
    }
    drop(domain);
    assert!(inside(|| File::create(&by_domain).is_ok()));
}

#[test]
fn umask_and_thread_name_stay_in_the_domain() {
    let scratch = Scratch::new();
    let name = || unsafe {
        let mut name = [0_u8; 16];
        prctl(PR_GET_NAME, name.as_mut_ptr());
        name
    };
    let host = || {
        (name(), fs::read_to_string("/proc/self/status").unwrap().lines().nth(1).map(String::from))
    };
    let before = host();
    let seen = inside(|| unsafe {
        umask(0o077);
        fs::write(scratch.join("private"), "").unwrap();
        prctl(PR_SET_NAME, c"library".as_ptr());
        (name(), umask(0o077))
    });
    assert_eq!(seen, (*b"library\0\0\0\0\0\0\0\0\0", 0o077));
    assert_eq!(fs::metadata(scratch.join("private")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(host(), before);
}

#[test]
fn socket_option_with_a_negative_length_cannot_write_the_host() {
    let get = |value: *const i32| unsafe {
        let (socket, mut length) =
            (libc::socket(libc::AF_INET6, libc::SOCK_DGRAM, 0), -1_i32 as u32);
        assert!(socket >= 0);
        failure(libc::getsockopt(
            socket,
            libc::IPPROTO_IPV6,
            libc::IPV6_TCLASS,
            value as _,
            &mut length,
        ))
    };
    let canary = std::sync::atomic::AtomicI32::new(7);
    in_child(|| {
        assert_eq!((get(canary.as_ptr()), unsafe { canary.as_ptr().read_volatile() }), (0, 0))
    })
    .assert_finished();
    assert_eq!((inside(|| get(canary.as_ptr())), canary.into_inner()), (libc::EINVAL, 7));
}
