//! Host: the owner's side of a data domain, which is memory that chosen domains share.

#![allow(unsafe_code)]

mod grant;
mod lock;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, ptr, slice};

use sdrad_abi::data;
use sdrad_abi::mode::Access;
use sdrad_base::{Error, os};

use crate::domain::{Domain, only_in_host};
use crate::native::Region;
pub use grant::Grant;
#[cfg(has_back_end)]
pub use grant::{grant_from_parts, grant_id};
pub use lock::DataLock;

/// Memory that its owner, the host, shares with chosen domains.
///
/// ```
/// use sdrad::{Access, DataDomain, Domain};
///
/// let data = DataDomain::new(1 << 20)?;
/// let (mut producer, mut consumer) = (Domain::new(), Domain::new());
/// let out = data.grant(&mut producer, Access::Write)?;
/// let input = data.grant(&mut consumer, Access::Read)?;
///
/// let at = data.alloc(5)?;
/// producer.call(move || out.write(at, b"hello").unwrap())?;
/// assert_eq!(consumer.call(move || unsafe { *input.as_mut_ptr().add(at) })?, b'h');
/// assert!(consumer.call(move || input.write(at, b"j").unwrap()).is_err());
/// assert_eq!(&data.freeze()?[at..][..5], b"hello");
/// # Ok::<(), sdrad::Error>(())
/// ```
///
/// **Each party sees it at an address of its own**, so store offsets in it, and not pointers.
/// Resets leave it as it is. Dropping it revokes every grant. In the child of a `fork` each use
/// gives [`Stale`](crate::ErrorKind::Stale).
pub struct DataDomain(Arc<Region>);

impl DataDomain {
    /// Makes one of `size` zero bytes, rounded up to whole pages. A page takes memory only once
    /// it is used.
    ///
    /// # Errors
    /// [`ResourceLimit`](crate::ErrorKind::ResourceLimit) if the memory cannot be mapped.
    /// [`Unsupported`](crate::ErrorKind::Unsupported) inside a domain.
    pub fn new(size: usize) -> Result<DataDomain, Error> {
        only_in_host(
            "create a data domain",
            "create it in the host, and share it with children by `Grant::pass_on`",
        )?;
        Region::new(os::page_up(size.max(1))).map(|region| DataDomain(Arc::new(region)))
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Gives `domain` access, in place of any that it had. The result is for use inside it.
    ///
    /// The grant lasts across resets, until the domain is dropped or has to start afresh.
    ///
    /// # Errors
    /// If the domain cannot start, and [`ResourceLimit`](crate::ErrorKind::ResourceLimit) if the
    /// mapping fails. A domain's grants and buffers can total about 4 GiB.
    pub fn grant(&self, domain: &mut Domain, access: Access) -> Result<Grant, Error> {
        let core = &mut *domain.core();
        core.get_ready()?;
        let (id, range) = core.engine.grant(&self.0, access)?;
        Ok(Grant::new(id, &range))
    }

    /// Changes what `grant` allows, at once, even during a call on another thread.
    ///
    /// # Errors
    /// [`Stale`](crate::ErrorKind::Stale) if it is another data domain's, or its domain is gone.
    pub fn set_access(&self, grant: Grant, access: Access) -> Result<(), Error> {
        self.0.set_access(grant.id, access)
    }

    /// Sets the access of `grant` to [`Access::None`]. Any use of it is then an
    /// [`AccessViolation`](crate::ErrorKind::AccessViolation), until its domain is granted access again.
    ///
    /// # Errors
    /// As for [`DataDomain::set_access`].
    pub fn revoke(&self, grant: Grant) -> Result<(), Error> {
        self.set_access(grant, Access::None)
    }

    /// Sets `size` bytes aside, aligned to 16, and returns their offset. They hold what was last
    /// written there. The allocator's records are in the host, so no domain can damage them.
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if no gap is that large.
    pub fn alloc(&self, size: usize) -> Result<usize, Error> {
        self.0.alloc(size)?.ok_or_else(|| data::full(size))
    }

    /// Gives back the block at `offset`, whoever allocated it.
    ///
    /// # Errors
    /// [`InvalidValue`](crate::ErrorKind::InvalidValue) if no block starts there.
    pub fn free(&self, offset: usize) -> Result<(), Error> {
        self.0.free(offset)?.then_some(()).ok_or_else(|| data::no_block(offset))
    }

    /// Fills `bytes` from `offset` on. Domains may be writing meanwhile.
    ///
    /// # Errors
    /// [`InvalidValue`](crate::ErrorKind::InvalidValue) if they are not all within it, and
    /// [`Busy`](crate::ErrorKind::Busy) while it is stashed.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        self.0.read(offset, bytes)
    }

    /// Copies `bytes` to `offset`.
    ///
    /// # Errors
    /// As for [`DataDomain::read`], and [`Busy`](crate::ErrorKind::Busy) while it is frozen.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.0.write(offset, bytes)
    }

    /// Its address in the host, aligned to a page, to pass to C. Domains cannot reach it there.
    pub fn as_mut_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0.address())
    }

    /// Shows the host its bytes. Until the view is dropped, domains can only read, and a write
    /// is an [`AccessViolation`](crate::ErrorKind::AccessViolation). It does not wait for a writer, so
    /// take a [lock](DataDomain::lock) first where there may be one.
    ///
    /// # Errors
    /// [`Busy`](crate::ErrorKind::Busy) while it is stashed, and
    /// [`ResourceLimit`](crate::ErrorKind::ResourceLimit) if the kernel cannot change the rights.
    pub fn freeze(&self) -> Result<Frozen<'_>, Error> {
        self.0.open_view(false).map(|()| Frozen(self))
    }

    /// Lets the host read and write its bytes. Until the view is dropped, any use by a domain is
    /// an [`AccessViolation`](crate::ErrorKind::AccessViolation).
    ///
    /// # Errors
    /// As for [`DataDomain::freeze`], and [`Busy`](crate::ErrorKind::Busy) while it is frozen.
    pub fn stash(&self) -> Result<Stashed<'_>, Error> {
        self.0.open_view(true).map(|()| Stashed(Frozen(self)))
    }

    /// Waits for the lock that `offset` names, and takes it. See [`Grant::lock`].
    ///
    /// It also waits for a lock that a domain keeps between calls, even if only this thread could
    /// make the next one. [`DataDomain::try_lock`] never waits.
    ///
    /// # Errors
    /// [`InvalidValue`](crate::ErrorKind::InvalidValue) if `offset` is not within it, and
    /// [`Busy`](crate::ErrorKind::Busy) if this thread holds the lock already.
    /// [`ResourceLimit`](crate::ErrorKind::ResourceLimit) if 4,096 of its locks are held.
    pub fn lock(&self, offset: usize) -> Result<DataLock<'_>, Error> {
        self.0.lock(offset, true).map(|()| DataLock::in_host(&self.0, offset))
    }

    /// As [`DataDomain::lock`], but it does not wait.
    ///
    /// # Errors
    /// As for [`DataDomain::lock`], and [`Busy`](crate::ErrorKind::Busy) whoever holds the lock.
    pub fn try_lock(&self, offset: usize) -> Result<DataLock<'_>, Error> {
        self.0.lock(offset, false).map(|()| DataLock::in_host(&self.0, offset))
    }

    /// Whether its contents may be half written: a domain has failed while it had
    /// [`Access::Write`], or lost a lock that it held with that access.
    pub fn is_suspect(&self) -> bool {
        self.0.is_suspect()
    }

    /// Clears the mark, once the contents have been checked or repaired.
    pub fn clear_suspect(&self) {
        self.0.clear_suspect();
    }
}

impl Drop for DataDomain {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl fmt::Debug for DataDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataDomain").field("size", &self.size()).finish_non_exhaustive()
    }
}

/// The bytes of a [`DataDomain`] that nobody can write, from [`DataDomain::freeze`].
#[derive(Debug)]
pub struct Frozen<'a>(&'a DataDomain);

impl Deref for Frozen<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: while a view is counted, no mapping but the host's is writable, and `write` fails.
        unsafe { slice::from_raw_parts(self.0.as_mut_ptr(), self.0.size()) }
    }
}

impl AsRef<[u8]> for Frozen<'_> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.0.0.close_view();
    }
}

/// The bytes of a [`DataDomain`] that no domain can reach, from [`DataDomain::stash`].
#[derive(Debug)]
pub struct Stashed<'a>(Frozen<'a>);

impl Deref for Stashed<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Stashed<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        let data = self.0.0;
        // SAFETY: as for `Frozen`, and while it is stashed no other view is made, and `read` fails.
        unsafe { slice::from_raw_parts_mut(data.as_mut_ptr(), data.size()) }
    }
}

impl AsRef<[u8]> for Stashed<'_> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Stashed<'_> {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}
