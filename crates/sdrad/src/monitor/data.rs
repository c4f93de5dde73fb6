//! Host: what a domain asks of a data domain's allocator and locks.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::call::{Call, INVALID};
use super::{Reply, Stop};
use crate::error::{Error, ErrorKind};
use crate::shared_data::{Access, Region, Request};

pub const HELP: &str = "its grant does not allow that, has been revoked, or is another domain's; \
                        or the host has frozen or stashed the data domain";

/// The data domain behind one of the caller's grants, if that allows `least`.
pub(super) fn region(call: &Call<'_>, id: u64, least: Access) -> Result<Arc<Region>, Stop> {
    let region: Option<Arc<Region>> = call.shared().grants().get(&id).cloned();
    region.filter(|it| it.state().is_ok_and(|state| state.access(id) >= least)).ok_or_else(|| {
        Error::new(ErrorKind::AccessViolation, "domain used a data domain without the right to")
            .help(HELP)
            .into()
    })
}

pub(super) fn request(call: &mut Call<'_>) -> Reply {
    let (id, value): (u64, usize) = (call.args[1] as u64, call.args[2]);
    match Request::ALL.get(call.args[0]).ok_or(INVALID)? {
        Request::Alloc => region(call, id, Access::Write)?
            .state()?
            .heap
            .alloc(value)
            .ok_or(Stop::Errno(libc::ENOMEM)),
        Request::Free => {
            region(call, id, Access::Write)?.state()?.heap.free(value).then_some(0).ok_or(INVALID)
        }
        Request::IsSuspect => Ok(region(call, id, Access::Read)?.state()?.suspect.into()),
        Request::Lock => lock(call, id, value, true),
        Request::TryLock => lock(call, id, value, false),
        // A revoke has released it already.
        Request::Unlock => region(call, id, Access::None)
            .map(|region| region.unlock(value, Some(id)))
            .or(Ok(()))
            .map(|()| 0),
    }
}

fn lock(call: &mut Call<'_>, id: u64, offset: usize, waits: bool) -> Reply {
    let region: Arc<Region> = region(call, id, Access::Read)?;
    match region.try_lock_for(id, call.task.seat.tid.load(Relaxed), offset) {
        Ok(None) => Ok(0),
        Ok(Some(_)) if !waits => Err(Stop::Errno(libc::EBUSY)),
        // SAFETY: the only pointer is to the region's word. The domain then asks again.
        Ok(Some(turn)) => unsafe { call.wait(libc::SYS_futex, region.wait_arguments(turn)) }
            .and(Err(Stop::Errno(libc::EAGAIN))),
        Err(error) if error.kind() == ErrorKind::ResourceLimit => Err(Stop::Errno(libc::ENOLCK)),
        Err(_) => Err(Stop::Errno(libc::EDEADLK)),
    }
}
