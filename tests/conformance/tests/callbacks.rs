//! Code in a domain calls closures of the host's.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use common::*;
use sdrad::ErrorKind::*;
use sdrad::{Callback, Domain, with_callback};
use sdrad_fixtures::*;

struct Destructor<'a>(&'a Cell<u32>);

impl Drop for Destructor<'_> {
    fn drop(&mut self) {
        self.0.set(self.0.get() + 1);
    }
}

#[test]
fn c_calls_a_host_closure_that_changes_host_state() {
    extern "C" fn compare(a: *const c_void, b: *const c_void, data: *mut c_void) -> c_int {
        Callback::<_, c_int>::from_user_data(data)
            .call(unsafe { (*a.cast::<u32>(), *b.cast::<u32>()) })
    }
    let (mut numbers, mut seen): (Vec<u32>, _) =
        ((0..500).map(|n| n * 7919 % 500).collect(), Vec::new());
    let descending = |pair: (u32, u32)| (seen.push(pair), pair.1.cmp(&pair.0) as c_int).1;
    with_callback(descending, |callback| {
        let sort = |all: &mut [u32]| unsafe {
            libc::qsort_r(all.as_mut_ptr().cast(), 500, 4, Some(compare), callback.user_data())
        };
        Domain::new().call_mut(&mut numbers[..], sort).unwrap();
    });
    assert!(numbers.into_iter().eq((0..500).rev()) && seen.len() > 500);
}

#[test]
fn large_values_cross_both_ways_and_scopes_nest() {
    let doubled = |(bytes, words): (Vec<u8>, Vec<String>)| (bytes.repeat(2), words.concat());
    let result = with_callback(doubled, |outer| {
        // This one calls a second domain, which calls the first callback.
        let in_other_domain = |n: u8| inside(|| outer.call((vec![n], vec![])).0);
        with_callback(in_other_domain, |inner| {
            inside(|| (outer.call((vec![1; 100_000], vec!["ab".into(); 2000])), inner.call(9)))
        })
    });
    assert!(result == ((vec![1; 200_000], "ab".repeat(2000)), vec![9, 9]));
}

#[test]
fn invalid_argument_never_reaches_the_closure() {
    with_callback(
        |_: String| -> () { panic!("it was called") },
        |callback| {
            fails(InvalidValue, || {
                callback.call(unsafe { String::from_utf8_unchecked(vec![0xff]) })
            });
            fails(InvalidValue, || {
                Callback::<u8, ()>::from_user_data(callback.user_data()).call(1)
            });
        },
    );
}

#[test]
fn expired_unknown_and_foreign_callbacks_are_refused() {
    let expired = with_callback(|()| (), |callback| callback);
    fails(Stale, || expired.call(()));
    with_callback(
        |()| (),
        |callback| {
            fails(Stale, || expired.call(()));
            fails(Stale, || Callback::<(), ()>::from_user_data(std::ptr::null_mut()).call(()));
            thread::spawn(move || fails(Stale, || callback.call(()))).join().unwrap();
            fails(Stale, || thread::spawn(move || expired.call(())).join().is_ok());
            inside(|| callback.call(()));
        },
    );
    let ticket = Cell::new(expired);
    with_callback(
        |()| drop(fails(Stale, || ticket.get().call(()))),
        |callback| {
            ticket.set(callback);
            inside(|| callback.call(()));
        },
    );
}

#[test]
fn panic_in_a_callback_runs_every_destructor_and_resets_the_domain() {
    let (drops, mut domain) = (Cell::new(0), Domain::new());
    let payload = catch_unwind(AssertUnwindSafe(|| {
        let _outer = Destructor(&drops);
        let panics = |()| -> () {
            let _inner = Destructor(&drops);
            std::panic::resume_unwind(Box::new(17))
        };
        with_callback(panics, |callback| domain.call(|| (unsafe { fx_count() }, callback.call(()))))
    }));
    assert_eq!((payload.unwrap_err().downcast_ref(), drops.get()), (Some(&17), 2));
    assert_eq!(domain.call(|| unsafe { fx_count() }).unwrap(), 1);
    crash(&mut domain);
}

#[test]
fn timeout_lets_a_running_callback_finish() {
    let (drops, mut domain) =
        (Cell::new(0), Domain::builder().timeout(Duration::from_millis(300)).build().unwrap());
    let slow = |()| {
        let _inner = Destructor(&drops);
        assert_eq!(unsafe { libc::usleep(900_000) }, 0, "no signal cuts it short");
    };
    let error = with_callback(slow, |callback| {
        domain.call(|| {
            loop {
                callback.call(())
            }
        })
    })
    .unwrap_err();
    assert_eq!((error.kind(), drops.get()), (Timeout, 1));
    crash(&mut domain);
}

#[test]
fn crash_after_a_callback_drops_its_result_and_keeps_its_effects() {
    thread_local!(static DROPS: Cell<u32> = const { Cell::new(0) });
    #[derive(sdrad::Transfer)]
    #[transfer(unsafe(no_invariants))]
    struct Reply(u8);
    impl Drop for Reply {
        fn drop(&mut self) {
            DROPS.set(DROPS.get() + 1);
        }
    }
    let mut calls = 0;
    with_callback(
        |()| (calls += 1, Reply(1)).1,
        |callback| {
            fails(AccessViolation, || unsafe { fx_store(0, callback.call(()).0) });
        },
    );
    assert_eq!((calls, DROPS.get()), (2, 2));
}

#[test]
fn each_side_keeps_its_rounding_mode_across_a_callback() {
    let controls = || unsafe { fx_cpu_state() } as u32;
    let hosts = controls();
    let (before, in_callback, after) = with_callback(
        |()| controls(),
        |callback| {
            inside(|| (unsafe { fx_disturb_cpu() }, (controls(), callback.call(()), controls())).1)
        },
    );
    assert!(before != hosts && (in_callback, after) == (hosts, before));
}

#[test]
fn callback_from_a_results_destructor_leaves_the_result_alone() {
    #[derive(sdrad::Transfer)]
    #[transfer(unsafe(no_invariants))]
    struct Noisy(u64, *mut c_void);
    impl Drop for Noisy {
        fn drop(&mut self) {
            if sdrad::in_domain() {
                Callback::<u64, ()>::from_user_data(self.1).call(999);
            }
        }
    }
    let mut heard = 0;
    let result =
        with_callback(|n: u64| heard = n, |callback| inside(|| Noisy(1, callback.user_data())));
    assert_eq!((result.0, heard), (1, 999));
}
