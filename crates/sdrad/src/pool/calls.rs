//! Host or parent domain: the forms of call that a pool has.

use sdrad_abi::transfer::Transfer;
use sdrad_base::Error;

use super::{Pool, PoolFuture};
use crate::domain::{Arguments, Domain, Inside};

impl Pool {
    /// Runs `f` in one of the domains.
    ///
    /// # Errors
    /// As for [`Domain::call`]. Also [`ResourceLimit`](crate::ErrorKind::ResourceLimit) in the
    /// deadlock in which [`Pool::get`] panics.
    pub fn call<R: Transfer>(&self, f: impl Fn() -> R) -> Result<R, Error> {
        self.lend()?.call(f)
    }

    /// As [`Domain::call_with`], in one of the domains.
    ///
    /// # Errors
    /// As for [`Pool::call`].
    pub fn call_with<T: Transfer + ?Sized, R: Transfer>(
        &self,
        input: &T,
        f: impl Fn(&T) -> R,
    ) -> Result<R, Error> {
        self.lend()?.call_with(input, f)
    }

    /// As [`Domain::call_mut`], in one of the domains.
    ///
    /// # Errors
    /// As for [`Pool::call`]. After an error `data` is unchanged.
    pub fn call_mut<T: Transfer + ?Sized, R: Transfer>(
        &self,
        data: &mut T,
        f: impl Fn(&mut T) -> R,
    ) -> Result<R, Error> {
        self.lend()?.call_mut(data, f)
    }

    /// As [`Domain::call_using`], in one of the domains. A handle or a buffer belongs to one domain,
    /// so use those through [`Pool::get`].
    ///
    /// # Errors
    /// As for [`Pool::call`] and [`Domain::call_using`].
    pub fn call_using<A: Arguments, R: Transfer>(
        &self,
        arguments: A,
        f: impl Fn(Inside<'_, A>) -> R,
    ) -> Result<R, Error> {
        self.lend()?.call_using(arguments, f)
    }

    /// As [`Pool::call`], for async code. A thread of the pool makes the call, so the executor is
    /// never blocked. Dropping the future cancels the call.
    ///
    /// ```
    /// static POOL: sdrad::Pool = sdrad::Pool::new();
    ///
    /// async fn count_words(text: String) -> Result<usize, sdrad::Error> {
    ///     POOL.call_async(move || text.split_whitespace().count()).await
    /// }
    /// ```
    ///
    /// The call goes on if the future is leaked, so `f` must own what it captures:
    ///
    /// ```compile_fail,E0373
    /// # static POOL: sdrad::Pool = sdrad::Pool::new();
    /// let text = String::from("borrowed");
    /// std::mem::forget(POOL.call_async(|| text.len()));
    /// ```
    ///
    /// # Errors
    /// As for [`Domain::call`] and [`Pool::run_async`].
    pub fn call_async<R: Transfer + Send + 'static>(
        &self,
        f: impl Fn() -> R + Send + 'static,
    ) -> PoolFuture<R> {
        self.run_async(move |domain| domain.call(f))
    }

    /// As [`Pool::call_async`], with owned arguments such as a [`Stream`](crate::Stream).
    ///
    /// # Errors
    /// As for [`Domain::call_using`] and [`Pool::run_async`].
    pub fn call_using_async<A: Arguments + Send + 'static, R: Transfer + Send + 'static>(
        &self,
        arguments: A,
        f: impl Fn(Inside<'_, A>) -> R + Send + 'static,
    ) -> PoolFuture<R> {
        self.run_async(move |domain| domain.call_using(arguments, f))
    }

    /// Runs `body` in the host, on a thread of the pool, with a borrowed domain. It may block, and
    /// make any number of calls, with handles, streams and deadlines.
    ///
    /// ```
    /// static POOL: sdrad::Pool = sdrad::Pool::new();
    ///
    /// async fn total(chunks: Vec<Vec<u8>>) -> Result<usize, sdrad::Error> {
    ///     POOL.run_async(move |domain| {
    ///         let all = domain.create(Vec::<u8>::new)?;
    ///         for chunk in &chunks {
    ///             domain.call_on(&all, |all| all.extend(chunk))?;
    ///         }
    ///         domain.call_on(&all, |all| all.len())
    ///     })
    ///     .await
    /// }
    /// ```
    ///
    /// If the future is dropped while it waits for a domain, `body` never runs. If it is dropped later,
    /// the call in progress and all further ones fail with [`Cancelled`](crate::ErrorKind::Cancelled).
    /// Host code in `body` is not interrupted.
    ///
    /// With the feature `tracing`, `body` runs in the caller's span and with its dispatcher.
    ///
    /// Each running closure has a thread and a domain, so give a busy service's pool
    /// [`max_domains`](crate::Builder::max_domains).
    ///
    /// # Errors
    /// What `body` returns. Also [`ResourceLimit`](crate::ErrorKind::ResourceLimit) if no thread can
    /// start, and [`Stale`](crate::ErrorKind::Stale) in the child of a `fork` that came after the
    /// first poll.
    ///
    /// # Panics
    /// A panic of `body` goes on in the task that awaits the future.
    pub fn run_async<R: Send + 'static>(
        &self,
        body: impl FnOnce(&mut Domain) -> Result<R, Error> + Send + 'static,
    ) -> PoolFuture<R> {
        PoolFuture::new(self.shared(), Box::new(body))
    }
}
