//! Host or domain: puts a value on the wire.

use std::mem::{self, MaybeUninit};
use std::ops::Range;
use std::{ptr, slice};

use sdrad_base::os;

use super::stack::{self, Stack, TOO_DEEP};
use super::{BY_ADDRESS, Invalid, MAX_DEPTH, NOT_LENT, Transfer, UNCHECKED_DEPTH};
use crate::hypercall;

/// Writes one wire.
pub struct Writer {
    start: *mut u8,
    length: usize,
    capacity: usize,
    /// Holds the wire once it has outgrown the buffer that it began in.
    spill: Vec<u8>,
    /// Whether the wire gives addresses within the value.
    lends: bool,
    /// Where the sender's own allocations lie.
    home: Range<usize>,
    depth: u32,
    /// Whether the value outlives the wire, so that the wire may give its addresses.
    may_lend: bool,
    /// Whether a `Vec` or `String` keeps its spare capacity, which C may be about to fill.
    pub keeps_capacity: bool,
    /// Whether a write-back will replace the value, so that what does not cross would be lost.
    pub is_replaced: bool,
    /// A longer wire than this comes from a value whose parts share memory.
    longest: usize,
    stack: Stack,
}

impl AsMut<Stack> for Writer {
    fn as_mut(&mut self) -> &mut Stack {
        &mut self.stack
    }
}

/// A wire may grow this long before the size of the domain is looked up.
const UNQUESTIONED: usize = 1 << 20;

/// Writes a wire in the caller, and passes its place to `send`. Without `may_lend` it holds all
/// of the value.
#[inline]
pub fn with_wire<T>(
    may_lend: bool,
    encode: impl FnOnce(&mut Writer) -> Result<(), Invalid>,
    send: impl FnOnce(Range<usize>) -> T,
) -> Result<T, Invalid> {
    with_writer(may_lend, |writer| encode(writer).map(|()| send(writer.wire())))
}

/// The whole wire of `value`, for [`from_bytes`](super::from_bytes).
pub fn to_bytes(value: &impl Transfer) -> Result<Vec<u8>, Invalid> {
    with_writer(false, |writer| {
        value.encode(writer)?;
        // SAFETY: the first `length` bytes are written.
        Ok(unsafe { slice::from_raw_parts(writer.start, writer.length) }.to_vec())
    })
}

/// As [`with_wire`], for a value that may lie in a secret.
#[inline]
pub fn with_wiped_wire<T>(
    may_lend: bool,
    encode: impl FnOnce(&mut Writer) -> Result<(), Invalid>,
    send: impl FnOnce(Range<usize>) -> T,
) -> Result<T, Invalid> {
    with_writer(may_lend, |writer| {
        let writer = Wiped(writer);
        encode(writer.0).map(|()| send(writer.0.wire()))
    })
}

/// Room for a short wire.
pub(crate) type WireBuffer = MaybeUninit<[u8; 512]>;

#[inline(always)]
fn with_writer<T>(may_lend: bool, body: impl FnOnce(&mut Writer) -> T) -> T {
    with_writer_in(&mut WireBuffer::uninit(), may_lend, body)
}

/// The wire stays in `buffer` afterwards, unless the writer [borrows](Writer::borrows).
#[inline(always)]
pub(crate) fn with_writer_in<T>(
    buffer: &mut WireBuffer,
    may_lend: bool,
    body: impl FnOnce(&mut Writer) -> T,
) -> T {
    // SAFETY: `buffer` outlives the writer.
    let mut writer =
        unsafe { Writer::new(buffer.as_mut_ptr().cast(), size_of::<WireBuffer>(), 0..usize::MAX) };
    writer.may_lend = may_lend;
    body(&mut writer)
}

/// Wipes its wire even if a callback panics.
struct Wiped<'a>(&'a mut Writer);

impl Drop for Wiped<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.wipe();
    }
}

impl Writer {
    /// # Safety
    /// `buffer` has room for `capacity` bytes, and is the writer's for as long as it lives.
    #[inline]
    pub unsafe fn new(buffer: *mut u8, capacity: usize, home: Range<usize>) -> Writer {
        Writer {
            start: buffer,
            length: 0,
            capacity,
            spill: Vec::new(),
            lends: false,
            home,
            depth: 0,
            may_lend: true,
            keeps_capacity: false,
            is_replaced: false,
            longest: UNQUESTIONED,
            stack: Stack::default(),
        }
    }

    #[inline]
    pub fn wire(&self) -> Range<usize> {
        os::span(self.start.expose_provenance(), self.length)
    }

    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }

    /// Whether the wire goes from a caller into a domain.
    pub(crate) fn is_inbound(&self) -> bool {
        self.home.start == 0
    }

    /// Where the wire is, if it has outgrown the buffer that it began in.
    #[inline]
    pub fn spilled(&self) -> Option<usize> {
        (self.spill.capacity() != 0).then(|| self.start.expose_provenance())
    }

    /// Whether the writer and the value must live until the wire has been read.
    #[inline]
    pub fn borrows(&self) -> bool {
        self.lends || self.spill.capacity() != 0
    }

    #[inline]
    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        if bytes.len() > self.capacity - self.length {
            self.grow(bytes.len());
        }
        // SAFETY: there is room, as `new` requires and `grow` ensures.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.start.add(self.length), bytes.len())
        };
        self.length += bytes.len();
    }

    /// Replaces bytes that were written at `offset`.
    #[cfg(feature = "serde")]
    pub(super) fn patch(&mut self, offset: usize, bytes: &[u8]) {
        // SAFETY: the first `length` bytes are written, and are the writer's.
        let wire = unsafe { slice::from_raw_parts_mut(self.start, self.length) };
        wire[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Leaves no copy of what may have come from a secret.
    #[inline]
    fn wipe(&mut self) {
        if sdrad_base::arch::is_sealed_key_open() {
            // SAFETY: the first `length` bytes are the writer's.
            unsafe { os::wipe(self.start, self.length) };
        }
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        let mut larger = Vec::with_capacity((self.length + more).max(2 * self.capacity));
        // SAFETY: the first `length` bytes are written, and `larger` has room for them.
        unsafe { ptr::copy_nonoverlapping(self.start, larger.as_mut_ptr(), self.length) };
        self.wipe();
        (self.start, self.capacity) = (larger.as_mut_ptr(), larger.capacity());
        self.spill = larger;
    }

    /// Writes the value behind an owning pointer.
    #[inline]
    pub(super) fn owned<T: Transfer + ?Sized>(&mut self, value: &T) -> Result<(), Invalid> {
        let range = os::span(os::address_of(value), size_of_val(value));
        // `home` is only the first of the domain's ranges.
        let is_further = || hypercall::Service::Probe.ask(range.start, range.len()).is_ok();
        if !range.is_empty() && !os::encloses(&self.home, &range) && !is_further() {
            return Err(Invalid("a pointer or length leads out of the domain's memory"));
        }
        if self.depth == MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        if self.length > self.longest {
            // No type takes more than four times its size on the wire.
            self.longest = self.longest.max(
                hypercall::writable_size().saturating_sub(self.spill.capacity()).saturating_mul(4),
            );
            if self.length > self.longest {
                return Err(Invalid("it is larger than the domain's memory"));
            }
        }
        self.depth += 1;
        match self.depth <= UNCHECKED_DEPTH {
            true => value.encode(self)?,
            false => stack::with_room(self, 0, |writer| value.encode(writer))?,
        }
        self.depth -= 1;
        Ok(())
    }

    /// Refuses, with `reason`, to write back a value of which only a part may cross.
    pub fn check_whole(
        &self,
        is_whole: impl FnOnce() -> bool,
        reason: Invalid,
    ) -> Result<(), Invalid> {
        (!self.is_replaced || is_whole()).then_some(()).ok_or(reason)
    }

    /// Writes a value that does not outlive the wire.
    pub fn temporary<T: Transfer + ?Sized>(&mut self, value: &T) -> Result<(), Invalid> {
        let may_lend = mem::replace(&mut self.may_lend, false);
        value.encode(self).map(|()| self.may_lend = may_lend)
    }

    /// Writes `values` without their count. They must outlive the wire.
    #[inline]
    pub(super) fn elements<T: Transfer>(&mut self, values: &[T]) -> Result<(), Invalid> {
        if !T::PLAIN {
            return values.iter().try_for_each(|value| value.encode(self));
        }
        if self.may_lend && size_of_val(values) >= BY_ADDRESS {
            let range = os::span(os::address_of(values), size_of_val(values));
            if can_be_lent(&range) {
                self.lends = true;
                return range.start.encode(self);
            }
            NOT_LENT.encode(self)?;
        }
        // SAFETY: a plain type has no padding.
        self.bytes(unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) });
        Ok(())
    }
}

/// No domain can read a secret, a view of a data domain, or another domain's buffer.
#[inline]
fn can_be_lent(range: &Range<usize>) -> bool {
    cfg_select! {
        has_back_end => { crate::in_domain() || !sdrad_base::reserved::touches(range) }
        _ => { !range.is_empty() }
    }
}
