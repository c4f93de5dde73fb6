//! The caller's side, in the host or in a parent: answers a domain's callbacks, and takes its result.

#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe};

use crate::callback;
use crate::domain::Proxy;
use crate::error::Error;
use crate::inside::{INLINE, Mailbox, Request, status};
use crate::instance::Instance;
use crate::instance::input::Input;
use crate::transfer::{self, Invalid, Origin, Reader, Transfer};

/// A [`Callee`], for code that cannot be generic.
pub enum AnyCallee<'a> {
    Instance(&'a mut Instance),
    Child(&'a mut Proxy),
}

/// A domain in the middle of a call.
pub trait Callee: Sized {
    fn as_any(&mut self) -> AnyCallee<'_>;
    fn origin(&self) -> &dyn Origin;
    /// Its mailbox or a copy, which the caller can read as far as the last status says.
    fn mailbox(&self) -> *const Mailbox;
    fn copies_input(&self) -> bool;
    /// Returns from its `sdrad_instance_yield`, and gives the gate's next status.
    fn proceed(&mut self, answer: &Input) -> Result<usize, Error>;
    /// Runs code of the user's, with the rights that it had before the call.
    fn outside<T>(&self, body: impl FnOnce() -> T) -> T;

    /// Takes the result of the call whose first status this is.
    #[inline(always)]
    fn receive<R: Transfer>(&mut self, status: usize) -> Result<R, Error> {
        let receive = || match status & status::MASK {
            status::DONE => decode_inline(self, status),
            _ => converse(self, status),
        };
        // A callback may panic, and so may a key's `Ord` or `Hash`. The domain is in the
        // middle of a call then, and must be reset before the panic goes on.
        panic::catch_unwind(AssertUnwindSafe(receive))
            .unwrap_or_else(|payload| Err(Error::host_panic(payload)))
    }

    /// Runs a callback on the argument that `status` describes, and returns the next status.
    #[inline]
    fn respond<A: Transfer, R: Transfer>(
        &mut self,
        status: usize,
        closure: impl FnOnce(A) -> R,
    ) -> Result<usize, Error> {
        let argument: A = yielded(self, status)?;
        let result: R = self.outside(|| closure(argument));
        let reply = transfer::with_wire(
            !self.copies_input(),
            |writer| result.encode(writer),
            |wire| {
                let request: Request = Request::in_place(&wire);
                self.proceed(&Input::of(&request).with_wire(&wire))
            },
        );
        if std::mem::needs_drop::<R>() {
            self.outside(|| drop(result));
        }
        reply.map_err(Error::invalid_input)?
    }
}

#[inline(never)]
fn converse<R: Transfer>(callee: &mut impl Callee, status: usize) -> Result<R, Error> {
    let status: usize = answer_callbacks(callee, status)?;
    match status & status::MASK {
        status::DONE => return decode_inline(callee, status),
        status::HELD => {}
        _ => return Err(Invalid("it left the gate with no result").into()),
    }
    let value: R = yielded(callee, status)?;
    // Now the domain may drop its own copy.
    let status: usize = callee.proceed(&Input::default())?;
    answer_callbacks(callee, status)
        .and_then(|status| decode_inline(callee, status))
        .map(|()| value)
}

fn answer_callbacks(callee: &mut impl Callee, mut status: usize) -> Result<usize, Error> {
    while status & status::MASK == status::CALLBACK {
        // SAFETY: the callee vouches for the mailbox.
        let id: usize = unsafe { (&raw const (*callee.mailbox()).callback).read_volatile() };
        status = callback::answer(callee.as_any(), id, status)?;
    }
    Ok(status)
}

#[inline(always)]
fn decode_inline<R: Transfer>(callee: &impl Callee, status: usize) -> Result<R, Error> {
    // SAFETY: the callee vouches for the mailbox.
    let reader: Reader<'_> = unsafe {
        let wire: *const u8 = (&raw const (*callee.mailbox()).inline).cast();
        Reader::new(wire, (status >> status::BITS).min(INLINE), Some(callee.origin()))
    };
    Ok(reader.read_all(R::decode)?)
}

/// Takes the value with which the domain has yielded.
#[inline]
fn yielded<A: Transfer>(callee: &impl Callee, status: usize) -> Result<A, Error> {
    // SAFETY: the callee vouches for the mailbox.
    let address: usize = unsafe { (&raw const (*callee.mailbox()).wire).read_volatile() };
    if address == 0 {
        return decode_inline(callee, status);
    }
    let wire: Vec<u8> = Reader::copy_out(Some(callee.origin()), address, status >> status::BITS)?;
    // SAFETY: `wire` outlives the reader.
    Ok(unsafe { Reader::new(wire.as_ptr(), wire.len(), Some(callee.origin())) }
        .read_all(A::decode)?)
}
