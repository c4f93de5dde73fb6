//! Host or domain: the options that decide how a domain is isolated.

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
