use std::pin::pin;
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};
use std::thread;

use sdrad::ErrorKind::{Cancelled, Stale};

use crate::{builder, kind};

#[test]
fn borrowers_take_turns_and_leave_no_handles() {
    let pool = builder().max_domains(2).build_pool().unwrap();
    thread::scope(|scope| {
        for number in 0..8 {
            let pool = &pool;
            scope.spawn(move || assert_eq!(pool.call(|| number * 2).unwrap(), number * 2));
        }
    });
    assert!(pool.stats().created <= 2 && pool.stats().loans == 8);
    let old = pool.get().create(|| 7).unwrap();
    assert_eq!(kind(pool.get().call_on(&old, |_| ())), Stale);
}

#[test]
fn future_gives_its_result_and_its_drop_cancels() {
    let pool = builder().max_domains(1).build_pool().unwrap();
    let context = &mut Context::from_waker(Waker::noop());
    let ((started, has_started), (go, may_go), (done, outcome)) =
        (mpsc::channel(), mpsc::channel(), mpsc::channel());
    let mut dropped = Box::pin(pool.run_async(move |domain| {
        let first = domain.call(|| started.send(()).is_ok() && may_go.recv().is_ok());
        done.send([kind(first), kind(domain.call(|| ()))]).unwrap();
        Ok(())
    }));
    assert!(dropped.as_mut().poll(context).is_pending());
    has_started.recv().unwrap();
    drop(dropped);
    go.send(()).unwrap();
    assert_eq!(outcome.recv().unwrap(), [Cancelled; 2]);

    let mut next = pin!(pool.call_async(|| 7));
    let result = loop {
        match next.as_mut().poll(context) {
            Poll::Ready(result) => break result,
            Poll::Pending => thread::yield_now(),
        }
    };
    assert_eq!(result.unwrap(), 7);
}
