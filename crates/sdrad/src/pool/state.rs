//! Host or parent domain: a pool's accounts. They say which domains are idle, and who waits.
//!
//! While anyone waits, no domain is idle and the pool is at its limit. A place that becomes free goes
//! straight to the first waiter, so a newcomer cannot overtake.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use sdrad_base::Error;

use super::member::{Member, Record};
use crate::domain::{Domain, PoolOptions};

/// The right to one of the pool's domains.
pub struct Place {
    /// `None` if the borrower is to make the domain.
    pub member: Option<Member>,
    /// The count of forks when it was given out.
    generation: u64,
}

/// An awaited call, as a worker sees it.
pub trait Job: Send + Sync {
    /// Runs the closure, unless the future is gone. It does not unwind.
    fn run(&self, domain: &mut Domain);
    /// Makes `error` the outcome.
    fn fail(&self, error: Error);
    /// Lets the awaiter have the outcome.
    fn finish(&self);
}

pub type Assignment = (Arc<dyn Job>, Place);

/// The way to a worker that has nothing to do. `None` tells it to end.
pub type Seat = Arc<SyncSender<Option<Assignment>>>;

pub enum Waiter {
    Thread {
        inbox: SyncSender<Place>,
        /// Its thread's number, or `None` if it will give up after some time.
        number: Option<usize>,
    },
    Job(Arc<dyn Job>),
}

#[derive(Default)]
pub struct State {
    pub generation: u64,
    /// Each with the time at which it came back, oldest first.
    pub idle: VecDeque<(Member, Instant)>,
    /// The places that are given out.
    pub lent: usize,
    /// The waiters, by their tickets.
    pub queue: BTreeMap<u64, Waiter>,
    /// One for each member, and some for members that are gone.
    pub records: Vec<Record>,
    /// The most recently busy worker comes last.
    pub free_workers: Vec<Seat>,
    /// Whether a thread watches for expired domains.
    pub has_keeper: bool,
    /// Whether the `Pool` has been dropped. Owned guards and futures may outlive it.
    pub is_closed: bool,
    pub loans: u64,
    /// Also the latest ticket.
    pub waits: u64,
    pub created: u64,
}

impl State {
    pub fn size(&self) -> usize {
        self.idle.len() + self.lent
    }

    fn place(&mut self, member: Option<Member>) -> Place {
        self.lent += 1;
        Place { member, generation: self.generation }
    }

    /// Takes the most recently used domain, which is the likeliest to still have its key. One in a process
    /// comes last, and so is the first to expire.
    pub fn take(&mut self, options: &PoolOptions) -> Option<Place> {
        let keyed = self.idle.iter().rposition(|(member, _)| !member.is_surplus());
        let member =
            keyed.map_or(self.idle.len().checked_sub(1), Some).and_then(|at| self.idle.remove(at));
        let member = member.map(|(member, _)| member);
        (member.is_some() || self.lent < options.max_domains).then(|| {
            self.loans += 1;
            self.place(member)
        })
    }

    /// Returns the waiter's ticket.
    pub fn enqueue(&mut self, waiter: Waiter) -> u64 {
        self.waits += 1;
        self.queue.insert(self.waits, waiter);
        self.waits
    }

    /// Whether `place` was given out in this process, and so is counted in `lent`.
    pub fn counts(&self, place: &Place) -> bool {
        place.generation == self.generation
    }

    /// Whether the pool would keep one more idle domain.
    pub fn has_use_for_more(&self, options: &PoolOptions) -> bool {
        let has_room = self.idle.len() < options.max_idle.max(options.kept());
        !self.queue.is_empty() || has_room && !self.is_closed
    }

    /// Takes `place` back, unless there is a waiter to pass it on to.
    pub fn release(&mut self, place: Place) -> Option<(Waiter, Place)> {
        if let Some((_, waiter)) = self.queue.pop_first() {
            self.loans += 1;
            return Some((waiter, place));
        }
        self.lent -= 1;
        self.idle.extend(place.member.map(|member| (member, Instant::now())));
        None
    }

    /// How long it is until the oldest idle domain expires. `None` if the pool needs all it has.
    pub fn next_expiry(&self, options: &PoolOptions) -> Option<Duration> {
        let age = || self.idle.front().map_or(Duration::ZERO, |(_, since)| since.elapsed());
        let may_shrink = self.size() > options.kept() && options.idle_timeout != Duration::MAX;
        may_shrink.then(|| options.idle_timeout.saturating_sub(age()))
    }

    /// The domain keeps its place until it is closed, so that the limit holds meanwhile.
    pub fn take_expired(&mut self, options: &PoolOptions) -> Option<Place> {
        self.next_expiry(options).filter(Duration::is_zero)?;
        let surplus = self.idle.iter().position(|(member, _)| member.is_surplus());
        let (member, _) = self.idle.remove(surplus.unwrap_or(0))?;
        Some(self.place(Some(member)))
    }

    pub fn update_record(&mut self, record: Record) {
        self.records.retain(|it| it.holder.strong_count() > 0 && !it.holder.ptr_eq(&record.holder));
        self.records.push(record);
    }

    /// Whether the thread `number` holds a domain, and every domain's holder waits for another.
    pub fn is_deadlocked(&self, number: usize) -> bool {
        let holders =
            || self.records.iter().filter_map(|it| Some(it.holder.upgrade()?.load(Relaxed)));
        if !holders().any(|holder| holder == number) {
            return false;
        }
        let number_of = |waiter: &Waiter| match waiter {
            Waiter::Thread { number, .. } => *number,
            Waiter::Job(_) => None,
        };
        let waiting = self.queue.values().filter_map(number_of).collect::<BTreeSet<_>>();
        holders().filter(|holder| waiting.contains(holder)).count() >= self.lent
    }

    /// The child of a `fork` has none of the threads that borrowed, waited or worked. What they
    /// shared may be locked, so it is leaked.
    #[cold]
    pub fn catch_up_with_fork(&mut self, generation: u64) {
        mem::forget((mem::take(&mut self.queue), mem::take(&mut self.free_workers)));
        self.records = self.idle.iter().map(|(member, _)| member.record()).collect();
        (self.generation, self.lent, self.has_keeper) = (generation, 0, false);
    }
}
