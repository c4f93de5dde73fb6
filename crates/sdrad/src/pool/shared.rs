//! Host or parent domain: what a pool shares with its guards, futures and threads.

use std::mem;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Condvar};
use std::time::Duration;

use sdrad_abi::in_domain;
use sdrad_base::os::{self, ForkGuard, ForkLock, Rank};
use sdrad_base::{Error, ErrorKind};

use super::member::thread_number;
use super::state::{Place, State, Waiter};
use super::surplus::{self, Surplus};
use crate::domain::Builder;
use crate::native;

/// How often a blocked caller looks for a deadlock. It must find one twice in a row, because a guard
/// that has just gone to another thread still counts as the first thread's.
const DEADLOCK_CHECK: Duration = Duration::from_secs(1);

pub struct Shared {
    pub builder: Builder,
    pub surplus: Surplus,
    /// No domain runs, and nothing of the user's is dropped, while this is held.
    state: ForkLock<State>,
    /// Tells the keeper that the pool has been dropped.
    pub closed: Condvar,
}

// No code of the user's runs under the lock, so a panic leaves the accounts whole.
impl UnwindSafe for Shared {}
impl RefUnwindSafe for Shared {}

/// Brings the count of forks up to date, and leaves the thread as it is.
pub fn notice_fork() {
    // A failure here also fails the next call, which reports it.
    let _ = native::catch_up_if_started();
}

fn deadlock() -> Error {
    let what = "this thread holds a domain of the pool and waits for another, \
                and so does every other borrower";
    Error::new(ErrorKind::ResourceLimit, what).help(
        "drop the first guard before borrowing again, or raise `Builder::max_domains`; \
         borrow a guard that is for another thread with `Pool::get_owned`",
    )
}

impl Shared {
    pub fn new(builder: Builder) -> Arc<Shared> {
        if !in_domain() {
            os::hold_locks_across_fork();
        }
        let state = ForkLock::new(Rank::Pools, State::default());
        let builder = surplus::group(builder);
        let surplus = Surplus::new(&builder);
        Arc::new(Shared { builder, surplus, state, closed: Condvar::new() })
    }

    /// Brings the count of forks up to date. That is cheap on a thread that calls protected domains.
    pub fn notice_fork_as_caller(&self) {
        if !in_domain() && (self.builder.is_unprotected() || !native::arm_thread()) {
            notice_fork();
        }
    }

    pub fn lock(&self) -> ForkGuard<'_, State> {
        let mut state = self.state.lock();
        if state.generation != native::generation() {
            state.catch_up_with_fork(native::generation());
        }
        state
    }

    /// Waits for a place, in turn. Only a deadlock makes it fail.
    pub fn wait_for_place(&self) -> Result<Place, Error> {
        self.wait(None).ok_or_else(deadlock)
    }

    /// Gives up after `limit`, or without one in a deadlock.
    pub fn wait(&self, limit: Option<Duration>) -> Option<Place> {
        self.notice_fork_as_caller();
        let mut state = self.lock();
        let place = state.take(&self.builder.pool);
        if place.is_some() || limit == Some(Duration::ZERO) {
            return place;
        }
        let (inbox, granted) = mpsc::sync_channel(1);
        let number = limit.is_none().then(thread_number);
        let ticket = state.enqueue(Waiter::Thread { inbox, number });
        drop(state);
        let mut was_deadlocked = false;
        loop {
            match granted.recv_timeout(limit.unwrap_or(DEADLOCK_CHECK)) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received.ok(),
            }
            let mut state = self.lock();
            let gives_up = number.is_none_or(|number| {
                let is_deadlocked = state.is_deadlocked(number);
                mem::replace(&mut was_deadlocked, is_deadlocked) && is_deadlocked
            });
            if gives_up {
                // If it has left the queue, its place is on the way.
                let has_left = state.queue.remove(&ticket).is_none();
                drop(state);
                return if has_left { granted.recv().ok() } else { None };
            }
        }
    }
}
