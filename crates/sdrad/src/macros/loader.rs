//! Host or domain: asks glibc's loader for a library or a symbol.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;

/// Leaves errno as it was. The caller may have cleared it for the function that it calls next.
pub fn find(file: &str, name: &str) -> Result<NonNull<c_void>, String> {
    // SAFETY: errno is always mapped.
    let errno = unsafe { *libc::__errno_location() };
    let address = search(open(file)?, name)
        .map_err(|reason| format!("`{file}` has no symbol `{name}`: {reason}"))?;
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
    Ok(address)
}

pub fn open(file: &str) -> Result<NonNull<c_void>, String> {
    // SAFETY: the name is a C string, and the domain contains the constructors.
    let open = |name: CString| checked(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) });
    c_string(file).and_then(open).map_err(|reason| format!("cannot load `{file}`: {reason}"))
}

/// `name` may end in `@` and a version.
fn search(library: NonNull<c_void>, name: &str) -> Result<NonNull<c_void>, String> {
    let (name, version) = name.split_once('@').map_or((name, None), |(a, b)| (a, Some(b)));
    let version = version.map(|it| c_string(it.trim_start_matches('@'))).transpose()?;
    let name = c_string(name)?;
    // SAFETY: `open` has made the handle, and the names are C strings.
    checked(unsafe {
        match &version {
            Some(version) => libc::dlvsym(library.as_ptr(), name.as_ptr(), version.as_ptr()),
            None => libc::dlsym(library.as_ptr(), name.as_ptr()),
        }
    })
}

/// To `dlopen`, an empty name means the program itself.
fn c_string(name: &str) -> Result<CString, String> {
    let name = CString::new(name).ok().filter(|name| !name.is_empty());
    name.ok_or_else(|| "the name is empty, or holds a NUL".into())
}

/// What the loader has just returned, or its reason for returning null.
fn checked(address: *mut c_void) -> Result<NonNull<c_void>, String> {
    NonNull::new(address).ok_or_else(|| {
        // SAFETY: the loader gives null, or a C string that lasts until this thread's next request.
        let reason = unsafe { NonNull::new(libc::dlerror()).map(|it| CStr::from_ptr(it.as_ptr())) };
        reason.map_or("its address is null".into(), |it| it.to_string_lossy().into_owned())
    })
}
