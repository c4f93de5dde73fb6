//! Host or parent domain: the typed domain that the user holds.

#![allow(unsafe_code)]

mod arguments;
mod buffer;
mod builder;
mod cancel;
mod copy;
mod core;
mod drops;
mod end;
mod engine;
mod handle;
mod lock;
mod one_call;
mod output;
mod pooling;
mod protection;
mod stdio;

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use sdrad_abi::nesting::Counters;
use sdrad_abi::transfer::Transfer;
use sdrad_base::Error;

use self::core::Core;
use self::lock::{Biased, Owned};
use crate::native::{self, on_any_thread};
#[cfg(feature = "macros")]
pub use arguments::Moved;
pub use arguments::{Arguments, HostStream, Inside, Stream};
pub use buffer::Buffer;
pub use builder::Builder;
pub use cancel::Canceller;
pub use engine::only_in_host;
pub use handle::Handle;
pub use one_call::OneCall;
pub use output::Output;
pub(crate) use pooling::PoolOptions;
pub use protection::Protection;

/// A compartment for code that may crash.
///
/// It keeps its state from call to call, until a call fails or it is [reset](Domain::reset).
/// Dropping it [closes](Domain::close) it, and so does the program's exit. A new
/// domain always starts clean, and is cheap once one has been dropped.
///
/// Code in a domain can make domains too. Such a *child* reads its parent as a domain reads the
/// host, never has more rights than its parent, and ends with its parent's reset or drop.
///
/// ```
/// use sdrad::Domain;
///
/// let outcome = Domain::new().call(|| {
///     let words = vec!["kept", "intact"];
///     let crashed = Domain::new().call(|| words[2].len()).is_err();
///     (crashed, words.join(" "))
/// })?;
/// assert_eq!(outcome, (true, "kept intact".into()));
/// # Ok::<(), sdrad::Error>(())
/// ```
pub struct Domain {
    core: Arc<Biased<Core>>,
    /// Even `&self` takes the lock as its one owner.
    not_sync: PhantomData<Cell<()>>,
}

// A panic during a call resets the domain before it goes on.
impl UnwindSafe for Domain {}
impl RefUnwindSafe for Domain {}

/// What a [`Domain`] has done since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Calls that entered the domain.
    pub calls: u64,
    /// Calls that failed inside it.
    pub rewinds: u64,
    /// Returns to the clean state, whether asked for or after a rewind.
    pub resets: u64,
    /// System calls that it made.
    pub system_calls: u64,
    /// Times that it had to get a protection key before it could run.
    pub key_misses: u64,
}

impl Domain {
    /// A domain with no limits. It starts at its first call, which reports any
    /// failure to start.
    pub fn new() -> Domain {
        Domain::unstarted(Builder::DEFAULT)
    }

    /// Sets limits for a new domain.
    pub fn builder() -> Builder {
        Builder::DEFAULT
    }

    #[inline]
    pub(crate) fn unstarted(options: Builder) -> Domain {
        let core = Arc::new_cyclic(|this| Biased::new(Core::new(options, this.clone())));
        Domain { core, not_sync: PhantomData }
    }

    /// No caller may have two at once.
    #[inline(always)]
    pub(crate) fn core(&self) -> Owned<'_, Core> {
        // SAFETY: a `Domain` is not `Sync`. Each method drops its guard before it takes another, and
        // those that run the user's code meanwhile have `&mut self`.
        unsafe { self.core.own() }
    }

    /// As [`Domain::core`], for a call of the user's `closure`.
    #[inline(always)]
    fn core_for<F>(&mut self, _closure: &F) -> Owned<'_, Core> {
        let core = self.core();
        if !core.engine.is_direct() {
            native::note_caller(std::any::type_name::<F>());
        }
        core
    }

    /// Runs `f` inside the domain, and returns a checked copy of its result.
    ///
    /// `f` can read whatever it captures, with no copy, but cannot write it. A
    /// `static` or thread-local that it names is the domain's own. To set one on both sides, use
    /// [`configure`](crate::configure). To read the host's, capture a reference to it:
    ///
    /// ```
    /// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    ///
    /// static LEVEL: AtomicU32 = AtomicU32::new(0);
    /// LEVEL.store(3, Relaxed);
    /// let hosts = &LEVEL;
    /// let seen = sdrad::Domain::new().call(|| (LEVEL.swap(7, Relaxed), hosts.load(Relaxed)))?;
    /// assert_eq!((seen, LEVEL.load(Relaxed)), ((0, 3), 3));
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// A closure that changes what it captured does not compile:
    ///
    /// ```compile_fail,E0594
    /// let mut total = 0;
    /// sdrad::Domain::new().call(|| total += 1);
    /// ```
    ///
    /// # Errors
    /// If `f` crashes, exits, panics, breaks a limit or misses set-up of the host's, or if its
    /// buffered output cannot be written. The host is then unchanged, and the domain is reset and
    /// ready for the next call. See [`ErrorKind`](crate::ErrorKind).
    #[inline]
    pub fn call<R: Transfer>(&mut self, f: impl Fn() -> R) -> Result<R, Error> {
        // A move of `f` would read its fields back in one piece, which stalls the CPU.
        self.core_for(&f).invoke(&f, &(0..0))
    }

    /// Ends the domain's state in order, and returns it to that of a new one, or to its
    /// [checkpoint](Domain::checkpoint).
    ///
    /// It runs the destructors of the handles made since then, newest first, and the exit handlers.
    /// Then it ends the domain's threads and releases its memory, descriptors and file locks.
    ///
    /// # Errors
    /// As for [`Domain::close`], and the domain is reset all the same. Also if the old state could
    /// not be restored, and it was a checkpoint or starting afresh failed too.
    pub fn reset(&mut self) -> Result<(), Error> {
        self.core().reset()
    }

    /// Ends the domain as dropping it does, and reports what went wrong.
    ///
    /// It runs the destructors of all its handles, newest first, and then the exit handlers. Each
    /// destructor, and the handlers together, get the domain's [timeout](Builder::timeout), or else
    /// five seconds.
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// let path = std::env::temp_dir().join(format!("sdrad-close-{}", std::process::id()));
    /// let mut domain = sdrad::Domain::new();
    /// let log = domain.create(|| std::io::BufWriter::new(std::fs::File::create(&path).unwrap()))?;
    /// domain.call_on(&log, |log| log.write_all(b"kept"))??;
    /// domain.close()?;
    /// assert_eq!(std::fs::read(&path)?, b"kept");
    /// # std::fs::remove_file(&path)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If one of them crashes, takes too long or cannot write its output. After a crash the rest do not run.
    /// Also a failure of a library's thread, or of a dropped handle's destructor, that no call has
    /// reported yet.
    pub fn close(self) -> Result<(), Error> {
        let core = &mut *self.core();
        on_any_thread(|| core.close())
    }

    /// Makes the present state the one that a reset returns to, so that costly set-up
    /// is paid once. Handles made so far survive resets.
    ///
    /// ```
    /// let mut domain = sdrad::Domain::new();
    /// let table = domain.create(|| (0..1000_u64).map(|n| n * n).collect::<Vec<_>>())?;
    /// domain.checkpoint()?;
    /// assert!(domain.call_on(&table, |table| table[1000]).is_err());
    /// assert_eq!(domain.call_on(&table, |table| table[12])?, 144);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the domain has open descriptors, busy
    /// threads, timers, children, locks of data domains or writable shared mappings, which a reset could
    /// not bring back. Also if it has seeded a secure random generator, whose numbers each reset
    /// would repeat: do such set-up in [`Builder::init`]. The domain is then left as it was.
    pub fn checkpoint(&mut self) -> Result<(), Error> {
        let mut core = self.core();
        core.get_ready()?;
        core.engine.checkpoint()
    }

    /// What the domain enforces on this machine, and what is weaker than it could be.
    ///
    /// # Errors
    /// If this machine or program cannot run such a domain at all, and inside a domain.
    pub fn protection(&self) -> Result<Protection, Error> {
        self.core().engine.protection()
    }

    /// The domain's counters.
    pub fn stats(&self) -> Stats {
        let Counters { calls, rewinds, resets, system_calls, key_misses, .. } =
            self.core().engine.counters();
        Stats { calls, rewinds, resets, system_calls, key_misses }
    }
}

impl Default for Domain {
    fn default() -> Domain {
        Domain::new()
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        let core = &mut *self.core();
        end::complain("while dropping a domain", on_any_thread(|| core.close()));
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Domain").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
