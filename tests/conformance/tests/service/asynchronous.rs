//! A call on a pool can be awaited, on any executor.

use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use common::*;
use sdrad::{Domain, ErrorKind, Pool, PoolFuture, with_callback};
use sdrad_fixtures::*;
use tracing::{Instrument, Metadata};
use tracing_subscriber::{Registry, registry};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn block_on<F: Future>(future: F) -> F::Output {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = std::pin::pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// Polls it once, with a waker that a later poll must replace.
fn started<R: Send + 'static>(mut future: PoolFuture<R>) -> PoolFuture<R> {
    assert!(Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    future
}

fn single() -> Pool {
    Domain::builder().max_domains(1).build_pool().unwrap()
}

fn hang() {
    loop {
        thread::sleep(Duration::from_secs(1));
    }
}

#[test]
fn awaited_calls_give_results_and_crashes_and_reuse_one_domain_and_thread() {
    let (pool, text) = (Pool::new(), String::from("owned"));
    assert_eq!(block_on(pool.call_async(move || text.len())).unwrap(), 5);
    let crashed = block_on(pool.call_async::<()>(|| std::process::abort()));
    assert_eq!(crashed.unwrap_err().kind(), ErrorKind::Abort);
    let with_handle = || {
        pool.run_async(|domain| {
            let list = domain.create(|| vec![1, 2])?;
            Ok((domain.call_on(&list, |list| list.len())?, thread::current().id()))
        })
    };
    let (first, second) = (block_on(with_handle()).unwrap(), block_on(with_handle()).unwrap());
    assert!(first == second && first.0 == 2 && first.1 != thread::current().id());
    assert_eq!(pool.stats().created, 1);
}

#[test]
fn executor_goes_on_during_a_call_and_its_timeout_cancels_it() {
    let pool = single();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let hung = tokio::time::timeout(Duration::from_millis(100), pool.call_async(hang));
        assert!(hung.await.is_err());
        assert_eq!(tokio::spawn(pool.call_async(|| 7)).await.unwrap().unwrap(), 7);
    });
}

#[test]
fn dropped_future_ends_the_call_in_progress_and_all_later_ones_of_its_closure() {
    let pool = single();
    let ((began, has_begun), (report, reports)) = (mpsc::channel(), mpsc::channel());
    let future = started(pool.run_async(move |domain| {
        let first = with_callback(
            |()| began.send(()).unwrap(),
            |begin| domain.call(|| (begin.call(()), hang())).map(drop),
        );
        report.send([first, domain.call(|| ())].map(|it| it.unwrap_err().kind())).unwrap();
        Ok(())
    }));
    has_begun.recv().unwrap();
    drop(future);
    assert_eq!(reports.recv().unwrap(), [ErrorKind::Cancelled; 2]);
    assert_eq!(pool.call(|| 7).unwrap(), 7);
}

#[test]
fn future_that_is_dropped_unpolled_or_queued_never_runs() {
    let (pool, token) = (single(), Arc::new(()));
    let future = || {
        let token = Arc::clone(&token);
        pool.run_async(move |_| Ok(Arc::strong_count(&token)))
    };
    let held = pool.get();
    let both = (future(), started(future()));
    assert_eq!(pool.stats().waiting, 1);
    drop(both);
    assert_eq!((pool.stats().waiting, Arc::strong_count(&token)), (0, 1));
    drop(held);
    assert_eq!((pool.stats().loans, pool.stats().idle), (1, 1));
}

#[test]
fn cancel_at_any_moment_never_hits_the_next_call() {
    let pool = single();
    for round in 0..if is_emulated() { 10 } else { 200 } {
        let future = started(pool.call_async(|| ()));
        (0..round).for_each(|_| thread::yield_now());
        drop(future);
        assert_eq!(block_on(pool.call_async(move || round)).unwrap(), round);
    }
    assert_eq!((pool.stats().busy, pool.stats().created), (0, 1));
}

#[test]
fn futures_and_threads_wait_in_one_queue() {
    let (pool, order) = (&single(), &Arc::new(Mutex::new(Vec::new())));
    let note = |index| {
        let order = Arc::clone(order);
        move |_: &mut Domain| {
            order.lock().unwrap().push(index);
            Ok(())
        }
    };
    let held = pool.get();
    thread::scope(|scope| {
        let first = started(pool.run_async(note(0)));
        scope.spawn(|| note(1)(&mut pool.get()));
        eventually(|| pool.stats().waiting == 2);
        let last = [2, 3].map(|index| started(pool.run_async(note(index))));
        drop(held);
        last.into_iter().chain([first]).for_each(|future| block_on(future).unwrap());
    });
    assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3]);
}

#[test]
fn closures_panic_goes_on_in_the_awaiter() {
    let pool = single();
    let future = pool.run_async::<()>(|_| panic::panic_any(17_u8));
    let payload = panic::catch_unwind(AssertUnwindSafe(|| block_on(future))).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&17_u8));
    assert_eq!(block_on(pool.call_async(|| 7)).unwrap(), 7);
}

#[test]
fn leaked_future_runs_to_its_end_and_a_queued_one_outlives_its_pool() {
    let (pool, (report, reports)) = (single(), mpsc::channel());
    let (held, text) = (pool.get_owned(), String::from("owned"));
    std::mem::forget(started(pool.run_async(move |domain| {
        report.send(domain.call(|| text.len())?).unwrap();
        Ok(())
    })));
    let (queued, unpolled) = (started(pool.call_async(|| 7)), pool.call_async(|| 8));
    drop((pool, held));
    assert_eq!(reports.recv().unwrap(), 5);
    assert_eq!([queued, unpolled].map(|it| block_on(it).unwrap()), [7, 8]);
}

#[test]
fn child_of_a_fork_gets_new_workers_and_an_error_for_an_older_call() {
    in_child(|| {
        let pool = single();
        block_on(pool.call_async(|| ())).unwrap();
        let held = pool.get();
        let mut queued = started(pool.call_async(|| 7));
        assert!(in_fork(libc::fork, || {
            assert_eq!(block_on(&mut queued).unwrap_err().kind(), ErrorKind::Stale);
            assert_eq!(block_on(pool.call_async(|| 8)).unwrap(), 8);
        }));
        drop(held);
        assert_eq!(block_on(queued).unwrap(), 7);
    })
    .assert_finished();
}

#[test]
fn domain_can_await_its_children() {
    assert_eq!(inside(|| block_on(single().call_async(|| 7)).unwrap()), 7);
}

#[test]
fn worker_runs_in_the_callers_span_and_with_its_dispatcher() {
    let pool = single();
    let name = || pool.run_async(|_| Ok(tracing::Span::current().metadata().map(Metadata::name)));
    tracing::subscriber::with_default(registry(), || {
        let polled = name().instrument(tracing::info_span!("polled"));
        assert_eq!(block_on(polled).unwrap(), Some("polled"));
        let made = tracing::info_span!("made").in_scope(name);
        assert_eq!(block_on(made).unwrap(), Some("made"));
        assert_eq!(block_on(name()).unwrap(), None);
    });
    let has_it = |_: &mut Domain| Ok(tracing::dispatcher::get_default(|it| it.is::<Registry>()));
    assert!(!block_on(pool.run_async(has_it)).unwrap());
}
