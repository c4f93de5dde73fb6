//! The fixed costs of a domain, in a program that links only libc.
//!
//! No domain here may be hardened, which would rewrite the baseline's `WRPKRU` and slow it.

use std::hint::black_box;
use std::sync::atomic::{AtomicI64, Ordering};
use std::thread;
use std::time::Duration;

use sdrad::Domain;
use sdrad_bench::{Side, Suite};
use sdrad_fixtures::baseline_switch;

fn bare_switch(rounds: u64) {
    // SAFETY: it restores PKRU and FS before it returns.
    unsafe { baseline_switch(rounds) }
}

fn empty_calls(mut domain: Domain) -> impl FnMut(u64) {
    move |rounds| (0..rounds).for_each(|_| domain.call(|| ()).expect("the call succeeds"))
}

/// Shares the work among the workers, each on a thread of its own, and each as fast as it goes.
fn on_threads<const N: usize>(mut workers: [impl FnMut(u64) + Send; N]) -> impl FnMut(u64) {
    move |rounds| {
        // Enough that starting the threads does not count.
        let batches = &AtomicI64::new(rounds as i64 * 500);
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

fn main() {
    if !sdrad_bench::has_keys("the gate's own costs") {
        return;
    }
    let suite = &mut Suite::new("calls");
    let mut domain = Domain::new();
    let switch = || Side::looping("the bare switch of key and thread pointer", bare_switch);
    suite.compare("Empty call", switch(), Side::empty_call(Domain::new()));
    let integer = Side::of("domain", || domain.call(|| black_box(1_u64)).expect("it succeeds"));
    suite.compare("Call that returns an integer", switch(), integer);

    suite.table = "details";
    let timed = Domain::builder().timeout(Duration::from_secs(1)).build().expect("it starts");
    suite.compare("Empty call with a timeout", switch(), Side::empty_call(timed));
    let caller = || empty_calls(Domain::new());
    suite.compare(
        "500,000 empty calls, shared by two threads",
        Side::looping("one thread", on_threads([caller()])),
        Side::looping("two threads", on_threads([caller(), caller()])),
    );
}
