//! Callbacks from a library's threads, and those that last as long as a handle.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use common::{crash, fails_in, hardenings, in_fork, inside, keyed};
use sdrad::ErrorKind::{Stale, Timeout, Unsupported};
use sdrad::{Callback, Domain, HostAccess, with_callback};

/// Four threads each ask for results of many sizes, while the caller does `meanwhile`.
fn check_threads(domain: &mut Domain, meanwhile: impl Fn() + Copy) {
    let (caller, not_send, mut calls) = (thread::current().id(), Rc::new(7_u8), 0);
    let repeat = |text: String| {
        assert_eq!(thread::current().id(), caller);
        calls += 1;
        vec![*not_send; text.len()]
    };
    let done = with_callback(repeat, |repeat| {
        domain.call(move || {
            let work = move || {
                [0, 1, 248, 249, 5000, 300_000].map(|n| repeat.call("x".repeat(n)) == vec![7; n])
            };
            let threads = [(); 4].map(|()| thread::spawn(work));
            while !threads.iter().all(|it| it.is_finished()) {
                meanwhile();
            }
            threads.map(|it| it.join().unwrap())
        })
    });
    assert_eq!((done.unwrap(), calls), ([[true; 6]; 4], 24));
}

#[test]
fn threads_reach_a_closure_on_the_calling_thread_whatever_that_is_doing() {
    for access in [HostAccess::ReadOnly, HostAccess::None] {
        let domain = &mut Domain::builder().host_access(access).build().unwrap();
        check_threads(domain, std::hint::spin_loop);
        check_threads(domain, || thread::sleep(Duration::from_millis(5)));
        check_threads(domain, || _ = unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 19) });
    }
}

#[test]
fn threads_of_a_private_or_hardened_domain_do_so_too_with_keys() {
    for hardened in hardenings() {
        let domain = &mut keyed().private(true).hardened(hardened).build().unwrap();
        check_threads(domain, thread::yield_now);
        let state = domain.create(|| ()).unwrap();
        let echo = domain.register(&state, |bytes: Vec<u8>| bytes).unwrap();
        assert!(domain.call(move || echo.call(vec![3; 9000]) == [3; 9000]).unwrap());
    }
}

#[test]
fn threads_of_a_child_reach_its_parents_closure() {
    inside(|| check_threads(&mut Domain::new(), thread::yield_now));
}

/// Each callback interrupts the caller's wait, which must not start afresh.
#[test]
fn callers_wait_ends_in_time_however_often_threads_call_back() {
    let waits: [fn() -> i32; 4] = [
        || unsafe { libc::poll(std::ptr::null_mut(), 0, 100) },
        || unsafe { libc::usleep(100_000) },
        || unsafe { libc::epoll_wait(libc::epoll_create1(0), &mut std::mem::zeroed(), 1, 100) },
        || unsafe {
            let (word, time) = (0_u32, libc::timespec { tv_sec: 0, tv_nsec: 100_000_000 });
            libc::syscall(libc::SYS_futex, &word, libc::FUTEX_WAIT, 0, &time);
            common::errno() - libc::ETIMEDOUT
        },
    ];
    for wait in waits {
        let mut domain = Domain::builder().timeout(Duration::from_secs(60)).build().unwrap();
        let waited = with_callback(
            |()| (),
            |ping| {
                domain.call(|| {
                    thread::spawn(move || {
                        loop {
                            ping.call(())
                        }
                    });
                    let start = Instant::now();
                    (
                        sdrad::translate(wait).unwrap()(),
                        start.elapsed() >= Duration::from_millis(100),
                    )
                })
            },
        );
        assert_eq!(waited.unwrap(), (0, true));
    }
}

#[test]
fn panic_for_a_thread_goes_on_from_the_call() {
    let mut domain = Domain::new();
    let panics = |()| -> () { std::panic::resume_unwind(Box::new(17)) };
    let from_thread = |domain: &mut Domain, callback: Callback<(), ()>| {
        let call = || domain.call(|| thread::spawn(move || callback.call(())).join().is_ok());
        *catch_unwind(AssertUnwindSafe(call)).unwrap_err().downcast::<i32>().unwrap()
    };
    assert_eq!(with_callback(panics, |callback| from_thread(&mut domain, callback)), 17);
    let state = domain.create(|| ()).unwrap();
    let callback = domain.register(&state, panics).unwrap();
    assert_eq!(from_thread(&mut domain, callback), 17);
    assert_eq!(domain.call(|| 1).unwrap(), 1);
}

/// Says goodbye through its callback.
struct State(Option<Callback<u32, ()>>);

impl Drop for State {
    fn drop(&mut self) {
        self.0.inspect(|it| it.call(0));
    }
}

#[test]
fn lasting_callback_serves_calls_threads_and_the_destructor_and_then_goes() {
    let (mut domain, (sender, seen)) = (Domain::new(), mpsc::channel());
    let state = domain.create(|| State(None)).unwrap();
    let tell = domain.register(&state, move |n: u32| sender.send(n).unwrap()).unwrap();
    domain.call_on(&state, |state| state.0 = Some(tell)).unwrap();
    let domain = &mut domain;
    thread::scope(|scope| _ = scope.spawn(|| domain.call(|| tell.call(1)).unwrap()));
    let later = move || (thread::sleep(Duration::from_millis(30)), tell.call(2));
    domain.call(|| drop(thread::spawn(later))).unwrap();
    assert_eq!([seen.recv(), seen.recv()], [Ok(1), Ok(2)]);
    fails_in(&mut Domain::new(), Stale, || tell.call(3));
    drop(state);
    assert_eq!(seen.iter().collect::<Vec<_>>(), [0]);
    fails_in(domain, Stale, || tell.call(4));
}

#[test]
fn lasting_callback_goes_with_a_crash_or_the_domain_unless_a_checkpoint_has_its_object() {
    let (mut domain, count) = (Domain::new(), Arc::new(()));
    let register = |domain: &mut Domain| {
        let (state, count) = (domain.create(|| ()).unwrap(), Arc::clone(&count));
        (domain.register(&state, move |()| Arc::strong_count(&count)).unwrap(), state)
    };
    let (kept, _state) = register(&mut domain);
    domain.checkpoint().unwrap();
    let (lost, stale) = register(&mut domain);
    assert_eq!(domain.call(|| lost.call(())).unwrap(), 3);
    crash(&mut domain);
    assert_eq!(domain.call(|| kept.call(())).unwrap(), 2);
    fails_in(&mut domain, Stale, || lost.call(()));
    assert_eq!(domain.register(&stale, |()| ()).unwrap_err().kind(), Stale);
    drop(domain);
    assert_eq!(Arc::strong_count(&count), 1);
}

#[test]
fn lasting_callback_may_use_domains_fork_and_outlast_a_deadline() {
    let mut domain = Domain::new();
    let state = domain.create(|| ()).unwrap();
    let work = |is_slow: bool| {
        crash(&mut Domain::new());
        assert!(in_fork(libc::fork, || ()));
        assert_eq!(unsafe { libc::usleep(if is_slow { 200_000 } else { 0 }) }, 0);
        inside(|| 42)
    };
    let work = domain.register(&state, work).unwrap();
    let far = Domain::new().create(|| ()).unwrap();
    assert_eq!(domain.register(&far, |()| ()).unwrap_err().kind(), Stale);
    assert_eq!(domain.call(|| work.call(false)).unwrap(), 42);
    let soon = Instant::now() + Duration::from_millis(100);
    let late = domain.deadline(soon).call(|| (work.call(true), unsafe { libc::pause() }));
    assert_eq!(late.unwrap_err().kind(), Timeout);
}

#[test]
fn child_cannot_have_a_lasting_callback() {
    let kind = inside(|| {
        let mut child = Domain::new();
        let state = child.create(|| ()).unwrap();
        child.register(&state, |()| ()).unwrap_err().kind()
    });
    assert_eq!(kind, Unsupported);
}
