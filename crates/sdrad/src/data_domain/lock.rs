//! Host or domain: a held lock of a data domain.

use std::fmt;
use std::marker::PhantomData;

use sdrad_abi::hypercall::DataRequest;

use super::Grant;
use crate::native::Region;

/// A lock of a data domain, from [`Grant::lock`] or [`DataDomain::lock`](crate::DataDomain::lock).
/// Dropping it releases the lock.
#[must_use]
pub struct DataLock<'a> {
    holder: Holder<'a>,
    offset: usize,
    /// A lock is a thread's.
    thread: PhantomData<*const ()>,
}

enum Holder<'a> {
    Host(&'a Region),
    Domain(Grant),
}

impl<'a> DataLock<'a> {
    pub(super) fn in_host(region: &'a Region, offset: usize) -> DataLock<'a> {
        DataLock { holder: Holder::Host(region), offset, thread: PhantomData }
    }

    pub(super) fn in_domain(grant: Grant, offset: usize) -> DataLock<'a> {
        DataLock { holder: Holder::Domain(grant), offset, thread: PhantomData }
    }
}

impl Drop for DataLock<'_> {
    fn drop(&mut self) {
        match self.holder {
            Holder::Host(region) => region.unlock(self.offset, None),
            Holder::Domain(grant) => drop(grant.ask(DataRequest::Unlock, self.offset)),
        }
    }
}

impl fmt::Debug for DataLock<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataLock").field("offset", &self.offset).finish_non_exhaustive()
    }
}
