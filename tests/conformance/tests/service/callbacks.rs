//! Callbacks from a library's threads, and those that last as long as a handle.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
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
    let waits: [fn() -> i32; 8] = [
        || (thread::sleep(Duration::from_millis(100)), 0).1,
        || unsafe { libc::poll(std::ptr::null_mut(), 0, 100) },
        || unsafe { libc::usleep(100_000) },
        || unsafe { libc::epoll_wait(libc::epoll_create1(0), &mut std::mem::zeroed(), 1, 100) },
        || unsafe {
            let (word, time) = (0_u32, libc::timespec { tv_sec: 0, tv_nsec: 100_000_000 });
            libc::syscall(libc::SYS_futex, &word, libc::FUTEX_WAIT, 0, &time);
            common::errno() - libc::ETIMEDOUT
        },
        || unsafe {
            let time = libc::timespec { tv_sec: 0, tv_nsec: 100_000_000 };
            libc::sigtimedwait(&std::mem::zeroed(), std::ptr::null_mut(), &time);
            common::errno() - libc::EAGAIN
        },
        || {
            let (mut near, _far) = UnixStream::pair().unwrap();
            near.set_read_timeout(Some(Duration::from_millis(110))).unwrap();
            near.read(&mut [0]).unwrap_err().raw_os_error().unwrap() - libc::EAGAIN
        },
        || {
            let (mut near, _far) = UnixStream::pair().unwrap();
            near.set_write_timeout(Some(Duration::from_millis(110))).unwrap();
            let full = near.write_all(&vec![0; 4 << 20]).unwrap_err();
            full.raw_os_error().unwrap() - libc::EAGAIN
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

/// Sends or receives all of `bytes` with one system call, of the given `form`.
unsafe fn transfer(form: usize, fd: i32, bytes: &mut [u8], sends: bool) -> isize {
    let (start, length) = (bytes.as_mut_ptr().cast(), bytes.len());
    let iovec =
        |part: &mut [u8]| libc::iovec { iov_base: part.as_mut_ptr().cast(), iov_len: part.len() };
    let mut parts: Vec<_> = bytes.chunks_mut(100_001).map(iovec).collect();
    let message = |parts: &mut [libc::iovec]| libc::mmsghdr {
        msg_hdr: libc::msghdr {
            msg_iov: parts.as_mut_ptr(),
            msg_iovlen: parts.len(),
            ..unsafe { std::mem::zeroed() }
        },
        msg_len: 0,
    };
    let (mut one, all) = (message(&mut parts).msg_hdr, libc::MSG_WAITALL);
    let mut many: Vec<_> = parts.chunks_mut(2).map(message).collect();
    let count = many.len() as u32;
    unsafe {
        match (form, sends) {
            (0, true) => return libc::write(fd, start, length),
            (1, true) => return libc::writev(fd, parts.as_ptr(), parts.len() as i32),
            (2, true) => return libc::sendmsg(fd, &one, 0),
            (3, true) => {
                let file = libc::memfd_create(c"".as_ptr(), 0);
                libc::write(file, start, length);
                return libc::sendfile(fd, file, &mut 0, length);
            }
            (0 | 1, false) => return libc::recv(fd, start, length, all),
            (2 | 3, false) => return libc::recvmsg(fd, &mut one, all),
            (_, true) => libc::sendmmsg(fd, many.as_mut_ptr(), count, 0),
            (_, false) => libc::recvmmsg(fd, many.as_mut_ptr(), count, all, std::ptr::null_mut()),
        };
    }
    many.iter().map(|it| it.msg_len as isize).sum()
}

#[test]
fn callers_blocking_transfers_are_whole_however_often_threads_call_back() {
    let bytes: Vec<u8> = (0..1_u32 << 20).map(|it| (it % 251) as u8).collect();
    let echo = |form: usize, ping: Callback<(), ()>| {
        let (near, mut far) = UnixStream::pair().unwrap();
        thread::spawn(move || {
            let mut parts = vec![[0; 1 << 16]; 16];
            parts.iter_mut().for_each(|part| (ping.call(()), far.read_exact(part).unwrap()).1);
            parts.iter().for_each(|part| (ping.call(()), far.write_all(part).unwrap()).1);
        });
        let (fd, mut back) = (near.as_raw_fd(), vec![0_u8; bytes.len()]);
        assert_eq!(unsafe { transfer(form, fd, &mut bytes.clone(), true) }, 1 << 20);
        assert_eq!(unsafe { transfer(form, fd, &mut back, false) }, 1 << 20);
        back
    };
    for form in 0..5 {
        assert!(with_callback(|()| (), |ping| inside(|| echo(form, ping))) == bytes, "{form}");
    }
}

#[test]
fn checkpoint_waits_for_a_threads_callback() {
    let (mut domain, (entered, has_entered)) = (Domain::new(), mpsc::channel());
    let state = domain.create(|| ()).unwrap();
    let slow =
        move |()| (entered.send(()).unwrap(), thread::sleep(Duration::from_millis(100)), 7).2;
    let slow = domain.register(&state, slow).unwrap();
    static ANSWER: std::sync::OnceLock<u8> = std::sync::OnceLock::new();
    let ask = move || {
        thread::sleep(Duration::from_millis(20));
        ANSWER.set(slow.call(())).unwrap();
        loop {
            thread::park();
        }
    };
    domain.call(|| drop(thread::spawn(ask))).unwrap();
    has_entered.recv().unwrap();
    domain.checkpoint().unwrap();
    crash(&mut domain);
    assert_eq!(domain.call(|| ANSWER.get().copied()).unwrap(), Some(7));
    assert!(has_entered.try_recv().is_err(), "the callback ran once");
}

#[test]
fn thread_of_a_private_child_gets_no_result_through_the_host_with_keys() {
    let ask = |tell: Callback<(), u8>| {
        let mut child = Domain::builder().private(true).build()?;
        child.call(move || thread::spawn(move || tell.call(())).join().is_ok())
    };
    let mut parent = keyed().private(true).build().unwrap();
    let refused = parent.call(|| with_callback(|()| 7, ask).unwrap_err().kind());
    assert_eq!(refused.unwrap(), Unsupported);
}

#[test]
fn lasting_callback_may_drop_a_handle_on_a_thread_and_panic_when_it_is_dropped() {
    struct Panics;
    impl Drop for Panics {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new(()))
        }
    }
    let (mut domain, (done, is_done)) = (Domain::new(), mpsc::channel());
    let (state, panics) = (domain.create(|| ()).unwrap(), Panics);
    let mut bomb = Some(domain.create(|| State(Some(Callback::from_user_data(8 as _)))).unwrap());
    let finish = move |()| (&panics, drop(bomb.take()), done.send(()).unwrap()).2;
    let finish = domain.register(&state, finish).unwrap();
    let later = move || (thread::sleep(Duration::from_millis(30)), finish.call(()));
    domain.call(|| drop(thread::spawn(later))).unwrap();
    is_done.recv().unwrap();
    assert_eq!(domain.call(|| ()).unwrap_err().kind(), Stale);
    assert_eq!(domain.call(|| unsafe { sdrad_fixtures::fx_count() }).unwrap(), 1);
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
