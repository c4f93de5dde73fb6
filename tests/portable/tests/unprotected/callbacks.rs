use std::ffi::{c_int, c_void};
use std::io::{self, Cursor, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use sdrad::ErrorKind::Stale;
use sdrad::{Callback, Stream, with_callback};

use crate::{as_usual, direct, kind};

#[test]
fn c_reaches_a_closure_that_changes_the_host() {
    extern "C" fn trampoline(data: *mut c_void, number: c_int) -> c_int {
        Callback::<(c_int, String), Vec<u8>>::from_user_data(data).call((number, "x".into())).len()
            as _
    }
    as_usual(|domain| {
        let mut seen = Vec::new();
        let note = |(number, text): (c_int, String)| {
            seen.push(text);
            vec![0_u8; number as usize]
        };
        let lengths = with_callback(note, |it| {
            domain.call(|| [1, 5000].map(|number| trampoline(it.user_data(), number)))
        });
        assert_eq!((lengths.unwrap(), seen.concat()), ([1, 5000], "xx".into()));
    });
}

#[test]
fn threads_of_a_library_take_turns() {
    as_usual(|domain| {
        let mut total = 0;
        with_callback(
            |step: u32| total += step,
            |add| {
                let work = move || (0..200).for_each(|_| add.call(1));
                domain
                    .call(|| thread::scope(|scope| [(); 3].map(|()| scope.spawn(work)).len()))
                    .unwrap()
            },
        );
        assert_eq!(total, 600);
    });
}

#[test]
fn expired_ticket_fails_the_call_even_if_that_is_caught() {
    as_usual(|domain| {
        let old = with_callback(|(): ()| (), |ticket| ticket);
        assert_eq!(kind(domain.call(|| old.call(()))), Stale);
        assert_eq!(kind(domain.call(|| catch_unwind(|| old.call(())).is_ok())), Stale);
        assert!(catch_unwind(|| old.call(())).is_err());
    });
}

#[test]
fn ticket_is_only_for_the_calls_of_its_thread() {
    with_callback(
        |(): ()| (),
        |ticket| {
            let elsewhere =
                || thread::spawn(move || kind(direct().call(|| ticket.call(())))).join();
            assert!(direct().call(|| elsewhere().unwrap() == Stale).unwrap());
        },
    );
}

#[test]
fn panic_of_a_callback_goes_on_from_the_call() {
    as_usual(|domain| {
        let handle = domain.create(|| 7).unwrap();
        let call =
            || with_callback(|(): ()| -> u8 { panic!("host") }, |it| domain.call(|| it.call(())));
        let payload = catch_unwind(AssertUnwindSafe(call)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"host"));
        assert_eq!(kind(domain.call_on(&handle, |_| ())), Stale);
    });
}

#[test]
fn callback_may_call_another_domain_but_not_itself() {
    as_usual(|domain| {
        let outcomes = with_callback(
            |number: u8| number + 1,
            |next| {
                let relay = |own: usize| {
                    let own = Callback::<usize, (u8, bool)>::from_user_data(own as _);
                    let again = kind(direct().call(|| own.call(0)));
                    (direct().call(|| next.call(6)).unwrap(), again == Stale)
                };
                with_callback(relay, |it| domain.call(|| it.call(it.user_data() as usize)))
            },
        );
        assert_eq!(outcomes.unwrap(), (7, true));
    });
}

#[test]
fn lasting_callback_lives_as_long_as_its_object() {
    as_usual(|domain| {
        let (owner, factor) = (domain.create(|| ()).unwrap(), Arc::new(2));
        let held = Arc::clone(&factor);
        let double = domain.register(&owner, move |number: u32| number * *held).unwrap();
        let both = || (double.call(1), thread::spawn(move || double.call(2)).join().unwrap());
        assert_eq!(domain.call(both).unwrap(), (2, 4));
        drop(owner);
        assert_eq!(kind(domain.call(|| double.call(1))), Stale);
        assert_eq!(Arc::strong_count(&factor), 1);
    });
}

#[test]
fn streams_are_read_written_and_sought() {
    as_usual(|domain| {
        let (input, mut output) = ((0..300_000).map(|it| it as u8).collect::<Vec<_>>(), Vec::new());
        let streams = (Stream::reader(Cursor::new(&input)).seekable(), Stream::writer(&mut output));
        let copy = |(mut from, mut to): (sdrad::HostStream, sdrad::HostStream)| {
            from.seek_relative(5).and_then(|()| io::copy(&mut from, &mut to))
        };
        domain.call_using(streams, copy).unwrap().unwrap();
        assert!(output == input[5..]);
    });
}

#[test]
fn thread_waits_for_a_callback_that_is_in_a_nested_call() {
    as_usual(|domain| {
        let mut count = 0;
        let nested = |(): ()| {
            count += direct().call(thread::yield_now).map_or(0, |()| 1);
        };
        with_callback(nested, |ticket| {
            let work = move || (0..100).for_each(|_| ticket.call(()));
            domain
                .call(|| thread::scope(|scope| [(); 3].map(|()| scope.spawn(work)).len()))
                .unwrap()
        });
        assert_eq!(count, 300);
    });
}
