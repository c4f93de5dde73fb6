//! Host: says what lies at the address of a bad access.

use std::ffi::c_int;
use std::fmt;
use std::ops::{ControlFlow, Range};

use crate::instance::Shared;
use crate::os;
use crate::runtime::{arenas, objects};

const SEGV_MAPERR: c_int = 1;
const NEAR_NULL: usize = 64 << 10;
pub const CAPTURES_ARE_READ_ONLY: &str = "captured values are read-only, and `Arc::clone`, `Mutex::lock` and `RefCell::borrow` write to \
     theirs; return output, or pass it with `Domain::call_mut`";

/// What lies at the address of a bad access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
    /// Nothing: the pointer was null, or nearly.
    Null,
    /// Nothing.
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
    /// A [`DataDomain`](crate::DataDomain): its own view of one, or the host's.
    DataDomain,
    /// A [`Secret`](crate::Secret).
    Secret,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Execute,
}

/// `code` is the fault's `si_code`.
pub fn of(shared: &Shared, address: usize, code: c_int) -> Place {
    let range: Range<usize> = os::span(address, 1);
    if address < NEAR_NULL {
        return Place::Null;
    }
    if shared.arena.owns(&range) {
        let memory = shared.memory();
        return match memory.region(address) {
            _ if memory.is_data(address) => Place::DataDomain,
            Some(_) => Place::Domain,
            None => Place::Unmapped,
        };
    }
    if let Some(place) = arenas::place_of(&range) {
        return place;
    }
    if code == SEGV_MAPERR {
        return Place::Unmapped;
    }
    // A thread's stack mapping holds its thread-locals too, so those come first.
    let in_object: Option<Place> = objects::visit(|object| match address {
        _ if object.thread_locals.contains(&address) => ControlFlow::Break(Place::HostThreadLocals),
        _ if object.range().contains(&address) => ControlFlow::Break(Place::HostGlobals),
        _ => ControlFlow::Continue(()),
    });
    in_object.unwrap_or_else(|| {
        if os::own_stack().contains(&address) { Place::HostStack } else { Place::HostHeap }
    })
}

impl Place {
    pub(crate) fn is_in_host(self) -> bool {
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
        let verb: &str = match access {
            Access::Read => "read from",
            Access::Write => "wrote to",
            Access::Execute => "jumped to",
        };
        let (what, detail): (&str, &str) = match self {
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
