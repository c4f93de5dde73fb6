//! Inside a domain: the code around each call.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem;

use sdrad_abi::instance::bounds;
use sdrad_abi::protocol::{INLINE, Request, direct, status};
use sdrad_abi::transfer::{Invalid, Reader, Transfer, Writer};
use sdrad_sys::sdrad_instance_yield;

use crate::mailbox::{mailbox, reject, set_encoding};
use crate::output;

thread_local! {
    pub static IS_CALLER: Cell<bool> = const { Cell::new(false) };
}

/// Tells the host whether an abort came from a panic that could not unwind.
pub extern "C-unwind" fn is_panicking(_: usize) -> usize {
    std::thread::panicking().into()
}

/// Pending signals are delivered at any system call.
pub extern "C-unwind" fn take_signals(_: usize) -> usize {
    std::thread::yield_now();
    status::DONE
}

pub extern "C-unwind" fn flush(_: usize) -> usize {
    output::flush();
    status::DONE
}

/// Runs the user's closure, which stays in the host, and sends its result.
pub extern "C-unwind" fn call<R: Transfer, F: Fn() -> R>(closure: &F) -> usize {
    let status = send(closure());
    output::flush();
    status
}

#[inline(always)]
pub fn entry_for<R: Transfer, F: Fn() -> R>(_: &F) -> *const () {
    call::<R, F> as *const ()
}

/// Sends a copy of values that C left in the instance's memory.
///
/// # Safety
/// The slice is aligned and mapped.
pub unsafe extern "C-unwind" fn send_slice<T: Transfer>(slice: &*const [T]) -> usize {
    // SAFETY: passed on to the caller. Only `encode`
    // looks at the values, and it expects them to be malformed.
    let status = deliver(unsafe { &**slice });
    set_encoding(false);
    status
}

/// Drops an object that `Domain::create` made.
///
/// # Safety
/// `object` comes from `Box::into_raw`, and is not used again.
pub unsafe extern "C-unwind" fn destroy<T>(object: *mut T) -> usize {
    // SAFETY: passed on to the caller. errno is always mapped,
    // and the host may yet ask for that of the last call.
    unsafe {
        let errno = *libc::__errno_location();
        drop(Box::from_raw(object));
        *libc::__errno_location() = errno;
    }
    output::flush();
    status::DONE
}

/// Decodes input from the caller, or ends the call if that is malformed.
///
/// # Safety
/// As for [`Request::decode`].
#[inline]
pub unsafe fn read<T>(
    request: &Request,
    decode: impl FnOnce(&mut Reader<'_>) -> Result<T, Invalid>,
) -> T {
    // SAFETY: passed on to the caller.
    unsafe { request.decode(decode) }.unwrap_or_else(|invalid| match sdrad_abi::in_domain() {
        true => reject(invalid),
        false => direct::fail(invalid.into()),
    })
}

/// Writes a wire, using at most `room` bytes of the mailbox, tells the host where it is, and keeps it
/// during `then`. Only the calling thread does this.
#[inline(always)]
pub(crate) fn post<T: Transfer + ?Sized, R>(
    value: &T,
    room: usize,
    then: impl FnOnce(&Writer) -> R,
) -> R {
    set_encoding(true);
    // SAFETY: the mailbox is always mapped, and holds one wire at a time.
    let mut writer = unsafe { Writer::new((&raw mut (*mailbox()).inline).cast(), room, bounds()) };
    value.encode(&mut writer).unwrap_or_else(reject);
    // SAFETY: as above.
    unsafe { (*mailbox()).wire = writer.spilled().unwrap_or(0) };
    then(&writer)
}

/// Sends the result of a call, and returns once the host has no more need of it.
#[inline]
fn deliver<T: Transfer + ?Sized>(value: &T) -> usize {
    post(value, INLINE, |writer| {
        let status = writer.length() << status::BITS;
        if !writer.borrows() {
            return status;
        }
        // SAFETY: it returns as a C function does.
        unsafe { sdrad_instance_yield(status | status::HELD) };
        status::DONE
    })
}

#[inline]
fn send<R: Transfer>(value: R) -> usize {
    if size_of::<R>() == 0 && R::LEAST_WIRE == 0 && !mem::needs_drop::<R>() {
        return status::DONE;
    }
    // SAFETY: errno is always mapped.
    let errno = mem::needs_drop::<R>().then(|| unsafe { *libc::__errno_location() });
    let status = deliver(&value);
    drop(value);
    set_encoding(false);
    if let Some(errno) = errno {
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = errno };
    }
    status
}
