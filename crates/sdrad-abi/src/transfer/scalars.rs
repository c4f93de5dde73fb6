//! Host or domain: [`Transfer`] for values that own no memory.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::num::NonZero;
use std::ptr;

use super::{Invalid, Reader, Transfer, Writer, drop_stack};
use crate::__transfer_sized;

macro_rules! numbers {
    ($($number:ty)*) => {$(
        // SAFETY: a number has no padding, and every bit pattern is one.
        unsafe impl Transfer for $number {
            const LEAST_WIRE: usize = size_of::<Self>();
            const PLAIN: bool = true;
            __transfer_sized!();

            #[inline]
            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                writer.bytes(&self.to_ne_bytes());
                Ok(())
            }

            #[inline]
            fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
                reader.bytes().map(Self::from_ne_bytes)
            }
        }
    )*};
}
numbers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

/// A type that is a number in memory, of which only some values are valid.
macro_rules! checked {
    ($([$($generic:ident)?] $type:ty as $bits:ty, $check:expr, $complaint:literal;)*) => {$(
        // SAFETY: `decode` returns only what the check has built.
        unsafe impl<$($generic)?> Transfer for $type {
            const LEAST_WIRE: usize = size_of::<$bits>();
            __transfer_sized!();

            #[inline]
            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                const { assert!(size_of::<Self>() == size_of::<$bits>()) };
                // SAFETY: the sizes agree. Volatile, so that the compiler passes on
                // what C wrote, and not what it assumes of the type.
                unsafe { ptr::from_ref(self).cast::<$bits>().read_volatile() }.encode(writer)
            }

            #[inline]
            fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
                $check(<$bits>::decode(reader)?).ok_or(Invalid($complaint))
            }
        }
    )*};
}
checked! {
    [] bool as u8, |bits: u8| (bits < 2).then_some(bits == 1), "a bool is neither 0 nor 1";
    [] char as u32, char::from_u32, "a char is not a Unicode scalar value";
    [T] *const T as usize, |address| Some(ptr::with_exposed_provenance(address)), "";
    [T] *mut T as usize, |address| Some(ptr::with_exposed_provenance_mut(address)), "";
    [T] ptr::NonNull<T> as usize, |address| ptr::NonNull::new(ptr::with_exposed_provenance_mut(address)), "a NonNull is null";
}

macro_rules! non_zero {
    ($($number:ty)*) => {
        checked! { $([] NonZero<$number> as $number, NonZero::new, "a NonZero is zero";)* }
    };
}
non_zero!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

// SAFETY: it holds nothing.
unsafe impl<T: ?Sized> Transfer for PhantomData<T> {
    const LEAST_WIRE: usize = 0;
    __transfer_sized!();

    fn encode(&self, _: &mut Writer) -> Result<(), Invalid> {
        Ok(())
    }

    fn decode(_: &mut Reader<'_>) -> Result<Self, Invalid> {
        Ok(PhantomData)
    }
}

/// With [`Never`], singles out `!`, which stable Rust allows only as a return type.
///
/// Each bound alone would do, but for coherence. This one shows that no other type here
/// is `!`, and `Never` shows it of a type in another crate. A projection that names `!`
/// would conflict with every derived implementation.
pub trait Diverges {}

impl Diverges for fn() -> ! {}

/// See [`Diverges`].
pub trait Never<F> {}

impl<T> Never<fn() -> !> for T {}

macro_rules! uninhabited {
    ($([$($generic:ident)?] $type:ty { $($bounds:tt)* })*) => {$(
        // SAFETY: `decode` never returns a value.
        #[diagnostic::do_not_recommend]
        unsafe impl<$($generic)?> Transfer for $type where $($bounds)* {
            const LEAST_WIRE: usize = 0;
            __transfer_sized!();

            fn encode(&self, _: &mut Writer) -> Result<(), Invalid> {
                Ok(())
            }

            fn decode(_: &mut Reader<'_>) -> Result<Self, Invalid> {
                Err(Invalid("a function that cannot return has returned"))
            }
        }
    )*};
}
uninhabited! {
    [T] T { fn() -> T: Diverges, T: Never<fn() -> T> }
    [] Infallible {}
}

macro_rules! tuples {
    ($(($($name:ident $index:tt),*))*) => {$(
        // SAFETY: each field is decoded by its own type.
        #[allow(unused_variables, reason = "the unit has no fields")]
        unsafe impl<$($name: Transfer),*> Transfer for ($($name,)*) {
            const LEAST_WIRE: usize = 0 $(+ $name::LEAST_WIRE)*;
            const DROP_STACK: usize = drop_stack(&[$($name::DROP_STACK),*]);
            __transfer_sized!();

            #[inline]
            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                $(self.$index.encode(writer)?;)*
                Ok(())
            }

            #[inline]
            fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
                Ok(($($name::decode(reader)?,)*))
            }
        }
    )*};
}
tuples! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10, L 11)
}

// SAFETY: each element is decoded by its own type, and an array adds no padding.
unsafe impl<T: Transfer, const N: usize> Transfer for [T; N] {
    // A long plain array goes by address.
    const LEAST_WIRE: usize = match N * T::LEAST_WIRE {
        whole if T::PLAIN && whole > usize::LEAST_WIRE => usize::LEAST_WIRE,
        whole => whole,
    };
    const PLAIN: bool = T::PLAIN;
    const DROP_STACK: usize = drop_stack(&[drop_stack(&[T::DROP_STACK])]);

    /// A large array must not pass through the stack.
    fn decode_boxed(reader: &mut Reader<'_>) -> Result<Box<Self>, Invalid> {
        reader.elements(N)?.try_into().map_err(|_| Invalid("an array has the wrong length"))
    }

    fn assign(&mut self, new: Box<Self>) -> Result<(), Invalid> {
        self.as_mut_slice().assign(new)
    }

    #[inline]
    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        writer.elements(self)
    }

    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        reader.array()
    }
}

// SAFETY: the tag is checked, and the payload is decoded by its own type.
unsafe impl<T: Transfer> Transfer for Option<T> {
    const LEAST_WIRE: usize = 1;
    const DROP_STACK: usize = drop_stack(&[T::DROP_STACK]);
    __transfer_sized!();

    #[inline]
    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        self.is_some().encode(writer)?;
        self.as_ref().map_or(Ok(()), |value| value.encode(writer))
    }

    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        bool::decode(reader)?.then(|| T::decode(reader)).transpose()
    }
}

// SAFETY: the tag is checked, and the payload is decoded by its own type.
unsafe impl<T: Transfer, E: Transfer> Transfer for Result<T, E> {
    const LEAST_WIRE: usize = 1;
    const DROP_STACK: usize = drop_stack(&[T::DROP_STACK, E::DROP_STACK]);
    __transfer_sized!();

    #[inline]
    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        self.is_ok().encode(writer)?;
        match self {
            Ok(value) => value.encode(writer),
            Err(error) => error.encode(writer),
        }
    }

    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        if bool::decode(reader)? { T::decode(reader).map(Ok) } else { E::decode(reader).map(Err) }
    }
}
