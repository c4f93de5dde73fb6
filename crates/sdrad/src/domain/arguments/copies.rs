//! Host or domain: the arguments that are copied.

#![allow(unsafe_code)]

use sdrad_abi::transfer::{Invalid, Reader, Transfer, Writer, WrittenBack};
use sdrad_base::Error;

use super::{Arguments, Core, Inside, Lend};

const NO_WIRE: Invalid = Invalid("an argument has not been sent");

impl<'a, T: Transfer + ?Sized> Lend<'a> for &T {
    type Inside = &'a T;
}

impl<T: Transfer + ?Sized> Arguments for &T {
    const COPIES: bool = true;
    type Places = ();
    type Copies = Box<T>;
    type Changes = ();

    #[inline]
    fn locate(&self, _: &mut Core) -> Result<(), Error> {
        Ok(())
    }

    #[inline]
    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        (writer.keeps_capacity, writer.is_replaced) = (false, false);
        T::encode(self, writer)
    }

    #[inline]
    fn decode(reader: Option<&mut Reader<'_>>) -> Result<Box<T>, Invalid> {
        T::decode_boxed(reader.ok_or(NO_WIRE)?)
    }

    #[inline]
    unsafe fn lend<'a>((): (), copy: &'a mut Self::Copies) -> Inside<'a, Self> {
        &**copy
    }

    #[inline]
    fn changes(_: Self::Copies) {}
}

impl<'a, T: Transfer + ?Sized> Lend<'a> for &mut T {
    type Inside = &'a mut T;
}

impl<T: Transfer + ?Sized> Arguments for &mut T {
    const COPIES: bool = true;
    const WRITES_BACK: bool = true;
    type Places = ();
    type Copies = Box<T>;
    type Changes = WrittenBack<T>;

    #[inline]
    fn locate(&self, _: &mut Core) -> Result<(), Error> {
        Ok(())
    }

    #[inline]
    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        (writer.keeps_capacity, writer.is_replaced) = (true, true);
        T::encode(self, writer)
    }

    #[inline]
    fn decode(reader: Option<&mut Reader<'_>>) -> Result<Box<T>, Invalid> {
        T::decode_boxed(reader.ok_or(NO_WIRE)?)
    }

    #[inline]
    unsafe fn lend<'a>((): (), copy: &'a mut Self::Copies) -> Inside<'a, Self> {
        &mut **copy
    }

    #[inline]
    fn changes(copy: Box<T>) -> WrittenBack<T> {
        WrittenBack(copy)
    }

    #[inline]
    fn check(&self, WrittenBack(new): &WrittenBack<T>) -> Result<(), Invalid> {
        T::can_assign(self, new)
    }

    #[inline]
    fn write_back(self, WrittenBack(new): WrittenBack<T>) -> Result<(), Invalid> {
        T::assign(self, new)
    }
}

/// An argument that `#[isolate]` passes by value: the closure owns the copy.
#[cfg(feature = "macros")]
pub struct Moved<'a, T>(pub &'a T);

#[cfg(feature = "macros")]
impl<T> Lend<'_> for Moved<'_, T> {
    type Inside = T;
}

#[cfg(feature = "macros")]
#[doc(hidden)]
impl<T: Transfer> Arguments for Moved<'_, T> {
    const COPIES: bool = true;
    type Places = ();
    type Copies = Option<T>;
    type Changes = ();

    #[inline]
    fn locate(&self, _: &mut Core) -> Result<(), Error> {
        Ok(())
    }

    #[inline]
    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        (writer.keeps_capacity, writer.is_replaced) = (true, false);
        T::encode(self.0, writer)
    }

    #[inline]
    fn decode(reader: Option<&mut Reader<'_>>) -> Result<Option<T>, Invalid> {
        T::decode(reader.ok_or(NO_WIRE)?).map(Some)
    }

    #[inline]
    unsafe fn lend<'a>((): (), copy: &'a mut Self::Copies) -> Inside<'a, Self> {
        copy.take().expect("it is lent once")
    }

    #[inline]
    fn changes(_: Option<T>) {}
}
