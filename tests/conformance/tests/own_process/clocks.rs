//! The CPU time of its threads, and of itself as a process.

use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use common::crash;
use libc::*;
use sdrad::Domain;

use crate::same;
use crate::threads::beside;

fn cpu_time(thread: pthread_t) -> f64 {
    unsafe {
        let (mut clock, mut time) = zeroed();
        assert_eq!(pthread_getcpuclockid(thread, &mut clock), 0);
        assert_eq!(clock_gettime(clock, &mut time), 0);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    }
}

#[test]
fn cpu_clocks_count_the_right_thread() {
    same((true, true, true), || unsafe {
        let main = pthread_self();
        let work = |other| {
            let (process, idle, own) = (clock(), cpu_time(other), cpu_time(main));
            while cpu_time(main) < own + 0.1 {
                (0..200_000).for_each(|step| _ = std::hint::black_box(step));
            }
            (cpu_time(other) < idle + 0.05, clock() - process >= 90_000)
        };
        let ((is_idle, is_counted), ()) = beside(work, || ());
        (is_idle, is_counted, thread::spawn(move || cpu_time(main) >= 0.1).join().unwrap())
    });
}

unsafe extern "C" {
    fn clock() -> c_long;
}

fn seconds(clock: clockid_t) -> f64 {
    let mut time = unsafe { zeroed() };
    assert_eq!(unsafe { clock_gettime(clock, &mut time) }, 0);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Uses that much of the calling thread's CPU time.
fn burn(time: f64) {
    let end = seconds(CLOCK_THREAD_CPUTIME_ID) + time;
    while seconds(CLOCK_THREAD_CPUTIME_ID) < end {
        (0..200_000).for_each(|step| _ = std::hint::black_box(step));
    }
}

/// The process's time by each call that tells it.
fn process_times() -> [f64; 3] {
    let (mut usage, mut ticks) = unsafe { (zeroed(), zeroed()) };
    unsafe { _ = (getrusage(RUSAGE_SELF, &mut usage), times(&mut ticks)) };
    let used =
        [usage.ru_utime, usage.ru_stime].map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6);
    let ticks = (ticks.tms_utime + ticks.tms_stime) as f64;
    [seconds(CLOCK_PROCESS_CPUTIME_ID), used[0] + used[1], ticks / 100.0]
}

#[test]
fn process_clock_counts_its_calls_and_threads_and_nothing_of_the_hosts() {
    let mut domain = Domain::new();
    let mut last = domain.call(process_times).unwrap();
    let mut assert_gain = |least: f64, work: fn(&mut Domain)| {
        let start = Instant::now();
        work(&mut domain);
        let now = domain.call(process_times).unwrap();
        // Both sides of a call may be busy for all of it, and a virtual CPU's pauses count as work.
        let most = 2.0 * start.elapsed().as_secs_f64() + 0.35;
        for (now, last) in now.into_iter().zip(last) {
            assert!((least - 0.03..most).contains(&(now - last)), "{last} to {now}");
        }
        last = now;
    };
    let hosts = process_times()[0];
    thread::spawn(|| burn(0.4)).join().unwrap();
    burn(0.4);
    assert!(process_times()[0] > hosts + 0.8);
    assert_gain(0.0, |_| ());
    assert_gain(0.1, |domain| domain.call(|| thread::spawn(|| burn(0.1)).join().unwrap()).unwrap());
    assert_gain(0.1, |domain| {
        thread::scope(|scope| _ = scope.spawn(|| domain.call(|| burn(0.1)).unwrap()));
    });
}

#[test]
fn first_reading_has_the_work_before_it_and_a_reset_goes_back_to_the_snapshot() {
    let work = |steps: u64| (0..steps).for_each(|step| _ = std::hint::black_box(step));
    let before = seconds(CLOCK_THREAD_CPUTIME_ID);
    work(20_000_000);
    let native = seconds(CLOCK_THREAD_CPUTIME_ID) - before;
    let mut domain = Domain::new();
    let first = domain.call(|| (work(20_000_000), process_times()[0]).1).unwrap();
    assert!(first > native / 4.0, "{first} against {native}");
    domain.checkpoint().unwrap();
    let late = domain.call(|| (burn(1.0), process_times()[0]).1).unwrap();
    crash(&mut domain);
    let again = domain.call(process_times).unwrap()[0];
    assert!((first..late).contains(&again), "{first}, {again}, {late}");
}

#[test]
fn timer_on_the_process_clock_waits_for_the_domains_own_work() {
    static HAS_FIRED: AtomicBool = AtomicBool::new(false);
    extern "C" fn fire(_: i32) {
        HAS_FIRED.store(true, SeqCst);
    }
    let arm = || unsafe {
        common::install(SIGALRM, fire, 0);
        let (mut timer, mut time): (_, itimerspec) = zeroed();
        time.it_value.tv_nsec = 400_000_000;
        assert_eq!(timer_create(CLOCK_PROCESS_CPUTIME_ID, null_mut(), &mut timer), 0);
        assert_eq!(timer_settime(timer, 0, &time, null_mut()), 0);
    };
    let mut domain = Domain::new();
    domain.call(arm).unwrap();
    burn(0.6);
    assert!(!domain.call(|| HAS_FIRED.load(SeqCst)).unwrap());
    common::eventually(|| domain.call(|| (burn(0.05), HAS_FIRED.load(SeqCst)).1).unwrap());
}

#[test]
fn sleep_on_the_process_clock_ends_when_its_threads_have_worked() {
    same((0, true), || {
        let (before, is_over) = (seconds(CLOCK_PROCESS_CPUTIME_ID), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    burn(0.01)
                }
            });
            let time = timespec { tv_sec: 0, tv_nsec: 50_000_000 };
            let slept = unsafe { clock_nanosleep(CLOCK_PROCESS_CPUTIME_ID, 0, &time, null_mut()) };
            is_over.store(true, SeqCst);
            (slept, seconds(CLOCK_PROCESS_CPUTIME_ID) >= before + 0.05)
        })
    });
}
