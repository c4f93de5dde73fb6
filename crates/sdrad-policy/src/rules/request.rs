//! Host: what a system call needs of a policy.

use std::ffi::{CString, c_int, c_long};
use std::path::Path;

use super::paths;
use crate::Syscall;
use crate::address::Address;
use crate::rule::{Access, Rule};
use crate::spelling;

/// Each path is absolute, and resolved by the kernel as far as it exists.
#[derive(Clone, Debug)]
pub enum AccessRequest<'a> {
    /// To learn whether it exists, its metadata, or where a link leads.
    Lookup(&'a Path),
    /// To open a folder.
    List(&'a Path),
    /// To open a file, or to read the attributes of a file or folder, or watch it.
    Read(&'a Path),
    /// To open for writing, create, remove or change it, or rename or link from it.
    Write(&'a Path),
    /// To put a link, or a renamed file, there. That could redirect a rule for the very
    /// path, so it needs a rule for a folder above.
    Replace(&'a Path),
    /// To start a program outside the policy.
    Exec(&'a Path),
    /// To start one under it, which a rule for `Exec` allows too.
    Confined(&'a Path),
    Connect(&'a Address),
    Listen(&'a Address),
    /// To make a stream or datagram socket of this family, which any rule for an address of
    /// that kind allows.
    Socket(c_int),
    Threads,
    /// The call as a whole. `texts` holds the monitor's copy of each string argument.
    Syscall {
        number: c_long,
        args: &'a [usize; 6],
        texts: &'a [Option<CString>; 6],
    },
}

impl AccessRequest<'_> {
    /// The rule that would allow it, as Rust and as a line of a policy file.
    pub fn rule(&self) -> String {
        let kind = match self {
            AccessRequest::Socket(libc::AF_INET | libc::AF_INET6) => "",
            AccessRequest::Socket(libc::AF_UNIX) => "_unix",
            _ => {
                let rule = self.least_rule();
                return format!("`{rule:?}`, or `{}` in a policy file", spelling::line(&rule));
            }
        };
        format!(
            "`allow_connect{kind}` or `allow_listen{kind}` with the address, or `connect{kind}` or \
             `listen{kind}` in a policy file"
        )
    }

    pub(super) fn least_rule(&self) -> Rule {
        let rule: Rule = match *self {
            AccessRequest::Lookup(path) => Rule::Path(Access::Lookup, path.into()),
            AccessRequest::List(path) => Rule::Path(Access::List, path.into()),
            AccessRequest::Read(path) => Rule::Path(Access::Read, path.into()),
            AccessRequest::Write(path) => Rule::Path(Access::Write, path.into()),
            AccessRequest::Replace(path) => {
                Rule::Path(Access::Write, path.parent().unwrap_or(path).into())
            }
            AccessRequest::Exec(path) => Rule::Path(Access::Exec, path.into()),
            AccessRequest::Confined(path) => Rule::Path(Access::Confined, path.into()),
            AccessRequest::Connect(address) => Rule::Connect(address.portable()),
            AccessRequest::Listen(address) => Rule::Listen(address.portable()),
            AccessRequest::Socket(family) => {
                Rule::Syscall(Syscall::named("socket").equals(0, family.into()))
            }
            AccessRequest::Threads => Rule::Threads,
            AccessRequest::Syscall { number, .. } => Rule::Syscall(Syscall::numbered(number)),
        };
        rule.map_path(|path| paths::spelt(&paths::portable(paths::before_dots(path))))
    }
}
