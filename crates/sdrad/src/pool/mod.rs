//! Host or parent domain: domains that the threads and tasks of a server share.

mod calls;
mod future;
mod guard;
mod lending;
mod member;
mod options;
mod shared;
mod span;
mod state;
mod surplus;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sdrad_base::Error;

use self::shared::Shared;
use crate::domain::Builder;
use crate::native::MemoryGauge;
pub use future::PoolFuture;
pub use guard::{OwnedPoolGuard, PoolGuard};

/// Domains with the same limits, for many threads or tasks to call at once.
///
/// Each caller borrows an idle domain, or gets a new one. At [`max_domains`](Builder::max_domains),
/// callers wait their turn. Domains that stay [idle](Builder::idle_timeout) are closed, all but one.
///
/// ```
/// static POOL: sdrad::Pool = sdrad::Pool::new();
///
/// std::thread::scope(|scope| {
///     for n in 0..4 {
///         scope.spawn(move || assert_eq!(POOL.call(|| n * n).unwrap(), n * n));
///     }
/// });
/// ```
///
/// Once it has a domain for each protection key, further ones run in processes, or all
/// [share a key](Builder::share_key).
///
/// A domain keeps its state from one borrower to the next. Where requests must not see each other's
/// leftovers, use [`reset_on_return`](Builder::reset_on_return).
///
/// One borrower's handles, and the threads that it starts, never fail another's call. When a domain comes back, the
/// objects of its handles are destroyed, and it is reset if a thread that a call has started is still
/// there, or if any other is still at work. Threads that are to last belong in [`Builder::init`].
pub struct Pool {
    /// It is made at the first use, so that [`Pool::new`] can be `const`.
    shared: OnceLock<Arc<Shared>>,
}

/// What a [`Pool`] holds now, and what it has done since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Domains that are ready for a borrower.
    pub idle: usize,
    /// Domains that are lent, or are being closed.
    pub busy: usize,
    /// Threads and futures that wait for a domain.
    pub waiting: usize,
    /// The bytes of writable memory that the idle and the busy domains have resident. A pool inside a
    /// domain cannot measure that, and says 0.
    pub memory: usize,
    /// Times that it has lent a domain.
    pub loans: u64,
    /// Times that a caller has had to wait.
    pub waits: u64,
    /// Domains that it has made.
    pub created: u64,
}

impl Pool {
    /// A pool of domains with no limits. For limits, see [`Builder::build_pool`].
    pub const fn new() -> Pool {
        Pool { shared: OnceLock::new() }
    }

    fn shared(&self) -> &Arc<Shared> {
        self.shared.get_or_init(|| Shared::new(Builder::DEFAULT))
    }

    fn lend(&self) -> Result<PoolGuard<'_>, Error> {
        let shared = self.shared();
        Ok(PoolGuard::new(shared, shared.wait_for_place()?))
    }

    /// Borrows a domain, and waits for one if the pool is at its limit.
    ///
    /// The domain goes back when the guard is dropped. One with a
    /// [checkpoint](crate::Domain::checkpoint) does not, since no reset would clean it.
    ///
    /// # Panics
    /// After two seconds of a deadlock, in which this thread holds a [`PoolGuard`] already, and each
    /// of the pool's domains is held by a thread that waits for another. A guard counts as held by the
    /// thread that last used it, so borrow one for another thread with [`Pool::get_owned`].
    #[track_caller]
    pub fn get(&self) -> PoolGuard<'_> {
        match self.lend() {
            Ok(guard) => guard,
            Err(deadlock) => panic!("{deadlock}"),
        }
    }

    /// As [`Pool::get`], for a guard that has no lifetime.
    ///
    /// ```
    /// let pool = sdrad::Pool::new();
    /// let mut domain = pool.get_owned();
    /// let thread = std::thread::spawn(move || domain.call(|| 6 * 7));
    /// assert_eq!(thread.join().unwrap()?, 42);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// # Panics
    /// As for [`Pool::get`].
    #[track_caller]
    pub fn get_owned(&self) -> OwnedPoolGuard {
        match self.shared().wait_for_place() {
            Ok(place) => OwnedPoolGuard::new(self.shared(), place),
            Err(deadlock) => panic!("{deadlock}"),
        }
    }

    /// Borrows a domain, unless that would mean waiting for another borrower.
    pub fn try_get(&self) -> Option<PoolGuard<'_>> {
        self.get_timeout(Duration::ZERO)
    }

    /// Borrows a domain, unless that would mean waiting for longer than `limit`.
    pub fn get_timeout(&self, limit: Duration) -> Option<PoolGuard<'_>> {
        let shared = self.shared();
        shared.wait(Some(limit)).map(|place| PoolGuard::new(shared, place))
    }

    /// Starts domains and runs their set-up until `count` are ready, so that no caller pays for that.
    ///
    /// It stops at the pool's limit, and never waits for a borrower. The domains expire as any others
    /// do, unless [`Builder::min_domains`] keeps them.
    ///
    /// # Errors
    /// As for [`Builder::build`], and if the set-up fails.
    pub fn warm(&self, count: usize) -> Result<(), Error> {
        let mut warmed = Vec::new();
        for mut domain in (0..count).map_while(|_| self.try_get()) {
            domain.call(|| ())?;
            warmed.push(domain);
        }
        Ok(())
    }

    /// The pool's counters and its use of memory. Measuring that takes system calls for each domain,
    /// during which calls go on.
    pub fn stats(&self) -> PoolStats {
        shared::notice_fork();
        let state = self.shared().lock();
        let live = state.records.iter().filter(|record| record.holder.strong_count() > 0);
        let gauges = live.map(|record| record.gauge.clone()).collect::<Vec<_>>();
        let stats = PoolStats {
            idle: state.idle.len(),
            busy: state.lent,
            waiting: state.queue.len(),
            memory: 0,
            loans: state.loans,
            waits: state.waits,
            created: state.created,
        };
        drop(state);
        PoolStats { memory: gauges.iter().map(MemoryGauge::read).sum(), ..stats }
    }
}

impl Builder {
    /// Makes a [`Pool`] of domains with these limits. It starts the first, or warms as many as
    /// [`min_domains`](Builder::min_domains) says.
    ///
    /// A domain that reaches its [`rewind_limit`](Builder::rewind_limit) leaves the
    /// pool, and one with new addresses and a new canary takes its place.
    ///
    /// # Errors
    /// As for [`Builder::build`] and [`Pool::warm`].
    pub fn build_pool(self) -> Result<Pool, Error> {
        let warm = self.pool.min_domains.unwrap_or(0);
        let pool = Pool { shared: Shared::new(self).into() };
        pool.lend()?.core().engine.start()?;
        pool.warm(warm)?;
        pool.shared().lock().loans = 0;
        Ok(pool)
    }
}

impl Default for Pool {
    fn default() -> Pool {
        Pool::new()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.get().inspect(|shared| shared.close());
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
