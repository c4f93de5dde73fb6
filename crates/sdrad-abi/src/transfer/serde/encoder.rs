//! Host or domain: puts a serde value on the wire, as CBOR.

use std::convert::Infallible;
use std::mem;

use cbor4ii::core::enc::{self, Encode};
use cbor4ii::core::{major, marker, types};
use serde::ser::{self, Serialize, Serializer};

use super::{MAX_LEVELS, Refusal, SOME};
use crate::transfer::stack::{self, Stack, TOO_DEEP};
use crate::transfer::{Invalid, Writer};

/// `Some` and newtypes recurse without opening a level, and a cycle may consist of them alone.
const MAX_CALLS: u32 = 4 * MAX_LEVELS;

type Done = Result<(), Refusal>;

/// Returns the number of levels that the value has.
pub fn encode(value: &impl Serialize, writer: &mut Writer) -> Result<u32, Refusal> {
    let mut encoder = Encoder { writer, level: 0, deepest: 0, calls: 0, somes: 0 };
    value.serialize(&mut encoder).map(|()| encoder.deepest)
}

struct Encoder<'a> {
    writer: &'a mut Writer,
    level: u32,
    deepest: u32,
    calls: u32,
    /// How many `Some`s lie directly around the next item.
    somes: u32,
}

impl AsMut<Stack> for Encoder<'_> {
    fn as_mut(&mut self) -> &mut Stack {
        self.writer.as_mut()
    }
}

impl enc::Write for Encoder<'_> {
    type Error = Infallible;

    fn push(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        self.writer.bytes(bytes);
        Ok(())
    }
}

impl<'a> Encoder<'a> {
    fn item(&mut self, item: impl Encode) -> Done {
        self.somes = 0;
        item.encode(self).map_err(|_| Refusal(Invalid("an item has no encoding")))
    }

    /// Writes `None` or the unit.
    fn nothing(&mut self, item: impl Encode) -> Done {
        let somes = mem::take(&mut self.somes);
        self.reach(self.level + somes)?;
        (0..somes).for_each(|_| self.writer.bytes(&[SOME]));
        self.item(item)
    }

    fn reach(&mut self, level: u32) -> Done {
        self.deepest = self.deepest.max(level);
        if level > MAX_LEVELS { Err(Refusal(TOO_DEEP)) } else { Ok(()) }
    }

    /// Begins an array or a map. It has no length, which the receiver could not believe anyway.
    fn open<'e>(&'e mut self, major: u8) -> Result<Open<'e, 'a>, Refusal> {
        self.somes = 0;
        self.level += 1;
        self.reach(self.level)?;
        self.writer.bytes(&[major << 5 | marker::START]);
        Ok(Open { encoder: self, levels: 1 })
    }

    /// Begins the contents of a variant, which is a map with one entry.
    fn open_variant<'e>(&'e mut self, name: &str, major: u8) -> Result<Open<'e, 'a>, Refusal> {
        self.open(major::MAP)?.encoder.item(name)?;
        self.open(major).map(|open| Open { levels: 2, ..open })
    }

    fn inner<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        if self.calls == MAX_CALLS {
            return Err(Refusal(TOO_DEEP));
        }
        self.calls += 1;
        stack::with_room(self, 0, |encoder| value.serialize(encoder).map_err(|it| it.0))?;
        self.calls -= 1;
        Ok(())
    }
}

/// Arrays and maps that have yet to be ended.
struct Open<'e, 'a> {
    encoder: &'e mut Encoder<'a>,
    levels: u32,
}

impl Open<'_, '_> {
    fn close(self) -> Done {
        (0..self.levels).for_each(|_| self.encoder.writer.bytes(&[marker::BREAK]));
        self.encoder.level -= self.levels;
        Ok(())
    }
}

macro_rules! items {
    ($($method:ident: $type:ty,)*) => {$(
        fn $method(self, value: $type) -> Done {
            self.item(value)
        }
    )*};
}

impl<'e, 'a> Serializer for &'e mut Encoder<'a> {
    type Ok = ();
    type Error = Refusal;
    type SerializeSeq = Open<'e, 'a>;
    type SerializeTuple = Open<'e, 'a>;
    type SerializeTupleStruct = Open<'e, 'a>;
    type SerializeTupleVariant = Open<'e, 'a>;
    type SerializeMap = Open<'e, 'a>;
    type SerializeStruct = Open<'e, 'a>;
    type SerializeStructVariant = Open<'e, 'a>;

    items! {
        serialize_bool: bool, serialize_f32: f32, serialize_f64: f64, serialize_str: &str,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64,
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64,
        serialize_u128: u128, serialize_i128: i128,
    }

    fn serialize_char(self, value: char) -> Done {
        self.item(&*value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_bytes(self, value: &[u8]) -> Done {
        self.item(types::Bytes(value))
    }

    fn serialize_none(self) -> Done {
        self.nothing(types::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.somes += 1;
        self.inner(value)
    }

    fn serialize_unit(self) -> Done {
        self.nothing(types::Undefined)
    }

    fn serialize_unit_struct(self, _: &str) -> Done {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Done {
        self.item(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Done {
        self.inner(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Done {
        let open = self.open(major::MAP)?;
        open.encoder.item(variant)?;
        open.encoder.inner(value)?;
        open.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Open<'e, 'a>, Refusal> {
        self.open(major::ARRAY)
    }

    fn serialize_tuple(self, _: usize) -> Result<Open<'e, 'a>, Refusal> {
        self.open(major::ARRAY)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Open<'e, 'a>, Refusal> {
        self.open(major::ARRAY)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Open<'e, 'a>, Refusal> {
        self.open_variant(variant, major::ARRAY)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Open<'e, 'a>, Refusal> {
        self.open(major::MAP)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Open<'e, 'a>, Refusal> {
        self.open(major::MAP)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Open<'e, 'a>, Refusal> {
        self.open_variant(variant, major::MAP)
    }
}

macro_rules! compounds {
    ($($trait:ident: $($method:ident($($key:ident)?))+;)*) => {$(
        impl ser::$trait for Open<'_, '_> {
            type Ok = ();
            type Error = Refusal;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($key: &'static str,)? value: &T) -> Done {
                $(self.encoder.item($key)?;)?
                self.encoder.inner(value)
            })+

            fn end(self) -> Done {
                self.close()
            }
        }
    )*};
}
compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(key);
    SerializeStructVariant: serialize_field(key);
}
