//! An orderly end runs destructors and exit handlers, in bounded time.

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use sdrad::{Domain, ErrorKind, Pool, with_callback};
use sdrad_fixtures::process::Scratch;
use sdrad_fixtures::{fx_count, fx_store, in_child};

use common::*;

unsafe extern "C" {
    fn __cxa_atexit(handler: extern "C" fn(*mut c_void), data: *mut c_void, object: usize) -> i32;
}

/// A file to which destructors append, so that the host sees which have run.
struct Log(Scratch);

struct Entry(PathBuf, char);

impl Drop for Entry {
    fn drop(&mut self) {
        let mut file = std::fs::File::options().create(true).append(true).open(&self.0).unwrap();
        write!(file, "{}", self.1).unwrap();
    }
}

impl Log {
    fn entry(&self, name: char) -> Entry {
        Entry(self.0.join("log"), name)
    }

    fn text(&self) -> String {
        std::fs::read_to_string(self.0.join("log")).unwrap_or_default()
    }
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)()
    }
}

fn drop_at_exit<T>(value: T) {
    extern "C" fn run<T>(value: *mut c_void) {
        drop(unsafe { Box::from_raw(value.cast::<T>()) })
    }
    unsafe { __cxa_atexit(run::<T>, Box::into_raw(Box::new(value)).cast(), 0) };
}

fn spin() {
    loop {
        std::hint::spin_loop()
    }
}

#[test]
fn reset_drop_and_close_run_destructors_newest_first_and_then_exit_handlers() {
    thread_local!(static LOCAL: RefCell<Option<Entry>> = const { RefCell::new(None) });
    let ends: [fn(Domain); 3] = [|mut it| it.reset().unwrap(), drop, |it| it.close().unwrap()];
    for end in ends {
        let (log, mut domain) = (Log(Scratch::new()), Domain::new());
        domain.call(|| drop_at_exit(log.entry('x'))).unwrap();
        domain.call(|| LOCAL.set(Some(log.entry('t')))).unwrap();
        let handles = ['a', 'b'].map(|name| domain.create(|| log.entry(name)).unwrap());
        end(domain);
        assert_eq!(log.text(), "batx");
        drop(handles);
        assert_eq!(log.text(), "batx");
    }
}

#[test]
fn crash_runs_neither() {
    let (log, mut domain) = (Log(Scratch::new()), Domain::new());
    domain.call(|| drop_at_exit(log.entry('x'))).unwrap();
    let _handle = domain.create(|| log.entry('a')).unwrap();
    crash(&mut domain);
    domain.close().unwrap();
    assert_eq!(log.text(), "");
}

#[test]
fn object_in_a_checkpoint_is_destroyed_only_at_the_end() {
    let (log, mut domain) = (Log(Scratch::new()), Domain::new());
    let _old = domain.create(|| log.entry('o')).unwrap();
    domain.checkpoint().unwrap();
    let _new = domain.create(|| log.entry('n')).unwrap();
    domain.reset().unwrap();
    assert_eq!(log.text(), "n");
    drop(domain);
    assert_eq!(log.text(), "no");
}

#[test]
fn child_ends_in_order_too_even_if_its_parent_has_leaked_it() {
    let log = Log(Scratch::new());
    inside(|| {
        for (names, end) in [("ab", drop as fn(Domain)), ("cd", std::mem::forget)] {
            let (mut child, names) = (Domain::new(), names.as_bytes());
            std::mem::forget(child.create(|| log.entry(names[0] as char)).unwrap());
            child.call(|| drop_at_exit(log.entry(names[1] as char))).unwrap();
            end(child);
        }
        assert_eq!(log.text(), "ab");
    });
    assert_eq!(log.text(), "abcd");
}

#[test]
fn hosts_exit_ends_each_idle_domain_once_and_reports_a_failure() {
    static POOL: Pool = Pool::new();
    let say = |text: &'static CStr| OnDrop(move || _ = unsafe { libc::printf(text.as_ptr()) });
    let outcome = in_child(|| {
        POOL.call(|| drop_at_exit(say(c"handler"))).unwrap();
        let (mut kept, mut broken) = (Domain::new(), Domain::new());
        let _handle = kept.create(|| say(c"destructor ")).unwrap();
        broken.call(|| drop_at_exit(OnDrop(|| std::process::abort()))).unwrap();
        assert!(in_fork(libc::fork, || unsafe { libc::exit(0) }));
        std::process::exit(7)
    });
    assert_eq!((outcome.code(), &*outcome.stdout), (Some(7), "destructor handler"));
    assert!(
        outcome.stderr.contains("sdrad: at exit") && outcome.stderr.contains("aborted"),
        "{outcome:?}"
    );
}

#[test]
fn dropped_handle_is_destroyed_at_once_or_when_the_call_in_progress_ends() {
    let (log, mut domain) = (Log(Scratch::new()), Domain::new());
    let [a, b, c, d] = ['a', 'b', 'c', 'd'].map(|name| domain.create(|| log.entry(name)).unwrap());
    drop(a);
    assert_eq!(log.text(), "a");
    std::thread::spawn(move || drop(b)).join().unwrap();
    assert_eq!(log.text(), "ab");

    let (mut c, mut d) = (Some(c), Some(d));
    let during = |()| {
        drop(c.take());
        let d = d.take();
        std::thread::spawn(move || drop(d)).join().unwrap();
        log.text()
    };
    assert_eq!(with_callback(during, |host| domain.call(|| host.call(()))).unwrap(), "ab");
    assert_eq!(log.text(), "abcd");
}

#[test]
fn handles_dropped_on_another_thread_never_overlap_a_call_and_are_never_left() {
    static BUSY: AtomicBool = AtomicBool::new(false);
    let alone = || {
        assert!(!BUSY.swap(true, SeqCst));
        let count = unsafe { fx_count() };
        BUSY.store(false, SeqCst);
        count
    };
    let (mut domain, rounds) = (Domain::new(), if is_emulated() { 100 } else { 2000 });
    let handles: Vec<_> =
        (0..rounds).map(|_| domain.create(|| OnDrop(move || _ = alone())).unwrap()).collect();
    let dropper = std::thread::spawn(move || drop(handles));
    let mut calls = 0;
    while !dropper.is_finished() {
        calls += domain.call(alone).map(|_| 1).unwrap();
    }
    assert_eq!(domain.stats().calls, (2 * rounds + calls) as u64);
    assert_eq!(domain.call(alone).unwrap(), rounds + calls + 1);
}

#[test]
fn destructor_cannot_change_a_buffer_under_a_view() {
    let mut domain = Domain::new();
    let mut buffer = domain.buffer(1).unwrap();
    let address = buffer.as_mut_ptr() as usize;
    let [first, second] = [1, 2].map(|value| {
        domain.create(move || OnDrop(move || unsafe { fx_store(address, value) })).unwrap()
    });
    drop(first);
    let view = domain.view(&buffer).unwrap();
    drop(second);
    assert_eq!(view, [1]);
    assert_eq!(domain.call(|| ()).unwrap_err().kind(), ErrorKind::AccessViolation);
    domain.call_into(&mut buffer, |bytes| bytes[0] = 3).unwrap();
}

#[test]
fn failure_at_the_end_is_reported_and_leaves_a_clean_domain() {
    let mut domain = Domain::new();
    let aborts = || OnDrop(|| std::process::abort());
    drop(domain.create(aborts).unwrap());
    let error = domain.call(|| ()).unwrap_err();
    assert!(error.to_string().starts_with("in a destructor"), "{error}");

    domain.call(|| drop_at_exit(aborts())).unwrap();
    assert_eq!(domain.reset().unwrap_err().kind(), ErrorKind::Abort);
    assert_eq!(domain.call(|| unsafe { fx_count() }).unwrap(), 1);

    let full = || unsafe { _ = libc::fputc(1, libc::fopen(c"/dev/full".as_ptr(), c"w".as_ptr())) };
    domain.call(|| drop_at_exit(OnDrop(full))).unwrap();
    assert_eq!(domain.close().unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn exit_handler_can_join_the_librarys_thread() {
    struct Worker(Option<(std::sync::mpsc::Sender<()>, std::thread::JoinHandle<()>)>);
    impl Drop for Worker {
        fn drop(&mut self) {
            let (stop, thread) = self.0.take().unwrap();
            stop.send(()).map(|()| thread.join().unwrap()).unwrap();
        }
    }
    let (log, mut domain) = (Log(Scratch::new()), Domain::new());
    let start = || {
        let ((stop, stopped), entry) = (std::sync::mpsc::channel(), log.entry('w'));
        drop_at_exit(Worker(Some((
            stop,
            std::thread::spawn(move || stopped.recv().map(|()| drop(entry)).unwrap()),
        ))));
    };
    domain.call(start).and_then(|()| domain.close()).unwrap();
    assert_eq!(log.text(), "w");
}

#[test]
fn end_that_spins_or_waits_is_cut_short_with_no_timeout_set() {
    let waits = || _ = unsafe { libc::pause() };
    let spinning_handler = || {
        let mut domain = Domain::new();
        domain.call(|| drop_at_exit(OnDrop(spin))).and_then(|()| domain.reset())
    };
    let waiting_destructor = move || {
        let mut domain = Domain::new();
        let _handle = domain.create(|| OnDrop(waits))?;
        domain.close()
    };
    let at_exit = in_child(|| {
        let mut domain = Domain::new();
        domain.call(|| drop_at_exit(OnDrop(waits))).unwrap();
        std::process::exit(0)
    });
    assert!(at_exit.code() == Some(0) && at_exit.stderr.contains("took longer"), "{at_exit:?}");
    let ends = [
        std::thread::spawn(spinning_handler),
        std::thread::spawn(waiting_destructor),
        std::thread::spawn(move || inside(waiting_destructor)),
    ];
    assert_eq!(ends.map(|it| it.join().unwrap().unwrap_err().kind()), [ErrorKind::Timeout; 3]);
}

#[test]
fn panic_unwinds_before_the_reset_and_keeps_its_backtrace() {
    #[inline(never)]
    fn where_it_began() {
        std::hint::black_box(|| panic!("out of cheese"))();
        std::hint::black_box(());
    }
    let log = Log(Scratch::new());
    let error = fails(ErrorKind::Panic, || {
        let _entries = (log.entry('a'), log.entry('b'));
        where_it_began()
    });
    assert_eq!((log.text(), error.panic_message()), ("abab".into(), Some("out of cheese")));
    assert!(error.backtrace().unwrap().to_string().contains("where_it_began"), "{error:?}");

    let crashes_on_the_way = || {
        let _guard = OnDrop(|| unsafe { fx_store(0, 1) });
        where_it_began()
    };
    assert_eq!(fails(ErrorKind::Panic, crashes_on_the_way).panic_message(), Some("out of cheese"));
}

#[test]
fn failure_that_does_no_damage_ends_the_domain_in_order_and_a_crash_does_not() {
    let full = || unsafe { _ = libc::fputc(1, libc::fopen(c"/dev/full".as_ptr(), c"w".as_ptr())) };
    let run = |fail: &dyn Fn(&mut Domain) -> Result<(), sdrad::Error>| {
        let (log, mut domain) = (Log(Scratch::new()), Domain::new());
        domain.call(|| drop_at_exit(log.entry('x'))).unwrap();
        let first = domain.create(|| log.entry('a')).unwrap();
        let _panics = domain.create(|| OnDrop(|| panic!("again"))).unwrap();
        let _last = domain.create(|| log.entry('b')).unwrap();
        let kind = fail(&mut domain).unwrap_err().kind();
        assert_eq!(domain.call_on(&first, |_| ()).unwrap_err().kind(), ErrorKind::Stale);
        assert_eq!(domain.stats().rewinds, 1);
        domain.close().unwrap();
        (kind, log.text())
    };
    assert_eq!(run(&|it| it.call(|| panic!("first"))), (ErrorKind::Panic, "bax".into()));
    assert_eq!(run(&|it| it.call(full)), (ErrorKind::Io, "bax".into()));
    assert_eq!(run(&|it| it.call(|| std::process::abort())), (ErrorKind::Abort, "".into()));
}

#[test]
fn failure_at_a_drop_is_printed() {
    let outcome = in_child(|| {
        let mut domain = Domain::new();
        domain.call(|| drop_at_exit(OnDrop(|| std::process::abort()))).unwrap();
    });
    outcome.assert_finished();
    assert!(outcome.stderr.contains("sdrad: while dropping a domain"), "{outcome:?}");
}

#[test]
fn thread_with_too_little_stack_for_a_call_still_ends_a_domain_in_order() {
    let (log, mut domain) = (Log(Scratch::new()), Domain::new());
    let handle = domain.create(|| log.entry('a')).unwrap();
    let end = move || {
        assert_eq!(domain.call(|| ()).unwrap_err().kind(), ErrorKind::ResourceLimit);
        drop((handle, domain));
    };
    std::thread::spawn(|| with_stack_left(16 << 10, Box::new(end))).join().unwrap();
    assert_eq!(log.text(), "a");
}

/// No thread's whole stack is that small on AArch64.
fn with_stack_left(most: usize, body: Box<dyn FnOnce()>) {
    let (filler, mut floor) = (std::hint::black_box([0_u8; 512]), std::ptr::null_mut());
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_getattr_np(libc::pthread_self(), &mut attributes);
        libc::pthread_attr_getstack(&attributes, &mut floor, &mut 0);
        libc::pthread_attr_destroy(&mut attributes);
    }
    if filler.as_ptr().addr() - floor.addr() > most {
        with_stack_left(most, body)
    } else {
        body()
    }
    std::hint::black_box(&filler);
}

#[test]
fn dropped_handle_does_not_wait_for_another_threads_destructor() {
    let (log, mut domain, lock) = (Log(Scratch::new()), Domain::new(), std::sync::Mutex::new(()));
    let (other, both) = (domain.create(|| log.entry('a')).unwrap(), std::sync::Barrier::new(2));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _held = lock.lock();
            both.wait();
            drop(other);
        });
        let waits = |()| drop((both.wait(), lock.lock()));
        with_callback(waits, |it| {
            drop(domain.create(move || OnDrop(move || it.call(()))).unwrap())
        });
    });
    assert_eq!(log.text(), "a");
}

#[test]
fn exit_of_a_forked_child_leaves_the_parents_objects_to_the_parent() {
    in_child(|| {
        let (log, mut domain) = (Log(Scratch::new()), Domain::new());
        let handle = domain.create(|| log.entry('p')).unwrap();
        let domain = RefCell::new(domain);
        assert!(in_fork(libc::fork, || {
            // With a process, the domain has stayed with the parent.
            let _ = domain.borrow_mut().call(|| ());
            let _own = domain.borrow_mut().create(|| log.entry('c')).unwrap();
            std::process::exit(0)
        }));
        drop(handle);
        assert_eq!(log.text(), "cp");
    })
    .assert_finished();
}

#[test]
fn destructor_leaves_the_errno_of_the_last_call() {
    let mut domain = Domain::new();
    let handle = domain.create(|| OnDrop(|| _ = unsafe { libc::close(-1) })).unwrap();
    domain.call(|| unsafe { libc::rmdir(c"/no/such/folder".as_ptr()) }).unwrap();
    drop(handle);
    assert_eq!(domain.errno(), libc::ENOENT);
}

#[test]
fn crashes_in_a_childs_set_up_and_exit_handlers_count_towards_the_rewind_limit() {
    use ErrorKind::{Abort, Disabled};
    fn kinds(fail: impl Fn() -> Result<(), sdrad::Error>) -> [ErrorKind; 3] {
        let mut parent = Domain::builder().rewind_limit(2).build().unwrap();
        parent.call(|| [(); 3].map(|()| fail().unwrap_err())).unwrap().map(|it| it.kind())
    }
    let in_init = || Domain::builder().init(|| std::process::abort()).build()?.checkpoint();
    let at_exit = || {
        let mut child = Domain::new();
        child.call(|| drop_at_exit(OnDrop(|| std::process::abort())))?;
        child.reset()
    };
    assert_eq!([kinds(in_init), kinds(at_exit)], [[Abort, Abort, Disabled]; 2]);
}
