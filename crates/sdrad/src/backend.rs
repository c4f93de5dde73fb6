//! Host: chooses what keeps a domain apart from the host.

use std::ffi::OsString;
use std::sync::OnceLock;

use crate::builder::{HostAccess, Settings};
use crate::error::{Error, ErrorKind};
use crate::runtime::{Runtime, keys};

const VARIABLE: &str = "SDRAD_BACKEND";

/// What keeps a domain apart from the host. See [`Builder::backend`](crate::Builder::backend).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Protection keys where they work, and otherwise a process. The environment variable
    /// `SDRAD_BACKEND` overrides this with `pku` or `process`. It is read once.
    #[default]
    Auto,
    /// Protection keys, in the host's own process.
    Pku,
    /// A child process for each domain. It needs no special CPU, is much slower, and cannot be
    /// [hardened](crate::Builder::hardened) or [private](crate::Builder::private).
    Process,
}

/// Why a domain has the back end that it has.
#[derive(Clone, Copy)]
pub enum Reason {
    Asked,
    Variable,
    Machine,
}

fn from_environment() -> Result<Backend, Error> {
    static VALUE: OnceLock<Result<Backend, OsString>> = OnceLock::new();
    let read = || -> Result<Backend, OsString> {
        let value: OsString = std::env::var_os(VARIABLE).unwrap_or_default();
        match value.as_encoded_bytes().trim_ascii().to_ascii_lowercase().as_slice() {
            b"" | b"auto" => Ok(Backend::Auto),
            b"pku" => Ok(Backend::Pku),
            b"process" => Ok(Backend::Process),
            _ => Err(value),
        }
    };
    VALUE.get_or_init(read).clone().map_err(|value| {
        Error::new(ErrorKind::Unsupported, format!("{VARIABLE} is {value:?}"))
            .help("set it to `pku`, `process` or `auto`, or unset it")
    })
}

/// The back end that the program, or else the environment, asks for. It may be `Auto`.
pub fn requested(settings: &Settings) -> Result<(Backend, Reason), Error> {
    let (backend, reason): (Backend, Reason) = match settings.backend {
        Backend::Auto => (from_environment()?, Reason::Variable),
        backend => (backend, Reason::Asked),
    };
    match backend {
        Backend::Process if settings.private => Err(Error::new(
            ErrorKind::Unsupported,
            "the process back end has no private domains, since the host maps their memory",
        )
        .help("use `Backend::Pku` on a machine with protection keys, or do without `private`")),
        Backend::Process if settings.hardened => {
            Err(Error::new(ErrorKind::Unsupported, "the process back end cannot be hardened").help(
                "use `Backend::Pku` on a machine with protection keys, or do without `hardened`",
            ))
        }
        _ => Ok((backend, reason)),
    }
}

/// The back end for `settings`, which is never `Auto`.
pub fn choose(runtime: &Runtime, settings: &Settings) -> Result<(Backend, Reason), Error> {
    let (backend, reason): (Backend, Reason) = match requested(settings)? {
        (Backend::Auto, _) if runtime.keys.is_ok() || settings.hardened || settings.private => {
            (Backend::Pku, Reason::Machine)
        }
        (Backend::Auto, _) => (Backend::Process, Reason::Machine),
        request => request,
    };
    if backend == Backend::Pku
        && runtime.keys()?.gate().is_none()
        && settings.host_access == HostAccess::None
    {
        return Err(keys::taken(
            "`HostAccess::None` needs one more; free one, or use `Backend::Process`",
        ));
    }
    Ok((backend, reason))
}
