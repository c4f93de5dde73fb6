//! Host or parent domain: a place's way from one borrower to the next, and the pool's own threads.
//!
//! *Workers* run awaited calls, and the *keeper* closes expired domains. Each starts when it is first
//! needed, and ends when it has nothing left to do.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{mem, thread};

use sdrad_abi::in_domain;
use sdrad_base::Error;

use super::member::{Member, NOBODY, thread_number};
use super::shared::{Shared, notice_fork};
use super::state::{Assignment, Place, Seat, Waiter};
use crate::native::Worker;

/// How long a worker waits for another job.
const WORKER_LINGER: Duration = Duration::from_secs(2);
/// The keeper sleeps at least this long, however short the idle timeout is.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// A destructor's callback may panic. The panic hook has reported that, and the pool must go on.
fn despite_panic<T>(body: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(body)).ok()
}

fn close(member: Option<Member>) {
    despite_panic(|| member.map(|member| member.domain.close_and_unmap()));
}

impl Shared {
    /// Makes the domain of `place` ready for `holder`.
    pub fn occupy<'a>(&self, place: &'a mut Place, holder: usize) -> &'a mut Member {
        let is_new = place.member.is_none();
        let member = place.member.get_or_insert_with(|| self.surplus.new_member(&self.builder));
        member.holder.store(holder, Relaxed);
        member.domain.prepare_for_borrower();
        if member.follow_instance() || is_new {
            let mut state = self.lock();
            state.created += u64::from(is_new);
            state.update_record(member.record());
        }
        member
    }

    /// Cleans up after the borrower, or drops a domain that the pool may not lend again.
    pub fn vacate(&self, place: &mut Place) {
        let recycle = |mut member: Member| {
            let builder = if member.is_surplus() { &self.surplus.builder } else { &self.builder };
            member.recycle(builder).then_some(member)
        };
        place.member = despite_panic(|| place.member.take().and_then(recycle)).flatten();
        if let Some(member) = &mut place.member {
            member.holder.store(NOBODY, Relaxed);
            if member.follow_instance() {
                self.lock().update_record(member.record());
            }
        }
    }

    /// Passes a vacated place on to the first waiter, or leaves its domain idle. A worker that calls
    /// this gives its `seat`, and is free from then on.
    pub fn release(self: &Arc<Self>, mut place: Place, mut seat: Option<Seat>) {
        let options = &self.builder.pool;
        loop {
            let mut state = self.lock();
            if !state.counts(&place) {
                drop(state);
                return close(place.member);
            }
            if place.member.is_some() && !state.has_use_for_more(options) {
                drop(state);
                close(place.member.take());
                continue;
            }
            match seat.take() {
                Some(seat) if state.is_closed && state.queue.is_empty() => _ = seat.send(None),
                seat => state.free_workers.extend(seat),
            }
            match state.release(place) {
                Some((Waiter::Thread { inbox, .. }, place)) => {
                    drop(state);
                    // A waiter that has left the queue stays until it has its place.
                    return drop(inbox.send(place));
                }
                Some((Waiter::Job(job), granted)) => {
                    let seat = state.free_workers.pop();
                    drop(state);
                    let Some(refused) = self.assign((job, granted), seat) else { return };
                    place = refused;
                }
                None => {
                    let needs_keeper = !state.has_keeper && state.next_expiry(options).is_some();
                    state.has_keeper |= needs_keeper;
                    drop(state);
                    if needs_keeper {
                        self.start_keeper();
                    }
                    return;
                }
            }
        }
    }

    /// Gives a job to the worker at `seat`, or to a new one. If there can be none, the job fails, and
    /// the caller must release the place that this returns.
    pub fn assign(self: &Arc<Self>, assignment: Assignment, seat: Option<Seat>) -> Option<Place> {
        match seat.map_or_else(|| self.start_worker(), Ok) {
            // A worker whose seat has been taken stays until it has its job.
            Ok(seat) => drop(seat.send(Some(assignment))),
            Err(error) => {
                let (job, place) = assignment;
                job.fail(error);
                despite_panic(|| job.finish());
                return Some(place);
            }
        }
        None
    }

    /// It runs the user's code, so it is an ordinary thread.
    fn start_worker(self: &Arc<Self>) -> Result<Seat, Error> {
        let (sender, inbox) = mpsc::sync_channel(1);
        let (shared, seat) = (Arc::clone(self), Arc::new(sender));
        let own = Arc::clone(&seat);
        let work = move || {
            while let Some(assignment) = shared.next_assignment(&own, &inbox) {
                shared.work(assignment, &own);
            }
        };
        let started = thread::Builder::new().name("sdrad-pool".into()).spawn(work);
        started.map(|_| seat).map_err(|error| Error::no_thread(&error))
    }

    fn next_assignment(
        &self,
        seat: &Seat,
        inbox: &mpsc::Receiver<Option<Assignment>>,
    ) -> Option<Assignment> {
        inbox.recv_timeout(WORKER_LINGER).unwrap_or_else(|_| {
            let mut state = self.lock();
            let index = state.free_workers.iter().position(|it| Arc::ptr_eq(it, seat));
            let has_left = index.map(|index| state.free_workers.remove(index)).is_some();
            drop(state);
            if has_left { None } else { inbox.recv().ok().flatten() }
        })
    }

    /// The domain and the worker are free before the awaiter wakes, so its next call finds both.
    fn work(self: &Arc<Self>, (job, mut place): Assignment, seat: &Seat) {
        despite_panic(|| job.run(&mut self.occupy(&mut place, thread_number()).domain));
        self.vacate(&mut place);
        self.release(place, Some(Arc::clone(seat)));
        despite_panic(|| job.finish());
    }

    /// Inside a domain, a thread would count against that domain's limits and policy. So there, and
    /// if no thread can start, the caller does one round of the keeper's work.
    #[cold]
    fn start_keeper(self: &Arc<Self>) {
        let shared = Arc::clone(self);
        if in_domain() || Worker::spawn(c"sdrad-keeper", move || shared.keep()).is_err() {
            self.close_expired();
            self.lock().has_keeper = false;
        }
    }

    fn keep(self: &Arc<Self>) {
        loop {
            self.close_expired();
            let mut state = self.lock();
            match state.next_expiry(&self.builder.pool).filter(|_| !state.is_closed) {
                Some(pause) => drop(state.wait_timeout(&self.closed, pause.max(SHORTEST_PAUSE))),
                None => {
                    state.has_keeper = false;
                    return;
                }
            }
        }
    }

    fn close_expired(self: &Arc<Self>) {
        let take = || self.lock().take_expired(&self.builder.pool);
        while let Some(mut place) = take() {
            close(place.member.take());
            self.release(place, None);
        }
    }

    /// Closes the idle domains now, and the others when no waiter needs them any more.
    pub fn close(&self) {
        notice_fork();
        let mut state = self.lock();
        state.is_closed = true;
        let (mut idle, workers) = (mem::take(&mut state.idle), mem::take(&mut state.free_workers));
        drop(state);
        self.closed.notify_all();
        workers.iter().for_each(|seat| _ = seat.send(None));
        // One instance stays as a spare, which makes the next pool cheap.
        drop(idle.pop_back());
        idle.into_iter().for_each(|(member, _)| close(Some(member)));
    }
}
