//! Host or domain: a tuple of arguments is an argument.

#![allow(unsafe_code)]

use sdrad_abi::transfer::{Invalid, Reader, Writer};
use sdrad_base::Error;

use super::{Arguments, Core, Inside, Lend};

macro_rules! tuples {
    ($(($($name:ident $index:tt),*))*) => {$(
        impl<'a, $($name: Lend<'a>),*> Lend<'a> for ($($name,)*) {
            type Inside = ($($name::Inside,)*);
        }

        #[allow(unused, clippy::unused_unit, reason = "the empty tuple uses no parameter")]
        impl<$($name: Arguments),*> Arguments for ($($name,)*) {
            const COPIES: bool = false $(|| $name::COPIES)*;
            const WRITES_BACK: bool = false $(|| $name::WRITES_BACK)*;
            const HANDLES: usize = 0 $(+ $name::HANDLES)*;
            const STREAMS: bool = false $(|| $name::STREAMS)*;
            type Places = ($($name::Places,)*);
            type Copies = ($($name::Copies,)*);
            type Changes = ($($name::Changes,)*);

            #[inline]
            fn locate(&self, core: &mut Core) -> Result<Self::Places, Error> {
                Ok(($(self.$index.locate(core)?,)*))
            }

            #[inline]
            fn visit_handles(&self, visit: &mut impl FnMut(u64)) {
                $(self.$index.visit_handles(visit);)*
            }

            fn surround(&self, call: &mut dyn FnMut()) {
                $(let call = &mut || self.$index.surround(call);)*
                call()
            }

            #[inline]
            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                $(self.$index.encode(writer)?;)*
                Ok(())
            }

            #[inline]
            fn decode(mut reader: Option<&mut Reader<'_>>) -> Result<Self::Copies, Invalid> {
                Ok(($($name::decode(reader.as_deref_mut())?,)*))
            }

            #[inline]
            unsafe fn lend<'a>(
                places: Self::Places,
                copies: &'a mut Self::Copies,
            ) -> Inside<'a, Self> {
                // SAFETY: passed on to the caller.
                unsafe { ($($name::lend(places.$index, &mut copies.$index),)*) }
            }

            #[inline]
            fn changes(copies: Self::Copies) -> Self::Changes {
                ($($name::changes(copies.$index),)*)
            }

            #[inline]
            fn check(&self, changes: &Self::Changes) -> Result<(), Invalid> {
                $(self.$index.check(&changes.$index)?;)*
                Ok(())
            }

            #[inline]
            fn write_back(self, changes: Self::Changes) -> Result<(), Invalid> {
                $(self.$index.write_back(changes.$index)?;)*
                Ok(())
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
