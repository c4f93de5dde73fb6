//! Host or domain: checks C's pointers as far as anyone can.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;
use std::slice;

use crate::status::{Failure, misuse};

/// cbindgen:ignore
pub type size = usize;

/// Where a function puts a result.
pub struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    /// # Safety
    /// `place` is null, or may be written for as long as the result lives.
    #[inline(always)]
    pub unsafe fn new(place: *mut T) -> Result<Out<T>, Failure> {
        NonNull::new(place).map(Out).ok_or_else(|| misuse("the place for a result is null"))
    }

    /// Writes a result that C need not want.
    ///
    /// # Safety
    /// As for [`Out::new`].
    #[inline(always)]
    pub unsafe fn offer(place: *mut T, value: T) {
        if let Some(place) = NonNull::new(place) {
            Out(place).set(value);
        }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: the caller of `new` vouches for it.
        unsafe { self.0.write_unaligned(value) }
    }
}

#[inline]
fn start(bytes: *const c_void, length: usize) -> Result<*mut u8, Failure> {
    match length {
        0 => Ok(NonNull::dangling().as_ptr()),
        _ if bytes.is_null() => Err(Failure::Misuse("a buffer is null, and its size is not 0")),
        _ if length >> 47 != 0 => {
            Err(Failure::Misuse("a buffer's size is negative, or larger than all memory"))
        }
        _ => Ok(bytes.cast_mut().cast()),
    }
}

/// # Safety
/// `bytes` is null, or so many may be read during `'a`.
#[inline]
pub unsafe fn source<'a>(bytes: *const c_void, length: usize) -> Result<&'a [u8], Failure> {
    // SAFETY: passed on to the caller.
    Ok(unsafe { slice::from_raw_parts(start(bytes, length)?, length) })
}

/// # Safety
/// `bytes` is null, or nothing else uses so many during `'a`.
#[inline]
pub unsafe fn target<'a>(bytes: *mut c_void, length: usize) -> Result<&'a mut [u8], Failure> {
    // SAFETY: passed on to the caller.
    Ok(unsafe { slice::from_raw_parts_mut(start(bytes, length)?, length) })
}

/// # Safety
/// `text` is null, or a C string during `'a`.
pub unsafe fn text<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: passed on to the caller.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// The start of `bytes`, or null if there are none.
#[inline]
pub fn for_c(bytes: *const [u8]) -> *mut c_void {
    if bytes.is_empty() { std::ptr::null_mut() } else { bytes.cast_mut().cast() }
}
