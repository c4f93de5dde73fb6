//! Host or domain: [`Transfer`] for std's times, addresses, ranges and small enums.

use std::cmp::{Ordering, Reverse};
use std::io::SeekFrom;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::num::{FpCategory, Saturating, Wrapping};
use std::ops::{
    Bound, ControlFlow, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo,
    RangeToInclusive,
};
#[cfg(unix)]
use std::os::unix::process::ExitStatusExt;
#[cfg(windows)]
use std::os::windows::process::ExitStatusExt;
#[cfg(any(unix, windows))]
use std::process::{ExitStatus, Output};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::{Invalid, Reader, Transfer, Writer, drop_stack};
use crate::__transfer_sized;

/// A type that crosses as other values, from which its public constructors build it again.
macro_rules! by_parts {
    ($($type:ty as $parts:ty: $split:expr, $join:expr;)*) => {$(
        // SAFETY: safe code builds the value, from parts that are decoded by their own types.
        unsafe impl Transfer for $type {
            const LEAST_WIRE: usize = <$parts>::LEAST_WIRE;
            __transfer_sized!();

            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                let split: fn(&Self) -> $parts = $split;
                writer.temporary(&split(self))
            }

            fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
                let join: fn($parts) -> Option<Self> = $join;
                join(reader.temporary()?)
                    .ok_or(Invalid(concat!("its parts make no `", stringify!($type), "`")))
            }
        }
    )*};
}
pub(super) use by_parts;

/// The earliest `Instant`. Both sides read one clock, so this is an origin on which they agree.
static EARLIEST: LazyLock<Instant> = LazyLock::new(|| {
    let seconds = (0..64).rev().map(|bit| Duration::from_secs(1 << bit));
    let nanos = (0..30).rev().map(|bit| Duration::from_nanos(1 << bit));
    seconds.chain(nanos).fold(Instant::now(), |time, step| time.checked_sub(step).unwrap_or(time))
});

by_parts! {
    Instant as Duration: |it| it.duration_since(*EARLIEST), |since| EARLIEST.checked_add(since);
    SystemTime as Result<Duration, Duration>:
        |it| it.duration_since(UNIX_EPOCH).map_err(|before| before.duration()),
        |since| since.map_or_else(|it| UNIX_EPOCH.checked_sub(it), |it| UNIX_EPOCH.checked_add(it));
    Ipv4Addr as u32: |it| it.to_bits(), |bits| Some(bits.into());
    Ipv6Addr as u128: |it| it.to_bits(), |bits| Some(bits.into());
    SocketAddrV4 as (Ipv4Addr, u16):
        |it| (*it.ip(), it.port()), |(ip, port)| Some(Self::new(ip, port));
    SocketAddrV6 as (Ipv6Addr, u16, u32, u32):
        |it| (*it.ip(), it.port(), it.flowinfo(), it.scope_id()),
        |(ip, port, flow, scope)| Some(Self::new(ip, port, flow, scope));
}

#[cfg(unix)]
by_parts! {
    ExitStatus as i32: |it| it.into_raw(), |status| Some(Self::from_raw(status));
}

#[cfg(windows)]
by_parts! {
    ExitStatus as Option<i32>: |it| it.code(), |code| code.map(|it| Self::from_raw(it as u32));
}

/// A struct whose fields are all public.
macro_rules! structs {
    ($([$($generic:ident)?] $type:ty { $($field:tt: $each:ty),* })*) => {$(
        // SAFETY: each field is public, and is decoded by its own type.
        #[allow(unused_variables, reason = "`RangeFull` has no fields")]
        #[allow(clippy::init_numbered_fields, reason = "one form serves both kinds of struct")]
        unsafe impl<$($generic: Transfer)?> Transfer for $type {
            const LEAST_WIRE: usize = 0 $(+ <$each>::LEAST_WIRE)*;
            const DROP_STACK: usize = drop_stack(&[$(<$each>::DROP_STACK),*]);
            __transfer_sized!();

            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                $(self.$field.encode(writer)?;)*
                Ok(())
            }

            fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
                Ok(Self { $($field: <$each>::decode(reader)?),* })
            }
        }
    )*};
}
structs! {
    [T] Range<T> { start: T, end: T }
    [T] RangeFrom<T> { start: T }
    [T] RangeTo<T> { end: T }
    [T] RangeToInclusive<T> { end: T }
    [] RangeFull {}
    [T] Wrapping<T> { 0: T }
    [T] Saturating<T> { 0: T }
    [T] Reverse<T> { 0: T }
}

#[cfg(any(unix, windows))]
structs! {
    [] Output { status: ExitStatus, stdout: Vec<u8>, stderr: Vec<u8> }
}

// SAFETY: each end is decoded by its own type.
unsafe impl<T: Transfer> Transfer for RangeInclusive<T> {
    const LEAST_WIRE: usize = 2 * T::LEAST_WIRE;
    const DROP_STACK: usize = drop_stack(&[T::DROP_STACK]);
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        // No constructor sets the flag that says so, and without it the copy would hold its end.
        if matches!(self.end_bound(), Bound::Excluded(_)) {
            return Err(Invalid(
                "a `RangeInclusive` has been iterated to its end; send a `Range`, or a clone from before",
            ));
        }
        self.start().encode(writer)?;
        self.end().encode(writer)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        Ok(T::decode(reader)?..=T::decode(reader)?)
    }
}

/// An enum whose variants have at most one field.
macro_rules! enums {
    ($($name:ident [$($generic:ident)*] {
        $($tag:literal $variant:ident $(($field:ident: $each:ty))?),*
    })*) => {$(
        // SAFETY: the tag is checked, and the payload is decoded by its own type.
        unsafe impl<$($generic: Transfer),*> Transfer for $name<$($generic),*> {
            const LEAST_WIRE: usize = 1;
            const DROP_STACK: usize = drop_stack(&[$($(<$each>::DROP_STACK,)?)*]);
            __transfer_sized!();

            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                match self {$(
                    Self::$variant $(($field))? => {
                        writer.bytes(&[$tag]);
                        $($field.encode(writer)?;)?
                    }
                )*}
                Ok(())
            }

            fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
                match u8::decode(reader)? {
                    $($tag => Ok(Self::$variant $((<$each>::decode(reader)?))?),)*
                    _ => Err(Invalid(concat!("a `", stringify!($name), "` is none of its variants"))),
                }
            }
        }
    )*};
}
pub(super) use enums;

enums! {
    Bound[T] { 0 Included(end: T), 1 Excluded(end: T), 2 Unbounded }
    ControlFlow[B C] { 0 Continue(value: C), 1 Break(value: B) }
    IpAddr[] { 0 V4(ip: Ipv4Addr), 1 V6(ip: Ipv6Addr) }
    SocketAddr[] { 0 V4(address: SocketAddrV4), 1 V6(address: SocketAddrV6) }
    SeekFrom[] { 0 Start(offset: u64), 1 End(offset: i64), 2 Current(offset: i64) }
    Ordering[] { 0 Less, 1 Equal, 2 Greater }
    Shutdown[] { 0 Read, 1 Write, 2 Both }
    FpCategory[] { 0 Nan, 1 Infinite, 2 Zero, 3 Subnormal, 4 Normal }
}
