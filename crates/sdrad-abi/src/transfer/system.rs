//! Host or domain: [`Transfer`] for paths, I/O errors and durations.

use std::error::Error;
use std::ffi::OsString;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use super::containers::check_capacity;
use super::{Invalid, Reader, Transfer, Writer};
use crate::__transfer_sized;

/// The reverse of `OsStr::as_encoded_bytes`.
pub fn os_string(bytes: Vec<u8>) -> Result<OsString, Invalid> {
    cfg_select! {
        unix => { Ok(std::os::unix::ffi::OsStringExt::from_vec(bytes)) }
        _ => { String::from_utf8(bytes).map(Into::into).or(Err(Invalid("a name is not Unicode"))) }
    }
}

macro_rules! system_strings {
    ($($type:ty),*) => {$(
        // SAFETY: safe code builds the string.
        unsafe impl Transfer for $type {
            const LEAST_WIRE: usize = size_of::<usize>();
            __transfer_sized!();

            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                check_capacity(self.as_os_str().len(), self.capacity())?;
                writer.owned(self.as_os_str().as_encoded_bytes())
            }

            fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
                Vec::decode(reader).and_then(os_string).map(Self::from)
            }
        }
    )*};
}
system_strings!(OsString, PathBuf);

/// The kinds that stable Rust can name.
#[rustfmt::skip]
const KINDS: [ErrorKind; 39] = {
    use ErrorKind::*;
    [
        Other, NotFound, PermissionDenied, ConnectionRefused, ConnectionReset, HostUnreachable,
        NetworkUnreachable, ConnectionAborted, NotConnected, AddrInUse, AddrNotAvailable, NetworkDown,
        BrokenPipe, AlreadyExists, WouldBlock, NotADirectory, IsADirectory, DirectoryNotEmpty,
        ReadOnlyFilesystem, StaleNetworkFileHandle, InvalidInput, InvalidData, TimedOut, WriteZero,
        StorageFull, NotSeekable, QuotaExceeded, FileTooLarge, ResourceBusy, ExecutableFileBusy,
        Deadlock, CrossesDevices, TooManyLinks, InvalidFilename, ArgumentListTooLong, Interrupted,
        Unsupported, UnexpectedEof, OutOfMemory,
    ]
};

/// Every kind. Those with no stable name are reached through an errno that has them.
fn kinds() -> impl Iterator<Item = ErrorKind> {
    KINDS.into_iter().chain((0..200).map(|it| io::Error::from_raw_os_error(it).kind()))
}

super::plain::by_parts! {
    ErrorKind as u8:
        |it| kinds().position(|kind| kind == *it).map_or(u8::MAX, |place| place as u8),
        |place| kinds().nth(place.into());
}

const LOSES_PAYLOAD: Invalid = Invalid(
    "a write-back would leave only the text of an `io::Error`'s inner error; \
     keep it outside the `&mut` argument",
);

/// What is left of an inner error that has crossed. std's own type for that has no name to test for.
struct Text(String);

impl Error for Text {}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

/// An errno, or else a kind and a message.
type IoParts = Result<i32, (ErrorKind, String)>;

// SAFETY: the receiver builds its own error. The sender's payload, with its
// vtable, crosses only as text.
unsafe impl Transfer for io::Error {
    const LEAST_WIRE: usize = IoParts::LEAST_WIRE;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        writer.check_whole(|| self.get_ref().is_none_or(|it| it.is::<Text>()), LOSES_PAYLOAD)?;
        let parts = self.raw_os_error().ok_or_else(|| (self.kind(), self.to_string()));
        writer.temporary::<IoParts>(&parts)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        match reader.temporary::<IoParts>()? {
            Ok(errno) => Ok(io::Error::from_raw_os_error(errno)),
            Err((kind, text)) => {
                // The error boxes the text, and that box with its kind.
                reader.charge(2 * size_of::<String>())?;
                Ok(io::Error::new(kind, Text(text)))
            }
        }
    }
}

// SAFETY: the nanoseconds are checked.
unsafe impl Transfer for Duration {
    const LEAST_WIRE: usize = <(u64, u32)>::LEAST_WIRE;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        (self.as_secs(), self.subsec_nanos()).encode(writer)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        match <(u64, u32)>::decode(reader)? {
            (seconds, nanos @ ..1_000_000_000) => Ok(Duration::new(seconds, nanos)),
            _ => Err(Invalid("a duration has more than a second of nanoseconds")),
        }
    }
}
