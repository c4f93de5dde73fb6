//! Host or domain: [`Transfer`] for slices, strings and the types that own them.

use std::ffi::CString;
use std::hint::black_box;

use super::reader::{MAX_EMPTY_ELEMENTS, TOO_LARGE};
use super::stack::FRAME;
use super::{Invalid, Reader, Transfer, Writer};
use crate::__transfer_sized;

const LENGTH: usize = size_of::<usize>();

fn check_count<T: Transfer>(count: usize) -> Result<usize, Invalid> {
    match T::LEAST_WIRE == 0 && count > MAX_EMPTY_ELEMENTS {
        true => Err(Invalid("it has more than 2^20 elements that hold nothing")),
        false => Ok(count),
    }
}

#[inline]
fn decode_vec<T: Transfer>(reader: &mut Reader<'_>) -> Result<Vec<T>, Invalid> {
    let count = check_count::<T>(usize::decode(reader)?)?;
    reader.elements(count)
}

/// Set in the word before a length that gives the capacity, where that is kept.
const CAPACITY: usize = 1 << (usize::BITS - 1);

#[inline]
fn encode_growable<T: Transfer>(
    values: &[T],
    capacity: usize,
    writer: &mut Writer,
) -> Result<(), Invalid> {
    check_capacity(values.len(), capacity)?;
    if writer.keeps_capacity && capacity > values.len() && size_of::<T>() > 0 {
        (capacity | CAPACITY).encode(writer)?;
    }
    writer.owned(values)
}

#[inline]
fn decode_growable<T: Transfer>(reader: &mut Reader<'_>) -> Result<Vec<T>, Invalid> {
    let first = usize::decode(reader)?;
    if first & CAPACITY == 0 {
        return reader.elements(check_count::<T>(first)?);
    }
    let mut values = decode_vec::<T>(reader)?;
    let spare = (first & !CAPACITY).saturating_sub(values.len());
    reader.charge(spare.saturating_mul(size_of::<T>()))?;
    values.try_reserve_exact(spare).map_err(|_| TOO_LARGE)?;
    Ok(values)
}

/// What `call_mut` writes back. Its containers keep their capacity.
pub struct WrittenBack<T: ?Sized>(pub Box<T>);

// SAFETY: it crosses as its box does.
#[doc(hidden)]
unsafe impl<T: Transfer + ?Sized> Transfer for WrittenBack<T> {
    const LEAST_WIRE: usize = Box::<T>::LEAST_WIRE;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        writer.keeps_capacity = true;
        self.0.encode(writer)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        Box::decode(reader).map(WrittenBack)
    }
}

#[inline]
pub(super) fn check_capacity(length: usize, capacity: usize) -> Result<(), Invalid> {
    // The compiler assumes that this cannot happen.
    if black_box(length) > capacity {
        Err(Invalid("a length is larger than its allocation"))
    } else {
        Ok(())
    }
}

// SAFETY: each element is decoded by its own type.
unsafe impl<T: Transfer> Transfer for [T] {
    const LEAST_WIRE: usize = LENGTH;

    #[inline]
    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        check_count::<T>(self.len())?.encode(writer)?;
        writer.elements(self)
    }

    #[inline]
    fn decode_boxed(reader: &mut Reader<'_>) -> Result<Box<Self>, Invalid> {
        decode_vec(reader).map(Vec::into_boxed_slice)
    }

    fn can_assign(&self, new: &Self) -> Result<(), Invalid> {
        (new.len() == self.len()).then_some(()).ok_or(Invalid("a slice has changed its length"))
    }

    fn assign(&mut self, mut new: Box<Self>) -> Result<(), Invalid> {
        self.can_assign(&new)?;
        self.swap_with_slice(&mut new);
        Ok(())
    }
}

// SAFETY: the copy is checked to be UTF-8.
unsafe impl Transfer for str {
    const LEAST_WIRE: usize = LENGTH;

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        self.as_bytes().encode(writer)
    }

    fn decode_boxed(reader: &mut Reader<'_>) -> Result<Box<Self>, Invalid> {
        String::decode(reader).map(String::into_boxed_str)
    }

    fn assign(&mut self, new: Box<Self>) -> Result<(), Invalid> {
        // SAFETY: all of the bytes are replaced by those of another `str`, or none.
        unsafe { self.as_bytes_mut() }.assign(new.into_boxed_bytes())
    }
}

// SAFETY: each element is decoded by its own type.
unsafe impl<T: Transfer> Transfer for Vec<T> {
    const LEAST_WIRE: usize = LENGTH;
    const DROP_STACK: usize = 4 * FRAME;
    __transfer_sized!();

    #[inline]
    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        encode_growable(self, self.capacity(), writer)
    }

    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        reader.nested(decode_growable)
    }
}

// SAFETY: the contents are decoded by their own type.
unsafe impl<T: Transfer + ?Sized> Transfer for Box<T> {
    // A byte of its own. For a recursive type, `T`'s constant would depend on this one.
    const LEAST_WIRE: usize = 1;
    const DROP_STACK: usize = 2 * FRAME;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        writer.bytes(&[0]);
        writer.owned::<T>(self)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        reader.bytes::<1>()?;
        reader.nested(T::decode_boxed)
    }
}

// SAFETY: the copy is checked to be UTF-8.
unsafe impl Transfer for String {
    const LEAST_WIRE: usize = LENGTH;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        encode_growable(self.as_bytes(), self.capacity(), writer)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        String::from_utf8(decode_growable(reader)?).map_err(|_| Invalid("a string is not UTF-8"))
    }
}

// SAFETY: the copy is checked to end at its first NUL.
unsafe impl Transfer for CString {
    const LEAST_WIRE: usize = LENGTH;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        writer.owned(self.as_bytes_with_nul())
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        CString::from_vec_with_nul(decode_vec(reader)?)
            .map_err(|_| Invalid("a C string does not end at its first NUL"))
    }
}
