//! The host's signals stay the host's, and a library's stay in its domain.

use std::cell::Cell;
use std::hint::spin_loop;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use common::*;
use libc::{SIGSEGV, SIGUSR1, SIGUSR2};
use sdrad::{Domain, ErrorKind};
use sdrad_fixtures::*;

static HANDLED: AtomicU32 = AtomicU32::new(0);
thread_local!(static ON_THIS_THREAD: Cell<u32> = const { Cell::new(0) });

/// Needs the host's globals, its thread-locals and system calls that a domain may not make.
extern "C" fn handler(_: i32) {
    ON_THIS_THREAD.set(ON_THIS_THREAD.get() + 1);
    unsafe { libc::chdir(c".".as_ptr()) };
    HANDLED.fetch_add(1, SeqCst);
}

/// Makes a call that lasts until `event`, which runs on another thread, has returned.
fn during_a_call(event: impl FnOnce() + Send) {
    let done = AtomicBool::new(false);
    let mut domain = Domain::new();
    crash(&mut domain);
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(100));
            event();
            done.store(true, SeqCst);
        });
        let work = || {
            std::iter::from_fn(|| {
                (!done.load(SeqCst)).then(|| unsafe { fx_registers_survive(1000) })
            })
            .all(|ok| ok == 1)
        };
        assert!(domain.call(work).unwrap());
    });
    crash(&mut domain);
}

fn host_handler_runs_during_a_call() {
    let caller = unsafe { libc::pthread_self() };
    during_a_call(|| {
        for count in 1..=20 {
            unsafe { libc::pthread_kill(caller, SIGUSR1) };
            eventually(|| HANDLED.load(SeqCst) == count);
        }
    });
    assert_eq!(ON_THIS_THREAD.get(), 20);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn widest_registers_survive_a_trap() {
    in_child(|| {
        let registers = registers::Registers::enable();
        let mut domain = Domain::new();
        let mut trap = || {
            let work = || unsafe {
                registers.mark();
                let number = libc::SYS_getppid;
                std::arch::asm!("syscall", inout("rax") number => _, out("rcx") _, out("r11") _);
                registers.marked()
            };
            assert_eq!(domain.call(work).unwrap(), registers.all());
        };
        trap();
        // The kernel gives a thread room for tiles only when it first uses them.
        thread::scope(|scope| scope.spawn(trap).join()).unwrap();
    })
    .assert_finished();
}

#[test]
fn handler_installed_before_the_first_domain_runs() {
    in_child(|| {
        install(SIGUSR1, handler, 0);
        host_handler_runs_during_a_call();
    })
    .assert_finished();
}

#[test]
fn handler_installed_after_the_first_domain_runs() {
    in_child(|| {
        crash(&mut Domain::new());
        let previous = unsafe { libc::signal(SIGUSR1, handler as *const () as usize) };
        assert_eq!(previous, libc::SIG_DFL);
        host_handler_runs_during_a_call();
        assert_eq!(unsafe { libc::signal(SIGUSR1, libc::SIG_IGN) }, handler as *const () as usize);
    })
    .assert_finished();
}

#[test]
fn tokios_handler_gets_a_signal_that_arrives_during_a_call() {
    use tokio::signal::unix::{SignalKind, signal};
    in_child(|| {
        crash(&mut Domain::new());
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_io()
            .build()
            .unwrap()
            .block_on(async {
                let mut stream = signal(SignalKind::user_defined2()).unwrap();
                let caller = unsafe { libc::pthread_self() };
                during_a_call(|| _ = unsafe { libc::pthread_kill(caller, SIGUSR2) });
                stream.recv().await.unwrap();
            });
    })
    .assert_finished();
}

#[test]
fn profiling_timer_disturbs_no_call_fault_or_system_call() {
    in_child(|| {
        install(libc::SIGPROF, handler, libc::SA_RESTART);
        install(libc::SIGALRM, handler, libc::SA_RESTART);
        let period = libc::timeval { tv_sec: 0, tv_usec: 1000 };
        let timer = libc::itimerval { it_interval: period, it_value: period };
        unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, null_mut()) };
        let caller = unsafe { libc::pthread_self() };
        thread::scope(|scope| {
            // Many more signals than the timer sends, so that they land all over the gate.
            let storm = scope.spawn(move || {
                for _ in 0..3000 {
                    unsafe { libc::pthread_kill(caller, libc::SIGALRM) };
                    thread::sleep(Duration::from_micros(20));
                }
            });
            let mut domain = Domain::new();
            while !storm.is_finished() || HANDLED.load(SeqCst) < 200 {
                for round in 1..100 {
                    assert_eq!(domain.call(|| unsafe { fx_count() }).unwrap(), round);
                }
                let work =
                    || unsafe { (libc::getppid(), fx_registers_survive(500), vec![1_u8; 3000]) };
                assert_eq!(domain.call(work).unwrap(), work());
                crash(&mut domain);
            }
        });
    })
    .assert_finished();
}

#[test]
fn setuid_in_the_host_reaches_a_thread_that_is_in_a_call() {
    // glibc waits until every thread has run its handler.
    in_child(|| during_a_call(|| assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0)))
        .assert_finished();
}

#[test]
fn handler_does_not_break_a_waiting_system_call() {
    in_child(|| {
        install(SIGUSR1, handler, libc::SA_RESTART);
        let scratch = process::Scratch::new();
        let listener = std::os::unix::net::UnixListener::bind(scratch.join("socket")).unwrap();
        let caller = unsafe { libc::pthread_self() };
        let peer = thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            for count in 1..=10 {
                unsafe { libc::pthread_kill(caller, SIGUSR1) };
                eventually(|| HANDLED.load(SeqCst) == count);
            }
            stream.write_all(b"x").unwrap();
        });
        assert_eq!(
            inside(|| UnixStream::connect(scratch.join("socket")).unwrap().read(&mut [0]).ok()),
            Some(1)
        );
        peer.join().unwrap();
    })
    .assert_finished();
}

#[test]
fn thread_that_blocks_every_signal_can_call() {
    in_child(|| {
        let mut domain = Domain::builder().timeout(Duration::from_millis(500)).build().unwrap();
        let calls = move || {
            // Once before its first call, and once after.
            for _ in 0..2 {
                block_all_signals();
                crash(&mut domain);
                assert_eq!(domain.call(|| unsafe { libc::getppid() }).unwrap(), unsafe {
                    libc::getppid()
                });
                assert_eq!(
                    domain
                        .call(|| loop {
                            spin_loop()
                        })
                        .unwrap_err()
                        .kind(),
                    ErrorKind::Timeout
                );
            }
            // Other signals are still blocked.
            unsafe { libc::raise(libc::SIGTERM) };
        };
        thread::spawn(calls).join().unwrap();
    })
    .assert_finished();
}

#[test]
fn hosts_fault_handler_gets_its_own_faults_only() {
    in_child(|| {
        crash(&mut Domain::new());
        assert_eq!(unsafe { fx_probe(8) }, SIGSEGV);
        install(SIGSEGV, handler, 0);
        fails(ErrorKind::AccessViolation, || unsafe { fx_store(8, 1) });
        assert_eq!(HANDLED.load(SeqCst), 0);
    })
    .assert_finished();
}

#[test]
fn host_can_replace_its_signal_stack() {
    let mut domain = Domain::new();
    crash(&mut domain);
    let off = libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    assert_eq!(unsafe { libc::sigaltstack(&off, null_mut()) }, 0);
    fails_in(&mut domain, ErrorKind::StackOverflow, || unsafe { fx_recurse(usize::MAX) });
}

#[test]
fn host_handler_keeps_the_stack_that_it_asked_for() {
    extern "C" fn deep(_: i32) {
        HANDLED.store(unsafe { fx_recurse(500) } as u32, SeqCst);
    }
    in_child(|| {
        crash(&mut Domain::new());
        install(SIGUSR1, deep, libc::SA_RESETHAND);
        thread::spawn(|| unsafe { libc::raise(SIGUSR1) }).join().unwrap();
        assert_eq!(HANDLED.swap(0, SeqCst), 500);
        assert_eq!(unsafe { libc::signal(SIGUSR1, deep as *const () as usize) }, libc::SIG_DFL);
        unsafe { libc::raise(SIGUSR1) };
        assert_eq!(HANDLED.load(SeqCst), 500);
    })
    .assert_finished();
}

extern "C" fn count(_: i32) {
    HANDLED.fetch_add(1, SeqCst);
}

#[test]
fn librarys_handlers_and_mask_are_private_and_end_at_a_reset() {
    let host = || {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        status
            .lines()
            .filter(|line| line.starts_with("SigBlk") || line.starts_with("SigCgt"))
            .collect::<String>()
    };
    let mut domain = Domain::new();
    crash(&mut domain);
    let before = host();
    let seen = domain.call(|| unsafe {
        install(SIGUSR1, count, 0);
        libc::raise(SIGUSR1);
        let at_once = HANDLED.load(SeqCst);
        block_all_signals();
        libc::raise(SIGUSR1);
        let while_blocked = HANDLED.load(SeqCst);
        libc::sigsuspend(&std::mem::zeroed());
        libc::raise(SIGUSR1);
        (at_once, while_blocked, HANDLED.load(SeqCst))
    });
    assert_eq!((seen.unwrap(), HANDLED.load(SeqCst), host()), ((1, 1, 2), 0, before));
    crash(&mut domain);
    fails_in(&mut domain, ErrorKind::Abort, || unsafe { libc::raise(SIGUSR1) });
}

#[test]
fn librarys_handler_runs_on_its_own_alternate_stack() {
    static SEEN: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn note_stack(_: i32) {
        let local = 0;
        SEEN.store(std::hint::black_box(&raw const local) as usize, SeqCst);
    }
    assert!(inside(|| unsafe {
        let start = map_private(65536);
        libc::sigaltstack(
            &libc::stack_t { ss_sp: start as _, ss_flags: 0, ss_size: 65536 },
            null_mut(),
        );
        install(SIGUSR2, note_stack, libc::SA_ONSTACK);
        libc::raise(SIGUSR2);
        (start..start + 65536).contains(&SEEN.load(SeqCst))
    }));
}

#[test]
fn library_catches_its_own_faults_but_not_a_store_to_the_host() {
    assert_eq!(inside(|| unsafe { (fx_probe(8), fx_probe(16)) }), (SIGSEGV, SIGSEGV));
    let host = AtomicU32::new(7);
    fails(ErrorKind::AccessViolation, || unsafe { fx_probe(host.as_ptr() as usize) });
}

#[test]
fn library_can_signal_and_cancel_its_own_threads() {
    let interrupted = inside(|| unsafe {
        install(SIGUSR1, count, 0);
        let reader = thread::spawn(|| {
            UnixStream::pair().map(|(mut a, _b)| a.read(&mut [0]).unwrap_err().raw_os_error())
        });
        while !reader.is_finished() {
            libc::pthread_kill(
                std::os::unix::thread::JoinHandleExt::as_pthread_t(&reader),
                SIGUSR1,
            );
            thread::sleep(Duration::from_millis(5));
        }
        reader.join().unwrap().unwrap()
    });
    assert_eq!(interrupted, Some(libc::EINTR));

    let cancelled = inside(|| unsafe {
        let (mut sleeper, mut result) = (0, null_mut());
        let body =
            std::mem::transmute::<*const (), extern "C" fn(_) -> _>(libc::pause as *const ());
        libc::pthread_create(&mut sleeper, null(), body, null_mut());
        thread::sleep(Duration::from_millis(50));
        libc::pthread_cancel(sleeper);
        libc::pthread_join(sleeper, &mut result);
        result as isize
    });
    assert_eq!(cancelled, -1);
}

mod with_keys {
    use super::*;

    #[test]
    fn protection_reports_what_this_kernel_gives() {
        let protection = keyed().build().unwrap().protection().unwrap();
        assert_eq!(protection.keys, if protection.private_signal_stacks { 9 } else { 8 });
        // This also holds that shared libraries reach the runtime's `sigaction`.
        let expected =
            (!protection.private_signal_stacks).then_some(sdrad::Weakness::WritableSignalStacks);
        assert_eq!(protection.weaknesses, expected.as_slice(), "{protection}");
        if kernel_is_old() {
            assert!(protection.to_string().contains("Linux 6.12"));
        }
        let mut stack: libc::stack_t = unsafe { std::mem::zeroed() };
        crash(&mut keyed().build().unwrap());
        unsafe { libc::sigaltstack(null(), &mut stack) };
        let address = stack.ss_sp as usize;
        assert_eq!(
            keyed().build().unwrap().call(|| unsafe { fx_store(address, 0) }).is_err(),
            protection.private_signal_stacks
        );
    }
}
