//! One borrower never gets the error, or the leftovers, of another.

use super::*;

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
