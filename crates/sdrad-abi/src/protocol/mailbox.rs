//! Host or domain: the layouts through which a call's input and result pass.

use std::mem::offset_of;
use std::ops::Range;
use std::ptr;

use sdrad_base::os::{self, SMALLEST_PAGE};

use crate::transfer::{Invalid, Reader};

/// The low bits of what the gate returns. The rest is the length of the wire.
pub mod status {
    pub const BITS: u32 = 2;
    pub const MASK: usize = 0b11;
    /// The call is over, and the wire is in the mailbox.
    pub const DONE: usize = 0;
    /// The wire is at `Mailbox::wire`. The value is dropped when the host continues.
    pub const HELD: usize = 1;
    /// The wire holds the argument for `Mailbox::callback`. The host continues
    /// with the address of a `Request` that holds the result.
    pub const CALLBACK: usize = 2;
    /// Another thread waits for a callback. The rest is the address of its [`Errand`](super::Errand),
    /// and the host continues with a wire that holds all of the result.
    pub const ERRAND: usize = 3;
}

/// A callback that does not go through the mailbox: its number, and the address and length of its
/// argument's wire.
pub type Errand = [usize; 3];

/// The page through which results leave. The domain cannot unmap it.
#[repr(C)]
pub struct Mailbox {
    /// Nonzero while a value is on its way out. A fault then means a forged value.
    pub encoding: usize,
    /// Where a yielded value's wire is, or 0 for `inline`.
    pub wire: usize,
    pub callback: usize,
    /// The address and length of the last panic's text, or of a complaint.
    pub message: [usize; 2],
    /// Nonzero while the domain reads copies of the host's pages, which may be behind the host's own.
    pub reads_copies: usize,
    pub inline: [u8; INLINE],
}

pub const INLINE: usize = SMALLEST_PAGE - 6 * size_of::<usize>();

const _: () = assert!(offset_of!(Mailbox, inline) + INLINE == SMALLEST_PAGE);

/// A wire from the caller. It has no padding, which would carry bytes of the caller's along.
#[derive(Clone, Copy)]
pub struct Request {
    /// 0 for the start of the inbox.
    start: usize,
    length: usize,
    /// Nonzero if it gives long plain runs by address.
    borrows: usize,
}

impl Request {
    #[inline]
    pub fn in_place(wire: &Range<usize>) -> Request {
        Request { start: wire.start, length: wire.len(), borrows: 1 }
    }

    pub fn whole(start: usize, length: usize) -> Request {
        Request { start, length, borrows: 0 }
    }

    pub fn in_inbox(length: usize) -> Request {
        Request::whole(0, length)
    }

    /// Inside a domain, reads the wire.
    ///
    /// # Safety
    /// The domain's caller has made this request for what `decode` reads, and still keeps the wire.
    #[inline]
    pub unsafe fn decode<T>(
        &self,
        decode: impl FnOnce(&mut Reader<'_>) -> Result<T, Invalid>,
    ) -> Result<T, Invalid> {
        // SAFETY: passed on to the caller. The host writes the static before the instance runs.
        let reader = unsafe {
            let start = match self.start {
                #[cfg(has_back_end)]
                0 => sdrad_sys::sdrad_instance.inbox,
                start => start,
            };
            Reader::new(ptr::with_exposed_provenance(start), self.length, None)
        };
        reader.borrowing(self.borrows != 0).read_all(decode)
    }
}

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
