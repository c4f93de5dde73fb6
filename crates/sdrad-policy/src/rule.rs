//! Host or domain: one rule as its author gave it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

use sdrad_abi::transfer::os_string;

use super::{Address, Syscall};
use crate::flaw::Flaw;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Access {
    Lookup,
    /// To read the names in one folder.
    List,
    Read,
    Write,
    Exec,
    /// To start a program under the policy.
    Confined,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Rule {
    Path(Access, PathBuf),
    Connect(Address),
    Listen(Address),
    Threads,
    Syscall(Syscall),
    Devices,
    IoUring,
    /// As [`Access::Confined`], and under a second policy too.
    ConfinedTo(PathBuf, Narrower),
}

/// The policy of a [`Rule::ConfinedTo`].
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Narrower {
    pub denies_all: bool,
    pub rules: BTreeSet<Rule>,
    pub errno: Option<i32>,
    /// Whether it neither learns nor lends.
    pub is_plain: bool,
}

impl Rule {
    /// Its key in a file. The method is `allow_` and this.
    pub fn key(&self) -> &'static str {
        match self {
            Rule::Path(Access::Lookup, _) => "lookup",
            Rule::Path(Access::List, _) => "list",
            Rule::Path(Access::Read, _) => "read",
            Rule::Path(Access::Write, _) => "write",
            Rule::Path(Access::Exec, _) => "exec",
            Rule::Connect(Address::Internet(_)) => "connect",
            Rule::Connect(_) => "connect_unix",
            Rule::Listen(Address::Internet(_)) => "listen",
            Rule::Listen(_) => "listen_unix",
            Rule::Threads => "threads",
            Rule::Syscall(_) => "syscall",
            Rule::Devices => "devices",
            Rule::IoUring => "io_uring",
            Rule::Path(Access::Confined, _) => "confined",
            Rule::ConfinedTo(..) => "confined_to",
        }
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Rule::Path(_, path)
            | Rule::ConfinedTo(path, _)
            | Rule::Connect(Address::Unix(path))
            | Rule::Listen(Address::Unix(path)) => Some(path),
            _ => None,
        }
    }

    /// The same rule, with its path changed if it has one.
    pub fn map_path(mut self, change: impl FnOnce(&Path) -> PathBuf) -> Rule {
        if let Rule::Path(_, path)
        | Rule::ConfinedTo(path, _)
        | Rule::Connect(Address::Unix(path))
        | Rule::Listen(Address::Unix(path)) = &mut self
        {
            *path = change(path);
        }
        self
    }

    /// Its path or address, as a file spells it.
    pub fn subject(&self) -> Option<OsString> {
        match self {
            Rule::Path(_, path) | Rule::ConfinedTo(path, _) => Some(path.into()),
            Rule::Connect(address) | Rule::Listen(address) => Some(match address {
                Address::Internet(address) => address.to_string().into(),
                Address::Unix(path) => path.into(),
                Address::Abstract(name) => os_string([b"@", &name[..]].concat()).ok()?,
            }),
            Rule::Threads | Rule::Syscall(_) | Rule::Devices | Rule::IoUring => None,
        }
    }

    /// Finds what is wrong on any machine.
    pub fn validate(&self) -> Result<(), Flaw> {
        match (self, self.path().map(Path::as_os_str).map(OsStr::as_encoded_bytes)) {
            (_, Some([])) => Err(Flaw::new("the path is empty", "name a file or folder")),
            (_, Some(path)) if path.contains(&0) => {
                Err(Flaw::new("the path holds a NUL, as no file's does", "remove the NUL"))
            }
            (Rule::Connect(Address::Internet(address)), _) if address.port() == 0 => {
                Err(Flaw::new("port 0 is no wildcard, and takes no connections", "name each port"))
            }
            (Rule::Syscall(call), _) => call.validate(),
            (Rule::ConfinedTo(_, Narrower { is_plain: false, .. }), _) => Err(Flaw::new(
                "a program's policy cannot learn, or lend a descriptor",
                "a program gets the descriptors that its parent leaves open",
            )),
            _ => Ok(()),
        }
    }
}

/// The call of the method that adds it.
impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "allow_{}(", self.key())?;
        match (self, self.subject()) {
            (Rule::Syscall(call), _) => write!(f, "{call:?})"),
            (
                Rule::Connect(Address::Internet(_)) | Rule::Listen(Address::Internet(_)),
                Some(address),
            ) => write!(f, "{address:?}.parse()?)"),
            (Rule::ConfinedTo(path, _), _) => write!(f, "{path:?}, ..)"),
            (_, Some(subject)) => write!(f, "{subject:?})"),
            (_, None) => f.write_str(")"),
        }
    }
}

pub fn validate_errno(errno: i32) -> Result<(), Flaw> {
    match errno {
        1..=4095 => Ok(()),
        _ => Err(Flaw::new("an errno is from 1 to 4095", "use one such as EACCES or EPERM")),
    }
}
