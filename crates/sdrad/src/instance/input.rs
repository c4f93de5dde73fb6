//! Host: brings what a call is given within the instance's reach.

use std::ops::Range;

use super::{Instance, Shared};
use crate::error::{Error, ErrorKind};
use crate::inside::Request;
use crate::memory::Refusal;
use crate::os;
use crate::runtime::thread;

/// What the function of a call gets, in the caller's memory.
#[derive(Clone, Copy, Default)]
pub struct Input {
    /// The function's argument.
    pub address: usize,
    /// The size of what it points to, or 0 if the instance needs nothing from there.
    pub size: usize,
    /// The start and end of a wire that the function reads.
    pub wire: [usize; 2],
}

impl Input {
    #[inline(always)]
    pub fn of<T>(value: &T) -> Input {
        Input { address: os::address_of(value), size: size_of::<T>(), wire: [0; 2] }
    }

    #[inline(always)]
    pub fn with_wire(self, wire: &Range<usize>) -> Input {
        Input { wire: [wire.start, wire.end], ..self }
    }

    pub fn word(address: usize) -> Input {
        Input { address, ..Input::default() }
    }
}

fn fill(shared: &Shared, address: usize, from: &Range<usize>) -> Result<(), Error> {
    thread::with_keys_open()?;
    shared.memory().fill_inbox(address, from).map_err(|refusal: Refusal| {
        let Refusal::Kernel(errno) = refusal else { return refusal.into() };
        let what: String = format!("cannot copy {} bytes into the domain: {errno}", from.len());
        Error::new(ErrorKind::ResourceLimit, what).help("pass large input in a data domain")
    })
}

impl Instance {
    /// Returns the argument for the function of a call.
    pub(super) fn admit(&mut self, input: &Input) -> Result<usize, Error> {
        if !self.copies_input {
            return Ok(input.address);
        }
        if self.shared().is_orphaned() {
            return Err(Error::orphaned());
        }
        let (start, wire): (usize, Range<usize>) =
            (self.shared().arena.inbox.start, input.wire[0]..input.wire[1]);
        fill(self.shared(), start, &wire)?;
        self.reply_at = start + wire.len();
        if input.size == 0 {
            return Ok(input.address);
        }
        // A type's alignment divides its size, and the address of each value.
        let alignment: usize = 1 << (input.size | input.address).trailing_zeros().min(30);
        let address: usize = self.reply_at.next_multiple_of(alignment);
        fill(self.shared(), address, &os::span(input.address, input.size))?;
        self.reply_at = address + input.size;
        Ok(address)
    }

    /// Copies a callback's result into the inbox, and returns the address of its request.
    pub(super) fn admit_reply(&self, reply: &Input) -> Result<usize, Error> {
        let address: usize = self.reply_at.next_multiple_of(align_of::<Request>());
        let (start, wire): (usize, Range<usize>) =
            (address + size_of::<Request>(), reply.wire[0]..reply.wire[1]);
        let copy: Request = Request::whole(start, wire.len());
        fill(self.shared(), address, &os::span(os::address_of(&copy), size_of::<Request>()))?;
        fill(self.shared(), start, &wire).map(|()| address)
    }
}
