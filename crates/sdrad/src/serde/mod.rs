//! Host or domain: [`Transfer`] for any serde type.

mod throwaway;

use std::ops::{Deref, DerefMut};

use sdrad_abi::__transfer_sized;
use sdrad_abi::transfer::{Invalid, Reader, Transfer, Writer, serde as wire};
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Serialize, ser};

use throwaway::Throwaway;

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
/// `skip_serializing_if` work. What serde skips does not cross, and has its default on the other side.
/// serde does not say whether a type skips anything. So a `&mut` argument that holds a `Serde` gives
/// [`InvalidValue`](crate::ErrorKind::InvalidValue) before the call runs. Use [`WholeSerde`] there.
///
/// The receiver runs the type's own `Deserialize` on what the domain chose. Memory is bounded by a
/// multiple of the domain's, and nesting by 4096 levels and by the stack that a drop needs. Beyond
/// that, or if either half of serde fails, the call fails with
/// [`InvalidValue`](crate::ErrorKind::InvalidValue).
///
/// A type that accepts values of any shape, as the first three above do, builds itself where no
/// format can watch it. So its result, like any with more than 1024 parts, is first decoded in a
/// throwaway domain with limits on stack, memory and CPU time (2 s, and up to a minute for a large one). Its `Deserialize` thus runs more than once, and any set-up that it needs
/// belongs in [`configure`](crate::configure).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serde<T>(pub T);

/// A [`Serde`] that a write-back may replace. It is your word that the type has no state which serde leaves out,
/// such as a field with `#[serde(skip)]`.
///
/// ```
/// use sdrad::{Domain, WholeSerde};
///
/// let mut words = WholeSerde(vec![String::from("sent")]);
/// Domain::new().call_mut(&mut words, |it| it.push("added".into()))?;
/// assert_eq!(words.0, ["sent", "added"]);
/// # Ok::<(), sdrad::Error>(())
/// ```
///
/// For one field of a type that derives `Transfer`, write `#[transfer(serde(whole))]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WholeSerde<T>(pub T);

const MAY_LOSE_FIELDS: Invalid = Invalid(
    "a write-back through serde would reset any field that serde skips; if the type skips none, use \
     `WholeSerde` or `#[transfer(serde(whole))]`, or else derive `Transfer` for it",
);

macro_rules! wrappers {
    ($($wrapper:ident: $is_whole:literal,)*) => {$(
        impl<T> $wrapper<T> {
            /// The value.
            pub fn into_inner(self) -> T {
                self.0
            }
        }

        impl<T> From<T> for $wrapper<T> {
            fn from(value: T) -> Self {
                Self(value)
            }
        }

        impl<T> Deref for $wrapper<T> {
            type Target = T;

            fn deref(&self) -> &T {
                &self.0
            }
        }

        impl<T> DerefMut for $wrapper<T> {
            fn deref_mut(&mut self) -> &mut T {
                &mut self.0
            }
        }

        impl<T: Serialize> Serialize for $wrapper<T> {
            fn serialize<S: ser::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.0.serialize(serializer)
            }
        }

        impl<'de, T: Deserialize<'de>> Deserialize<'de> for $wrapper<T> {
            fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                T::deserialize(deserializer).map(Self)
            }
        }

        // SAFETY: the type's own `Deserialize`, which is safe to call, builds the value from a copy.
        #[allow(unsafe_code)]
        unsafe impl<T: Serialize + DeserializeOwned> Transfer for $wrapper<T> {
            const LEAST_WIRE: usize = <T as ViaSerde<$is_whole>>::LEAST_WIRE;
            const DROP_STACK: usize = <T as ViaSerde<$is_whole>>::DROP_STACK;
            __transfer_sized!();

            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                ViaSerde::<$is_whole>::encode(&self.0, writer)
            }

            fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
                ViaSerde::<$is_whole>::decode(reader).map(Self)
            }
        }
    )*};
}
wrappers! {
    Serde: false,
    WholeSerde: true,
}

/// Stands in for [`Transfer`] at a field with `#[transfer(serde)]`.
#[allow(missing_docs)]
pub trait ViaSerde<const IS_WHOLE: bool>: Serialize + DeserializeOwned {
    const LEAST_WIRE: usize = wire::LEAST_WIRE;
    const PLAIN: bool = false;
    const DROP_STACK: usize = wire::DROP_STACK;

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        writer.check_whole(|| IS_WHOLE, MAY_LOSE_FIELDS)?;
        wire::encode(self, writer)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        wire::decode::<Self, Throwaway>(reader)
    }
}

impl<T: Serialize + DeserializeOwned, const IS_WHOLE: bool> ViaSerde<IS_WHOLE> for T {}
