//! Signals as POSIX has them.

use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::thread;

use common::{install, map_private};
use libc::*;

use crate::{block, error, mask, outcome, pipe, same, set_of};

pub static HANDLED: AtomicI32 = AtomicI32::new(0);

pub extern "C" fn count(_: i32) {
    HANDLED.fetch_add(1, SeqCst);
}

fn queue(signal: i32, value: usize) -> i64 {
    outcome(unsafe { sigqueue(getpid(), signal, sigval { sival_ptr: value as *mut c_void }) })
}

/// The signal, code and value of one that is pending, or an errno.
fn take(set: &sigset_t) -> [i64; 3] {
    unsafe {
        let mut info: siginfo_t = zeroed();
        let signal = outcome(sigtimedwait(set, &mut info, &zeroed()));
        [signal, info.si_code.into(), info.si_value().sival_ptr as i64]
    }
}

#[test]
fn signal_to_the_process_waits_for_any_thread_that_accepts_it() {
    same((1, 0, 1), || unsafe {
        install(SIGUSR1, count, 0);
        block(&[SIGUSR1]);
        kill(getpid(), SIGUSR1);
        let mut pending = zeroed();
        sigpending(&mut pending);
        let before = HANDLED.load(SeqCst);
        thread::spawn(|| _ = mask(SIG_UNBLOCK, &[SIGUSR1])).join().unwrap();
        (sigismember(&pending, SIGUSR1), before, HANDLED.load(SeqCst))
    });
}

#[test]
fn real_time_signals_queue_in_order_and_standard_ones_merge() {
    let ([low, high], code) = ([SIGRTMIN(), SIGRTMIN() + 1], SI_QUEUE.into());
    let expected = [
        [SIGUSR1.into(), code, 4],
        [low.into(), code, 2],
        [high.into(), code, 1],
        [high.into(), code, 3],
        [error(EAGAIN), 0, 0],
    ];
    same(expected, || {
        let set = block(&[SIGUSR1, low, high]);
        for (signal, value) in [(high, 1), (low, 2), (high, 3), (SIGUSR1, 4), (SIGUSR1, 5)] {
            assert_eq!(queue(signal, value), 0);
        }
        [(); 5].map(|()| take(&set))
    });
}

#[test]
fn queue_of_signals_has_an_end() {
    let flood =
        || (block(&[SIGRTMIN()]), (0..).map(|_| queue(SIGRTMIN(), 0)).find(|it| *it != 0)).1;
    assert_eq!(common::inside(flood), Some(error(EAGAIN)));
}

#[test]
fn handler_gets_the_true_siginfo() {
    static mut SEEN: Vec<(i32, bool, usize)> = Vec::new();
    extern "C" fn note(_: i32, info: &siginfo_t, _: usize) {
        let seen = &raw mut SEEN;
        unsafe {
            let is_own = (info.si_pid(), info.si_uid()) == (getpid(), getuid());
            (*seen).push((info.si_code, is_own, info.si_value().sival_ptr as usize));
        }
    }
    same(vec![(SI_USER, true, 0), (SI_TKILL, true, 0), (SI_QUEUE, true, 7)], || unsafe {
        let action = sigaction {
            sa_sigaction: note as *const () as usize,
            sa_flags: SA_SIGINFO,
            ..zeroed()
        };
        sigaction(SIGUSR2, &action, null_mut());
        _ = (kill(getpid(), SIGUSR2), raise(SIGUSR2), queue(SIGUSR2, 7));
        (&raw mut SEEN).replace(Vec::new())
    });
}

#[test]
fn sigwait_wakes_for_its_signal_and_ends_for_a_handler_or_in_time() {
    same([SIGUSR1.into(), error(EINTR), error(EAGAIN)], || unsafe {
        install(SIGUSR2, count, SA_RESTART);
        let (set, main) = (block(&[SIGUSR1]), pthread_self());
        let waiter = thread::spawn(move || outcome(sigwaitinfo(&set, null_mut())));
        usleep(20_000);
        kill(getpid(), SIGUSR1);
        let woken = waiter.join().unwrap();
        static IS_OVER: AtomicI32 = AtomicI32::new(0);
        let sender = thread::spawn(move || {
            while IS_OVER.load(SeqCst) == 0 {
                _ = (pthread_kill(main, SIGUSR2), usleep(10_000));
            }
        });
        let interrupted = outcome(sigwaitinfo(&set, null_mut()));
        IS_OVER.store(1, SeqCst);
        sender.join().unwrap();
        let time = timespec { tv_sec: 0, tv_nsec: 10_000_000 };
        [woken, interrupted, outcome(sigtimedwait(&set, null_mut(), &time))]
    });
}

#[test]
fn no_signal_is_lost_while_threads_change_their_masks() {
    const SENT: i32 = 300;
    same(SENT, || {
        install(SIGRTMIN(), count, 0);
        block(&[SIGRTMIN()]);
        let flip = || {
            while HANDLED.load(SeqCst) < SENT {
                [SIG_UNBLOCK, SIG_BLOCK].into_iter().for_each(|how| _ = mask(how, &[SIGRTMIN()]));
            }
        };
        let threads = [thread::spawn(flip), thread::spawn(flip)];
        (0..SENT).for_each(|_| assert_eq!(queue(SIGRTMIN(), 0), 0));
        threads.into_iter().for_each(|it| it.join().unwrap());
        HANDLED.load(SeqCst)
    });
}

#[test]
fn ignoring_a_signal_discards_it() {
    same(error(EAGAIN), || unsafe {
        let set = block(&[SIGUSR1]);
        _ = (raise(SIGUSR1), signal(SIGUSR1, SIG_IGN));
        take(&set)[0]
    });
}

#[test]
fn signalfd_polls_and_reads() {
    same([0, error(EAGAIN), 1, 256, SIGRTMIN().into(), 6, 0, 128], || unsafe {
        let fd = signalfd(-1, &block(&[SIGRTMIN()]), SFD_NONBLOCK);
        let fd = (dup(fd), close(fd)).0;
        let ready = || outcome(poll(&mut pollfd { fd, events: POLLIN, revents: 0 }, 1, 0));
        let mut records: [signalfd_siginfo; 3] = zeroed();
        let mut get = || outcome(read(fd, records.as_mut_ptr().cast(), 3 * 128));
        let empty = [ready(), get()];
        _ = (queue(SIGRTMIN(), 5), queue(SIGRTMIN(), 6));
        let (full, length, drained) = (ready(), get(), ready());
        fcntl(fd, F_SETFL, 0);
        let sender = thread::spawn(|| (usleep(20_000), queue(SIGRTMIN(), 7)));
        let waited = get();
        sender.join().unwrap();
        [
            empty[0],
            empty[1],
            full,
            length,
            records[1].ssi_signo.into(),
            records[1].ssi_int.into(),
            drained,
            waited,
        ]
    });
}

#[test]
fn sigpipe_reaches_a_handler() {
    same([error(EPIPE), 3, error(EPIPE), 3], || unsafe {
        install(SIGPIPE, count, 0);
        let ([from, to], mut pair) = (pipe(), [0; 2]);
        socketpair(AF_UNIX, SOCK_STREAM, 0, pair.as_mut_ptr());
        _ = (close(from), close(pair[1]));
        // The repeats would go through the gate's cache.
        let written = [(); 3].map(|()| outcome(write(to, c"x".as_ptr().cast(), 1)))[2];
        let handled = HANDLED.load(SeqCst).into();
        let sent = outcome(send(pair[0], c"x".as_ptr().cast(), 1, MSG_NOSIGNAL));
        [written, handled, sent, HANDLED.load(SeqCst).into()]
    });
}

#[test]
fn own_handler_sees_every_fault_in_its_range() {
    static CODE: AtomicI32 = AtomicI32::new(0);
    extern "C" fn mend(_: i32, info: &siginfo_t, _: usize) {
        CODE.store(info.si_code, SeqCst);
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
        unsafe { mmap(info.si_addr(), 4096, PROT_READ | PROT_WRITE, flags, -1, 0) };
    }
    // SEGV_ACCERR and SEGV_MAPERR.
    same([2, 2, 1], || unsafe {
        let action = sigaction {
            sa_sigaction: mend as *const () as usize,
            sa_flags: SA_SIGINFO,
            ..zeroed()
        };
        sigaction(SIGSEGV, &action, null_mut());
        let page = map_private(4096) as *mut c_void;
        let changes: [&dyn Fn() -> i32; 3] =
            [&|| mprotect(page, 4096, PROT_NONE), &|| mprotect(page, 4096, PROT_READ), &|| {
                munmap(page, 4096)
            }];
        let codes = changes
            .map(|change| (change(), page.cast::<u8>().write_volatile(1), CODE.swap(0, SeqCst)).2);
        signal(SIGSEGV, SIG_DFL);
        codes
    });
}

#[test]
fn posix_aio_reads_and_signals() {
    same((4, SI_ASYNCIO, 9), || unsafe {
        let (set, mut data) = (block(&[SIGUSR1]), [1_u8; 4]);
        let mut job: aiocb = zeroed();
        job.aio_fildes = open(c"/dev/zero".as_ptr(), O_RDONLY);
        (job.aio_buf, job.aio_nbytes) = (data.as_mut_ptr().cast(), 4);
        (job.aio_sigevent.sigev_signo, job.aio_sigevent.sigev_value.sival_ptr) = (SIGUSR1, 9 as _);
        assert_eq!(aio_read(&mut job), 0);
        let mut info: siginfo_t = zeroed();
        sigwaitinfo(&set, &mut info);
        aio_suspend([&raw const job].as_ptr(), 1, null());
        (aio_return(&mut job), info.si_code, info.si_value().sival_ptr as usize)
    });
}

#[test]
fn reset_forgets_pending_signals() {
    let mut domain = sdrad::Domain::new();
    domain.call(|| (block(&[SIGUSR1]), queue(SIGUSR1, 1)).1).unwrap();
    domain.reset().unwrap();
    assert_eq!(domain.call(|| take(&set_of(&[SIGUSR1]))[0]).unwrap(), error(EAGAIN));
}

#[test]
fn sigpipe_with_its_default_action_ends_the_call() {
    let error = common::fails(sdrad::ErrorKind::Abort, || unsafe {
        let [from, to] = crate::pipe();
        (signal(SIGPIPE, SIG_DFL), close(from), write(to, c"x".as_ptr().cast(), 1))
    });
    assert!(error.to_string().contains("SIGPIPE"), "{error}");
}

#[test]
fn signalfd_is_readable_only_to_the_thread_that_a_signal_is_for() {
    same([[0, 0], [1, 1], [1, 1]], || unsafe {
        let fd = signalfd(-1, &block(&[SIGUSR1]), 0);
        let epoll = epoll_create1(0);
        epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &mut epoll_event { events: EPOLLIN as u32, u64: 0 });
        let ready = move || {
            let polled = poll(&mut pollfd { fd, events: POLLIN, revents: 0 }, 1, 0);
            [polled, epoll_wait(epoll, &mut std::mem::zeroed(), 1, 0)]
        };
        raise(SIGUSR1);
        let (own, others) = (ready(), std::thread::spawn(ready).join().unwrap());
        kill(getpid(), SIGUSR1);
        let shared =
            std::thread::spawn(move || poll(&mut pollfd { fd, events: POLLIN, revents: 0 }, 1, 0));
        [others, own, [shared.join().unwrap(), ready()[0]]]
    });
}

#[test]
fn signalfd_shows_through_an_epoll_within_another() {
    same(1, || unsafe {
        let ([outer, inner], fd) =
            ([0; 2].map(|_| epoll_create1(0)), signalfd(-1, &block(&[SIGUSR1]), 0));
        for (epoll, fd) in [(outer, inner), (inner, fd)] {
            epoll_ctl(
                epoll,
                EPOLL_CTL_ADD,
                fd,
                &mut epoll_event { events: EPOLLIN as u32, u64: 0 },
            );
        }
        raise(SIGUSR1);
        epoll_wait(outer, &mut std::mem::zeroed(), 1, 0)
    });
}
