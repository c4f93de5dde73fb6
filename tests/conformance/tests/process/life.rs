//! The start and the end of the child process.

use super::*;

#[test]
fn domains_start_while_another_thread_holds_the_allocators_lock() {
    type Write = extern "C" fn(*mut c_void, *const c_char, usize) -> isize;
    #[repr(C)]
    struct Functions(usize, Write, usize, usize);
    unsafe extern "C" {
        static mut stderr: *mut libc::FILE;
        fn fopencookie(_: *mut c_void, mode: *const c_char, _: Functions) -> *mut libc::FILE;
        fn malloc_stats();
    }
    static STAGE: AtomicU32 = AtomicU32::new(0);
    extern "C" fn stall(_: *mut c_void, _: *const c_char, length: usize) -> isize {
        STAGE.fetch_max(1, SeqCst);
        eventually(|| STAGE.load(SeqCst) == 2);
        length as isize
    }

    in_child(|| unsafe {
        // glibc prints about its main arena while it holds that arena's lock.
        stderr = fopencookie(null_mut(), c"w".as_ptr(), Functions(0, stall, 0, 0));
        libc::setbuf(stderr, null_mut());
        let holder = thread::spawn(|| malloc_stats());
        eventually(|| STAGE.load(SeqCst) == 1);
        let control = thread::spawn(|| libc::malloc_trim(0));
        start_several();
        assert!(!control.is_finished(), "the lock is held");
        STAGE.store(2, SeqCst);
        holder.join().unwrap();
        control.join().unwrap();
    })
    .assert_finished();
}

#[test]
fn crash_and_drop_leave_no_zombie_and_at_most_a_spare() {
    in_child(|| {
        for _ in 0..5 {
            crash(&mut start());
        }
        let [spare] = children()[..] else { panic!("{:?}", children()) };
        assert_ne!(status(spare).unwrap().0, 'Z');

        // Neither of these is fit to be a spare.
        let mut personal = start();
        personal.checkpoint().unwrap();
        drop(personal);
        assert_eq!(children(), [0; 0]);
        let mut disabled = builder().rewind_limit(1).build().unwrap();
        crash(&mut disabled);
        assert_eq!(children(), [0; 0]);

        drop(start());
        signal_the_child(libc::SIGKILL);
        eventually(|| children().is_empty());
        assert_eq!(count(&mut start()), 1);
    })
    .assert_finished();
}

#[test]
fn child_outlives_the_thread_that_built_it_but_not_the_host() {
    for killed in [true, false] {
        let outcome = in_child(|| {
            let mut stopped = start();
            count(&mut stopped);
            signal_the_child(libc::SIGSTOP);
            let (mut idle, mut busy) = thread::spawn(|| (start(), start())).join().unwrap();
            thread::sleep(Duration::from_millis(50));
            assert_eq!(count(&mut idle), 1);
            busy.call(|| drop(thread::spawn(spin))).unwrap();
            children().iter().for_each(|child| println!("{child}"));
            unsafe { if killed { _ = libc::raise(libc::SIGKILL) } else { libc::exit(3) } };
        });
        let expected = if killed { (Some(libc::SIGKILL), None) } else { (None, Some(3)) };
        assert_eq!((outcome.signal(), outcome.code()), expected, "{outcome:?}");
        assert_eq!(outcome.stdout.lines().count(), 3);
        for child in outcome.stdout.lines() {
            // To reap it is then up to `init`.
            eventually(|| status(child.parse().unwrap()).is_none_or(|(state, _)| state == 'Z'));
        }
    }
}

#[test]
fn hosts_wait_and_sigchld_see_only_its_own_children() {
    static SIGNALS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn note(_: c_int) {
        SIGNALS.fetch_add(1, SeqCst);
    }
    in_child(|| unsafe {
        install(libc::SIGCHLD, note, libc::SA_RESTART);
        let has_no_child = || assert_eq!(failure(libc::wait(null_mut())), libc::ECHILD);
        let mut domain = start();
        crash(&mut domain);
        has_no_child();
        signal_the_child(libc::SIGKILL);
        has_no_child();
        assert_eq!(domain.call(|| ()).unwrap_err().kind(), Killed);
        domain.checkpoint().unwrap();
        drop(domain);
        has_no_child();
        assert_eq!(SIGNALS.load(SeqCst), 0);

        let mut domain = start();
        let own = libc::fork();
        if own == 0 {
            libc::_exit(0);
        }
        assert_eq!(libc::wait(null_mut()), own);
        eventually(|| SIGNALS.load(SeqCst) == 1);

        // The kernel then reaps ordinary children by itself.
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
        signal_the_child(libc::SIGKILL);
        assert!(domain.call(|| ()).unwrap_err().to_string().contains("signal 9"));
    })
    .assert_finished();
}

#[test]
fn child_that_is_killed_while_idle_or_in_a_callback_fails_one_call() {
    in_child(|| {
        let mut domain = start();
        assert_eq!(count(&mut domain), 1);
        signal_the_child(libc::SIGKILL);
        eventually(|| children().is_empty());
        assert_eq!(domain.call(|| ()).unwrap_err().kind(), Killed);
        assert_eq!(count(&mut domain), 1);

        let kill = |()| (signal_the_child(libc::SIGKILL), eventually(|| children().is_empty())).1;
        let result = with_callback(kill, |kill| domain.call(|| kill.call(())));
        assert_eq!(result.unwrap_err().kind(), Killed);
        assert_eq!(count(&mut domain), 1);
    })
    .assert_finished();
}

#[test]
fn child_that_is_killed_while_it_runs_or_waits_fails_one_call() {
    let hangs: [fn(); 4] = [
        spin,
        || thread::sleep(Duration::from_secs(3600)),
        || drop(std::io::pipe().map(|(reader, _writer)| std::io::read_to_string(reader))),
        || drop(thread::spawn(|| unsafe { libc::pause() }).join()),
    ];
    in_child(|| {
        let mut domain = start();
        for hang in hangs {
            let scratch = Scratch::new();
            let marker = scratch.join("inside");
            let error = thread::scope(|scope| {
                scope.spawn(|| {
                    eventually(|| marker.exists());
                    thread::sleep(Duration::from_millis(50));
                    signal_the_child(libc::SIGKILL);
                });
                let work = || (fs::write(&marker, "").unwrap(), sdrad::translate(hang).unwrap()());
                domain.call(work).unwrap_err()
            });
            assert!(error.kind() == Killed && error.to_string().contains("signal 9"), "{error}");
            assert_eq!(count(&mut domain), 1);
        }
    })
    .assert_finished();
}

#[test]
fn stopped_child_still_times_out() {
    in_child(|| {
        let mut domain = builder().timeout(Duration::from_millis(500)).build().unwrap();
        for _ in 0..2 {
            let child = signal_the_child(libc::SIGSTOP);
            eventually(|| status(child).unwrap().0 == 'T');
            assert_eq!(domain.call(spin).unwrap_err().kind(), Timeout);
            assert_eq!(count(&mut domain), 1);
        }
    })
    .assert_finished();
}
