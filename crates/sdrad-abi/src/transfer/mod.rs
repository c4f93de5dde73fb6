//! Host or domain: deep, validated copies between the host and a domain.
//!
//! The sender writes a value to a flat *wire*. The receiver copies each byte of
//! the wire once, checks the copy, and builds a value of its own from it. Long
//! runs of plain bytes are not put on the wire: it gives their address, so they
//! are copied only once.

#![allow(unsafe_code)]

mod any_error;
mod collections;
mod containers;
mod errors;
mod functions;
mod plain;
mod reader;
mod scalars;
#[cfg(feature = "serde")]
pub mod serde;
mod shared;
mod stack;
mod std_errors;
mod system;
mod vtables;
mod writer;

pub use any_error::AnyError;
pub use containers::WrittenBack;
pub use functions::{FunctionPointer, RoundTrip, translate};
pub use reader::{Origin, Reader, from_bytes};
pub use sdrad_base::Invalid;
pub use stack::drop_stack;
pub use system::os_string;
pub use vtables::translate_dyn;
pub(crate) use writer::{WireBuffer, with_writer_in};
pub use writer::{Writer, to_bytes, with_wiped_wire, with_wire};

/// How deeply containers may nest. It bounds the time that a forged cycle takes.
const MAX_DEPTH: u32 = 8192;
/// So many levels of small values fit in any stack that a call is made on.
const UNCHECKED_DEPTH: u32 = 8;
/// From this many bytes on, a second trip through the gate is cheaper than a second copy.
const BY_ADDRESS: usize = 2048;
/// Stands for the address of a long run whose bytes follow on the wire after all.
const NOT_LENT: usize = 0;

/// A type that can cross between the host and a domain.
///
/// The value is copied deeply, and the copy is validated. No reference or allocation
/// of a domain ever becomes a host value, and a forged length, pointer or bit pattern
/// gives [`InvalidValue`](sdrad_base::ErrorKind::InvalidValue). Raw pointers cross as
/// plain addresses.
///
/// Derive it for your own types, or wrap a serde type in `Serde`. It is implemented for:
///
/// - `()`, `!`, numbers, `NonZero`, `Wrapping`, `Saturating`, `bool`, `char` and raw pointers
/// - tuples, arrays, slices, `Option`, `Result`, `ControlFlow`, `Ordering`, `Reverse`, ranges and `Bound`
/// - strings, C strings, paths, `Vec` and std's other collections
/// - `Box`, `Rc`, `Arc` and `Cow`. Each arrives with a copy of its own, so nothing is shared.
/// - `Duration`, `SystemTime`, `Instant`, IP and socket addresses, `SeekFrom` and `ExitStatus`
/// - std's errors of parsing and conversion, `io::Error`, [`Error`](sdrad_base::Error) and [`AnyError`]
///
/// Containers may nest 8192 deep. A result must also be shallow enough to drop on the calling
/// thread, and on one with 2 MiB of stack. That is about 5000 levels of `Vec` or `Box`, or 1500 of maps.
///
/// An `Option` of a function pointer, as in bindgen's structs, is [translated](translate)
/// on the way in. It comes back only if the same call copied it in. Any other gives `InvalidValue`,
/// since the host must never call code of a domain's choosing. An `io::Error` keeps its errno, or
/// else its kind and its text.
///
/// A write-back replaces the host's whole value. So a `&mut` argument gives `InvalidValue`, before the call runs,
/// if it holds something that may not cross whole: a `Serde`, an `io::Error` with an inner error of the caller's, or
/// an `Error` with a backtrace.
///
/// # Safety
/// Its items are hidden and unstable, so do not implement it by hand.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot cross between the host and a domain",
    note = "return an owned value, such as a `String` or a `Vec`, and not a reference",
    note = "for another crate's error, return `Result<_, sdrad::AnyError>`; for a serde type, wrap it in `sdrad::Serde`, or behind `&mut` in `sdrad::WholeSerde`",
    note = "for a type of your own, add `#[derive(sdrad::Transfer)]`; to leave a value in the domain, use `Domain::create`"
)]
pub unsafe trait Transfer {
    /// The fewest bytes that a value takes on the wire.
    #[doc(hidden)]
    const LEAST_WIRE: usize;
    /// Whether the type has no padding, and every bit pattern is a value.
    #[doc(hidden)]
    const PLAIN: bool = false;
    /// The most stack that a drop takes, before it reaches the elements of a container.
    #[doc(hidden)]
    const DROP_STACK: usize = stack::FRAME;

    #[doc(hidden)]
    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid>;

    #[doc(hidden)]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid>
    where
        Self: Sized;

    #[doc(hidden)]
    fn decode_boxed(reader: &mut Reader<'_>) -> Result<Box<Self>, Invalid>;

    /// Fails if [`Transfer::assign`] would. Only a type without a fixed size can.
    #[doc(hidden)]
    #[inline]
    fn can_assign(&self, new: &Self) -> Result<(), Invalid> {
        let fits = size_of_val(self) == size_of_val(new);
        fits.then_some(()).ok_or(Invalid("a slice has changed its length"))
    }

    /// Replaces the whole value, or on an error none of it.
    #[doc(hidden)]
    fn assign(&mut self, new: Box<Self>) -> Result<(), Invalid>;
}

/// [`Transfer::assign`] for a sized type.
pub fn assign<T>(old: &mut T, mut new: Box<T>) -> Result<(), Invalid> {
    // An assignment could take a copy of the whole value on the stack.
    std::mem::swap(old, &mut new);
    Ok(())
}

/// The items of [`Transfer`] that are the same for every sized type.
#[doc(hidden)]
#[macro_export]
macro_rules! __transfer_sized {
    () => {
        fn decode_boxed(
            reader: &mut $crate::transfer::Reader<'_>,
        ) -> ::core::result::Result<::std::boxed::Box<Self>, $crate::transfer::Invalid> {
            reader.boxed()
        }

        fn assign(
            &mut self,
            new: ::std::boxed::Box<Self>,
        ) -> ::core::result::Result<(), $crate::transfer::Invalid> {
            $crate::transfer::assign(self, new)
        }
    };
}

/// Defines a struct that crosses field by field, for the layers below `derive(Transfer)`.
#[doc(hidden)]
#[macro_export]
macro_rules! record {
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$each:meta])* pub $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        pub struct $name { $($(#[$each])* pub $field: $type,)* }

        $crate::record!(impl $name { $($field: $type,)* });
    };
    (impl $name:ident { $($field:ident: $type:ty,)* }) => {
        // SAFETY: each field is public, and is decoded by its own type.
        #[doc(hidden)]
        unsafe impl $crate::transfer::Transfer for $name {
            const LEAST_WIRE: usize = 0 $(+ <$type as $crate::transfer::Transfer>::LEAST_WIRE)*;
            $crate::__transfer_sized!();

            fn encode(
                &self,
                writer: &mut $crate::transfer::Writer,
            ) -> Result<(), $crate::transfer::Invalid> {
                $($crate::transfer::Transfer::encode(&self.$field, writer)?;)*
                Ok(())
            }

            fn decode(
                reader: &mut $crate::transfer::Reader<'_>,
            ) -> Result<Self, $crate::transfer::Invalid> {
                Ok($name { $($field: $crate::transfer::Transfer::decode(reader)?,)* })
            }
        }
    };
}
