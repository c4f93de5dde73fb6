//! Host or parent domain: memory that lasts in a domain.

use std::ffi::{c_char, c_void};
use std::ptr;

use sdrad::{Error, ErrorKind};

use crate::domain::{hold, sdrad_domain};
use crate::pointers::{self, Out, size};
use crate::status::{run, sdrad_status};

/// Allocates zeros on the domain's heap. They last until they are freed or the domain is reset, and then the
/// address dangles, as after `free`.
///
/// The address is for the domain's functions, and for `sdrad_read` and `sdrad_write`. Never follow it yourself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_malloc(
    domain: *mut sdrad_domain,
    size: size,
    address: *mut *mut c_void,
) -> sdrad_status {
    run(|| {
        // SAFETY: C vouches for the pointer.
        let out = unsafe { Out::new(address) }?;
        out.set(ptr::null_mut());
        // SAFETY: any size may be asked for.
        let block = hold(domain)?.domain.call(move || unsafe { libc::calloc(size.max(1), 1) })?;
        if block.is_null() {
            Err(Error::new(
                ErrorKind::OutOfMemory,
                format!("the domain cannot allocate {size} bytes"),
            ))?;
        }
        out.set(block);
        Ok(())
    })
}

/// Frees a block of the domain's heap, whether `sdrad_malloc` or the domain has allocated it.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_free(domain: *mut sdrad_domain, address: *mut c_void) -> sdrad_status {
    let address = address.expose_provenance();
    // SAFETY: the domain contains what a wrong address does.
    let free = move || unsafe { libc::free(ptr::with_exposed_provenance_mut(address)) };
    run(|| Ok(hold(domain)?.domain.call(free)?))
}

/// Copies bytes into the domain's memory. It is a call, so a wrong address resets the domain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_write(
    domain: *mut sdrad_domain,
    address: *mut c_void,
    bytes: *const c_void,
    size: size,
) -> sdrad_status {
    let address = address.expose_provenance();
    // SAFETY: the domain contains what a wrong address does.
    let write = move |copy: &[u8]| unsafe {
        libc::memmove(ptr::with_exposed_provenance_mut(address), copy.as_ptr().cast(), copy.len());
    };
    // SAFETY: C vouches for `bytes`.
    run(|| Ok(hold(domain)?.domain.call_with(unsafe { pointers::source(bytes, size) }?, write)?))
}

/// Copies bytes out of the domain's memory. Any other address gives `SDRAD_INVALID_VALUE`, and no reset.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_read(
    domain: *mut sdrad_domain,
    address: *const c_void,
    bytes: *mut c_void,
    size: size,
) -> sdrad_status {
    run(|| {
        // SAFETY: C vouches for `bytes`.
        let target = unsafe { pointers::target(bytes, size) }?;
        target.copy_from_slice(&hold(domain)?.domain.read_slice(address.cast::<u8>(), size)?);
        Ok(())
    })
}

/// As `sdrad_read`, for a string. Release the copy with `free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_read_string(
    domain: *mut sdrad_domain,
    address: *const c_char,
    copy: *mut *mut c_char,
) -> sdrad_status {
    run(|| {
        // SAFETY: C vouches for `copy`.
        let out = unsafe { Out::new(copy) }?;
        out.set(ptr::null_mut());
        // SAFETY: it is a C string.
        let text = unsafe { libc::strdup(hold(domain)?.domain.read_c_str(address)?.as_ptr()) };
        if text.is_null() {
            Err(Error::new(ErrorKind::OutOfMemory, "there is no memory for a copy of the string"))?;
        }
        out.set(text);
        Ok(())
    })
}
