//! Host or domain: [`Transfer`] for what is shared or borrowed. The receiver's copy is its own.

use std::borrow::Cow;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::stack::FRAME;
use super::{Invalid, Reader, Transfer, Writer, drop_stack};
use crate::__transfer_sized;

/// A small graph of shared nodes can stand for a tree that fills the sender's memory.
const MAX_UNSHARED: usize = 1 << 30;

macro_rules! counted {
    ($($pointer:ident)*) => {$(
        // SAFETY: the contents are decoded by their own type, into a new allocation.
        unsafe impl<T: Transfer + ?Sized> Transfer for $pointer<T> {
            const LEAST_WIRE: usize = 1;
            const DROP_STACK: usize = 5 * FRAME;
            __transfer_sized!();

            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                if Self::strong_count(self) > 1 && writer.length() > MAX_UNSHARED {
                    return Err(Invalid("with a copy for each `Rc` or `Arc`, it is over 1 GiB"));
                }
                writer.bytes(&[0]);
                writer.owned::<T>(self)
            }

            fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
                // The two counts.
                reader.charge(2 * size_of::<usize>())?;
                Box::<T>::decode(reader).map(Self::from)
            }
        }
    )*};
}
counted!(Rc Arc);

// SAFETY: the receiver gets the owned form, which is decoded by its own type.
unsafe impl<B: ToOwned<Owned: Transfer> + Transfer + ?Sized> Transfer for Cow<'_, B> {
    const LEAST_WIRE: usize = 1;
    const DROP_STACK: usize = drop_stack(&[B::Owned::DROP_STACK]);
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        matches!(self, Cow::Owned(_)).encode(writer)?;
        match self {
            Cow::Owned(owned) => owned.encode(writer),
            // It may borrow from the caller, whose memory a domain's wire must not name.
            Cow::Borrowed(borrowed) if crate::in_domain() => {
                writer.temporary(&B::to_owned(borrowed))
            }
            // It may borrow from a secret, of which no copy may stay. Both forms have one wire.
            Cow::Borrowed(borrowed) => writer.temporary::<B>(borrowed),
        }
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        if bool::decode(reader)? { B::Owned::decode(reader) } else { reader.temporary() }
            .map(Cow::Owned)
    }
}

macro_rules! unsized_strings {
    ($($type:ident in $owned:ident: $bytes:expr;)*) => {$(
        // SAFETY: the owned form checks the copy.
        unsafe impl Transfer for $type {
            const LEAST_WIRE: usize = size_of::<usize>();

            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                let bytes: fn(&Self) -> &[u8] = $bytes;
                bytes(self).encode(writer)
            }

            fn decode_boxed(reader: &mut Reader<'_>) -> Result<Box<Self>, Invalid> {
                $owned::decode(reader).map(Box::from)
            }

            fn assign(&mut self, new: Box<Self>) -> Result<(), Invalid> {
                self.can_assign(&new)
            }

            fn can_assign(&self, new: &Self) -> Result<(), Invalid> {
                let bytes: fn(&Self) -> &[u8] = $bytes;
                (bytes(self) == bytes(new)).then_some(()).ok_or(Invalid(concat!(
                    "a `", stringify!($type), "` cannot be changed in place; pass a `",
                    stringify!($owned), "`"
                )))
            }
        }
    )*};
}
unsized_strings! {
    CStr in CString: |it| it.to_bytes_with_nul();
    OsStr in OsString: |it| it.as_encoded_bytes();
    Path in PathBuf: |it| it.as_os_str().as_encoded_bytes();
}
