//! Host or domain: [`Transfer`] for std's errors of parsing and conversion.
//!
//! Few of them have a constructor, so the receiver repeats an operation that fails in the same way.

use std::alloc::{self, Layout, LayoutError};
use std::array::TryFromSliceError;
use std::char::{CharTryFromError, ParseCharError, TryFromCharError};
use std::env::VarError;
use std::ffi::{
    CStr, CString, FromBytesUntilNulError, FromBytesWithNulError, FromVecWithNulError,
    IntoStringError, NulError, OsString,
};
use std::fmt;
use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6,
};
use std::num::{IntErrorKind, NonZero, ParseFloatError, ParseIntError, TryFromIntError};
use std::path::{Path, StripPrefixError};
use std::str::{ParseBoolError, Utf8Error};
use std::string::{FromUtf8Error, FromUtf16Error};
use std::time::{Duration, SystemTimeError, TryFromFloatSecsError, UNIX_EPOCH};

use super::plain::{by_parts, enums};
use super::reader::TOO_LARGE;
use super::{Invalid, Reader, Transfer, Writer, drop_stack};
use crate::__transfer_sized;

/// An error with few values crosses as its place in a list of failures that give them all.
macro_rules! by_failure {
    ($($type:ty: $($failure:expr),+;)*) => {by_parts! {$(
        $type as u8:
            |it| {
                let place = [$($failure.err()),+].iter().position(|each| each.as_ref() == Some(it));
                place.map_or(u8::MAX, |place| place as u8)
            },
            |place| [$($failure.err()),+].into_iter().nth(place.into()).flatten();
    )*}};
}
by_failure! {
    ParseIntError: "".parse::<i8>(), "x".parse::<i8>(), "999".parse::<i8>(), "-999".parse::<i8>(),
        "0".parse::<NonZero<i8>>();
    ParseFloatError: "".parse::<f32>(), "x".parse::<f32>();
    ParseBoolError: "".parse::<bool>();
    ParseCharError: "".parse::<char>(), "xx".parse::<char>();
    AddrParseError: "".parse::<IpAddr>(), "".parse::<Ipv4Addr>(), "".parse::<Ipv6Addr>(),
        "".parse::<SocketAddr>(), "".parse::<SocketAddrV4>(), "".parse::<SocketAddrV6>();
    TryFromIntError: u8::try_from(256_i32), u8::try_from(-1_i32), NonZero::<u8>::try_from(0_u8);
    CharTryFromError: char::try_from(u32::MAX);
    TryFromCharError: u8::try_from(char::MAX);
    TryFromFloatSecsError: Duration::try_from_secs_f32(-1.0), Duration::try_from_secs_f32(f32::NAN);
    FromBytesUntilNulError: CStr::from_bytes_until_nul(&[]);
    StripPrefixError: Path::new("a").strip_prefix("b");
    LayoutError: Layout::from_size_align(0, 0);
}

const INT_KINDS: [IntErrorKind; 5] = {
    use IntErrorKind::*;
    [Empty, InvalidDigit, PosOverflow, NegOverflow, Zero]
};

by_parts! {
    IntErrorKind as u8:
        |it| INT_KINDS.iter().position(|kind| kind == it).map_or(u8::MAX, |place| place as u8),
        |place| INT_KINDS.into_iter().nth(place.into());
    fmt::Error as (): |_| (), |()| Some(fmt::Error);
    TryFromSliceError as (): |_| (), |()| <[u8; 1]>::try_from([].as_slice()).err();
    FromUtf16Error as (): |_| (), |()| String::from_utf16(&[0xd800]).err();
    FromUtf8Error as Vec<u8>: |it| it.as_bytes().to_vec(), |bytes| String::from_utf8(bytes).err();
    NulError as Vec<u8>: |it| it.clone().into_vec(), |bytes| CString::new(bytes).err();
    IntoStringError as CString: |it| it.clone().into_cstring(), |text| text.into_string().err();
    FromVecWithNulError as Vec<u8>:
        |it| it.as_bytes().to_vec(), |bytes| CString::from_vec_with_nul(bytes).err();
    FromBytesWithNulError as Option<usize>:
        |it| match *it {
            Self::InteriorNul { position } => Some(position),
            Self::NotNulTerminated => None,
        },
        |nul| Some(nul.map_or(Self::NotNulTerminated, |position| Self::InteriorNul { position }));
    SystemTimeError as Duration:
        |it| it.duration(), |gap| UNIX_EPOCH.duration_since(UNIX_EPOCH.checked_add(gap)?).err();
}

enums! {
    VarError[] { 0 NotPresent, 1 NotUnicode(value: OsString) }
}

// SAFETY: `from_utf8` builds the value.
unsafe impl Transfer for Utf8Error {
    const LEAST_WIRE: usize = <(usize, u8)>::LEAST_WIRE;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        (self.valid_up_to(), self.error_len().unwrap_or(0) as u8).encode(writer)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        const NO_SUCH: Invalid = Invalid("its parts make no `Utf8Error`");
        const MAX_SCANNED: usize = 1 << 30;
        const ENDINGS: [&[u8]; 4] = [b"\xf0", b"\xff", b"\xf0\x90\0", b"\xf0\x90\x80\0"];
        let (valid, length) = <(usize, u8)>::decode(reader)?;
        let ending = ENDINGS.get(usize::from(length)).ok_or(NO_SUCH)?;
        // The text may have been the host's, and larger than the domain. Zeros that are only read
        // take time, but no memory.
        reader.scanned = reader.scanned.saturating_add(valid);
        if reader.scanned > MAX_SCANNED {
            return Err(Invalid("its `Utf8Error`s lie more than 1 GiB into their texts"));
        }
        let mut text = zeros(valid.saturating_add(ending.len()))?;
        text[valid..].copy_from_slice(ending);
        str::from_utf8(&text).err().ok_or(NO_SUCH)
    }
}

/// As `vec![0; length]`, which would abort if there is no memory.
fn zeros(length: usize) -> Result<Vec<u8>, Invalid> {
    let layout = Layout::array::<u8>(length.max(1)).map_err(|_| TOO_LARGE)?;
    // SAFETY: the layout is not empty, and the vector takes over a block of that layout.
    unsafe {
        let start = alloc::alloc_zeroed(layout);
        (!start.is_null())
            .then(|| Vec::from_raw_parts(start, length, layout.size()))
            .ok_or(TOO_LARGE)
    }
}
