//! Host or domain: functions of the caller's that a domain may call.

use std::ffi::c_void;
use std::ptr;
use std::sync::{PoisonError, RwLock};

use sdrad::{Callback, Error, ErrorKind};

use crate::domain::{hold, sdrad_domain, sdrad_host_function};
use crate::handles::new_number;
use crate::pointers::{self, Out, size};
use crate::status::{Failure, run, sdrad_status};

/// A ticket for `sdrad_call_host`. It points at nothing, so it can be a function's whole argument.
pub struct sdrad_callback(());

/// It takes a ticket and data, and gives the function's result and the data, or `None` for an unknown ticket.
type Exchange = Callback<(usize, Vec<u8>), Option<(isize, Vec<u8>)>>;

/// The way to the caller, for one call.
#[derive(Clone, Copy)]
pub struct Line(usize);

/// In a domain: the line, or 0. The call does not end while a thread is using it.
/// cbindgen:ignore
static CURRENT: RwLock<usize> = RwLock::new(0);

impl Line {
    /// cbindgen:ignore
    pub const NONE: Line = Line(0);

    /// In the domain: lets `body` and the domain's threads use the line.
    #[inline(always)]
    pub fn during(self, body: impl FnOnce() -> isize) -> isize {
        if self.0 == 0 {
            return body();
        }
        let set = |line: usize| *CURRENT.write().unwrap_or_else(PoisonError::into_inner) = line;
        set(self.0);
        let result = body();
        set(0);
        result
    }
}

pub fn with_line<T>(
    callbacks: &[(usize, sdrad_host_function, usize)],
    call: impl FnOnce(Line) -> T,
) -> T {
    if callbacks.is_empty() {
        return call(Line::NONE);
    }
    let answer = |(ticket, mut data): (usize, Vec<u8>)| {
        let (_, function, context) = callbacks.iter().find(|it| it.0 == ticket)?;
        let context = ptr::with_exposed_provenance_mut(*context);
        // SAFETY: C vouches for the function and its context.
        let result = unsafe { (*function)?(context, pointers::for_c(&raw mut *data), data.len()) };
        Some((result, data))
    };
    sdrad::with_callback(answer, |exchange: Exchange| call(Line(exchange.user_data().addr())))
}

/// Lets `domain` call `function`, in all its calls from now on. The ticket outlasts resets.
///
/// The function runs on the thread that called the domain, whichever of the domain's threads asks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_callback_new(
    domain: *mut sdrad_domain,
    function: sdrad_host_function,
    context: *mut c_void,
    callback: *mut *mut sdrad_callback,
) -> sdrad_status {
    run(|| {
        function.ok_or(Failure::Misuse("the function is null"))?;
        // SAFETY: C vouches for the pointer.
        let (out, ticket) = (unsafe { Out::new(callback) }?, new_number());
        let entry = &mut *hold(domain)?;
        entry.plain = 0..0;
        entry.callbacks.push((ticket, function, context.expose_provenance()));
        out.set(ptr::without_provenance_mut(ticket));
        Ok(())
    })
}

/// Takes a callback away. Closing the domain takes all.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_callback_free(
    domain: *mut sdrad_domain,
    callback: *mut sdrad_callback,
) -> sdrad_status {
    run(|| {
        let callbacks = &mut hold(domain)?.callbacks;
        let index = callbacks.iter().position(|it| it.0 == callback.addr());
        callbacks.swap_remove(index.ok_or(Failure::Misuse("the domain has no such callback"))?);
        Ok(())
    })
}

/// Inside a domain, during a call: runs the callback on a copy of `data`, and writes the copy back.
/// `result` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_call_host(
    callback: *mut sdrad_callback,
    data: *mut c_void,
    size: size,
    result: *mut isize,
) -> sdrad_status {
    run(|| {
        if !sdrad::in_domain() {
            return Err(Failure::Misuse("`sdrad_call_host` is for use inside a domain"));
        }
        // SAFETY: C vouches for the pointer.
        let sent = unsafe { pointers::source(data, size) }?.to_vec();
        let current = CURRENT.read().unwrap_or_else(PoisonError::into_inner);
        let line = Some(*current).filter(|it| *it != 0).map(ptr::without_provenance_mut);
        let answer =
            line.and_then(|it| Exchange::from_user_data(it).call((callback.addr(), sent.clone())));
        let (value, changed) = answer.ok_or_else(|| {
            Error::new(
                ErrorKind::Stale,
                "the callback is not this domain's, or no call is in progress",
            )
        })?;
        // Data that stays as it was may be constant.
        if changed != sent {
            // SAFETY: as above.
            unsafe { pointers::target(data, size) }?.copy_from_slice(&changed);
        }
        // SAFETY: as above, and it may be null.
        unsafe { Out::offer(result, value) };
        Ok(())
    })
}
