//! Host or parent domain: chooses a platform, and turns a domain's mode into parts. Each mode that
//! cannot be had is refused here.

use std::borrow::Cow;
use std::ffi::OsString;
use std::sync::OnceLock;

use sdrad_abi::mode::{Backend, HostAccess, Mode};
use sdrad_base::{Error, ErrorKind};

use crate::code::host;
use crate::keys::{self, sealed};
use crate::process::Process;
use crate::runtime::{self, Runtime, stack, thread};
use crate::seam::{CodePolicy, Isolation, Platform, Secrecy};
use crate::{machine, pku};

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
    Policy,
    Peer,
    Machine(&'static Runtime),
}

impl Selection {
    /// Whether nobody has asked for its platform.
    pub fn is_the_machines(&self) -> bool {
        matches!(self.reason, Reason::Machine(_))
    }

    pub fn reason(&self) -> String {
        match self.reason {
            Reason::Asked if self.isolation.platform.backend() == Backend::Process => {
                "the program asked for it, or its pool has more domains than there are keys".into()
            }
            Reason::Asked => "the program asked for it".into(),
            Reason::Variable => format!("{VARIABLE} asks for it"),
            Reason::Policy => "its policy allows devices or io_uring".into(),
            Reason::Peer => SHARED_KEYS.into(),
            Reason::Machine(Runtime { keys: Ok(_), .. }) => {
                "this machine has protection keys".into()
            }
            Reason::Machine(Runtime { keys: Err(error), .. }) => error.headline().to_string(),
        }
    }
}

const VARIABLE: &str = "SDRAD_BACKEND";
const SHARED_KEYS: &str =
    "the domain is hardened, and another copy of sdrad uses keys in this process";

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

/// What a domain's policy asks of its platform.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// It allows `exec`.
    pub frees_programs: bool,
    /// It allows `exec`, or a confined program.
    pub starts_programs: bool,
    /// It allows system calls that the monitor cannot check.
    pub reaches_kernel: bool,
}

/// Resolves `mode`, and starts what it needs.
#[inline]
pub fn resolve(mode: Mode, needs: Needs) -> Result<Selection, Error> {
    let (asked, mut reason) = match mode.backend {
        Backend::Auto => (from_environment()?, Reason::Variable),
        backend => (backend, Reason::Asked),
    };
    if !matches!(mode.host_access, HostAccess::ReadOnly | HostAccess::None) {
        return Err(unsupported(
            "no protected domain may write the host",
            "use `HostAccess::ReadOnly`",
        ));
    }
    // What follows takes keys and changes the process for good, which a refusal must not.
    if mode.hardened || mode.private || needs.reaches_kernel {
        check_combination(mode, asked, needs)?;
        if runtime::if_started().is_none() && !sdrad_abi::in_domain() {
            machine::check_tools()?;
        }
    }
    // Before the runtime, so that the sealed keys get the larger share if they are used first.
    let sealed = (mode.private && !sdrad_abi::in_domain()).then(sealed::get).transpose()?;
    let runtime = runtime::get()?;
    if asked == Backend::Auto {
        reason = if needs.reaches_kernel { Reason::Policy } else { Reason::Machine(runtime) };
    }
    let reads_host = mode.host_access == HostAccess::ReadOnly;
    let platform: &'static dyn Platform = match asked {
        Backend::Process => &Process,
        Backend::Auto if needs.reaches_kernel || runtime.keys.is_err() && !mode.private => &Process,
        _ if mode.hardened
            && runtime.keys.as_ref().is_ok_and(keys::Keys::guard_signal_stacks)
            && !sdrad_sys::sdrad_peers_allow_hardening() =>
        {
            if asked != Backend::Auto || mode.private {
                return Err(unsupported(
                    SHARED_KEYS,
                    "hardening would rewrite that copy's gate; use `Backend::Process`, or one copy",
                ));
            }
            reason = Reason::Peer;
            &Process
        }
        _ if runtime.keys()?.gate().is_none() && !reads_host => {
            return Err(keys::taken(
                "`HostAccess::None` needs one more; free one, or use `Backend::Process`",
            ));
        }
        _ => pku::platform()?,
    };
    let code = match (mode.hardened, platform.backend()) {
        (false, _) => CodePolicy::Scanned,
        (true, Backend::Process) => CodePolicy::Confined,
        (true, _) => {
            thread::armed()?;
            stack::with_room(|| host::harden(runtime))??;
            CodePolicy::Hardened
        }
    };
    let secrecy = sealed.map_or(Secrecy::Open, |cache| Secrecy::Private(cache.seal));
    let reaches_kernel = needs.reaches_kernel;
    Ok(Selection {
        isolation: Isolation { platform, code, secrecy, reads_host, reaches_kernel },
        reason,
    })
}

fn check_combination(mode: Mode, backend: Backend, needs: Needs) -> Result<(), Error> {
    let strong = [(mode.hardened, "hardened"), (mode.private, "private")];
    match strong.into_iter().find_map(|(is_set, name)| is_set.then_some(name)) {
        _ if mode.private && backend == Backend::Process => Err(unsupported(
            "the process back end has no private domains, since the host maps their memory",
            "use `Backend::Pku` on a machine with protection keys, for a parent or its pool too, or do without `private`",
        )),
        _ if mode.private && needs.starts_programs => Err(unsupported(
            "a private domain cannot start programs",
            "remove `allow_exec` and `allow_confined`, and start them from the host",
        )),
        Some(kind) if needs.frees_programs => Err(unsupported(
            format!("a {kind} domain cannot start programs outside its policy"),
            "use `allow_confined` in place of `allow_exec`",
        )),
        Some(kind) if needs.reaches_kernel => Err(unsupported(
            format!("a {kind} domain cannot use devices or io_uring"),
            "the monitor cannot check those calls; remove `allow_devices` and `allow_io_uring`",
        )),
        _ if needs.reaches_kernel && backend == Backend::Pku => Err(unsupported(
            "devices and io_uring could reach memory past the protection keys",
            "they work on `Backend::Process`, which `Backend::Auto` chooses for such a policy unless SDRAD_BACKEND is `pku`",
        )),
        _ => Ok(()),
    }
}

/// Narrows what a domain has `asked` for its child to what it has itself.
pub fn mode_for_child(parent: &Isolation, asked: Mode) -> Result<Mode, Error> {
    let backend = parent.platform.backend();
    if ![Backend::Auto, backend].contains(&asked.backend) {
        return Err(unsupported(
            "a child has the back end of its parent",
            "leave `Builder::backend` to the host; a pool that is not given one runs some domains in processes",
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
