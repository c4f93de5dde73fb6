//! Host or parent domain: the methods of [`Builder`] that set a pool's options.

use std::time::Duration;

use crate::domain::Builder;

/// Options for [`Builder::build_pool`]. A single domain has no use for them.
impl Builder {
    /// Lets a pool have at most this many domains. There is no limit by default, and 0 acts as 1.
    ///
    /// Further callers wait, and are served in the order in which they came, whether they block or
    /// await. The wait does not count towards the [timeout](Builder::timeout).
    ///
    /// ```
    /// let pool = sdrad::Domain::builder().max_domains(1).build_pool()?;
    /// let only = pool.get();
    /// assert!(pool.try_get().is_none());
    /// drop(only);
    /// assert!(pool.try_get().is_some());
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    pub fn max_domains(mut self, count: usize) -> Builder {
        self.pool.max_domains = count.max(1);
        self
    }

    /// Has [`build_pool`](Builder::build_pool) [warm](crate::Pool::warm) this many domains, and
    /// the pool keep as many however long they are idle. By default it keeps one.
    ///
    /// [`max_domains`](Builder::max_domains) takes precedence over it.
    pub fn min_domains(mut self, count: usize) -> Builder {
        self.pool.min_domains = Some(count);
        self
    }

    /// Has a pool close a domain that comes back while this many are idle. There is no limit by
    /// default.
    ///
    /// [`min_domains`](Builder::min_domains) takes precedence over it.
    pub fn max_idle(mut self, count: usize) -> Builder {
        self.pool.max_idle = count;
        self
    }

    /// Has a pool close a domain that has been idle for this long, and give its memory back to the
    /// system. The default is two seconds, and `Duration::MAX` means never.
    ///
    /// A thread does that, so it happens even if the pool is never used again. A pool inside a domain
    /// has no such thread, and closes expired domains when another comes back.
    pub fn idle_timeout(mut self, limit: Duration) -> Builder {
        self.pool.idle_timeout = limit;
        self
    }

    /// Has a pool [reset](crate::Domain::reset) each domain when it comes back, so that no borrower
    /// sees what another has left. The effect of [`init`](Builder::init) stays.
    pub fn reset_on_return(mut self, resets: bool) -> Builder {
        self.pool.resets_on_return = resets;
        self
    }

    /// Has a pool [reset](crate::Domain::reset) a domain that comes back with at least this many
    /// calls since its last reset. That bounds what a leaking library can hold.
    pub fn reset_after(mut self, calls: u64) -> Builder {
        self.pool.reset_after = Some(calls);
        self
    }

    /// Has all of a pool's domains use one protection key, so that any number of them run at full speed.
    ///
    /// The host and other domains stay protected. But a bug in one of the pool's domains can now read and
    /// damage the others, which may then give wrong results, and [`protection`](crate::Domain::protection) says so.
    /// Hardened and private domains refuse it, and so does a pool inside a domain.
    ///
    /// Without it, a pool that has a domain for each key runs any further ones in
    /// [processes](crate::Backend::Process), unless a [back end](Builder::backend) has been chosen. Then, and if
    /// they are hardened, private or cannot read the host, its domains take turns with the keys.
    ///
    /// ```
    /// let pool = sdrad::Domain::builder().share_key(true).build_pool()?;
    /// assert_eq!(pool.call(|| 6 * 7)?, 42);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    pub fn share_key(mut self, shares: bool) -> Builder {
        self.pool.shares_key = shares;
        self
    }
}
