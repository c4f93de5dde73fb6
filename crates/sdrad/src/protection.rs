//! Host: what is enforced on this machine.

use std::fmt;

use crate::backend::{self, Backend, Reason};
use crate::builder::{HostAccess, Settings};
use crate::error::Error;
use crate::runtime::keys::Keys;
use crate::runtime::pool::Pool;
use crate::runtime::{Runtime, host_code, machine, sealed};

/// What a domain enforces on this machine, from [`Domain::protection`](crate::Domain::protection).
///
/// `Display` prints it for a log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Protection {
    /// What keeps the domain apart from the host. Never [`Backend::Auto`].
    pub backend: Backend,
    /// Why it has that back end.
    pub backend_reason: String,
    /// Whether the domain is [hardened](crate::Builder::hardened).
    pub hardened: bool,
    /// Whether the domain is [private](crate::Builder::private).
    pub private: bool,
    /// What the domain may do with the host's memory.
    pub host_access: HostAccess,
    /// How many domains of its kind, private or not, can run at the same instant. More take turns. With
    /// [`Backend::Process`] it is 0, and there is no such bound.
    pub keys: usize,
    /// Whether the host's stacks that take signals are out of every domain's reach.
    pub private_signal_stacks: bool,
    /// Each way in which this machine or program gives less than the best, with
    /// its cure. Empty if there is none.
    pub weaknesses: Vec<String>,
    /// Each piece of the domain's code that could not be scanned for good or rewritten in
    /// place, and what follows from that. Empty if there is none, or before the first call.
    pub unfixed_code: Vec<String>,
}

impl Protection {
    pub(crate) fn of(
        runtime: &Runtime,
        settings: &Settings,
        unfixed_code: Vec<String>,
    ) -> Result<Protection, Error> {
        let (backend, reason): (Backend, Reason) = backend::choose(runtime, settings)?;
        let backend_reason: String = match (reason, &runtime.keys) {
            (Reason::Asked, _) => "the program asked for it".into(),
            (Reason::Variable, _) => "SDRAD_BACKEND asks for it".into(),
            (Reason::Machine, Ok(_)) => "this machine has protection keys".into(),
            (Reason::Machine, Err(error)) => error.headline().to_string(),
        };
        let own: Option<&Keys> = runtime.keys.as_ref().ok().filter(|_| backend == Backend::Pku);
        let pool: Option<&Pool> =
            if settings.private { Some(sealed::get()?) } else { own.map(|keys| &keys.pool) };
        let (keys, hardened): (usize, bool) = (pool.map_or(0, Pool::size), settings.hardened);
        let private_signal_stacks: bool = own.is_none_or(Keys::guard_signal_stacks);
        let mut weaknesses: Vec<String> = Vec::new();
        if !private_signal_stacks {
            weaknesses.push(
                "this kernel needs signal stacks that domains can write, so a wild store can damage \
                 a signal that another thread is handling, and a wild load can see its registers; use Linux 6.12 or later"
                    .into(),
            );
        }
        if own.is_some_and(Keys::is_short) {
            weaknesses.push(format!(
                "other code has taken protection keys, so only {keys} domains run at the same instant"
            ));
        }
        if own.is_some() && !machine::libraries_see_interposers() {
            weaknesses.push(
                "the executable does not export `sigaction`, so a handler that a shared library installs \
                 from now on fails the call that it interrupts; link with `-Wl,--export-dynamic`"
                    .into(),
            );
        }
        if hardened {
            host_code::harden(runtime)?;
            weaknesses.extend(host_code::open_ends());
        }
        Ok(Protection {
            backend,
            backend_reason,
            hardened,
            private: settings.private,
            host_access: settings.host_access,
            keys,
            private_signal_stacks,
            weaknesses,
            unfixed_code,
        })
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.backend {
            Backend::Process => f.write_str("the domain runs in a child process")?,
            _ => write!(f, "memory is guarded by protection keys ({} for domains)", self.keys)?,
        }
        write!(f, ", because {}; code and system calls are checked", self.backend_reason)?;
        if self.hardened {
            f.write_str("; hardened, so the host's code is checked too")?;
        }
        if self.private {
            f.write_str("; private, so the host cannot read it")?;
        }
        if self.host_access == HostAccess::None {
            f.write_str("; it cannot read the host")?;
        }
        self.weaknesses.iter().try_for_each(|weakness| write!(f, "\n  weaker: {weakness}"))?;
        self.unfixed_code.iter().try_for_each(|code| write!(f, "\n  not fixed: {code}"))
    }
}
