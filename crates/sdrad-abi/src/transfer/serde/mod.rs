//! Host or domain: [`Transfer`] for any serde type.
//!
//! A value crosses as its depth, a length, and CBOR, which describes itself. `cbor4ii` writes and
//! parses the items. Its adapter for serde is not used, because that one turns `Some(None)` into
//! `None`, and can neither count the memory that a value takes nor move to another stack.

#![deny(unsafe_code)]

mod decoder;
mod encoder;

use std::fmt;
use std::ops::{Deref, DerefMut};

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Serialize, ser};

use super::stack::{FRAME, TOO_DEEP};
use super::{Invalid, Reader, Transfer, Writer};
use crate::__transfer_sized;

/// How deeply sequences, maps, structs and variants may nest.
const MAX_LEVELS: u32 = 4096;
/// A CBOR tag with no assigned meaning. It marks a `Some` that would otherwise read as `None`.
const SOME: u8 = 0xc6;

/// Lets any serde type cross between the host and a domain.
///
/// ```
/// use std::collections::BTreeMap;
///
/// use sdrad::{Domain, Serde};
///
/// let Serde(counts) = Domain::new().call(|| Serde(BTreeMap::from([('a', 3), ('b', 1)])))?;
/// assert_eq!(counts[&'a'], 3);
/// # Ok::<(), sdrad::Error>(())
/// ```
///
/// For one field of a type that derives `Transfer`, write `#[transfer(serde)]` on the field.
///
/// The format describes itself, so `serde_json::Value`, `untagged`, `flatten` and
/// `skip_serializing_if` work. What serde skips does not cross.
///
/// The receiver runs the type's own `Deserialize` on what the domain chose, so that must be fit
/// for hostile input. Memory is bounded by a multiple of the domain's, and nesting by 4096 levels
/// and by the stack that a drop needs. Beyond that, or if either half of serde fails, the call
/// fails with [`InvalidValue`](sdrad_base::ErrorKind::InvalidValue).
///
/// For `untagged`, `tag` and `flatten`, serde builds the value from a buffer of its own, where no
/// format can watch it. The bounds then cover the buffer, and the rest is as with JSON from a
/// stranger. So under those attributes avoid a boxed type of many kilobytes, a type that recurses
/// through only `Option` and newtypes, and recursive variants that can begin alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serde<T>(pub T);

impl<T> Serde<T> {
    /// The value.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> From<T> for Serde<T> {
    fn from(value: T) -> Serde<T> {
        Serde(value)
    }
}

impl<T> Deref for Serde<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Serde<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: Serialize> Serialize for Serde<T> {
    fn serialize<S: ser::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Serde<T> {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Serde)
    }
}

// SAFETY: the type's own `Deserialize`, which is safe to call, builds the value from a copy.
#[allow(unsafe_code)]
unsafe impl<T: Serialize + DeserializeOwned> Transfer for Serde<T> {
    const LEAST_WIRE: usize = <T as ViaSerde>::LEAST_WIRE;
    const DROP_STACK: usize = <T as ViaSerde>::DROP_STACK;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        ViaSerde::encode(&self.0, writer)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        ViaSerde::decode(reader).map(Serde)
    }
}

/// Stands in for [`Transfer`] at a field with `#[transfer(serde)]`.
pub trait ViaSerde: Serialize + DeserializeOwned {
    const LEAST_WIRE: usize = <(u32, usize) as Transfer>::LEAST_WIRE;
    const PLAIN: bool = false;
    const DROP_STACK: usize = FRAME;

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        let start = writer.length();
        Transfer::encode(&(0_u32, 0_usize), writer)?;
        let items = writer.length();
        let levels = encoder::encode(self, writer).map_err(|Refusal(invalid)| invalid)?;
        let length = writer.length() - items;
        writer.patch(start, &levels.to_ne_bytes());
        writer.patch(start + size_of::<u32>(), &length.to_ne_bytes());
        Ok(())
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        let (levels, items) = reader.temporary::<(u32, Vec<u8>)>()?;
        if levels > MAX_LEVELS {
            return Err(TOO_DEEP);
        }
        decoder::decode(&items, levels, reader).map_err(|Refusal(invalid)| invalid)
    }
}

impl<T: Serialize + DeserializeOwned> ViaSerde for T {}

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
        Refusal(Invalid("the type's `Deserialize` refuses what was serialised"))
    }

    fn missing_field(_: &'static str) -> Refusal {
        Refusal(Invalid(
            "the type's `Deserialize` misses a field; one that may be skipped needs `#[serde(default)]`",
        ))
    }
}
