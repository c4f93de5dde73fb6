//! Host or domain: what lies at the address of a bad access.

use std::fmt;

pub const CAPTURES_ARE_READ_ONLY: &str = "captured values are read-only, and `Arc::clone`, `Mutex::lock` and `RefCell::borrow` write to \
     theirs; return output, pass it with `Domain::call_mut`, or make the object inside with \
     `Domain::create`";

/// What lies at the address of a bad access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
    /// No mapping: the pointer was null, or nearly.
    Null,
    /// No mapping.
    Unmapped,
    /// The domain's own memory, which does not allow that access.
    Domain,
    /// Another domain's memory, or the runtime's.
    OtherDomain,
    /// The calling thread's stack.
    HostStack,
    /// The calling thread's thread-locals.
    HostThreadLocals,
    /// The globals or code of the host's program or one of its libraries.
    HostGlobals,
    /// The host's heap, or any other mapping of the host's.
    HostHeap,
    /// A `DataDomain`: its own view of one, or the host's.
    DataDomain,
    /// A `Secret`.
    Secret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Execute,
}

impl Place {
    #[doc(hidden)]
    pub fn is_in_host(self) -> bool {
        matches!(
            self,
            Place::HostStack | Place::HostThreadLocals | Place::HostGlobals | Place::HostHeap
        )
    }

    pub(crate) fn describe(
        self,
        access: Access,
        address: Option<usize>,
        f: &mut fmt::Formatter<'_>,
    ) -> fmt::Result {
        let verb = match access {
            Access::Read => "read from",
            Access::Write => "wrote to",
            Access::Execute => "jumped to",
        };
        let (what, detail) = match self {
            Place::Null => ("a null pointer", ""),
            Place::Unmapped => ("unmapped memory", ""),
            Place::Domain => ("its own memory", " (not allowed there)"),
            Place::OtherDomain => ("another domain's memory", ""),
            Place::HostStack => ("host memory", " (stack)"),
            Place::HostThreadLocals => ("host memory", " (thread-locals)"),
            Place::HostGlobals => ("host memory", " (globals)"),
            Place::HostHeap => ("host memory", " (heap or mapping)"),
            Place::DataDomain => ("a data domain", ""),
            Place::Secret => ("a secret", ""),
        };
        write!(f, "domain {verb} {what}")?;
        address.map_or(Ok(()), |address| write!(f, " at {address:#x}"))?;
        f.write_str(detail)
    }

    pub(crate) fn advice(self, access: Access) -> Option<&'static str> {
        match (self, access) {
            (Place::OtherDomain, _) => {
                Some("a pointer or `Grant` is valid only in the domain that it was made in or for")
            }
            (Place::DataDomain, _) => {
                Some("this is the host's view of it; in a domain, use a `Grant`")
            }
            (Place::Secret, _) => {
                Some("no domain can reach one; to give it a copy, use `call_with` inside the scope")
            }
            (_, Access::Write) if self.is_in_host() => Some(CAPTURES_ARE_READ_ONLY),
            _ => None,
        }
    }
}
