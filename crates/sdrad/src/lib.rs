//! Runs unsafe C and C++ libraries behind protection keys, or in a process, and returns `Err`
//! when they crash.
//!
//! ```
//! use sdrad::{Domain, ErrorKind};
//!
//! let mut domain = Domain::new();
//! let text = c"contained";
//! assert_eq!(domain.call(|| unsafe { libc::strlen(text.as_ptr()) })?, 9);
//!
//! // The library writes over the host's memory. Or it would.
//! let secret = vec![7_u8; 64];
//! let result = domain.call(|| unsafe { libc::memset(secret.as_ptr().cast_mut().cast(), 0, 64) });
//! assert_eq!(result.unwrap_err().kind(), ErrorKind::AccessViolation);
//! assert_eq!(secret, [7; 64]);
//!
//! // The domain has been reset, and is ready for more.
//! assert_eq!(domain.call(|| 6 * 7)?, 42);
//! # Ok::<(), sdrad::Error>(())
//! ```
//!
//! A [`Domain`] runs a second instance of the program, with its own libc, heap,
//! globals and thread-locals. It writes only its own memory, and reads the host's unless it has
//! [`HostAccess::None`]. A [`DataDomain`] is memory that chosen domains share. A
//! [private](Builder::private) domain or a [`Secret`] keeps data from the rest of the program.

#![deny(unsafe_code)]

mod callback;
mod data_domain;
mod domain;
#[cfg(feature = "macros")]
mod macros;
mod native;
mod pool;
mod secret;
#[cfg(feature = "serde")]
mod serde;
mod setup;

#[cfg(feature = "serde")]
pub use self::serde::{Serde, WholeSerde};
pub use callback::{Callback, with_callback};
pub use data_domain::{DataDomain, DataLock, Frozen, Grant, Stashed};
pub use domain::{Arguments, HostStream, Inside, Stream};
pub use domain::{Buffer, Builder, Canceller, Domain, Handle, OneCall, Output, Protection, Stats};
#[cfg(feature = "macros")]
pub use macros::{Transfer, isolate, library};
pub use pool::{OwnedPoolGuard, Pool, PoolFuture, PoolGuard, PoolStats};
pub use sdrad_abi::in_domain;
pub use sdrad_abi::mode::{Access, Backend, HostAccess};
pub use sdrad_abi::transfer::{AnyError, FunctionPointer, Transfer, translate, translate_dyn};
pub use sdrad_abi::weakness::Weakness;
pub use sdrad_base::report::{Backtrace, Frame, Location};
pub use sdrad_base::{Error, ErrorKind, Place};
#[cfg(feature = "policy-file")]
pub use sdrad_policy::PolicyError;
pub use sdrad_policy::{Policy, Stdio, Syscall};
pub use secret::{Capability, Revoker, Secret};
pub use setup::{allow_difference, configure};

/// Whether this target has a back end that contains crashes: x86-64 or AArch64 Linux with glibc.
///
/// The crate builds on every other target too, and a call gives [`ErrorKind::Unsupported`] there. A
/// program that is developed on such a machine can choose [`Backend::unprotected`] for it:
///
/// ```
/// use sdrad::{Backend, Domain};
///
/// let is_for_development = !sdrad::CAN_ISOLATE && cfg!(debug_assertions);
/// // SAFETY: developers feed it only input of their own.
/// let backend = if is_for_development { unsafe { Backend::unprotected() } } else { Backend::Auto };
/// assert_eq!(Domain::builder().backend(backend).build()?.call(|| 6 * 7)?, 42);
/// # Ok::<(), sdrad::Error>(())
/// ```
pub const CAN_ISOLATE: bool = cfg!(has_back_end);

#[cfg(feature = "macros")]
#[doc(hidden)]
pub use sdrad_abi::__transfer_sized;

/// What the C API needs. Not part of the API.
#[cfg(has_back_end)]
#[doc(hidden)]
pub mod __capi {
    pub use sdrad_guest::setup::{configure_after, step};
    use sdrad_platform::program::Root;
    pub use sdrad_platform::program::{foreign_bindings, include_host};

    pub use crate::data_domain::{grant_from_parts, grant_id};
    pub use crate::setup::add_step;

    /// Whether domains have a copy of what the loader takes for the executable on this side.
    pub fn has_executable() -> Result<bool, crate::Error> {
        let root = || sdrad_platform::runtime::get().map(|it| &it.program.root);
        Ok(sdrad_abi::in_domain() || !matches!(root()?, Root::Library(_)))
    }

    /// Resets the domain as after a failed call, and gives `error` back.
    pub fn rewind(domain: &mut crate::Domain, error: crate::Error) -> crate::Error {
        domain.core().engine.rewind(error)
    }
}

/// What the `sdrad` command needs. Not part of the API.
#[cfg(has_back_end)]
#[doc(hidden)]
pub mod __cli {
    use sdrad_monitor::confine::{Confinement, enter};

    /// Puts this process under the policy, the hardening and the limits of `builder`, for good.
    pub fn confine(
        builder: crate::Builder,
        at_end: impl FnMut() -> Result<(), String> + Send + 'static,
    ) -> Result<(), crate::Error> {
        let sdrad_policy::Options { policy, mode, limits, .. } = builder.options;
        let rules = policy.unwrap_or_default().compile()?;
        enter(Confinement { rules, is_hardened: mode.hardened, limits }, at_end)
    }
}

/// What generated code needs. Not part of the API.
#[cfg(feature = "macros")]
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "serde")]
    pub use crate::serde::ViaSerde;
    pub use sdrad_abi::transfer::{Invalid, Reader, Writer, assign, drop_stack};

    pub use crate::domain::Moved;
    pub use crate::macros::loading::{Symbol, Variable, Variadic, flatten, load};
    pub use crate::macros::support::{Otherwise, Probe, Tag, refuse_drop, translated};
    pub use crate::setup::add_step as load_in;
}
