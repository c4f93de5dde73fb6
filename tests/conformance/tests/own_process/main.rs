//! A domain is a process of its own: it gets what the kernel gives a process, a reset undoes that,
//! and the host's state stays as it was.

mod clocks;
mod descriptors;
mod errors;
mod proc_self;
mod scheduling;
mod settings;
mod signals;
mod snapshots;
mod threads;
mod timers;

use std::fmt::Debug;
use std::fs;

use common::{crash, errno, in_fork};
use sdrad::{Domain, Transfer};
use sdrad_fixtures::in_child;
use sdrad_fixtures::process::Scratch;

/// What a library could change of the host's process and thread.
fn host_state() -> String {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let kept = ["Name", "Umask", "SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt", "Cpus_allowed"];
    let status: Vec<_> =
        status.lines().filter(|line| kept.iter().any(|it| line.starts_with(it))).collect();
    let streams = [0, 1, 2].map(|fd| fs::read_link(format!("/proc/self/fd/{fd}")).unwrap());
    let scheduling =
        unsafe { (libc::getpriority(libc::PRIO_PROCESS, 0), libc::sched_getscheduler(0)) };
    let limits = fs::read_to_string("/proc/self/limits").unwrap();
    format!("{:?}", (status, streams, scheduling, limits, std::env::current_dir()))
}

/// Checks that `f` gives `expected` in a process of its own, and in a domain before and after a
/// crash. Each run starts in an empty folder.
#[track_caller]
fn same<R: Transfer + PartialEq + Debug>(expected: R, f: impl Fn() -> R) {
    in_child(|| {
        let enter = || {
            let scratch = Scratch::new();
            std::env::set_current_dir(scratch.join("")).unwrap();
            scratch
        };
        let scratch = enter();
        assert!(in_fork(libc::fork, || assert_eq!(f(), expected, "in a process")));
        drop(scratch);
        let mut domain = Domain::new();
        for _ in 0..2 {
            crash(&mut domain);
            let (_scratch, before) = (enter(), host_state());
            assert_eq!(domain.call(&f).unwrap(), expected, "in a domain");
            assert_eq!(host_state(), before);
        }
    })
    .assert_finished();
}

/// The result of a libc call, or its errno negated.
fn outcome(result: impl TryInto<i64>) -> i64 {
    match result.try_into().ok().unwrap() {
        -1 => -i64::from(errno()),
        result => result,
    }
}

fn error(errno: i32) -> i64 {
    -i64::from(errno)
}

fn pipe() -> [i32; 2] {
    let mut ends = [0; 2];
    assert_eq!(unsafe { libc::pipe(ends.as_mut_ptr()) }, 0);
    ends
}

fn set_of(signals: &[i32]) -> libc::sigset_t {
    let mut set = unsafe { std::mem::zeroed() };
    signals.iter().for_each(|signal| _ = unsafe { libc::sigaddset(&mut set, *signal) });
    set
}

fn mask(how: i32, signals: &[i32]) -> libc::sigset_t {
    let set = set_of(signals);
    assert_eq!(unsafe { libc::pthread_sigmask(how, &set, std::ptr::null_mut()) }, 0);
    set
}

fn block(signals: &[i32]) -> libc::sigset_t {
    mask(libc::SIG_BLOCK, signals)
}
