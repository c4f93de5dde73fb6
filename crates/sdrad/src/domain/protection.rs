//! Host: what is enforced on this machine.

use std::fmt;

use sdrad_abi::mode::{Backend, HostAccess};
use sdrad_abi::weakness::Weakness;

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
    /// any back end but [`Backend::Pku`] it is 0, and there is no such bound.
    pub keys: usize,
    /// Whether the host's stacks that take signals are out of every domain's reach.
    pub private_signal_stacks: bool,
    /// Each way in which this machine or program gives less than the best. Each prints with
    /// its cure. Empty if there is none.
    pub weaknesses: Vec<Weakness>,
    /// Each piece of the domain's code that could not be scanned for good or rewritten in
    /// place, and what follows from that. Empty if there is none, or before the first call.
    pub unfixed_code: Vec<String>,
}

impl Protection {
    pub(super) fn none() -> Protection {
        Protection {
            // SAFETY: only a domain that has been given this value reports it.
            backend: unsafe { Backend::unprotected() },
            backend_reason: "the program has asked for that".into(),
            hardened: false,
            private: false,
            host_access: HostAccess::__UNRESTRICTED,
            keys: 0,
            private_signal_stacks: false,
            weaknesses: vec![Weakness::Unprotected],
            unfixed_code: Vec::new(),
        }
    }

    #[cfg(has_back_end)]
    pub(super) fn of(found: sdrad_monitor::Protection) -> Protection {
        let sdrad_monitor::Protection { selection, strength, mode, unfixed_code } = found;
        Protection {
            backend: selection.isolation.platform.backend(),
            backend_reason: selection.reason(),
            hardened: mode.hardened,
            private: mode.private,
            host_access: mode.host_access,
            keys: strength.keys,
            private_signal_stacks: strength.private_signal_stacks,
            weaknesses: strength.weaknesses,
            unfixed_code,
        }
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.backend {
            Backend::Process => f.write_str("the domain runs in a child process")?,
            Backend::Pku => {
                write!(f, "memory is guarded by protection keys ({} for domains)", self.keys)?
            }
            _ => f.write_str("nothing is contained: each call runs directly")?,
        }
        write!(f, ", because {}", self.backend_reason)?;
        if !self.weaknesses.contains(&Weakness::Unprotected) {
            f.write_str("; code and system calls are checked")?;
        }
        if self.hardened {
            f.write_str(match self.backend {
                Backend::Process => "; hardened, so its threads have a filter of their own",
                _ => "; hardened, so the host's code is checked too",
            })?;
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
