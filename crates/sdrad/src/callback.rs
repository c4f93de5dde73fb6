//! Host or domain: closures of the caller that a domain may call.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::{fmt, ptr};

use sdrad_abi::protocol::{Lasting, callbacks};
use sdrad_abi::transfer::Transfer;
use sdrad_base::Error;

use crate::domain::{Domain, Handle};

/// A ticket with which code inside a domain calls a closure of the host's. It comes
/// from [`with_callback`] or [`Domain::register`].
pub struct Callback<A, R> {
    id: usize,
    signature: PhantomData<fn(A) -> R>,
}

/// Lets the domains that this thread calls during `scope` call `closure`.
///
/// `closure` runs in the host, so it may change what it captured. It gets a checked copy
/// of its argument. C reaches it through a small `extern "C"` function of yours, which
/// runs inside the domain and turns C's arguments into owned values:
///
/// ```
/// use std::ffi::{c_int, c_void};
/// use sdrad::{Callback, Domain};
///
/// extern "C" fn compare(a: *const c_void, b: *const c_void, data: *mut c_void) -> c_int {
///     let pair = unsafe { (*a.cast::<i32>(), *b.cast::<i32>()) };
///     Callback::<(i32, i32), c_int>::from_user_data(data).call(pair)
/// }
///
/// let (mut numbers, mut comparisons) = ([3, 1, 2], 0);
/// let in_host = |(a, b): (i32, i32)| {
///     comparisons += 1;
///     a.cmp(&b) as c_int
/// };
/// sdrad::with_callback(in_host, |callback| {
///     Domain::new().call_mut(&mut numbers, |numbers| unsafe {
///         libc::qsort_r(numbers.as_mut_ptr().cast(), 3, 4, Some(compare), callback.user_data())
///     })
/// })?;
/// assert!(numbers == [1, 2, 3] && comparisons > 1);
/// # Ok::<(), sdrad::Error>(())
/// ```
///
/// What `closure` has done stays done if the domain crashes later. A timeout counts its
/// time, but takes effect only once it has returned. If it panics, the domain is reset and
/// the panic goes on from [`Domain::call`](crate::Domain::call).
///
/// Any thread of the domain may use the ticket. `closure` always runs on the thread that made the
/// call, so it need not be `Send`.
///
/// Stackful coroutines may interleave their scopes. A scope that ends on another thread, or while
/// a suspended coroutine is inside `closure`, aborts the process.
pub fn with_callback<A: Transfer, R: Transfer, T>(
    closure: impl FnMut(A) -> R,
    scope: impl FnOnce(Callback<A, R>) -> T,
) -> T {
    let id = callbacks::new_id();
    callbacks::with_scope(id, closure, || scope(Callback { id, signature: PhantomData }))
}

impl Domain {
    /// Makes a callback that lasts as long as the object that `handle` names, for a library that
    /// keeps it. The object's destructor may still use it.
    ///
    /// ```
    /// let mut domain = sdrad::Domain::new();
    /// let state = domain.create(|| None)?;
    /// let double = domain.register(&state, |n: u32| n * 2)?;
    /// domain.call_on(&state, |kept| *kept = Some(double))?;
    /// assert_eq!(domain.call_on(&state, |kept| kept.unwrap().call(21))?, 42);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// Any thread of the domain may call it, also between calls, and one at a time gets to run it.
    /// A reset waits until `closure` has returned, so `closure` must not use the domain, or wait for
    /// its owner. The object of a handle that it drops is destroyed before the next call.
    /// The rest is as for [`with_callback`].
    ///
    /// # Errors
    /// [`Stale`](crate::ErrorKind::Stale) for a handle that is gone or is another domain's, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a child domain.
    pub fn register<T, A: Transfer, R: Transfer>(
        &mut self,
        handle: &Handle<T>,
        closure: impl FnMut(A) -> R + Send + 'static,
    ) -> Result<Callback<A, R>, Error> {
        let lasting = Lasting::new(closure);
        let id = lasting.id;
        self.core().tie(handle, lasting).map(|()| Callback { id, signature: PhantomData })
    }
}

impl<A: Transfer, R: Transfer> Callback<A, R> {
    /// Inside a domain, runs the host's closure on a copy of `argument`.
    ///
    /// The domain's call ends with [`Stale`](crate::ErrorKind::Stale) if the ticket has
    /// expired or was never issued.
    ///
    /// # Panics
    /// Outside a domain.
    #[inline]
    pub fn call(self, argument: A) -> R {
        crate::native::call_host(self.id, &argument, R::decode)
    }

    /// The ticket as the `void *` that C passes back to its callbacks. It points at nothing.
    pub fn user_data(self) -> *mut c_void {
        ptr::without_provenance_mut(self.id)
    }

    /// The ticket that [`Callback::user_data`] was made from. A wrong value or signature
    /// fails a protected domain's call, and harms nothing.
    pub fn from_user_data(data: *mut c_void) -> Callback<A, R> {
        Callback { id: data.addr(), signature: PhantomData }
    }
}

impl<A, R> Clone for Callback<A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R> Copy for Callback<A, R> {}

impl<A, R> fmt::Debug for Callback<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Callback").field(&self.id).finish()
    }
}
