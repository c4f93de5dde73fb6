//! The fixed costs of a domain, in a program that links only libc.

mod common;

use std::hint::black_box;
use std::sync::atomic::{AtomicI64, Ordering};
use std::thread;
use std::time::Duration;

use common::{compare, repeat};
use criterion::Criterion;
use sdrad::Domain;
use sdrad_fixtures::process::{self, Usage};
use sdrad_fixtures::{baseline_signal, baseline_switch, fx_count, fx_store};

fn bare_switch(rounds: u64) {
    // SAFETY: it restores PKRU and FS before it returns.
    unsafe { baseline_switch(rounds) }
}

fn bare_signal(rounds: u64) {
    // SAFETY: no other thread runs while it has the SIGSEGV handler.
    unsafe { baseline_signal(rounds) }
}

fn empty_calls(mut domain: Domain) -> impl FnMut(u64) {
    repeat(move || domain.call(|| ()).expect("the call succeeds"))
}

fn count() -> i32 {
    // SAFETY: it only increments a static.
    unsafe { fx_count() }
}

fn fault_cycle(domain: &mut Domain) {
    // SAFETY: the domain contains the store.
    assert!(domain.call(|| unsafe { fx_store(8, 1) }).is_err());
    assert_eq!(domain.call(count).ok(), Some(1));
}

/// Shares the work among the workers, each on a thread of its own, and each as fast as it goes.
fn on_threads<const N: usize>(mut workers: [impl FnMut(u64) + Send; N]) -> impl FnMut(u64) {
    move |rounds| {
        // Enough that starting the threads does not count.
        let batches: &AtomicI64 = &AtomicI64::new(rounds as i64 * 500);
        thread::scope(|scope| {
            for worker in &mut workers {
                scope.spawn(move || {
                    while batches.fetch_sub(1, Ordering::Relaxed) > 0 {
                        worker(1000);
                    }
                });
            }
        });
    }
}

fn million_faults() {
    let mut domain: Domain = Domain::new();
    let mut run = |cycles: u32| -> Usage {
        (0..cycles).for_each(|_| fault_cycle(&mut domain));
        process::usage()
    };
    let (before, after): (Usage, Usage) = (run(10_000), run(1_000_000));
    println!("1,000,000 fault cycles: from {before:?}\n{:>26} {after:?}", "to");
}

fn main() {
    let mut criterion: Criterion = common::criterion();
    let c: &mut Criterion = &mut criterion;
    // The baselines need protection keys too, and this says so if there are none.
    Domain::builder().build().expect("this machine runs domains");

    compare(c, "empty call", "1.4", bare_switch, empty_calls(Domain::new()));
    let timed: Domain =
        Domain::builder().timeout(Duration::from_secs(1)).build().expect("it starts");
    compare(c, "empty call with a timeout", "1.4", bare_switch, empty_calls(timed));
    let mut domain: Domain = Domain::new();
    compare(
        c,
        "call returning an integer",
        "none",
        bare_switch,
        repeat(|| domain.call(|| black_box(1_u64)).ok()),
    );
    compare(c, "fault and next call", "4", bare_signal, repeat(|| fault_cycle(&mut domain)));
    compare(c, "throwaway domain", "3", bare_signal, repeat(|| Domain::new().call(count).ok()));
    let parent = std::os::unix::process::parent_id;
    compare(c, "system call", "none", repeat(parent), repeat(|| domain.call(parent).ok()));
    let caller = || empty_calls(Domain::new());
    compare(
        c,
        "one thread against two",
        "at least 1.9",
        on_threads([caller(), caller()]),
        on_threads([caller()]),
    );
    compare(
        c,
        "the same for the bare switch",
        "none",
        on_threads([bare_switch; 2]),
        on_threads([bare_switch]),
    );

    // In turn, more domains than keys miss on every call.
    let mut domains: Vec<Domain> = (0..16).map(|_| Domain::new()).collect();
    let mut turns = (0..domains.len()).cycle();
    let miss = repeat(|| turns.next().map(|index| domains[index].call(|| ()).ok()));
    compare(c, "key miss", "none", bare_signal, miss);
    // A disabled domain's instance is not kept, so each of these boots a new one.
    let boot = repeat(|| {
        Domain::builder()
            .stack_size(1 << 20)
            .rewind_limit(1)
            .build()
            .map(|mut d| d.call(|| panic!()).is_err())
    });
    let program = repeat(|| std::process::Command::new("true").status().ok());
    compare(c, "boot and discard", "none", program, boot);

    if std::env::args().skip(1).eq(["--bench"]) {
        million_faults();
    }
}
