//! Host or parent domain: the caller's side of a call. It answers the domain's callbacks, and takes
//! its result.

#![allow(unsafe_code)]

pub mod callbacks;
pub mod direct;
mod lasting;
mod mailbox;

use std::mem;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

use sdrad_base::{Error, os};

use crate::transfer::{self, Invalid, Origin, Reader, Transfer, WireBuffer};
pub use lasting::Lasting;
pub use mailbox::{Errand, INLINE, Input, Mailbox, Request, status};

/// A domain in the middle of a call.
///
/// # Safety
/// This thread can read the mailbox of its [`Link`], as far as the last status says.
pub unsafe trait Callee: Origin {
    fn link(&self) -> Link;

    /// Returns from the domain's `sdrad_instance_yield`, and gives the gate's next status.
    fn proceed(&mut self, answer: &Input) -> Result<usize, Error>;

    /// Runs `body` with the rights that the thread had before the call. See [`Link::opens_keys`].
    fn outside(&self, body: &mut dyn FnMut()) {
        body()
    }
}

/// What stays the same for all of a call. It spares each callback several virtual calls.
#[derive(Clone, Copy)]
pub struct Link {
    /// The domain's mailbox, or a copy.
    pub mailbox: *const Mailbox,
    /// Whether the domain cannot read its caller's memory.
    pub copies_input: bool,
    /// Whether the thread has keys open for the call that the user's code must not have.
    pub opens_keys: bool,
    /// Whether the domain may use this thread's callbacks.
    pub has_callbacks: bool,
}

/// Takes the result of the call whose first status this is.
#[inline(always)]
pub fn receive<R: Transfer>(callee: &mut impl Callee, status: usize) -> Result<R, Error> {
    let receive = || match status & status::MASK {
        status::DONE => decode_inline(callee, &callee.link(), status),
        _ => converse(callee, status),
    };
    // A callback may panic, and so may a key's `Ord` or `Hash`. The domain is in the
    // middle of a call then, and must be reset before the panic goes on.
    panic::catch_unwind(AssertUnwindSafe(receive))
        .unwrap_or_else(|payload| Err(Error::host_panic(payload)))
}

#[inline(never)]
fn converse<R: Transfer>(callee: &mut impl Callee, status: usize) -> Result<R, Error> {
    let link = &callee.link();
    let status = answer_callbacks(callee, link, status)?;
    match status & status::MASK {
        status::DONE => return decode_inline(callee, link, status),
        status::HELD => {}
        _ => return Err(Invalid("it left the gate with no result").into()),
    }
    let value = yielded(callee, link, status)?;
    // Now the domain may drop its own copy.
    let status = callee.proceed(&Input::default())?;
    let status = answer_callbacks(callee, link, status)?;
    decode_inline(callee, link, status).map(|()| value)
}

#[inline]
fn answer_callbacks(
    callee: &mut impl Callee,
    link: &Link,
    mut status: usize,
) -> Result<usize, Error> {
    let buffer = &mut WireBuffer::uninit();
    loop {
        status = match status & status::MASK {
            status::CALLBACK => {
                // SAFETY: the callee vouches for the mailbox.
                let id = unsafe { (&raw const (*link.mailbox).callback).read_volatile() };
                answer_one(callee, link, id, status, buffer)?
            }
            status::ERRAND => run_errand(callee, link, status, buffer)?,
            _ => return Ok(status),
        };
    }
}

/// Returns the gate's next status.
#[inline(always)]
fn answer_one(
    callee: &mut impl Callee,
    link: &Link,
    id: usize,
    status: usize,
    buffer: &mut WireBuffer,
) -> Result<usize, Error> {
    match callbacks::answer(callee, link, id, status, buffer)? {
        Answered::InBuffer(length) => reply(callee, os::span(os::address_of(buffer), length)),
        Answered::Resumed(status) => Ok(status),
    }
}

/// Answers for another thread. That reads the result later, so the wire must hold all of it.
#[cold]
#[inline(never)]
fn run_errand(
    callee: &mut impl Callee,
    link: &Link,
    status: usize,
    buffer: &mut WireBuffer,
) -> Result<usize, Error> {
    let [id, ..] = errand_at(callee, status >> status::BITS)?;
    answer_one(callee, &Link { copies_input: true, ..*link }, id, status, buffer)
}

fn errand_at(origin: &dyn Origin, address: usize) -> Result<Errand, Invalid> {
    Ok(origin.copy_out::<Errand>(address, 1)?[0])
}

enum Answered {
    /// The whole reply is so many bytes of the buffer. The CPU mispredicts each return that follows
    /// the gate, so the loop resumes the domain itself where it can.
    InBuffer(usize),
    /// The domain has read a reply that had to stay alive, and has stopped with this status.
    Resumed(usize),
}

#[inline(always)]
fn reply(callee: &mut (impl Callee + ?Sized), wire: Range<usize>) -> Result<usize, Error> {
    let request = Request::in_place(&wire);
    callee.proceed(&Input::of(&request).with_wire(&wire))
}

/// Runs a callback on the argument that `status` describes.
#[inline(always)]
fn respond<A: Transfer, R: Transfer>(
    callee: &mut dyn Callee,
    link: &Link,
    status: usize,
    buffer: &mut WireBuffer,
    closure: impl FnOnce(A) -> R,
) -> Result<Answered, Error> {
    let argument = yielded(callee, link, status)?;
    let result = outside(callee, link, || closure(argument));
    let answered = transfer::with_writer_in(buffer, !link.copies_input, |writer| {
        result.encode(writer).map_err(Error::invalid_input)?;
        match writer.borrows() || mem::needs_drop::<R>() {
            true => reply(callee, writer.wire()).map(Answered::Resumed),
            false => Ok(Answered::InBuffer(writer.length())),
        }
    });
    if mem::needs_drop::<R>() {
        outside(callee, link, || drop(result));
    }
    answered
}

#[inline(always)]
fn outside<T>(callee: &dyn Callee, link: &Link, body: impl FnOnce() -> T) -> T {
    if !link.opens_keys {
        return body();
    }
    let (mut body, mut result) = (Some(body), None);
    callee.outside(&mut || result = body.take().map(|body| body()));
    result.expect("a callee runs the body")
}

#[inline(always)]
fn decode_inline<R: Transfer>(origin: &dyn Origin, link: &Link, status: usize) -> Result<R, Error> {
    // SAFETY: the callee vouches for the mailbox.
    let reader = unsafe {
        let wire = (&raw const (*link.mailbox).inline).cast();
        Reader::new(wire, (status >> status::BITS).min(INLINE), Some(origin))
    };
    Ok(reader.read_all(R::decode)?)
}

/// Takes the value with which the domain has yielded.
#[inline(always)]
fn yielded<A: Transfer>(origin: &dyn Origin, link: &Link, status: usize) -> Result<A, Error> {
    if status & status::MASK == status::ERRAND {
        return argument_of_errand(origin, status);
    }
    // SAFETY: the callee vouches for the mailbox.
    let address = unsafe { (&raw const (*link.mailbox).wire).read_volatile() };
    if address == 0 {
        return decode_inline(origin, link, status);
    }
    decode_at(origin, address, status >> status::BITS)
}

#[cold]
#[inline(never)]
fn argument_of_errand<A: Transfer>(origin: &dyn Origin, status: usize) -> Result<A, Error> {
    let [_, address, length] = errand_at(origin, status >> status::BITS)?;
    decode_at(origin, address, length)
}

#[inline(never)]
fn decode_at<A: Transfer>(origin: &dyn Origin, address: usize, length: usize) -> Result<A, Error> {
    let wire = origin.copy_out::<u8>(address, length)?;
    // SAFETY: `wire` outlives the reader.
    Ok(unsafe { Reader::new(wire.as_ptr(), wire.len(), Some(origin)) }.read_all(A::decode)?)
}
