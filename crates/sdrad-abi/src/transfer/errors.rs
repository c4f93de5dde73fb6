//! Host or domain: [`Transfer`] for errors, and for the enums of the API.

use sdrad_base::error::Summary;
use sdrad_base::{Error, ErrorKind, Place};

use crate::__transfer_sized;
use crate::mode::{Backend, HostAccess};
use crate::transfer::{Invalid, Reader, Transfer, Writer};

macro_rules! by_number {
    ($($type:ident: $($variant:ident)*;)*) => {$(
        // SAFETY: the number is checked.
        unsafe impl Transfer for $type {
            const LEAST_WIRE: usize = 1;
            __transfer_sized!();

            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                (*self as u8).encode(writer)
            }

            fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
                let number = u8::decode(reader)?;
                let found = [$($type::$variant),*].into_iter().find(|it| *it as u8 == number);
                found.ok_or(Invalid(concat!("a number is no `", stringify!($type), "`")))
            }
        }
    )*};
}

by_number! {
    ErrorKind: AccessViolation StackOverflow Abort Arithmetic IllegalInstruction Exit Panic Timeout
        OutOfMemory SyscallDenied UnsafeCode InvalidValue Stale Unsupported ResourceLimit Disabled
        Killed Busy Setup Io Cancelled;
    Place: Null Unmapped Domain OtherDomain HostStack HostThreadLocals HostGlobals HostHeap
        DataDomain Secret;
    Backend: Auto Pku Process;
    HostAccess: ReadOnly None;
}

crate::record!(impl Summary {
    kind: ErrorKind,
    text: String,
    help: Option<String>,
    address: Option<usize>,
    place: Option<Place>,
    status: Option<i32>,
    message: Option<String>,
    last_words: Option<String>,
    was_reset: bool,
});

const LOSES_BACKTRACE: Invalid = Invalid(
    "a write-back would lose the location and backtrace of an `sdrad::Error`; keep it outside the `&mut` argument",
);

// SAFETY: the receiver builds its own error, from text and checked numbers.
unsafe impl Transfer for Error {
    const LEAST_WIRE: usize = Summary::LEAST_WIRE;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        writer.check_whole(|| !self.has_evidence(), LOSES_BACKTRACE)?;
        writer.temporary(&self.summary())
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        reader.charge(Error::SIZE)?;
        reader.temporary().map(Error::from_summary)
    }
}
