//! Host: the domain that the user holds.

mod buffer;
mod data;
mod handle;
mod ledger;
pub mod nested;
mod output;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_sys::Thread;

use crate::builder::Builder;
use crate::conversation::Callee;
use crate::error::{Error, ErrorKind};
use crate::inside;
use crate::instance::input::Input;
use crate::instance::{Instance, Shared};
use crate::protection::Protection;
use crate::runtime::{self, program, sealed, thread};
use crate::transfer::Transfer;
pub use buffer::Buffer;
pub use data::exchange;
pub use handle::Handle;
use ledger::{Ledger, Serials};
use nested::Order;
pub use nested::{Child, Proxy};
pub use output::Output;

/// A compartment for code that may crash.
///
/// It keeps its state from call to call, until a call fails or it is [reset](Domain::reset).
/// Dropping it writes out its buffered output and releases all that it holds. A new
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
    /// Nothing before the first call, and after a reset that failed.
    instance: Option<Box<Instance>>,
    /// Takes the place of the instance in a domain that is made inside another.
    proxy: Option<Proxy>,
    options: Builder,
    stats: Stats,
    /// Nothing until it has a handle or a buffer.
    ledger: Option<Arc<Ledger>>,
    serials: Serials,
    /// Whether it has lost a checkpoint with its instance, and has yet to say so.
    lost_checkpoint: bool,
    /// How often it has lost its instance.
    discards: u64,
}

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

    pub(crate) fn unstarted(options: Builder) -> Domain {
        Domain {
            instance: None,
            options,
            stats: Stats::default(),
            ledger: None,
            serials: Serials::default(),
            lost_checkpoint: false,
            proxy: None,
            discards: 0,
        }
    }

    /// Runs `f` inside the domain, and returns a checked copy of its result.
    ///
    /// `f` can read whatever it captures, with no copy, but cannot write it. A
    /// `static` or thread-local that it names is the domain's own, not the host's:
    ///
    /// ```
    /// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    ///
    /// static LEVEL: AtomicU32 = AtomicU32::new(0);
    /// LEVEL.store(3, Relaxed);
    /// let hosts = &LEVEL;
    /// let seen = sdrad::Domain::new().call(|| (LEVEL.load(Relaxed), hosts.load(Relaxed)))?;
    /// assert_eq!(seen, (0, 3));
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
    /// If `f` crashes, exits, panics or breaks a limit. The host is then unchanged, and
    /// the domain is reset and ready for the next call. See [`ErrorKind`].
    #[inline]
    pub fn call<R: Transfer>(&mut self, f: impl Fn() -> R) -> Result<R, Error> {
        self.invoke(inside::entry_for(&f), Input::of(&f))
    }

    /// Runs one of the functions in `inside` that send an `R`.
    #[inline(always)]
    fn invoke<R: Transfer>(&mut self, function: *const (), input: Input) -> Result<R, Error> {
        if self.ledger.as_ref().is_some_and(|ledger| ledger.has_garbage()) {
            self.collect()?;
        }
        self.enter(function, input)
    }

    #[inline(always)]
    fn enter<R: Transfer>(&mut self, function: *const (), input: Input) -> Result<R, Error> {
        if let Some(thread) = thread::if_armed(self.options.settings.hardened)
            && let Some(instance) = &mut self.instance
            && instance.reaches_directly(function)
        {
            return instance
                .call(thread, function, input.address)
                .map_err(|error| self.recover(error));
        }
        self.enter_indirectly(function, input.address, input.size, input.wire[0]..input.wire[1])
    }

    /// The way into a domain that has yet to start, or that needs more than the gate. The input
    /// comes in parts, or else the direct way would have to store it too.
    #[inline(never)]
    fn enter_indirectly<R: Transfer>(
        &mut self,
        function: *const (),
        address: usize,
        size: usize,
        wire: Range<usize>,
    ) -> Result<R, Error> {
        let input: Input = Input { address, size, wire: [wire.start, wire.end] };
        if crate::in_domain() {
            return self.call_child(function, &input);
        }
        let (thread, instance): (&Thread, &mut Instance) = self.prepare(function)?;
        instance.call_indirectly(thread, function, &input).map_err(|error| self.recover(error))
    }

    #[inline]
    fn prepare(&mut self, function: *const ()) -> Result<(&'static Thread, &mut Instance), Error> {
        let hardened: bool = self.options.settings.hardened;
        let instance: &mut Instance = self.instance()?;
        match instance.reaches(function) {
            true => Ok((thread::armed_for(hardened)?, instance)),
            false => Err(program::outside_executable()),
        }
    }

    #[inline]
    fn instance(&mut self) -> Result<&mut Instance, Error> {
        match self.instance {
            Some(ref mut instance) => Ok(instance),
            None => self.start(),
        }
    }

    /// Starts it if need be. Returns whether it cannot read its caller's memory.
    #[inline]
    pub(crate) fn copies_input(&mut self) -> Result<bool, Error> {
        if crate::in_domain() {
            Ok(self.start_child()?.copies_input())
        } else {
            Ok(self.instance()?.copies_input)
        }
    }

    /// Its instance, ready for a buffer or a grant.
    pub(crate) fn attachable(&mut self) -> Result<&Arc<Shared>, Error> {
        only_in_host("share memory with a child in this way", "use `Grant::pass_on`")?;
        self.collect()?;
        thread::armed()?;
        if self.instance.as_ref().is_some_and(|instance| instance.shared().is_orphaned()) {
            self.discard();
            return Err(Error::orphaned());
        }
        Ok(self.instance()?.shared())
    }

    #[cold]
    fn start(&mut self) -> Result<&mut Instance, Error> {
        if self.is_disabled() {
            let what: String =
                format!("domain is disabled: its count of failed calls is {}", self.stats.rewinds);
            return Err(Error::new(ErrorKind::Disabled, what).help("see `Builder::rewind_limit`"));
        }
        if std::mem::take(&mut self.lost_checkpoint) {
            return Err(Error::stale("domain could not return to its checkpoint")
                .help("it starts afresh with the next call, so do its set-up again"));
        }
        let instance: Box<Instance> = Instance::obtain(&self.options.settings)?;
        instance
            .shared()
            .rewinds_below
            .store(self.options.rewind_limit.unwrap_or(u64::MAX), Relaxed);
        Ok(self.instance.insert(instance))
    }

    pub(crate) fn options(&self) -> &Builder {
        &self.options
    }

    pub(crate) fn has_checkpoint(&self) -> bool {
        self.lost_checkpoint
            || self.proxy.as_ref().is_some_and(|proxy| proxy.status().2)
            || self.instance.as_ref().is_some_and(|instance| instance.is_personal())
    }

    pub(crate) fn is_disabled(&self) -> bool {
        self.options.rewind_limit.is_some_and(|limit| self.stats.rewinds >= limit)
    }

    #[cold]
    fn recover(&mut self, error: Error) -> Error {
        if self.proxy.is_some() {
            return self.recover_child(error);
        }
        self.instance.as_ref().inspect(|instance| instance.shared().taint_data());
        self.serials.reset();
        self.stats.rewinds += 1;
        self.stats.resets += 1;
        // An instance that has been probed is not left for the next domain.
        if self.is_disabled()
            || self.instance.as_mut().is_some_and(|instance| instance.reset().is_err())
        {
            self.discard();
        }
        sealed::while_closed(
            || tracing::warn!(target: "sdrad", kind = ?error.kind(), rewinds = self.stats.rewinds, "{}", error.headline()),
        );
        error.or_resume_panic()
    }

    fn discard(&mut self) {
        self.stats = self.stats();
        self.lost_checkpoint = self.has_checkpoint();
        self.discards += 1;
        (self.instance, self.ledger, self.serials) = (None, None, Serials::default());
    }

    /// Writes out buffered output, and returns the domain to the state of a new one, or to
    /// its [checkpoint](Domain::checkpoint).
    ///
    /// This ends its threads and releases its memory, descriptors and file locks.
    ///
    /// # Errors
    /// If the old state could not be restored, and it was a checkpoint or starting afresh
    /// failed too.
    pub fn reset(&mut self) -> Result<(), Error> {
        // If a destructor crashes, that resets the domain too.
        let _ = self.collect();
        if self.proxy.is_some() {
            return self.order_child(Order::Reset);
        }
        self.serials.reset();
        self.stats.resets += 1;
        if self.instance.as_mut().is_some_and(|instance| instance.flush_and_reset().is_err()) {
            self.discard();
            self.start()?;
        }
        Ok(())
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
    /// **A random generator that is already seeded repeats its numbers after every
    /// reset.** That includes OpenSSL's, and the keys of Rust's `HashMap`. Take the
    /// checkpoint before seeding, or seed again after each `Err` and each reset.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) if the domain has open descriptors, running
    /// threads, children, locks of data domains or writable shared mappings, which a reset could
    /// not bring back. It is then left as it was.
    pub fn checkpoint(&mut self) -> Result<(), Error> {
        self.collect()?;
        if crate::in_domain() {
            return self.order_child(Order::Checkpoint).map(|()| self.serials.checkpoint());
        }
        self.instance()?;
        thread::armed()?;
        self.instance()?.join_ended_threads();
        // Output that is still buffered would be written again after each reset.
        self.invoke::<()>(inside::flush as *const (), Input::default())?;
        if let Some(obstacle) = self.instance()?.obstacle_to_snapshot() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("cannot take a checkpoint of a domain with {obstacle}"),
            )
            .help("release them first, or take the checkpoint earlier"));
        }
        self.instance()?.take_snapshot().inspect_err(|_| self.discard())?;
        self.serials.checkpoint();
        Ok(())
    }

    /// What the domain enforces on this machine, and what is weaker than it could be.
    ///
    /// # Errors
    /// If this machine or program cannot run such a domain at all, and inside a domain.
    pub fn protection(&self) -> Result<Protection, Error> {
        let shared = self.instance.as_ref().map(|instance| instance.shared());
        let memory = shared.filter(|shared| !shared.is_orphaned()).map(|shared| shared.memory());
        let unfixed_code: Vec<String> = memory.map(|m| m.unfixed_code()).unwrap_or_default();
        Protection::of(runtime::get()?, &self.options.settings, unfixed_code)
    }

    /// The domain's counters.
    pub fn stats(&self) -> Stats {
        let mut stats: Stats = self.proxy.as_ref().map_or(self.stats, Proxy::stats);
        if let Some(instance) = &self.instance {
            stats.calls += instance.calls;
            stats.system_calls += instance.shared().system_calls.load(Relaxed);
            stats.system_calls += instance.shared().caller.repeats.load(Relaxed);
            stats.key_misses += instance.shared().key_misses.load(Relaxed);
        }
        stats
    }
}

pub fn only_in_host(what: &str, help: &'static str) -> Result<(), Error> {
    match crate::in_domain() {
        true => {
            Err(Error::new(ErrorKind::Unsupported, format!("a domain cannot {what}")).help(help))
        }
        false => Ok(()),
    }
}

impl Default for Domain {
    fn default() -> Domain {
        Domain::new()
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        if self.ledger.is_some() {
            let _ = self.collect();
        }
        if let Some(instance) = self.instance.take() {
            instance.retire();
        }
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Domain").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
