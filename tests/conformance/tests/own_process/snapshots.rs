//! Snapshots and views beside the idle threads of a pool.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use common::{crash, default_backend, eventually, hardenings};
use sdrad::{Domain, ErrorKind};

type Pool = Mutex<(Sender<u32>, Receiver<(u32, i32)>)>;
static POOL: OnceLock<Pool> = OnceLock::new();

/// Has the pool's thread add `value` to its sum. Returns the sum, and the thread's id.
fn add(value: u32) -> (u32, i32) {
    let start = || {
        let ((jobs, next), (done, results)) = (mpsc::channel::<u32>(), mpsc::channel());
        let mut sum = 0;
        let work = move |job| {
            done.send((
                {
                    sum += job;
                    sum
                },
                unsafe { libc::gettid() },
            ))
            .unwrap()
        };
        thread::spawn(move || next.into_iter().for_each(work));
        Mutex::new((jobs, results))
    };
    let (jobs, results) = &*POOL.get_or_init(start).lock().unwrap();
    jobs.send(value).unwrap();
    results.recv().unwrap()
}

#[test]
fn checkpoint_holds_an_idle_thread() {
    let hardened = hardenings().into_iter().map(|it| Domain::builder().hardened(it));
    let private =
        (default_backend() == sdrad::Backend::Pku).then(|| Domain::builder().private(true));
    for builder in hardened.chain(private) {
        let mut domain = builder.build().unwrap();
        let (_, tid) = domain.call(|| add(5)).unwrap();
        for sum in [5, 6] {
            domain.checkpoint().unwrap();
            for _ in 0..3 {
                assert_eq!(
                    domain.call(|| (add(1), add(1))).unwrap(),
                    ((sum + 1, tid), (sum + 2, tid))
                );
                crash(&mut domain);
            }
            domain.checkpoint().unwrap();
            domain.call(|| add(1)).unwrap();
        }
    }
}

#[test]
fn thread_that_waits_with_a_time_limit_goes_on_by_itself() {
    static TICKS: AtomicU32 = AtomicU32::new(0);
    let mut domain = Domain::new();
    let tick = || loop {
        thread::sleep(Duration::from_millis(5));
        TICKS.fetch_add(1, SeqCst);
    };
    domain.call(|| drop(thread::spawn(tick))).unwrap();
    domain.checkpoint().unwrap();
    for _ in 0..2 {
        // These calls make no system call.
        let before = domain.call(|| TICKS.load(SeqCst)).unwrap();
        eventually(|| domain.call(|| TICKS.load(SeqCst)).unwrap() > before + 2);
        crash(&mut domain);
    }
}

#[test]
fn refused_checkpoint_leaves_threads_running() {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let mut domain = Domain::new();
    let spin = || {
        while !IS_OVER.load(SeqCst) {
            std::hint::spin_loop()
        }
    };
    domain.call(|| (drop(thread::spawn(spin)), add(1).0)).unwrap();
    let error = domain.checkpoint().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unsupported && error.to_string().contains("busy"),
        "{error}"
    );
    assert_eq!(domain.call(|| (IS_OVER.store(true, SeqCst), add(1).0).1).unwrap(), 2);
}

#[test]
fn view_works_beside_an_idle_thread() {
    let mut domain = Domain::new();
    let mut buffer = domain.buffer(1).unwrap();
    for sum in 1..4 {
        domain.call_into(&mut buffer, |bytes| bytes[0] = add(1).0 as u8).unwrap();
        assert_eq!(domain.view(&buffer).unwrap(), [sum]);
    }
}

#[test]
fn thread_cannot_change_what_a_view_shows() {
    let mut domain = Domain::new();
    let mut buffer = domain.buffer(4).unwrap();
    let start = |bytes: &mut [u8]| {
        let word = unsafe { AtomicU32::from_ptr(bytes.as_mut_ptr().cast()) };
        thread::spawn(move || {
            loop {
                word.fetch_add(1, SeqCst);
            }
        });
        while word.load(SeqCst) == 0 {
            thread::yield_now()
        }
    };
    domain.call_into(&mut buffer, start).unwrap();
    let view = domain.view(&buffer).unwrap();
    let read = || unsafe { view.as_ptr().cast::<u32>().read_volatile() };
    let seen = read();
    thread::sleep(Duration::from_millis(if common::is_emulated() { 3000 } else { 500 }));
    assert_eq!(read(), seen);
    let error = domain.call(|| ()).unwrap_err();
    assert!(error.to_string().contains("from a view until the next call"), "{error}");
}

#[test]
fn view_is_refused_while_the_kernel_may_write_a_buffer() {
    let mut domain = Domain::new();
    let mut buffer = domain.buffer(4).unwrap();
    let start = |bytes: &mut [u8]| {
        let (from, address) = (crate::pipe()[0], bytes.as_mut_ptr() as usize);
        thread::spawn(move || unsafe { libc::read(from, address as *mut _, 4) });
    };
    domain.call_into(&mut buffer, start).unwrap();
    eventually(|| {
        domain.view(&buffer).is_err_and(|it| it.to_string().contains("reading into a buffer"))
    });
}

#[test]
fn checkpoint_and_view_work_beside_rayons_pool() {
    use rayon::prelude::*;
    let mut domain = Domain::new();
    assert_eq!(domain.call(|| (0..1000_u32).into_par_iter().sum::<u32>()).unwrap(), 499_500);
    domain.checkpoint().unwrap();
    let mut buffer = domain.buffer(4096).unwrap();
    for value in 1..4 {
        domain
            .call_into(&mut buffer, |bytes| bytes.par_iter_mut().for_each(|it| *it = value))
            .unwrap();
        assert_eq!(domain.view(&buffer).unwrap(), [value; 4096]);
        crash(&mut domain);
    }
}
