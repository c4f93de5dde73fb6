//! Host or parent domain: chooses a platform, and turns a domain's mode into parts. Each mode that
//! cannot be had is refused here.

use std::borrow::Cow;
use std::ffi::OsString;
use std::sync::OnceLock;

use sdrad_abi::mode::{Backend, HostAccess, Mode};
use sdrad_base::{Error, ErrorKind};

use crate::code::host;
use crate::keys::{self, sealed};
use crate::machine;
use crate::pku::Pku;
use crate::process::Process;
use crate::runtime::{self, Runtime, stack, thread};
use crate::seam::{CodePolicy, Isolation, Platform, Secrecy};

/// An isolation, and why its platform was chosen.
#[derive(Clone, Copy)]
pub struct Selection {
    pub isolation: Isolation,
    reason: Reason,
}

#[derive(Clone, Copy)]
enum Reason {
    Asked,
    Variable,
    Machine(&'static Runtime),
}

impl Selection {
    pub fn reason(&self) -> String {
        match self.reason {
            Reason::Asked => "the program asked for it".into(),
            Reason::Variable => format!("{VARIABLE} asks for it"),
            Reason::Machine(Runtime { keys: Ok(_), .. }) => {
                "this machine has protection keys".into()
            }
            Reason::Machine(Runtime { keys: Err(error), .. }) => error.headline().to_string(),
        }
    }
}

const VARIABLE: &str = "SDRAD_BACKEND";

fn from_environment() -> Result<Backend, Error> {
    static VALUE: OnceLock<Result<Backend, OsString>> = OnceLock::new();
    let read = || -> Result<Backend, OsString> {
        let value = std::env::var_os(VARIABLE).unwrap_or_default();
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

fn unsupported(what: impl Into<Cow<'static, str>>, help: &'static str) -> Error {
    Error::new(ErrorKind::Unsupported, what).help(help)
}

/// Resolves `mode`, and starts what it needs. `starts_programs`: the policy allows `exec`.
#[inline]
pub fn resolve(mode: Mode, starts_programs: bool) -> Result<Selection, Error> {
    let (asked, reason) = match mode.backend {
        Backend::Auto => (from_environment()?, Reason::Variable),
        backend => (backend, Reason::Asked),
    };
    // What follows takes keys and changes the process for good, which a refusal must not.
    let needs_keys = mode.hardened || mode.private;
    if needs_keys {
        check_strong_mode(mode, asked, starts_programs)?;
        if runtime::if_started().is_none() && !sdrad_abi::in_domain() {
            machine::check_tools()?;
        }
    }
    // Before the runtime, so that the sealed keys get the larger share if they are used first.
    let sealed = (mode.private && !sdrad_abi::in_domain()).then(sealed::get).transpose()?;
    let runtime = runtime::get()?;
    let reason = if asked == Backend::Auto { Reason::Machine(runtime) } else { reason };
    let reads_host = mode.host_access == HostAccess::ReadOnly;
    let platform: &'static dyn Platform = match asked {
        Backend::Process => &Process,
        Backend::Auto if runtime.keys.is_err() && !needs_keys => &Process,
        _ if runtime.keys()?.gate().is_none() && !reads_host => {
            return Err(keys::taken(
                "`HostAccess::None` needs one more; free one, or use `Backend::Process`",
            ));
        }
        _ => &Pku,
    };
    if mode.hardened {
        thread::armed()?;
        stack::with_room(|| host::harden(runtime))??;
    }
    let code = if mode.hardened { CodePolicy::Hardened } else { CodePolicy::Scanned };
    let secrecy = sealed.map_or(Secrecy::Open, |cache| Secrecy::Private(cache.seal));
    Ok(Selection { isolation: Isolation { platform, code, secrecy, reads_host }, reason })
}

fn check_strong_mode(mode: Mode, backend: Backend, starts_programs: bool) -> Result<(), Error> {
    match (backend, mode.private) {
        (Backend::Process, true) => Err(unsupported(
            "the process back end has no private domains, since the host maps their memory",
            "use `Backend::Pku` on a machine with protection keys, or do without `private`",
        )),
        (Backend::Process, false) => Err(unsupported(
            "the process back end cannot be hardened",
            "use `Backend::Pku` on a machine with protection keys, or do without `hardened`",
        )),
        _ if starts_programs => {
            let kind = if mode.hardened { "hardened" } else { "private" };
            let help = "they would run outside the monitor; remove `allow_exec`, and start them from the host";
            Err(unsupported(format!("a {kind} domain cannot start programs"), help))
        }
        _ => Ok(()),
    }
}

/// Narrows what a domain has `asked` for its child to what it has itself.
pub fn mode_for_child(parent: &Isolation, asked: Mode) -> Result<Mode, Error> {
    let backend = parent.platform.backend();
    if ![Backend::Auto, backend].contains(&asked.backend) {
        return Err(unsupported(
            "a child has the back end of its parent",
            "leave `Builder::backend` to the host",
        ));
    }
    let host_access = if parent.reads_host { asked.host_access } else { HostAccess::None };
    Ok(Mode {
        backend,
        hardened: asked.hardened || parent.code.is_hardened(),
        host_access,
        ..asked
    })
}
