//! Host or domain: data domains, which are memory that chosen domains share.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use sdrad::{Access, DataDomain, Error, Grant};

use crate::domain::{hold, sdrad_domain};
use crate::handles::{Shared, new_number};
use crate::pointers::{self, Out, size};
use crate::status::{Failure, run, sdrad_status};

/// Memory that the host shares with chosen domains. Resets leave it as it is. Any thread may use it.
///
/// Each party sees it at an address of its own, so store offsets in it, and not pointers.
pub struct sdrad_data(());

/// What a grant allows.
#[repr(C)]
pub enum sdrad_access {
    SDRAD_ACCESS_NONE = 0,
    SDRAD_ACCESS_READ = 1,
    SDRAD_ACCESS_WRITE = 2,
}

/// One domain's way into a data domain. It is a plain value, which may be copied into that domain.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sdrad_grant {
    /// Valid only inside that domain.
    pub address: *mut c_void,
    pub size: size,
    pub id: u64,
}

/// cbindgen:ignore
static ALL: Shared<Arc<DataDomain>> = Shared::new();

impl sdrad_grant {
    fn of(grant: Grant) -> sdrad_grant {
        sdrad_grant {
            address: grant.as_mut_ptr().cast(),
            size: grant.size(),
            id: sdrad::__capi::grant_id(grant),
        }
    }

    fn get(self) -> Grant {
        // SAFETY: nothing here reads or writes through it.
        unsafe { sdrad::__capi::grant_from_parts(self.id, self.address.addr(), self.size) }
    }
}

fn rights(code: c_int) -> Result<Access, Failure> {
    use sdrad_access::*;
    let all = [
        (SDRAD_ACCESS_NONE, Access::None),
        (SDRAD_ACCESS_READ, Access::Read),
        (SDRAD_ACCESS_WRITE, Access::Write),
    ];
    let found = all.into_iter().find_map(|(known, it)| (known as c_int == code).then_some(it));
    found.ok_or(Failure::Misuse("the access is no `sdrad_access`"))
}

/// # Safety
/// `place` is null, or may be written.
unsafe fn produce<T>(place: *mut T, make: impl FnOnce() -> Result<T, Failure>) -> sdrad_status {
    // SAFETY: passed on to the caller.
    run(|| unsafe { Out::new(place) }.and_then(|out| make().map(|value| out.set(value))))
}

fn with<T>(
    data: *mut sdrad_data,
    work: impl FnOnce(&DataDomain) -> Result<T, Error>,
) -> Result<T, Failure> {
    Ok(work(&*ALL.get(data.addr())?)?)
}

/// In the host: makes a data domain of `size` zeros, rounded up to whole pages.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_data_new(size: size, data: *mut *mut sdrad_data) -> sdrad_status {
    let make = || {
        sdrad::__capi::include_host();
        let handle = new_number();
        ALL.add(handle, Arc::new(DataDomain::new(size)?));
        Ok(ptr::without_provenance_mut(handle))
    };
    // SAFETY: C vouches for the pointer.
    unsafe { produce(data, make) }
}

/// Revokes every grant, and frees the memory. Null is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_data_close(data: *mut sdrad_data) -> sdrad_status {
    run(|| if data.is_null() { Ok(()) } else { ALL.remove(data.addr()).map(drop) })
}

/// Its address in the host. A domain that may write can change the bytes at any time, so copy before you check.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_data_address(
    data: *mut sdrad_data,
    address: *mut *mut c_void,
) -> sdrad_status {
    // SAFETY: C vouches for the pointer.
    unsafe { produce(address, || with(data, |it| Ok(it.as_mut_ptr().cast()))) }
}

/// Gives `domain` an `sdrad_access`, in place of any that it had. The grant outlasts resets, but not
/// `SDRAD_KILLED` or a `fork`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_data_grant(
    data: *mut sdrad_data,
    domain: *mut sdrad_domain,
    access: c_int,
    grant: *mut sdrad_grant,
) -> sdrad_status {
    let make = || {
        let (access, mut entry) = (rights(access)?, hold(domain)?);
        with(data, |it| it.grant(&mut entry.domain, access)).map(sdrad_grant::of)
    };
    // SAFETY: C vouches for the pointer.
    unsafe { produce(grant, make) }
}

/// Changes what a grant allows, at once, even during a call on another thread.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_data_set_access(
    data: *mut sdrad_data,
    grant: sdrad_grant,
    access: c_int,
) -> sdrad_status {
    run(|| rights(access).and_then(|access| with(data, |it| it.set_access(grant.get(), access))))
}

/// Sets `size` bytes aside, aligned to 16. No domain can damage the allocator's records.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_data_alloc(
    data: *mut sdrad_data,
    size: size,
    offset: *mut size,
) -> sdrad_status {
    // SAFETY: C vouches for the pointer.
    unsafe { produce(offset, || with(data, |it| it.alloc(size))) }
}

/// Gives back the block at `offset`, whoever allocated it.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_data_free(data: *mut sdrad_data, offset: size) -> sdrad_status {
    run(|| with(data, |it| it.free(offset)))
}

/// Copies bytes out, with a check of the bounds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_data_read(
    data: *mut sdrad_data,
    offset: size,
    bytes: *mut c_void,
    size: size,
) -> sdrad_status {
    run(|| {
        // SAFETY: C vouches for the pointer.
        unsafe { pointers::target(bytes, size) }
            .and_then(|bytes| with(data, |it| it.read(offset, bytes)))
    })
}

/// Copies bytes in, with a check of the bounds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_data_write(
    data: *mut sdrad_data,
    offset: size,
    bytes: *const c_void,
    size: size,
) -> sdrad_status {
    run(|| {
        // SAFETY: C vouches for the pointer.
        unsafe { pointers::source(bytes, size) }
            .and_then(|bytes| with(data, |it| it.write(offset, bytes)))
    })
}

/// Whether its contents may be half written, since a domain has failed while it could write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_data_is_suspect(
    data: *mut sdrad_data,
    suspect: *mut bool,
) -> sdrad_status {
    // SAFETY: C vouches for the pointer.
    unsafe { produce(suspect, || with(data, |it| Ok(it.is_suspect()))) }
}

/// Clears that mark, once the contents have been checked or repaired.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_data_clear_suspect(data: *mut sdrad_data) -> sdrad_status {
    run(|| ALL.get(data.addr()).map(|it| it.clear_suspect()))
}

/// Inside the grant's domain: as `sdrad_data_alloc`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_grant_alloc(
    grant: sdrad_grant,
    size: size,
    offset: *mut size,
) -> sdrad_status {
    // SAFETY: C vouches for the pointer.
    unsafe { produce(offset, || Ok(grant.get().alloc(size)?)) }
}

/// Inside the grant's domain: as `sdrad_data_free`.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_grant_free(grant: sdrad_grant, offset: size) -> sdrad_status {
    run(|| Ok(grant.get().free(offset)?))
}

/// Inside the grant's domain: gives a child access, and never more than `grant` allows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_grant_pass_on(
    grant: sdrad_grant,
    child: *mut sdrad_domain,
    access: c_int,
    childs: *mut sdrad_grant,
) -> sdrad_status {
    let make =
        || Ok(sdrad_grant::of(grant.get().pass_on(&mut hold(child)?.domain, rights(access)?)?));
    // SAFETY: C vouches for the pointer.
    unsafe { produce(childs, make) }
}
