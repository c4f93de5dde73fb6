//! A pool bounds its domains, and serves its callers in turn.

mod borrowers;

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
