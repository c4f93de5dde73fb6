//! Host or domain: the wire of any serde type.
//!
//! A value crosses as its depth, a length, and CBOR, which describes itself. `cbor4ii` writes and
//! parses the items. Its adapter for serde is not used, because that one turns `Some(None)` into
//! `None`, and can neither count the memory that a value takes nor move to another stack.

#![deny(unsafe_code)]

mod decoder;
mod encoder;
mod rehearsal;

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeOwned};
use serde::{Serialize, ser};

use super::stack::{self, FRAME, TOO_DEEP};
use super::{Invalid, Reader, Transfer, Writer};
use decoder::Buffering;
pub use rehearsal::{Allowance, Stage, Trial};

/// How deeply sequences, maps, structs and variants may nest.
const MAX_LEVELS: u32 = 4096;
/// A part of two bytes can stand for a large default, so only so many parts of a wire go unrehearsed.
const MAX_UNREHEARSED: usize = 1024;
/// A CBOR tag with no assigned meaning. It marks a `Some` that would otherwise read as `None`.
const SOME: u8 = 0xc6;

const MALFORMED: Invalid = Invalid("its serialised form is malformed");
const REFUSED: Invalid = Invalid("the type's `Deserialize` refuses what was serialised");
const MISSING: Invalid = Invalid(
    "the type's `Deserialize` misses a field; one that may be skipped needs `#[serde(default)]`",
);

/// The least that a value takes on the wire, and on the stack when it is dropped.
pub const LEAST_WIRE: usize = <(u32, usize) as Transfer>::LEAST_WIRE;
pub const DROP_STACK: usize = FRAME;

pub fn encode(value: &impl Serialize, writer: &mut Writer) -> Result<(), Invalid> {
    let start = writer.length();
    Transfer::encode(&(0_u32, 0_usize), writer)?;
    let items = writer.length();
    let levels = encoder::encode(value, writer).map_err(|Refusal(invalid)| invalid)?;
    let length = writer.length() - items;
    writer.patch(start, &levels.to_ne_bytes());
    writer.patch(start + size_of::<u32>(), &length.to_ne_bytes());
    Ok(())
}

/// A value that is large, or that serde may buffer, is decoded on a stage `S` first, unless the sender is trusted.
pub fn decode<T: DeserializeOwned, S: Stage>(reader: &mut Reader<'_>) -> Result<T, Invalid> {
    let (levels, items) = reader.temporary::<(u32, Vec<u8>)>()?;
    if levels > MAX_LEVELS {
        return Err(TOO_DEEP);
    }
    if !reader.is_inbound() {
        // It is measured once, and must not be on a segment.
        reader.drop_budget();
    }
    let room = decoder::BOXED_STACK.saturating_add(stack::frames_for::<T>().saturating_mul(2));
    stack::with_room(reader, room, |reader| build::<T, S>(&items, levels, reader))
}

/// Its frame is a large one, so it must come after the check.
#[inline(never)]
fn build<T: DeserializeOwned, S: Stage>(
    items: &[u8],
    levels: u32,
    reader: &mut Reader<'_>,
) -> Result<T, Invalid> {
    if reader.trusts_sender() {
        return decoder::decode(items, levels, reader, Buffering::Reserved);
    }
    if reader.unrehearsed < MAX_UNREHEARSED {
        let (allocated, parts) = (reader.allocated, Cell::new(reader.unrehearsed + 1));
        let plain = decoder::decode(items, levels, reader, Buffering::Refused(&parts));
        reader.unrehearsed = parts.get();
        // Its `Deserialize` may have swallowed a refusal.
        if parts.get() <= MAX_UNREHEARSED {
            return plain;
        }
        reader.allocated = allocated;
    }
    rehearsal::decode::<T, S>(items, levels, reader)
}

/// The error of both halves. It holds nothing of the value, which may be hostile or private.
#[derive(Debug)]
struct Refusal(Invalid);

impl From<Invalid> for Refusal {
    fn from(invalid: Invalid) -> Refusal {
        Refusal(invalid)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.0)
    }
}

impl std::error::Error for Refusal {}

impl ser::Error for Refusal {
    fn custom<T: fmt::Display>(_: T) -> Refusal {
        Refusal(Invalid("the type's `Serialize` has failed"))
    }
}

impl de::Error for Refusal {
    fn custom<T: fmt::Display>(_: T) -> Refusal {
        Refusal(REFUSED)
    }

    fn missing_field(_: &'static str) -> Refusal {
        Refusal(MISSING)
    }
}
