//! Host or parent domain: the options of a domain.

use std::time::Duration;

use sdrad_abi::mode::{Backend, HostAccess};
use sdrad_abi::step::Step;
use sdrad_base::Error;
use sdrad_policy::{Options, Policy};

use crate::domain::{Domain, PoolOptions};
use crate::native;

/// Sets the limits and the policy of a [`Domain`].
///
/// ```
/// use std::time::Duration;
/// use sdrad::{Domain, ErrorKind};
///
/// let mut domain = Domain::builder().timeout(Duration::from_millis(20)).build()?;
/// let result = domain.call(|| loop { std::hint::spin_loop() });
/// assert_eq!(result.unwrap_err().kind(), ErrorKind::Timeout);
/// # Ok::<(), sdrad::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Builder {
    pub(crate) options: Options,
    pub(super) init: Vec<Step>,
    pub(crate) pool: PoolOptions,
}

impl Builder {
    pub(crate) const DEFAULT: Builder =
        Builder { options: Options::DEFAULT, init: Vec::new(), pool: PoolOptions::DEFAULT };

    #[inline]
    pub(crate) fn is_unprotected(&self) -> bool {
        self.options.mode.is_unprotected()
    }

    /// The stack that calls run on: 8 MiB by default, and at least 64 KiB.
    ///
    /// A call that needs more ends with [`StackOverflow`](crate::ErrorKind::StackOverflow).
    pub fn stack_size(mut self, bytes: usize) -> Builder {
        self.options.stack_size = bytes.max(Options::MIN_STACK);
        self
    }

    /// Ends a call with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) when the
    /// domain would use more than this.
    ///
    /// It counts the writable memory that the domain has mapped, stacks of its
    /// threads included, and the pages of its program and stack that it has
    /// written. In a hardened domain, memory still counts once it is read-only. An empty call needs about 64 KiB. The library never sees an allocation
    /// fail on account of the limit. Without one, a domain that keeps growing gets that error when
    /// the machine's memory is about to run out, and allocation fails at about 16 GiB.
    pub fn memory_limit(mut self, bytes: usize) -> Builder {
        self.options.limits.memory = Some(bytes);
        self
    }

    /// Ends a call with [`Timeout`](crate::ErrorKind::Timeout) once it has taken
    /// this long, whether it is running or waiting.
    ///
    /// Waiting for a protection key does not count. The call never ends early. It may end later by an eighth of `limit`, which
    /// is kept between 1 ms and 250 ms. The limit also holds for each destructor and for the exit
    /// handlers, which otherwise get five seconds.
    pub fn timeout(mut self, limit: Duration) -> Builder {
        self.options.limits.timeout = Some(limit);
        self
    }

    /// Ends a call with [`Timeout`](crate::ErrorKind::Timeout) once the domain's threads together
    /// have used this much CPU time in it.
    ///
    /// Waiting and the host's code in callbacks do not count, so a slow [`Stream`](crate::Stream) is
    /// not taken for a hung library. The way to a callback that returns at once does count, so that
    /// an endless loop of them ends too. The call never ends early, and may end as much later as for a
    /// [timeout](Builder::timeout).
    pub fn cpu_limit(mut self, limit: Duration) -> Builder {
        self.options.limits.cpu_time = Some(limit);
        self
    }

    /// Ends a call with [`ResourceLimit`](crate::ErrorKind::ResourceLimit) when the
    /// domain would have more than this many threads of its own.
    pub fn thread_limit(mut self, threads: usize) -> Builder {
        self.options.limits.threads = Some(threads);
        self
    }

    /// Ends a call with [`ResourceLimit`](crate::ErrorKind::ResourceLimit) when the
    /// domain would have more than this many open descriptors, besides 0 to 2.
    pub fn descriptor_limit(mut self, descriptors: usize) -> Builder {
        self.options.limits.descriptors = Some(descriptors);
        self
    }

    /// After this many failed calls, refuses all further ones with
    /// [`Disabled`](crate::ErrorKind::Disabled). A limit of 0 acts as 1.
    ///
    /// A reset keeps the domain's addresses and stack canary, so an attacker who
    /// may crash it at will can probe for them. For that reason its children, all
    /// together, may fail as often, and are then disabled too.
    pub fn rewind_limit(mut self, rewinds: u64) -> Builder {
        self.options.rewind_limit = Some(rewinds.max(1));
        self
    }

    /// For a domain that is made inside another: how many levels a failed call rewinds.
    ///
    /// With 1, the default, its parent gets the `Err`. With 2 the parent's call fails too, and so
    /// on, but never beyond the host. So `usize::MAX` rewinds to the host. 0 acts as 1.
    ///
    /// ```
    /// use sdrad::{Domain, ErrorKind};
    ///
    /// let crash_below = |levels| {
    ///     Domain::new().call(|| {
    ///         let mut child = Domain::builder().rewind_depth(levels).build().unwrap();
    ///         child.call(|| std::process::abort()).is_err()
    ///     })
    /// };
    /// assert!(crash_below(1)?);
    /// assert_eq!(crash_below(2).unwrap_err().kind(), ErrorKind::Abort);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    pub fn rewind_depth(mut self, levels: usize) -> Builder {
        self.options.rewind_depth = levels.max(1);
        self
    }

    /// Decides which files, addresses and system calls the domain may use. The default is
    /// [`Policy::standard`].
    pub fn policy(mut self, policy: Policy) -> Builder {
        self.options.policy = Some(policy);
        self
    }

    /// Makes the domain hold against hostile code, and not only against bugs. Give it a
    /// narrow [policy](Builder::policy) too.
    ///
    /// The first hardened domain with a key rewrites the host's own `WRPKRU` and its kin, in memory,
    /// and from then on each library that the host loads. They go on working. If one cannot
    /// be rewritten, `build` and `call` fail with [`UnsafeCode`](crate::ErrorKind::UnsafeCode).
    /// With protection keys it needs Linux 6.12 or later. In a [process](Backend::Process) it leaves the
    /// host's code alone. Its policy must start no programs.
    ///
    /// ```no_run
    /// use sdrad::{Domain, Policy};
    ///
    /// let mut domain = Domain::builder().hardened(true).policy(Policy::deny_all()).build()?;
    /// assert_eq!(domain.call(|| 6 * 7)?, 42);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    pub fn hardened(mut self, hardened: bool) -> Builder {
        self.options.mode.hardened = hardened;
        self
    }

    /// Decides whether the domain can read the host's memory. By default it can.
    ///
    /// With [`HostAccess::None`], a call copies the closure's own bytes in. So input goes as plain
    /// values in a `move` closure, by [`call_with`](Domain::call_with) or
    /// [`call_mut`](Domain::call_mut), or in a [`DataDomain`](crate::DataDomain). Following a
    /// captured reference, or a pointer in a moved `Vec` or `String`, is an
    /// [`AccessViolation`](crate::ErrorKind::AccessViolation) that says so.
    ///
    /// ```
    /// use sdrad::{Domain, ErrorKind, HostAccess};
    ///
    /// let mut domain = Domain::builder().host_access(HostAccess::None).build()?;
    /// let (factor, numbers) = (2, vec![1, 2, 3]);
    /// let sum = domain.call_with(&numbers, move |numbers| factor * numbers.iter().sum::<i32>())?;
    /// assert_eq!(sum, 12);
    ///
    /// let error = domain.call(|| numbers[0]).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::AccessViolation);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    pub fn host_access(mut self, access: HostAccess) -> Builder {
        self.options.mode.host_access = access;
        self
    }

    /// Keeps the domain's memory and registers from the host, as well as from other domains.
    ///
    /// Only what it declares crosses: results, callbacks' arguments, buffers and data domains.
    /// Its memory is wiped at each reset and at its drop, and is left out of core dumps. Its
    /// errors hold no address, stack or text of its own. It needs protection keys, and a policy
    /// that starts no programs.
    ///
    /// ```no_run
    /// let mut vault = sdrad::Domain::builder().private(true).build()?;
    /// let key = vault.try_create(|| std::fs::read("/etc/service/key"))??;
    /// let checksum = vault.call_on(&key, |key| key.iter().fold(0, |sum, byte| sum ^ byte))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn private(mut self, private: bool) -> Builder {
        self.options.mode.private = private;
        self
    }

    /// Decides whether the `log` records and `tracing` events of the domain reach the host's logger.
    /// By default they do, unless it is [private](Builder::private).
    pub fn forward_logs(mut self, forwards: bool) -> Builder {
        self.options.forwards_logs = Some(forwards);
        self
    }

    /// Chooses what keeps the domain apart from the host. The default is [`Backend::Auto`].
    ///
    /// ```
    /// use sdrad::{Backend, Domain};
    ///
    /// let mut domain = Domain::builder().backend(Backend::Process).build()?;
    /// let captured = vec![1, 2, 3];
    /// assert_eq!(domain.call(|| captured.iter().sum::<i32>())?, 6);
    /// assert_eq!(domain.protection()?.backend, Backend::Process);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    pub fn backend(mut self, backend: Backend) -> Builder {
        self.options.mode.backend = backend;
        self
    }

    /// Runs `set_up` in the domain before its first call. The effect outlasts every reset.
    ///
    /// It is like [`configure`](crate::configure), and runs after that, but not in the host nor in
    /// other domains, children included. Each use adds a step.
    ///
    /// ```
    /// static TABLE: std::sync::OnceLock<Vec<u64>> = std::sync::OnceLock::new();
    ///
    /// let fill = || TABLE.set((0..1000).map(|n| n * n).collect()).unwrap();
    /// let mut domain = sdrad::Domain::builder().init(fill).build()?;
    /// assert!(domain.call(|| std::process::abort()).is_err());
    /// assert_eq!(domain.call(|| TABLE.get().map(|table| table[12]))?, Some(144));
    /// assert_eq!(TABLE.get(), None);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    pub fn init(mut self, set_up: impl Fn() + Send + Sync + 'static) -> Builder {
        self.init.push(native::step(set_up));
        self
    }

    /// Starts the domain.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if this machine or program cannot
    /// run domains, and [`ResourceLimit`](crate::ErrorKind::ResourceLimit) if the
    /// process has run out of keys, mappings, threads or descriptors.
    pub fn build(self) -> Result<Domain, Error> {
        let domain = Domain::unstarted(self);
        domain.core().engine.start()?;
        Ok(domain)
    }
}
