//! Both sides: deep, validated copies between the host and a domain.
//!
//! The sender writes a value to a flat *wire*. The receiver copies each byte of
//! the wire once, checks the copy, and builds a value of its own from it. Long
//! runs of plain bytes are not put on the wire: it gives their address, so they
//! are copied only once.

#![allow(unsafe_code)]

mod containers;
mod reader;
mod scalars;
mod writer;

pub use reader::{Origin, Reader};
pub use writer::Writer;

/// How deeply containers may nest. It bounds the stack that a forged cycle takes.
const DEEPEST: u32 = 128;
/// From this many bytes on, a second trip through the gate is cheaper than a second copy.
const BY_ADDRESS: usize = 2048;

/// What is wrong with a value.
#[derive(Debug)]
pub struct Invalid(pub &'static str);

/// A type that can cross between the host and a domain.
///
/// The value is copied deeply, and the copy is validated. No reference or allocation
/// of a domain ever becomes a host value, and a forged length, pointer or bit pattern
/// gives [`InvalidValue`](crate::ErrorKind::InvalidValue). Raw pointers cross as
/// plain addresses.
///
/// It is implemented for `()`, `!`, numbers, `bool`, `char`, raw pointers, tuples,
/// arrays, `Option`, `Result`, `Vec`, `Box`, `String` and `CString`.
///
/// # Safety
/// Its items are hidden and unstable, so do not implement it by hand.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot cross between the host and a domain",
    note = "return an owned value, such as a `String` or a `Vec`, and not a reference"
)]
pub unsafe trait Transfer {
    /// The fewest bytes that a value takes on the wire.
    #[doc(hidden)]
    const LEAST_WIRE: usize;
    /// Whether the type has no padding, and every bit pattern is a value.
    #[doc(hidden)]
    const PLAIN: bool = false;

    #[doc(hidden)]
    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid>;

    #[doc(hidden)]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid>
    where
        Self: Sized;

    #[doc(hidden)]
    fn decode_boxed(reader: &mut Reader<'_>) -> Result<Box<Self>, Invalid>;
}

/// The items of [`Transfer`] that are the same for every sized type.
#[doc(hidden)]
#[macro_export]
macro_rules! __transfer_sized {
    () => {
        fn decode_boxed(
            reader: &mut $crate::__private::Reader<'_>,
        ) -> ::core::result::Result<::std::boxed::Box<Self>, $crate::__private::Invalid> {
            reader.boxed()
        }
    };
}
