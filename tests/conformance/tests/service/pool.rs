//! A pool bounds its domains, serves its callers in turn, and keeps its borrowers apart.

use std::io::{Read, Write};
use std::panic::{self, AssertUnwindSafe, RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use common::*;
use sdrad::{Domain, ErrorKind, OwnedPoolGuard, Pool, PoolGuard};
use sdrad_fixtures::process::usage;
use sdrad_fixtures::*;

const NEVER: Duration = Duration::MAX;

fn single() -> Pool {
    Domain::builder().max_domains(1).build_pool().unwrap()
}

/// How often this has run since the domain was last reset.
fn count() -> u32 {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    COUNT.fetch_add(1, SeqCst) + 1
}

struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        std::process::abort();
    }
}

#[test]
fn waiters_are_served_in_the_order_in_which_they_came() {
    let (pool, order) = (&single(), &Mutex::new(Vec::new()));
    let held = pool.get();
    thread::scope(|scope| {
        for index in 0..4 {
            scope.spawn(move || {
                let _domain = pool.get();
                order.lock().unwrap().push(index);
            });
            eventually(|| pool.stats().waiting == index + 1);
        }
        drop(held);
        // A newcomer cannot take the place that has just become free.
        let _domain = pool.get();
        assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3]);
    });
    let stats = pool.stats();
    assert_eq!((stats.created, stats.loans, stats.idle, stats.busy), (1, 6, 1, 0));
    assert!(stats.waits >= 4);
}

#[test]
fn caller_that_gives_up_leaves_the_queue() {
    let pool = single();
    let held = pool.get();
    assert!(pool.try_get().is_none() && pool.get_timeout(Duration::from_millis(5)).is_none());
    assert_eq!(pool.stats().waiting, 0);
    drop(held);
    assert!(pool.try_get().is_some() && pool.get_timeout(NEVER).is_some());
}

#[test]
fn domain_that_leaves_the_pool_passes_its_place_on() {
    let pool = Domain::builder().max_domains(1).rewind_limit(1).build_pool().unwrap();
    let mut held = pool.get();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| pool.call(count).unwrap());
        eventually(|| pool.stats().waiting == 1);
        crash(&mut held);
        drop(held);
        assert_eq!(waiter.join().unwrap(), 1);
    });
    assert_eq!((pool.stats().created, pool.stats().idle), (2, 1));
}

#[test]
fn borrowing_twice_at_the_limit_fails_and_names_the_cure() {
    thread::scope(|scope| {
        scope.spawn(|| {
            let pool = single();
            let _held = pool.get();
            let payload = panic::catch_unwind(|| drop(pool.get())).unwrap_err();
            assert!(payload.downcast_ref::<String>().unwrap().contains("max_domains"));
        });
        // Of two threads that wait for each other, one fails, and that lets the other go on.
        let pool = Domain::builder().max_domains(2).build_pool().unwrap();
        let both_hold = Barrier::new(2);
        let twice = || {
            let _held = pool.get();
            both_hold.wait();
            pool.call(|| ()).err().map(|error| error.kind())
        };
        let errors = thread::scope(|scope| {
            [scope.spawn(twice), scope.spawn(twice)].map(|it| it.join().unwrap())
        });
        assert_eq!(errors.into_iter().flatten().collect::<Vec<_>>(), [ErrorKind::ResourceLimit]);
    });
}

#[test]
fn owned_guard_moves_between_threads_and_outlives_its_pool() {
    fn movable<T: Send + UnwindSafe>() {}
    fn shareable<T: Send + Sync + UnwindSafe + RefUnwindSafe>() {}
    movable::<(PoolGuard<'_>, OwnedPoolGuard)>();
    shareable::<Pool>();

    let pool = single();
    let mut domain = pool.get_owned();
    let thread = thread::spawn(move || domain.call(count).unwrap());
    let mut again = pool.get_owned();
    drop(pool);
    assert_eq!((thread.join().unwrap(), again.call(count).unwrap()), (1, 2));
}

#[test]
fn pool_has_each_form_of_call() {
    let (pool, mut bytes) = (Pool::new(), [1_u8, 2]);
    assert_eq!(pool.call_with("four", str::len).unwrap(), 4);
    pool.call_mut(&mut bytes[..], <[u8]>::reverse).unwrap();
    assert_eq!(bytes, [2, 1]);
}

#[test]
fn domain_is_reset_on_return_or_after_so_many_calls() {
    let counts = |pool: &Pool| [(); 5].map(|()| pool.call(count).unwrap());
    assert_eq!(counts(&single()), [1, 2, 3, 4, 5]);
    assert_eq!(counts(&Domain::builder().reset_on_return(true).build_pool().unwrap()), [1; 5]);
    let pool = Domain::builder().reset_after(2).build_pool().unwrap();
    assert_eq!(counts(&pool), [1, 2, 1, 2, 1]);
    pool.get().reset().unwrap();
    assert_eq!(counts(&pool), [1, 2, 1, 2, 1]);
}

#[test]
fn warm_domains_have_had_their_set_up_and_the_minimum_stays() {
    let builder = Domain::builder().min_domains(2).max_domains(3).init(|| _ = count());
    let pool = builder.idle_timeout(Duration::from_millis(1)).build_pool().unwrap();
    assert_eq!((pool.stats().idle, pool.stats().created), (2, 2));
    pool.warm(10).unwrap();
    assert_eq!(pool.stats().created, 3);
    eventually(|| (pool.stats().idle, pool.stats().busy) == (2, 0));
    thread::sleep(Duration::from_millis(50));
    assert_eq!((pool.stats().idle, pool.call(count).unwrap()), (2, 2));

    let broken = Domain::builder().min_domains(1).init(|| std::process::abort());
    assert_eq!(broken.build_pool().unwrap_err().kind(), ErrorKind::Abort);
}

#[test]
fn domains_beyond_the_idle_limit_are_closed_when_they_come_back() {
    let pool = Domain::builder().max_idle(2).idle_timeout(NEVER).build_pool().unwrap();
    drop([(); 3].map(|()| pool.get()));
    assert_eq!((pool.stats().idle, pool.stats().busy, pool.stats().created), (2, 0, 3));
}

#[test]
fn memory_of_busy_and_idle_domains_is_counted() {
    let pool = single();
    let mut domain = pool.get();
    let before = pool.stats().memory;
    domain.call(|| std::hint::black_box(vec![1_u8; 8 << 20].leak()).len()).unwrap();
    let busy = pool.stats().memory;
    assert!(before > 0 && busy >= before + (7 << 20), "{before} {busy}");
    drop(domain);
    assert!(pool.stats().memory >= busy);
    pool.get().reset().unwrap();
    assert!(pool.stats().memory < busy - (4 << 20));
}

#[test]
fn default_pool_unmaps_a_bursts_domains_though_it_is_never_used_again() {
    static POOL: Pool = Pool::new();
    in_child(|| {
        POOL.warm(1).unwrap();
        let one = usage().mappings;
        let burst = [(); 5].map(|()| POOL.get());
        let each = (usage().mappings - one) / 4;
        drop(burst);
        // One instance that stayed as a spare would be too many.
        eventually(|| usage().mappings < one + each);
        eventually(|| (POOL.stats().idle, POOL.stats().busy) == (1, 0));
    })
    .assert_finished();
}

/// Leaves a thread that would crash during the next borrower's call.
fn check_that_threads_end_with_their_loan() {
    static GO: AtomicBool = AtomicBool::new(false);
    let pool = single();
    let lurk = || {
        eventually(|| GO.load(SeqCst));
        std::process::abort()
    };
    pool.call(|| drop(thread::spawn(lurk))).unwrap();
    let next = pool.call(|| {
        GO.store(true, SeqCst);
        thread::sleep(Duration::from_millis(50));
    });
    next.unwrap();
    assert_eq!(pool.get().stats().rewinds, 0);
}

#[test]
fn borrower_never_gets_the_crash_of_an_earlier_ones_thread() {
    check_that_threads_end_with_their_loan();

    let pool = single();
    let mut first = pool.get();
    let crash_soon = || {
        thread::sleep(Duration::from_millis(20));
        std::process::abort()
    };
    // On a slow machine the crash comes before this call is over.
    let _ = first.call(|| drop(thread::spawn(crash_soon)));
    thread::sleep(Duration::from_millis(100));
    drop(first);
    assert_eq!(pool.call(count).unwrap(), 1);
}

#[test]
fn joined_threads_and_those_of_the_set_up_cause_no_reset() {
    let idle = || {
        loop {
            thread::park();
        }
    };
    let pool = Domain::builder().init(move || drop(thread::spawn(idle))).build_pool().unwrap();
    let on_thread = || thread::spawn(count).join().unwrap();
    assert_eq!([(); 3].map(|()| pool.call(on_thread).unwrap()), [1, 2, 3]);
}

type Job = fn();

/// A set-up thread that waits for work in a futex, or with `by_pipe` in a `read`.
fn pool_with_a_worker(by_pipe: bool) -> (Pool, fn(Job)) {
    type Send = Box<dyn Fn(fn()) + std::marker::Send>;
    static SEND: Mutex<Option<Send>> = Mutex::new(None);
    let start = move || {
        let (jobs, queue) = std::sync::mpsc::channel::<fn()>();
        let (mut bell, ring) = by_pipe.then(|| std::io::pipe().unwrap()).unzip();
        thread::spawn(move || {
            loop {
                bell.iter_mut().for_each(|bell| bell.read_exact(&mut [0]).unwrap());
                queue.recv().unwrap()()
            }
        });
        *SEND.lock().unwrap() = Some(Box::new(move |job| {
            jobs.send(job).unwrap();
            ring.iter().for_each(|mut ring| ring.write_all(&[0]).unwrap());
        }));
    };
    let pool = Domain::builder().max_domains(1).init(start).build_pool().unwrap();
    (pool, |job| SEND.lock().unwrap().as_ref().unwrap()(sdrad::translate(job).unwrap()))
}

#[test]
fn borrower_never_gets_the_crash_of_a_job_left_to_a_thread_of_the_set_up() {
    static GO: AtomicBool = AtomicBool::new(false);
    let lurking: [fn(); 2] = [
        || {
            eventually(|| GO.load(SeqCst));
            std::process::abort()
        },
        || {
            while !GO.load(SeqCst) {
                std::hint::spin_loop()
            }
            std::process::abort()
        },
    ];
    for (by_pipe, job) in [false, true].into_iter().flat_map(|it| lurking.map(|job| (it, job))) {
        let (pool, send) = pool_with_a_worker(by_pipe);
        pool.call(|| sdrad::translate(send).unwrap()(job)).unwrap();
        let next = pool.call(|| {
            GO.store(true, SeqCst);
            thread::sleep(Duration::from_millis(50));
        });
        next.unwrap();
    }
}

#[test]
fn borrower_never_gets_the_crash_of_a_job_in_a_librarys_queue_of_timers() {
    const DELAY: Duration = Duration::from_millis(200);
    static BELL: AtomicI32 = AtomicI32::new(-1);
    static IS_DUE: AtomicBool = AtomicBool::new(false);
    // As an event loop, which waits in one place, with or without a limit.
    fn serve(is_timer: bool, idle_limit: i32) {
        let mut limit = idle_limit;
        loop {
            let mut bell = libc::pollfd { fd: BELL.load(SeqCst), events: libc::POLLIN, revents: 0 };
            if unsafe { libc::poll(&mut bell, 1, limit) } == 0 || is_timer {
                // The job must not end the call that has queued it.
                eventually(|| IS_DUE.load(SeqCst));
                std::process::abort();
            }
            unsafe { libc::eventfd_read(bell.fd, &mut 0) };
            limit = DELAY.as_millis() as i32;
        }
    }
    for (is_timer, idle_limit) in [(false, -1), (false, 3_600_000), (true, -1)] {
        let start = move || unsafe {
            let bell = match is_timer {
                true => libc::timerfd_create(libc::CLOCK_MONOTONIC, 0),
                false => libc::eventfd(0, 0),
            };
            BELL.store(bell, SeqCst);
            thread::spawn(move || serve(is_timer, idle_limit));
            thread::sleep(Duration::from_millis(if is_emulated() { 500 } else { 50 }));
        };
        let queue = || unsafe {
            let mut time: libc::itimerspec = std::mem::zeroed();
            time.it_value.tv_nsec = DELAY.as_nanos() as i64;
            match is_timer {
                true => libc::timerfd_settime(BELL.load(SeqCst), 0, &time, std::ptr::null_mut()),
                false => libc::eventfd_write(BELL.load(SeqCst), 1),
            };
            thread::sleep(DELAY / 10);
        };
        let next = || (IS_DUE.store(true, SeqCst), thread::sleep(2 * DELAY)).1;
        let pool = Domain::builder().max_domains(1).init(start).build_pool().unwrap();
        let mut alone = pool.get();
        alone.call(queue).unwrap();
        let error = alone.call(|| (0..100).for_each(|_| next())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Abort);
        drop(alone);

        assert_eq!([(); 2].map(|()| pool.call(count).unwrap()), [1, 2]);
        pool.call(queue).unwrap();
        pool.call(next).unwrap();
    }
}

#[test]
fn finished_job_on_a_thread_of_the_set_up_causes_no_reset() {
    static DONE: AtomicU32 = AtomicU32::new(0);
    for by_pipe in [false, true] {
        let (pool, send) = pool_with_a_worker(by_pipe);
        let work = || {
            let before = DONE.load(SeqCst);
            sdrad::translate(send).unwrap()(|| _ = DONE.fetch_add(1, SeqCst));
            eventually(|| DONE.load(SeqCst) > before);
            thread::sleep(Duration::from_millis(if is_emulated() { 500 } else { 50 }));
            before
        };
        assert_eq!([(); 3].map(|()| pool.call(work).unwrap()), [0, 1, 2]);
    }
}

#[test]
fn borrower_never_gets_the_crash_of_an_earlier_ones_destructor() {
    let outcome = in_child(|| {
        let pool = single();
        let mut first = pool.get();
        drop(first.create(|| Bomb).unwrap());
        drop(first);
        assert_eq!(pool.call(count).unwrap(), 1);

        let kept = pool.get().create(|| Bomb).unwrap();
        let mut next = pool.get();
        assert_eq!(next.call(count).unwrap(), 1);
        assert_eq!(next.call_on(&kept, |_| ()).unwrap_err().kind(), ErrorKind::Stale);
        drop(kept);
        assert_eq!(next.call(count).unwrap(), 2);
    });
    outcome.assert_finished();
    assert_eq!(outcome.stderr.matches("returning a domain to its pool").count(), 2, "{outcome:?}");
}

#[test]
fn borrowers_panic_and_canceller_do_not_reach_the_next() {
    let pool = single();
    let mut canceller = None;
    let borrow = AssertUnwindSafe(|| {
        let domain = pool.get();
        canceller = Some(domain.canceller());
        panic!("in the host");
    });
    panic::catch_unwind(borrow).unwrap_err();
    let cancel = |()| canceller.as_ref().unwrap().cancel();
    sdrad::with_callback(cancel, |cancel| pool.call(|| cancel.call(()))).unwrap();
}

#[test]
fn child_of_a_fork_has_the_places_of_the_threads_that_it_lacks() {
    in_child(|| {
        let pool = single();
        pool.call(count).unwrap();
        assert!(in_fork(libc::fork, || _ = pool.call(count).unwrap()));

        let held = pool.get();
        thread::scope(|scope| {
            scope.spawn(|| pool.call(count).unwrap());
            eventually(|| pool.stats().waiting == 1);
            assert!(in_fork(libc::fork, || {
                assert_eq!([(); 2].map(|()| pool.call(count).unwrap()), [1, 2]);
                assert_eq!((pool.stats().waiting, pool.stats().busy), (0, 0));
            }));
            drop(held);
        });
        assert_eq!(pool.call(count).unwrap(), 3);
    })
    .assert_finished();
}

#[test]
fn pool_inside_a_domain_needs_no_thread_and_keeps_its_borrowers_apart() {
    let mut parent = Domain::builder().thread_limit(0).build().unwrap();
    let idle = parent.call(|| {
        let builder = Domain::builder().max_domains(2).idle_timeout(Duration::ZERO);
        let pool = builder.build_pool().unwrap();
        let both = [pool.get(), pool.get()].map(|mut it| (it.call(count).unwrap(), it));
        assert!(pool.try_get().is_none());
        drop(both);
        (pool.stats().idle, pool.call(count).unwrap())
    });
    assert_eq!(idle.unwrap(), (1, 2));
    inside(check_that_threads_end_with_their_loan);
}

#[test]
fn borrower_gets_no_output_timer_or_buffer_of_an_earlier_one() {
    struct Loud;
    impl Drop for Loud {
        fn drop(&mut self) {
            println!("the first borrower's");
        }
    }
    let builder = Domain::builder().max_domains(1).stdout(sdrad::Stdio::Capture);
    let pool = builder.clone().build_pool().unwrap();
    let _outlives_its_loan = pool.get().create(|| Loud).unwrap();
    assert_eq!(pool.get().take_stdout().unwrap(), b"");
    pool.call(|| unsafe { libc::alarm(1000) }).unwrap();
    assert_eq!(pool.call(|| unsafe { libc::alarm(0) }).unwrap(), 0);

    let pool = builder.reset_on_return(true).build_pool().unwrap();
    let mut domain = pool.get();
    let buffer = domain.buffer(1).unwrap();
    let address = buffer.as_mut_ptr().addr();
    let write = || unsafe { (address as *mut u8).write_volatile(1) };
    domain.call(write).unwrap();
    drop(domain);
    assert!(pool.call(write).is_err());
}
