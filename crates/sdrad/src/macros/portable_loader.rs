//! Host: asks the system's loader for a library or a symbol, on a target with no back end.

#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use libloading::Library;

/// Only glibc knows versions, so one after an `@` is left out.
pub fn find(file: &str, name: &str) -> Result<NonNull<c_void>, String> {
    let missing = |reason: String| format!("`{file}` has no symbol `{name}`: {reason}");
    let (library, plain) = (open(file)?, name.split('@').next().unwrap_or(name));
    // SAFETY: every symbol is an address.
    let address =
        unsafe { library.get::<*mut c_void>(plain) }.map_err(|it| missing(reason(&it)))?;
    NonNull::new(*address).ok_or_else(|| missing("its address is null".into()))
}

/// The library stays for good.
pub fn open(file: &str) -> Result<ManuallyDrop<Library>, String> {
    // SAFETY: whoever chose to have no protection vouches for its constructors.
    let library = unsafe { Library::new(file) };
    library.map(ManuallyDrop::new).map_err(|it| format!("cannot load `{file}`: {}", reason(&it)))
}

fn reason(error: &libloading::Error) -> String {
    error.source().unwrap_or(error).to_string()
}
