//! Inside a domain: its use of a data domain. The host only carries a grant there.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use sdrad_abi::hypercall::DataRequest;
use sdrad_abi::mode::Access;
use sdrad_abi::{data, in_domain};
use sdrad_base::os::{self, Errno};
use sdrad_base::{Error, ErrorKind};

use super::DataLock;
use crate::domain::Domain;

/// One domain's way into a [`DataDomain`](crate::DataDomain). It is a plain value, which a
/// closure takes along.
///
/// Its methods are for use inside that domain, and give [`Unsupported`](ErrorKind::Unsupported)
/// in the host. What the grant does not allow at that moment ends the call with an
/// [`AccessViolation`](ErrorKind::AccessViolation). They copy, and give no reference, since
/// another party may be writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grant {
    pub(crate) id: u64,
    address: usize,
    size: usize,
}

impl Grant {
    pub(crate) fn new(id: u64, range: &Range<usize>) -> Grant {
        Grant { id, address: range.start, size: range.len() }
    }

    /// The size of the data domain in bytes.
    pub fn size(self) -> usize {
        self.size
    }

    /// The address of the data domain inside this grant's domain, aligned to a page, to pass to C.
    /// The host may ask for it too.
    pub fn as_mut_ptr(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }

    /// Fills `bytes` from `offset` on.
    ///
    /// # Errors
    /// [`InvalidValue`](ErrorKind::InvalidValue) if they are not all within the data domain.
    pub fn read(self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        // SAFETY: `bytes` is ours to write. A source that is closed to this domain ends the call.
        unsafe {
            os::copy(os::address_of_mut(bytes), self.locate(offset, bytes.len())?, bytes.len())
        };
        crate::native::catch_up();
        Ok(())
    }

    /// Copies `bytes` to `offset`.
    ///
    /// # Errors
    /// As for [`Grant::read`].
    pub fn write(self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        // SAFETY: the target is a data domain, to which no reference exists in a domain, or else
        // is closed to this one. A fault ends the call.
        unsafe { os::copy(self.locate(offset, bytes.len())?, os::address_of(bytes), bytes.len()) };
        Ok(())
    }

    /// As [`DataDomain::alloc`](crate::DataDomain::alloc). A block outlasts a crash of this domain.
    ///
    /// # Errors
    /// [`OutOfMemory`](ErrorKind::OutOfMemory) if no gap is that large.
    pub fn alloc(self, size: usize) -> Result<usize, Error> {
        self.ask(DataRequest::Alloc, size)?.map_err(|_| data::full(size))
    }

    /// As [`DataDomain::free`](crate::DataDomain::free).
    ///
    /// # Errors
    /// [`InvalidValue`](ErrorKind::InvalidValue) if no block starts there.
    pub fn free(self, offset: usize) -> Result<(), Error> {
        self.ask(DataRequest::Free, offset)?.map(drop).map_err(|_| data::no_block(offset))
    }

    /// Waits for the lock that `offset` names, and takes it.
    ///
    /// Each offset names one lock, which takes no room and guards whatever the parties agree on.
    /// A crash, reset, drop or revoke of the holder releases it. If the holder could write, the
    /// data domain is suspect by then, so ask [`Grant::is_suspect`] after taking the lock.
    ///
    /// C code can use a `pthread_mutex_t` that is robust and process-shared. The next to take it
    /// after its holder's crash gets `EOWNERDEAD`. A revoke does not release it.
    ///
    /// # Errors
    /// As for [`DataDomain::lock`](crate::DataDomain::lock).
    pub fn lock(self, offset: usize) -> Result<DataLock<'static>, Error> {
        self.take_lock(DataRequest::Lock, offset)
    }

    /// As [`Grant::lock`], but it does not wait.
    ///
    /// # Errors
    /// As for [`DataDomain::try_lock`](crate::DataDomain::try_lock).
    pub fn try_lock(self, offset: usize) -> Result<DataLock<'static>, Error> {
        self.take_lock(DataRequest::TryLock, offset)
    }

    fn take_lock(self, request: DataRequest, offset: usize) -> Result<DataLock<'static>, Error> {
        self.locate(offset, 1)?;
        loop {
            match self.ask(request, offset)? {
                Ok(_) => return Ok(DataLock::in_domain(self, offset)),
                Err(Errno(libc::EINTR | libc::EAGAIN)) => {}
                Err(Errno(libc::ENOLCK)) => return Err(data::too_many()),
                Err(Errno(libc::EBUSY)) => return Err(data::taken(offset)),
                Err(_) => return Err(data::held_already(offset)),
            }
        }
    }

    /// As [`DataDomain::is_suspect`](crate::DataDomain::is_suspect).
    ///
    /// # Errors
    /// Only in the host.
    pub fn is_suspect(self) -> Result<bool, Error> {
        Ok(self.ask(DataRequest::IsSuspect, 0)? != Ok(0))
    }

    /// Gives a child of this domain access, in place of any that it had. The child never has more
    /// than this grant allows at the moment, so a revoke reaches it too.
    ///
    /// A child that can read this domain's memory can read this domain's view in any case.
    ///
    /// # Errors
    /// As for [`DataDomain::grant`](crate::DataDomain::grant).
    pub fn pass_on(self, child: &mut Domain, access: Access) -> Result<Grant, Error> {
        let (id, address) = child.core().engine.pass_on(self.id, access).ok_or_else(in_host)??;
        Ok(Grant { id, address, ..self })
    }

    fn locate(self, offset: usize, length: usize) -> Result<usize, Error> {
        check_place()?;
        data::check_bounds(offset, length, self.size).map(|()| self.address + offset)
    }

    pub(super) fn ask(
        self,
        request: DataRequest,
        value: usize,
    ) -> Result<Result<usize, Errno>, Error> {
        check_place()?;
        Ok(request.ask(self.id, value))
    }
}

/// The number by which the monitor knows `grant`.
#[cfg(has_back_end)]
pub fn grant_id(grant: Grant) -> u64 {
    grant.id
}

/// The grant that C has held.
///
/// # Safety
/// The parts are those of a grant, or its `read` and `write` are never used.
#[cfg(has_back_end)]
pub unsafe fn grant_from_parts(id: u64, address: usize, size: usize) -> Grant {
    Grant { id, address, size }
}

fn check_place() -> Result<(), Error> {
    in_domain().then_some(()).ok_or_else(in_host)
}

fn in_host() -> Error {
    Error::new(ErrorKind::Unsupported, "a grant is for use inside its domain")
        .help("in the host, use the `DataDomain` itself")
}
