//! Host or domain: builds a value from a wire, which it does not trust.

use std::mem::{self, MaybeUninit};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{Ordering, compiler_fence};

use sdrad_base::os;

use super::stack::{self, Stack, TOO_DEEP};
use super::{BY_ADDRESS, Invalid, MAX_DEPTH, NOT_LENT, Transfer, UNCHECKED_DEPTH};

/// So much may be allocated before the size of the domain is looked up.
const FREE_ALLOWANCE: usize = 64 << 10;
/// Elements that take no room on the wire cost time all the same.
pub const MAX_EMPTY_ELEMENTS: usize = 1 << 20;
/// Comparing or hashing a key takes up to so many times the stack that dropping it does.
const KEY_WEIGHT: usize = 8;
pub const TOO_LARGE: Invalid = Invalid("it is too large for the receiver's memory");
const SHORT: Invalid = Invalid("a length is larger than the data");
const UNREADABLE: Invalid = Invalid("a pointer or length leads out of the domain's memory");

/// The domain that a wire came from.
///
/// # Safety
/// `copy` fills all of its target if it returns `true`, and writes nothing else.
pub unsafe trait Origin {
    /// Whether all of `range` is mapped, and the domain's own.
    fn holds(&self, range: &Range<usize>) -> bool;
    /// No honest value takes more memory than this.
    fn size(&self) -> usize;
    /// Whether it could do anything to the receiver anyway.
    fn is_trusted(&self) -> bool {
        false
    }

    /// Copies what it holds. Returns `false` if that faults.
    ///
    /// # Safety
    /// `to` has room for the bytes.
    unsafe fn copy(&self, from: &Range<usize>, to: usize) -> bool;
}

/// Decodes a whole wire, which `origin` has written. `None` means the monitor.
pub fn from_bytes<T: Transfer>(wire: &[u8], origin: Option<&dyn Origin>) -> Result<T, Invalid> {
    // SAFETY: `wire` outlives the reader, which follows no address in it.
    unsafe { Reader::new(wire.as_ptr(), wire.len(), origin) }.borrowing(false).read_all(T::decode)
}

impl dyn Origin + '_ {
    /// Copies `count` plain values out of the domain's memory.
    pub fn copy_out<T: Transfer>(&self, address: usize, count: usize) -> Result<Vec<T>, Invalid> {
        Reader::copy_out(Some(self), address, count)
    }
}

/// Reads one wire.
pub struct Reader<'a> {
    next: *const u8,
    pub(super) left: usize,
    /// Nothing if the wire is the host's, and so is trusted.
    origin: Option<&'a dyn Origin>,
    pub(super) allocated: usize,
    allowance: usize,
    /// The bytes that have been gone through to build errors.
    pub(super) scanned: usize,
    depth: u32,
    /// Whether long plain runs are given by address.
    borrows: bool,
    stack: Stack,
    /// The stack that a drop may take from this level down, or `None` until it is needed.
    drop_budget: Option<usize>,
    /// Whether the value is part of a key.
    in_key: bool,
    /// Where its serde values are rehearsed.
    #[cfg(feature = "serde")]
    pub(super) stage: Option<Box<dyn std::any::Any>>,
    /// How many of their parts have been decoded without that.
    #[cfg(feature = "serde")]
    pub(super) unrehearsed: usize,
}

impl AsMut<Stack> for Reader<'_> {
    fn as_mut(&mut self) -> &mut Stack {
        &mut self.stack
    }
}

impl<'a> Reader<'a> {
    /// # Safety
    /// `length` bytes at `wire` stay readable. They may change meanwhile. Without `origin`, the
    /// caller of the domain has written them for the type that is read.
    #[inline]
    pub(crate) unsafe fn new(
        wire: *const u8,
        length: usize,
        origin: Option<&'a dyn Origin>,
    ) -> Reader<'a> {
        Reader {
            next: wire,
            left: length,
            origin,
            allocated: 0,
            allowance: FREE_ALLOWANCE,
            scanned: 0,
            depth: 0,
            borrows: true,
            stack: Stack::default(),
            drop_budget: None,
            in_key: false,
            #[cfg(feature = "serde")]
            stage: None,
            #[cfg(feature = "serde")]
            unrehearsed: 0,
        }
    }

    /// A reader with no wire and no limits, which stays on this stack.
    #[cfg(feature = "serde")]
    pub(super) fn unchecked() -> Reader<'a> {
        // SAFETY: there are no bytes.
        Reader { stack: Stack::endless(), ..unsafe { Reader::new(ptr::dangling(), 0, None) } }
    }

    /// Whether long plain runs are given by address, as they are by default.
    #[inline]
    pub(crate) fn borrowing(self, borrows: bool) -> Reader<'a> {
        Reader { borrows, ..self }
    }

    #[inline]
    pub(crate) fn read_all<T>(
        mut self,
        decode: impl FnOnce(&mut Self) -> Result<T, Invalid>,
    ) -> Result<T, Invalid> {
        let value = decode(&mut self)?;
        if self.left == 0 {
            Ok(value)
        } else {
            Err(Invalid("there is more data than the type holds"))
        }
    }

    /// Copies `count` plain values out of the sender's memory.
    fn copy_out<T: Transfer>(
        origin: Option<&dyn Origin>,
        address: usize,
        count: usize,
    ) -> Result<Vec<T>, Invalid> {
        assert!(T::PLAIN);
        let end = count.checked_mul(size_of::<T>()).and_then(|size| address.checked_add(size));
        let range = address..end.ok_or(UNREADABLE)?;
        if !range.is_empty() && origin.is_some_and(|origin| !origin.holds(&range)) {
            return Err(UNREADABLE);
        }
        let mut values: Vec<T> = with_capacity(count)?;
        // SAFETY: the vector has room, any bytes are valid, and a fault only ends the copy.
        unsafe {
            let to = values.as_mut_ptr().expose_provenance();
            if !origin.map_or_else(|| os::copy(to, address, range.len()), |it| it.copy(&range, to))
            {
                return Err(UNREADABLE);
            }
            values.set_len(count);
        }
        Ok(values)
    }

    /// # Safety
    /// `target` has room for `length` bytes.
    #[inline]
    unsafe fn take(&mut self, target: *mut u8, length: usize) -> Result<(), Invalid> {
        self.left = self.left.checked_sub(length).ok_or(SHORT)?;
        // SAFETY: `new` vouches for the bytes that were left.
        unsafe {
            ptr::copy_nonoverlapping(self.next, target, length);
            self.next = self.next.add(length);
        }
        // What is checked must be the copy: the compiler may not read the wire again.
        compiler_fence(Ordering::SeqCst);
        Ok(())
    }

    #[inline]
    pub(super) fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Invalid> {
        let mut bytes: [u8; N] = [0; N];
        // SAFETY: the array has room.
        unsafe { self.take(bytes.as_mut_ptr(), N) }.map(|()| bytes)
    }

    pub(super) fn senders_size(&self) -> usize {
        self.origin.map_or(usize::MAX, Origin::size)
    }

    /// The stack that a drop may take from this level down.
    pub(super) fn drop_budget(&mut self) -> usize {
        *self.drop_budget.get_or_insert_with(|| self.stack.drop_budget())
    }

    /// Accounts for memory that is about to be allocated.
    #[inline]
    pub(crate) fn charge(&mut self, bytes: usize) -> Result<(), Invalid> {
        self.allocated = self.allocated.saturating_add(bytes);
        if self.allocated > self.allowance {
            self.allowance = self.senders_size().saturating_add(FREE_ALLOWANCE);
        }
        if self.allocated > self.allowance {
            Err(Invalid("it is larger than the domain's memory"))
        } else {
            Ok(())
        }
    }

    #[inline]
    pub(super) fn nested<T>(
        &mut self,
        decode: impl FnOnce(&mut Self) -> Result<T, Invalid>,
    ) -> Result<T, Invalid> {
        if self.depth == MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        self.depth += 1;
        let value = decode(self)?;
        self.depth -= 1;
        Ok(value)
    }

    /// Whether the wire is the host's, and so the reader is in a domain.
    pub(crate) fn is_inbound(&self) -> bool {
        self.origin.is_none()
    }

    #[cfg(feature = "serde")]
    pub(super) fn trusts_sender(&self) -> bool {
        self.origin.is_none_or(Origin::is_trusted)
    }

    /// Reads what `Writer::temporary` wrote.
    pub fn temporary<T: Transfer>(&mut self) -> Result<T, Invalid> {
        let borrows = mem::replace(&mut self.borrows, false);
        T::decode(self).inspect(|_| self.borrows = borrows)
    }

    /// Reads a value into a new box.
    pub fn boxed<T: Transfer>(&mut self) -> Result<Box<T>, Invalid> {
        let one: Box<[T; 1]> = self.build::<T>(1)?.try_into().map_err(|_| SHORT)?;
        // SAFETY: an array of one has the layout of its element.
        Ok(unsafe { Box::from_raw(Box::into_raw(one).cast()) })
    }

    /// Reads a value that the receiver will compare or hash.
    pub(super) fn key<T: Transfer>(&mut self) -> Result<T, Invalid> {
        let in_key = mem::replace(&mut self.in_key, true);
        T::decode(self).inspect(|_| self.in_key = in_key)
    }

    /// Reads a level that takes `frames` bytes of stack now, and `dropping` bytes to drop.
    ///
    /// The domain chooses how deep a value goes. An error at any level drops that level's finished
    /// parts, so each level keeps room for the deepest drop that the budget still allows.
    pub(super) fn descend<T>(
        &mut self,
        frames: usize,
        dropping: usize,
        decode: impl FnOnce(&mut Self) -> Result<T, Invalid>,
    ) -> Result<T, Invalid> {
        if self.is_inbound() {
            return stack::with_room(self, frames, decode);
        }
        let budget = self.drop_budget();
        let cost = if self.in_key { dropping * KEY_WEIGHT } else { dropping };
        self.drop_budget = Some(budget.checked_sub(cost).ok_or(Invalid(
            "it is nested too deeply to be dropped on this thread's stack, counted up to 2 MiB, or has a cycle",
        ))?);
        let value = stack::with_room(self, frames.max(budget), decode);
        self.drop_budget = Some(budget);
        value
    }

    /// Decodes `count` values one by one, into a new vector.
    #[inline]
    fn build<T: Transfer>(&mut self, count: usize) -> Result<Vec<T>, Invalid> {
        // Its frame is the large one, so it must come after the check.
        #[inline(never)]
        fn fill<T: Transfer>(
            reader: &mut Reader<'_>,
            values: &mut Vec<T>,
            count: usize,
        ) -> Result<(), Invalid> {
            (0..count).try_for_each(|_| T::decode(reader).map(|value| values.push(value)))
        }

        self.charge(count.saturating_mul(size_of::<T>().max(1)))?;
        let mut values = with_capacity(count)?;
        if size_of::<T>() <= 128 && self.depth <= UNCHECKED_DEPTH {
            fill(self, &mut values, count)?;
        } else {
            let fill = |reader: &mut Self| fill(reader, &mut values, count);
            self.descend(stack::frames_for::<T>(), T::DROP_STACK, fill)?;
        }
        Ok(values)
    }

    /// Reads `count` values, as `Writer::elements` wrote them.
    #[inline]
    pub(super) fn elements<T: Transfer>(&mut self, count: usize) -> Result<Vec<T>, Invalid> {
        let size = count.saturating_mul(size_of::<T>());
        if T::PLAIN && self.borrows && size >= BY_ADDRESS {
            let address = usize::decode(self)?;
            if address != NOT_LENT {
                self.charge(size)?;
                return Reader::copy_out(self.origin, address, count);
            }
        }
        if count.saturating_mul(T::LEAST_WIRE) > self.left {
            return Err(SHORT);
        }
        if !T::PLAIN {
            return self.build(count);
        }
        self.charge(size)?;
        let mut values: Vec<T> = with_capacity(count)?;
        // SAFETY: the vector has room, and any bytes are valid.
        unsafe { self.take(values.as_mut_ptr().cast(), size).map(|()| values.set_len(count))? };
        Ok(values)
    }

    /// Inside a domain, reads a `[u8]` of the caller's into the start of `target`. Returns its length.
    pub fn fill(&mut self, target: &mut [u8]) -> Result<usize, Invalid> {
        assert!(self.is_inbound());
        let target = target.get_mut(..usize::decode(self)?).ok_or(SHORT)?;
        let is_long = self.borrows && target.len() >= BY_ADDRESS;
        // SAFETY: `target` has room, and a fault only ends the copy.
        unsafe {
            match if is_long { usize::decode(self)? } else { NOT_LENT } {
                NOT_LENT => self.take(target.as_mut_ptr(), target.len())?,
                address if os::copy(os::address_of_mut(target), address, target.len()) => {}
                _ => return Err(UNREADABLE),
            }
        }
        Ok(target.len())
    }

    #[inline]
    pub(super) fn array<T: Transfer, const N: usize>(&mut self) -> Result<[T; N], Invalid> {
        if T::PLAIN && size_of::<[T; N]>() < BY_ADDRESS {
            let mut array: MaybeUninit<[T; N]> = MaybeUninit::uninit();
            // SAFETY: the array has room, and any bytes are valid.
            return unsafe {
                self.take(array.as_mut_ptr().cast(), size_of::<[T; N]>())
                    .map(|()| array.assume_init())
            };
        }
        // The vector is only a step on the way, so it is not charged for.
        self.allocated = self.allocated.saturating_sub(size_of::<[T; N]>());
        self.elements(N)?.try_into().map_err(|_| SHORT)
    }
}

fn with_capacity<T>(count: usize) -> Result<Vec<T>, Invalid> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(|_| TOO_LARGE)?;
    Ok(values)
}
