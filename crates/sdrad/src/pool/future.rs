//! Host or parent domain: a call that a worker makes, and the future that awaits it.
//!
//! The two share the call through an `Arc`, and the closure borrows nothing. So a future that is
//! leaked only leaves a result that nobody takes.

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::{fmt, mem, thread};

use sdrad_base::{Error, os};

use super::shared::{Shared, notice_fork};
use super::span::Surroundings;
use super::state::{Job, Waiter};
use crate::domain::{Canceller, Domain};

type Body<R> = Box<dyn FnOnce(&mut Domain) -> Result<R, Error> + Send>;

/// Nothing of the user's is dropped while its lock is held.
struct Call<R> {
    /// `None` once a worker has taken it, or the future is gone.
    work: Option<(Body<R>, Surroundings)>,
    /// Set while the closure runs.
    stopper: Option<Canceller>,
    outcome: Option<thread::Result<Result<R, Error>>>,
    /// Whether the domain is back in the pool.
    is_finished: bool,
    is_abandoned: bool,
    waker: Option<Waker>,
}

impl<R: Send> Job for Mutex<Call<R>> {
    fn run(&self, domain: &mut Domain) {
        let stopper = domain.stopper();
        let mut call = os::lock(self);
        let Some((body, surroundings)) = call.work.take() else { return };
        call.stopper = Some(stopper);
        drop(call);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| surroundings.enter(|| body(domain))));
        let mut call = os::lock(self);
        call.stopper = None;
        if !call.is_abandoned {
            call.outcome = Some(outcome);
        }
    }

    fn fail(&self, error: Error) {
        os::lock(self).outcome = Some(Ok(Err(error)));
    }

    fn finish(&self) {
        let mut call = os::lock(self);
        call.is_finished = true;
        let waker = call.waker.take();
        drop(call);
        waker.into_iter().for_each(Waker::wake);
    }
}

enum Stage {
    Unpolled,
    Submitted {
        /// The process whose threads will run it.
        process: c_int,
        /// `None` if it did not have to wait.
        ticket: Option<u64>,
    },
    Done,
}

/// The future of [`Pool::call_async`](crate::Pool::call_async) and
/// [`Pool::run_async`](crate::Pool::run_async). It works with any executor, and may outlive its pool.
///
/// It joins the pool's queue when it is first polled. Dropping it cancels the call, and does not wait
/// for the call to end.
#[must_use = "the call is not made unless the future is awaited"]
pub struct PoolFuture<R> {
    shared: Arc<Shared>,
    call: Arc<Mutex<Call<R>>>,
    stage: Stage,
}

impl<R: Send + 'static> PoolFuture<R> {
    pub(super) fn new(shared: &Arc<Shared>, body: Body<R>) -> PoolFuture<R> {
        let call = Call {
            work: Some((body, Surroundings::current())),
            stopper: None,
            outcome: None,
            is_finished: false,
            is_abandoned: false,
            waker: None,
        };
        let call = Arc::new(Mutex::new(call));
        PoolFuture { shared: Arc::clone(shared), call, stage: Stage::Unpolled }
    }

    /// Returns its ticket, if it has to wait.
    fn submit(&self, waker: &Waker) -> Option<u64> {
        let mut call = os::lock(&self.call);
        call.waker = Some(waker.clone());
        if let Some((_, surroundings)) = &mut call.work {
            surroundings.refresh();
        }
        drop(call);
        notice_fork();
        let (shared, job) = (&self.shared, Arc::clone(&self.call));
        let mut state = shared.lock();
        let Some(place) = state.take(&shared.builder.pool) else {
            return Some(state.enqueue(Waiter::Job(job)));
        };
        let seat = state.free_workers.pop();
        drop(state);
        if let Some(refused) = shared.assign((job, place), seat) {
            shared.release(refused, None);
        }
        None
    }
}

impl<R: Send + 'static> Future for PoolFuture<R> {
    type Output = Result<R, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<R, Error>> {
        match self.stage {
            Stage::Unpolled => {
                let ticket = self.submit(context.waker());
                self.stage = Stage::Submitted { process: os::pid(), ticket };
                return Poll::Pending;
            }
            Stage::Submitted { process, .. } if process != os::pid() => {
                let error = Error::stale("the awaited call stayed with the parent of a `fork`");
                return Poll::Ready(Err(error.help("make the call again")));
            }
            Stage::Submitted { .. } => {}
            Stage::Done => panic!("a `PoolFuture` was polled after it had completed"),
        }
        let mut call = os::lock(&self.call);
        if !call.is_finished {
            let old = call.waker.replace(context.waker().clone());
            drop((call, old));
            return Poll::Pending;
        }
        let outcome = call.outcome.take();
        drop(call);
        self.stage = Stage::Done;
        let outcome = outcome.expect("the pool's worker panicked before it could run the closure");
        Poll::Ready(outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }
}

impl<R> Drop for PoolFuture<R> {
    fn drop(&mut self) {
        let Stage::Submitted { process, ticket } = self.stage else { return };
        if process != os::pid() {
            // A thread of the parent may have been changing it.
            return mem::forget(Arc::clone(&self.call));
        }
        let queued = ticket.and_then(|ticket| self.shared.lock().queue.remove(&ticket));
        let mut call = os::lock(&self.call);
        call.is_abandoned = true;
        let (stopper, rest) = (call.stopper.take(), (call.work.take(), call.outcome.take()));
        let waker = call.waker.take();
        drop(call);
        // If the loan has ended meanwhile, the stopper is disarmed.
        stopper.inspect(Canceller::cancel);
        drop((queued, rest, waker));
    }
}

impl<R> fmt::Debug for PoolFuture<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolFuture").finish_non_exhaustive()
    }
}
