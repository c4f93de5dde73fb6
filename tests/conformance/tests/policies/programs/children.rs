//! The life of the processes that a domain starts.

use super::*;

#[test]
fn parent_never_sees_what_a_forked_child_wrote() {
    static UNTOUCHED: [AtomicU32; 8192] = [const { AtomicU32::new(7) }; 8192];
    let mut domain = under(shell_policy());
    for _ in 0..2 {
        let seen = domain.call(|| {
            let (mut local, mut heap, mut zeros) = (1, vec![2; 10], vec![0_u8; 1 << 20]);
            let status = forked(|| {
                (local, heap[5], zeros[500_000]) = (9, 9, 9);
                UNTOUCHED[4096].store(9, SeqCst);
                hint::black_box((&mut local, &mut heap, &mut zeros));
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
                failure(unsafe { libc::mmap(null_mut(), 4096, 3, flags, -1, 0) } as i64)
            });
            (status, [local, heap[5], zeros[500_000].into(), UNTOUCHED[4096].load(SeqCst)])
        });
        assert_eq!(seen.unwrap(), (libc::ENOMEM << 8, [1, 2, 0, 7]));
    }
}

#[test]
fn child_ends_without_ending_the_domain() {
    let mut domain = under(shell_policy());
    let statuses = domain.call(|| {
        let refusing = || Err(io::Error::from_raw_os_error(libc::EDOM));
        (
            forked(|| unsafe { libc::abort() }),
            forked(|| failure(unsafe { libc::kill(libc::getppid(), libc::SIGWINCH) })),
            forked(|| unsafe { libc::setuid(libc::getuid()) }),
            spawn_errno(&mut after(refusing, shell(""))),
        )
    });
    assert_eq!(statuses.unwrap(), (libc::SIGABRT, libc::EPERM << 8, 0, Some(libc::EDOM)));
}

#[test]
fn crash_in_a_child_rewinds_the_call() {
    let mut domain = under(shell_policy());
    fails_in(&mut domain, ErrorKind::AccessViolation, || {
        forked(|| unsafe {
            sdrad_fixtures::fx_store(0, 1);
            0
        })
    });
    assert_eq!(domain.call(|| forked(|| exec_shell(c"exit 2"))).unwrap(), 2 << 8);
}

#[test]
fn vfork_shares_memory_until_the_child_exits() {
    let seen = under(shell_policy()).call(|| unsafe {
        // Rust cannot call a function that returns twice, so the child stays in here.
        let (mut word, mut status, child): (u32, i32, i32);
        (word, status) = (0, 0);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "svc 0", "cbnz x0, 2f",
            "str {five:w}, [{word}]", "mov x0, 6", "mov x8, {exit}", "svc 0", "2:",
            exit = const libc::SYS_exit_group, word = in(reg) &raw mut word, five = in(reg) 5,
            inlateout("x0") libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD => child,
            in("x1") 0_usize, inout("x8") libc::SYS_clone => _,
        );
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "syscall", "test eax, eax", "jnz 2f",
            "mov dword ptr [rsi], 5", "mov edi, 6", "mov eax, {exit}", "syscall", "2:",
            exit = const libc::SYS_exit_group,
            inlateout("eax") libc::SYS_vfork as i32 => child, in("rsi") &raw mut word,
            out("rdi") _, out("rcx") _, out("r11") _,
        );
        (word, libc::waitpid(child, &mut status, 0) == child, status)
    });
    assert_eq!(seen.unwrap(), (5, true, 6 << 8));
}

#[test]
fn threads_can_spawn_but_not_fork() {
    let mut domain = under(shell_policy());
    let echo = |n: u32| thread::spawn(move || printed(&mut shell(&format!("echo {n}"))));
    let lines = domain.call(|| [1, 2, 3].map(echo).map(|thread| thread.join().unwrap()).concat());
    assert_eq!(lines.unwrap(), "1\n2\n3\n");
    assert_eq!(domain.call(|| forked(|| 1)).unwrap(), 1 << 8, "they have ended");
    let error = fails_in(&mut domain, ErrorKind::Unsupported, || {
        thread::spawn(|| unsafe { libc::pause() });
        forked(|| 0)
    });
    assert!(error.to_string().contains("posix_spawn"), "{error}");
}

#[test]
fn domain_can_stop_and_kill_its_child() {
    let mut domain = under(shell_policy());
    let seen = domain.call(|| unsafe {
        let mut child = sleeper().spawn().unwrap();
        let (pid, mut status) = (child.id() as i32, 0);
        assert!(child.try_wait().unwrap().is_none());
        libc::kill(pid, libc::SIGSTOP);
        assert_eq!(libc::waitpid(-1, &mut status, libc::WUNTRACED), pid);
        child.kill().unwrap();
        let mut info: libc::siginfo_t = mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOWAIT);
        assert_eq!((info.si_pid(), info.si_code), (pid, libc::CLD_KILLED));
        let signal = child.wait().unwrap().signal();
        assert_eq!(failure(libc::kill(pid, libc::SIGWINCH)), libc::ESRCH);
        (libc::WSTOPSIG(status), signal)
    });
    assert_eq!(seen.unwrap(), (libc::SIGSTOP, Some(libc::SIGKILL)));
}

#[test]
fn child_can_lead_a_group_or_a_session() {
    let mut domain = under(shell_policy());
    let grouped = domain.call(|| start(sleeper().process_group(0))).unwrap();
    let new_session =
        || if unsafe { libc::setsid() } > 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    let leader = domain.call(|| start(&mut after(new_session, sleeper()))).unwrap();
    assert_eq!(unsafe { (libc::getpgid(grouped), libc::getsid(leader)) }, (grouped, leader));
    let ended = domain.call(|| unsafe {
        let mut status = 0;
        libc::kill(-grouped, libc::SIGTERM);
        (libc::waitpid(-grouped, &mut status, 0), status)
    });
    assert_eq!(ended.unwrap(), (grouped, libc::SIGTERM));
}

#[test]
fn hosts_children_are_out_of_reach() {
    let mut ended = shell("exit 3").spawn().unwrap();
    let mut running = shell("read x").stdin(Stdio::piped()).spawn().unwrap();
    let (ended_pid, running_pid) = (ended.id() as i32, running.id() as i32);
    let mut domain = under(shell_policy());
    let errnos = domain.call(|| unsafe {
        let own = start(&mut shell(""));
        assert_eq!(libc::wait(null_mut()), own);
        [-1, 0, ended_pid].map(|pid| failure(libc::waitpid(pid, null_mut(), 0)))
    });
    assert_eq!(errnos.unwrap(), [libc::ECHILD; 3]);
    fails_in(&mut domain, ErrorKind::SyscallDenied, || unsafe {
        libc::kill(running_pid, libc::SIGKILL)
    });
    drop(domain);
    assert_eq!((ended.wait().unwrap().code(), running.wait().unwrap().code()), (Some(3), Some(1)));
}

#[test]
fn reset_rewind_and_drop_leave_no_process() {
    let ends: [fn(Domain) -> Option<Domain>; 3] = [
        |mut domain| domain.reset().ok().map(|()| domain),
        |mut domain| {
            crash(&mut domain);
            Some(domain)
        },
        |_| None,
    ];
    for end in ends {
        let mut domain = under(shell_policy());
        let pids = domain.call(|| [start(&mut sleeper()), start(&mut shell(""))]).unwrap();
        assert_eq!(pids.map(exists), [true; 2]);
        let _domain = end(domain);
        assert_eq!(pids.map(exists), [false; 2]);
    }
}

#[test]
fn timeout_ends_a_hanging_child() {
    let timeout = Duration::from_millis(500);
    let mut domain = Domain::builder().policy(shell_policy()).timeout(timeout).build().unwrap();
    let mut pid = 0;
    // On a busy machine even the start can take too long.
    eventually(|| domain.call(|| start(&mut sleeper())).map(|started| pid = started).is_ok());
    let error = domain.call(|| unsafe { libc::waitpid(pid, null_mut(), 0) }).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
    assert!(!exists(pid));
    let error = domain.call(|| forked(|| unsafe { libc::pause() })).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
}

#[test]
fn child_of_the_hosts_fork_leaves_the_programs_alone() {
    in_child(|| {
        let mut domain = under(shell_policy());
        let pid = domain.call(|| start(&mut sleeper())).unwrap();
        assert!(in_fork(libc::fork, || domain.reset().unwrap()));
        let status = domain.call(|| unsafe {
            let mut status = 0;
            libc::kill(pid, libc::SIGTERM);
            libc::waitpid(pid, &mut status, 0);
            status
        });
        assert_eq!(status.unwrap(), libc::SIGTERM);
    })
    .assert_finished();
}

#[test]
fn children_that_nobody_waits_for_are_bounded() {
    let mut domain = under(shell_policy());
    domain.call(|| (0..200).for_each(|_| assert_eq!(forked(|| 0), 0))).unwrap();
    fails_in(&mut domain, ErrorKind::ResourceLimit, || {
        for _ in 0..200 {
            if unsafe { libc::fork() } == 0 {
                unsafe { libc::_exit(0) };
            }
        }
    });
}

#[test]
fn child_that_returns_to_the_host_fails_the_call() {
    fails_in(&mut under(shell_policy()), ErrorKind::Unsupported, || unsafe { libc::fork() });
}

#[test]
fn threads_together_cannot_pass_the_bound_on_children() {
    static BEGUN: AtomicU32 = AtomicU32::new(0);
    extern "C" fn meet(_: *mut libc::c_void) -> i32 {
        BEGUN.fetch_add(1, SeqCst);
        while BEGUN.load(SeqCst) < 2 {
            thread::yield_now();
        }
        0
    }
    let vfork = || unsafe {
        let mut stack = vec![0_u8; 1 << 16];
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        libc::clone(meet, stack.as_mut_ptr_range().end.cast(), flags, null_mut())
    };
    fails_in(&mut under(shell_policy()), ErrorKind::ResourceLimit, || {
        BEGUN.store(2, SeqCst);
        (0..127).for_each(|_| assert!(vfork() > 0));
        BEGUN.store(0, SeqCst);
        [(); 2].map(|()| thread::spawn(vfork)).map(|thread| thread.join().unwrap())
    });
}

#[test]
fn stopping_a_group_never_traps_the_thread_that_adds_to_it() {
    in_child(|| {
        let mut domain = under(shell_policy());
        let started = domain.call(|| {
            let (group, done) = (start(sleeper().process_group(0)), AtomicBool::new(false));
            thread::scope(|scope| {
                scope.spawn(|| {
                    for _ in (0..10_000_000).take_while(|_| !done.load(SeqCst)) {
                        unsafe { libc::kill(-group, libc::SIGSTOP) };
                    }
                });
                let started = [(); 20].map(|()| start(sleeper().process_group(group)));
                done.store(true, SeqCst);
                started
            })
        });
        drop(domain);
        assert_eq!(started.unwrap().map(exists), [false; 20]);
    })
    .assert_finished();
}

#[test]
fn host_that_waits_for_any_child_takes_the_status() {
    in_child(|| {
        let scratch = Scratch::new();
        let script = scratch.join("script");
        write_script(&script, "case $0 in /dev/fd/*) exit 3; esac");
        let mut domain = under(Policy::deny_all().allow_exec(&script));
        let (pid, mut status) = (domain.call(|| start(&mut Command::new(&script))).unwrap(), 0);
        assert_eq!((unsafe { libc::wait(&mut status) }, status), (pid, 3 << 8));
        let wait = || failure(unsafe { libc::waitpid(pid, null_mut(), 0) });
        assert_eq!(domain.call(wait).unwrap(), libc::ECHILD);
    })
    .assert_finished();
}
