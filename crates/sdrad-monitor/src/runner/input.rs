//! Host: copies a call's input into the inbox of an instance that cannot read its caller's memory.

use std::ops::Range;

use sdrad_abi::protocol::{Input, Request};
use sdrad_base::{Error, ErrorKind, os};
use sdrad_platform::MemoryGuard;

use crate::runner::Runner;
use crate::vm::Refusal;

/// The most that the host holds of a parent's reply to a thread of its child.
const MAX_RELAYED: usize = 16 << 20;

impl Runner {
    fn fill(&self, guard: &MemoryGuard, address: usize, from: &Range<usize>) -> Result<(), Error> {
        self.instance().vm.memory(guard).fill_inbox(address, from).map_err(|refusal| {
            let Refusal::Kernel(errno) = refusal else { return refusal.into() };
            let what = format!("cannot copy {} bytes into the domain: {errno}", from.len());
            Error::new(ErrorKind::ResourceLimit, what).help("pass large input in a data domain")
        })
    }

    /// Returns the argument for the function of a call.
    pub(super) fn admit(&mut self, guard: &MemoryGuard, input: &Input) -> Result<usize, Error> {
        if !self.copies_input {
            return Ok(input.address);
        }

        let (start, wire) = (self.instance().arena().inbox.start, input.wire[0]..input.wire[1]);
        self.fill(guard, start, &wire)?;
        self.reply_at = start + wire.len();
        if input.size == 0 {
            return Ok(input.address);
        }
        // A type's alignment divides its size, and the address of each value.
        let alignment: usize = 1 << (input.size | input.address).trailing_zeros().min(30);
        let address = self.reply_at.next_multiple_of(alignment);
        self.fill(guard, address, &os::span(input.address, input.size))?;
        self.reply_at = address + input.size;
        Ok(address)
    }

    /// A callback's result, for a library's thread to fetch.
    pub(super) fn copy_reply(&self, guard: &MemoryGuard, reply: &Input) -> Result<Vec<u8>, Error> {
        let wire = reply.wire[0]..reply.wire[1];
        // The result would lie in the host's memory, which other domains can read.
        if self.config.lineage.is_some() && !self.instance().discloses() {
            let what = "a thread of a private child called a callback";
            return Err(
                Error::new(ErrorKind::Unsupported, what).help("call it on the calling thread")
            );
        }
        if self.config.lineage.is_some() && wire.len() > MAX_RELAYED {
            let what = "a callback gave more than 16 MiB to a thread of a child domain";
            return Err(Error::new(ErrorKind::ResourceLimit, what).help("return it in parts"));
        }
        let mut bytes = vec![0; wire.len()];
        let is_read = bytes.is_empty() || guard.read_into(wire.start, &mut bytes);
        is_read.then_some(bytes).ok_or_else(|| Error::invalid("a callback's result is unmapped"))
    }

    /// Copies a callback's result into the inbox, and returns the address of its request.
    pub(super) fn admit_reply(&self, guard: &MemoryGuard, reply: &Input) -> Result<usize, Error> {
        let address = self.reply_at.next_multiple_of(align_of::<Request>());
        let (start, wire) = (address + size_of::<Request>(), reply.wire[0]..reply.wire[1]);
        let copy = Request::whole(start, wire.len());
        self.fill(guard, address, &os::span(os::address_of(&copy), size_of::<Request>()))?;
        self.fill(guard, start, &wire).map(|()| address)
    }
}
