//! Host or domain: the options that decide how a domain is isolated.

#![allow(unsafe_code, reason = "choosing no protection is an unsafe function")]

use sdrad_base::{Error, ErrorKind};

/// What keeps a domain apart from the host. See [`Builder::backend`](struct.Builder.html#method.backend).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Protection keys where they work, and otherwise a process. The environment variable
    /// `SDRAD_BACKEND` overrides this with `pku` or `process`. It is read once.
    #[default]
    Auto,
    /// Protection keys, in the host's own process.
    Pku,
    /// A child process for each domain. It needs no special CPU, each call is much slower, and it
    /// cannot be [private](struct.Builder.html#method.private).
    Process,
    /// No protection at all: the closure runs directly. Only [`Backend::unprotected`] makes this
    /// value. In a pattern, write `Backend::Unprotected { .. }`.
    #[non_exhaustive]
    Unprotected,
}

impl Backend {
    /// The back end that runs each closure directly, and contains nothing. It is for development
    /// on a machine that has no other, and as a baseline for benchmarks and sanitizers.
    ///
    /// ```
    /// use sdrad::{Backend, Domain, Weakness};
    ///
    /// // SAFETY: the closure below is sound as it is.
    /// let mut domain = Domain::builder().backend(unsafe { Backend::unprotected() }).build()?;
    /// assert_eq!(domain.call(|| 6 * 7)?, 42);
    /// assert_eq!(domain.protection()?.weaknesses, [Weakness::Unprotected]);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// It builds on every target. A policy, a limit or any other option that it cannot honour gives
    /// [`Unsupported`](ErrorKind::Unsupported). `docs/platforms.md` lists what differs.
    ///
    /// # Safety
    /// Domains with this back end rely on what follows, and so do any that are made from their
    /// `Protection::backend`:
    ///
    /// - Each function that they run is sound to call so, the safe methods of `#[library]` too. All of them share a
    ///   library's globals, also the domains of a pool that run at the same time.
    /// - Each pointer that is given to `read`, `read_slice` or `read_c_str` is valid.
    /// - No thread or destructor writes a `Buffer` between calls, or after its drop.
    /// - Each ticket is called with the signature of its closure.
    /// - The object of a `Handle`, the closure of a `with_callback` and a `Stream` are fit for each thread that
    ///   uses or drops them, although they need not be `Send`.
    pub const unsafe fn unprotected() -> Backend {
        Backend::Unprotected
    }
}

/// What a domain may do with the host's memory. See [`Builder::host_access`](struct.Builder.html#method.host_access).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HostAccess {
    /// It can read all of it, so what a closure captures needs no copy.
    #[default]
    ReadOnly,
    /// It can read none of it.
    None,
    /// It can read and write all of it. Only a domain with no protection reports this, and no
    /// builder takes it. In a pattern, write `HostAccess::Unrestricted { .. }`.
    #[non_exhaustive]
    Unrestricted,
}

impl HostAccess {
    #[doc(hidden)]
    pub const __UNRESTRICTED: HostAccess = HostAccess::Unrestricted;
}

/// What the user has asked for. The platform resolves it into an `Isolation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub backend: Backend,
    pub hardened: bool,
    pub private: bool,
    pub host_access: HostAccess,
}

impl Mode {
    pub const DEFAULT: Mode = Mode {
        backend: Backend::Auto,
        hardened: false,
        private: false,
        host_access: HostAccess::ReadOnly,
    };

    #[inline]
    pub fn is_unprotected(self) -> bool {
        self.backend == Backend::Unprotected
    }

    /// Fails unless the caller of such a domain may copy out of its memory.
    pub fn check_readable(self) -> Result<(), Error> {
        if !self.private {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Unsupported, "the memory of a private domain cannot be read")
            .help("return a copy from a call"))
    }
}

/// What a domain may do with a [`DataDomain`](struct.DataDomain.html).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Nothing.
    None,
    /// Read it, and take its locks.
    Read,
    /// Also write it, and use its allocator.
    Write,
}
