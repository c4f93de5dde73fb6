//! Inside a domain: calls a closure of the caller's.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;

use sdrad_abi::hypercall::{self, SYS_SDRAD_CALLBACK};
use sdrad_abi::instance::bounds;
use sdrad_abi::protocol::{Errand, INLINE, Lasting, Request, direct, status};
use sdrad_abi::transfer::{Invalid, Reader, Transfer, Writer};
use sdrad_base::os;
use sdrad_sys::sdrad_instance_yield;

use crate::call::{IS_CALLER, post, read};
use crate::mailbox::{mailbox, reject, set_encoding};
use crate::output;

/// Room for an errand's argument, and for its result, before either needs the heap.
const SHORT: usize = 256;

/// Runs the callback `id` on a copy of `argument`, and gives the wire of its result to `decode`.
///
/// # Panics
/// Outside a call.
#[inline]
pub fn call_host<A: Transfer, R>(
    id: usize,
    argument: &A,
    decode: impl FnOnce(&mut Reader<'_>) -> Result<R, Invalid>,
) -> R {
    if !sdrad_abi::in_domain() {
        return direct::call_host(id, argument, decode);
    }
    if !IS_CALLER.get() || id & Lasting::MARK != 0 {
        std::hint::cold_path();
        return send_errand(id, argument, decode);
    }
    output::flush_stdout();
    // A result's destructor may call back while the result waits in the mailbox.
    // SAFETY: the mailbox is always mapped.
    let occupied = unsafe { (*mailbox()).encoding } != 0;
    post(argument, if occupied { 0 } else { INLINE }, |writer| {
        set_encoding(occupied);
        // SAFETY: the mailbox is always mapped, and the host answers with the address of a `Request`.
        unsafe {
            (*mailbox()).callback = id;
            let reply = sdrad_instance_yield(writer.length() << status::BITS | status::CALLBACK);
            read(&*ptr::with_exposed_provenance(reply), decode)
        }
    })
}

/// The way through the monitor, which any thread can take.
#[inline(never)]
fn send_errand<A: Transfer, R>(
    id: usize,
    argument: &A,
    decode: impl FnOnce(&mut Reader<'_>) -> Result<R, Invalid>,
) -> R {
    if IS_CALLER.get() {
        output::flush_stdout();
    }
    let mut room = MaybeUninit::<[u8; SHORT]>::uninit();
    // SAFETY: `room` outlives the writer.
    let mut writer = unsafe { Writer::new(room.as_mut_ptr().cast(), SHORT, bounds()) };
    argument.encode(&mut writer).unwrap_or_else(reject);
    let errand: Errand = [id, writer.wire().start, writer.length()];
    let (mut short, mut long) = ([0; SHORT], Vec::new());
    let length = exchange(os::address_of(&errand), &mut short);
    if length > SHORT {
        long.resize(length, 0);
        exchange(0, &mut long);
    }
    let wire = short.get(..length).unwrap_or(&long);
    // SAFETY: the caller has written the wire as the callback's result, and it outlives the request.
    unsafe { read(&Request::whole(os::address_of(wire), wire.len()), decode) }
}

fn exchange(errand: usize, result: &mut [u8]) -> usize {
    let arguments = [errand, os::address_of_mut(result), result.len()];
    // SAFETY: the monitor writes only `result`.
    unsafe { hypercall::make(SYS_SDRAD_CALLBACK, arguments) }
        .unwrap_or_else(|_| reject(Invalid("a callback cannot be called at this point")))
}
