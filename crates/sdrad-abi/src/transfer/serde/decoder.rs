//! Host or domain: builds a serde value from CBOR, which it does not trust.

use std::cell::Cell;
use std::marker::PhantomData;

use cbor4ii::core::dec::{self, Decode, Read};
use cbor4ii::core::utils::SliceReader;
use cbor4ii::core::{major, marker, types};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::{MAX_UNREHEARSED, Refusal, SOME};
use crate::transfer::stack::{self, FRAME, TOO_DEEP};
use crate::transfer::{Invalid, Reader};

const MALFORMED: Refusal = Refusal(super::MALFORMED);
const ARRAY: u8 = major::ARRAY << 5 | marker::START;
const MAP: u8 = major::MAP << 5 | marker::START;
/// The tags of integers beyond 64 bits.
const LARGE: u8 = major::TAG << 5 | 2;
const LARGE_NEGATIVE: u8 = major::TAG << 5 | 3;

/// The stack for each level of a buffered value, beside room for copies of the value.
const LEVEL_STACK: usize = 16 << 10;
/// The frames that build a boxed part are entered before this module learns its size.
pub const BOXED_STACK: usize = 1536 << 10;
/// serde's buffer is larger than the value, so a value may take this many times the domain's memory.
pub const SLACK: usize = 8;

/// The stack that dropping takes, for a pointer, a sequence or struct, and a map.
const DROP_POINTER: usize = 3 * FRAME;
const DROP_SEQUENCE: usize = 5 * FRAME;
const DROP_MAP: usize = 17 * FRAME;

/// What to do when a type asks for a value of any shape. It may buffer that, and then recurse over
/// the buffer, out of this module's sight.
#[derive(Clone, Copy)]
pub enum Buffering<'a> {
    /// Fail, as also when this count of parts passes [`MAX_UNREHEARSED`], and leave it above that.
    Refused(&'a Cell<usize>),
    /// Go on. A rehearsal bounds the rest.
    Rehearsed,
    /// Go on, with stack set aside for each level that is to come. The sender is trusted.
    Reserved,
}

/// `levels` is how deep the sender says that the value is.
pub fn decode<T: DeserializeOwned>(
    items: &[u8],
    levels: u32,
    reader: &mut Reader<'_>,
    buffering: Buffering<'_>,
) -> Result<T, Invalid> {
    let input = &mut SliceReader::new(items);
    let mut decoder = Decoder { reader, input, levels, buffering, paid: size_of::<T>() };
    let value = decoder.descend(0, 0, |decoder| PhantomData::<T>.deserialize(decoder));
    let value = value.map_err(|Refusal(invalid)| invalid)?;
    if decoder.peek().is_ok() { Err(super::MALFORMED) } else { Ok(value) }
}

/// Reads one item.
struct Decoder<'d, 'r, 'de> {
    reader: &'d mut Reader<'r>,
    input: &'d mut SliceReader<'de>,
    /// How many more levels may open.
    levels: u32,
    buffering: Buffering<'d>,
    /// The size of the place that the item goes to, which has been charged for.
    paid: usize,
}

impl<'r, 'de> Decoder<'_, 'r, 'de> {
    fn peek(&mut self) -> Result<u8, Refusal> {
        self.input.fill(1).ok().and_then(|next| next.as_ref().first().copied()).ok_or(MALFORMED)
    }

    fn skip_if(&mut self, byte: u8) -> Result<bool, Refusal> {
        let found = self.peek()? == byte;
        self.input.advance(found.into());
        Ok(found)
    }

    fn item<T: Decode<'de>>(&mut self) -> Result<T, Refusal> {
        T::decode(self.input).map_err(|_| MALFORMED)
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Refusal> {
        Ok(self.reader.charge(bytes.div_ceil(SLACK))?)
    }

    fn count_parts(&self, more: usize) -> Result<(), Refusal> {
        let Buffering::Refused(parts) = self.buffering else { return Ok(()) };
        parts.set(parts.get().saturating_add(more));
        (parts.get() <= MAX_UNREHEARSED)
            .then_some(())
            .ok_or(Refusal(Invalid("it needs a rehearsal")))
    }

    /// What is larger than its place lies behind a pointer.
    fn charge_for<T>(&mut self) -> Result<(), Refusal> {
        if size_of::<T>() > self.paid { self.charge(size_of::<T>()) } else { Ok(()) }
    }

    /// Reads a `T` that lies `levels` further down, and takes `dropping` more stack to drop.
    fn descend<T>(
        &mut self,
        levels: u32,
        dropping: usize,
        decode: impl FnOnce(Decoder<'_, 'r, 'de>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.charge_for::<T>()?;
        let levels = self.levels.checked_sub(levels).ok_or(TOO_DEEP)?;
        let (input, buffering, paid) = (&mut *self.input, self.buffering, size_of::<T>());
        let own = stack::frames_for::<T>();
        let frames = own.saturating_add(match buffering {
            Buffering::Reserved => own.saturating_add(LEVEL_STACK).saturating_mul(levels as usize),
            Buffering::Refused(_) | Buffering::Rehearsed => BOXED_STACK,
        });
        Ok(self.reader.descend(frames, dropping, |reader| {
            decode(Decoder { reader, input, levels, buffering, paid }).map_err(|it| it.0)
        })?)
    }

    /// Reads the array or map that begins with the next byte.
    fn compound<T>(
        &mut self,
        dropping: usize,
        is_inline: bool,
        visit: impl FnOnce(&mut Compound<'_, 'r, 'de>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.input.advance(1);
        self.descend(1, dropping, |decoder| {
            let mut compound = Compound { decoder, is_inline };
            let value = visit(&mut compound)?;
            compound.decoder.skip_if(marker::BREAK)?.then_some(value).ok_or(MALFORMED)
        })
    }

    /// Reads whatever comes next. With `is_inline`, its parts are fields of the value itself.
    fn visit<V: Visitor<'de>>(mut self, is_inline: bool, visitor: V) -> Result<V::Value, Refusal> {
        match self.peek()? {
            ARRAY => self.compound(DROP_SEQUENCE, is_inline, |parts| visitor.visit_seq(parts)),
            MAP => {
                let dropping = if is_inline { DROP_SEQUENCE } else { DROP_MAP };
                self.compound(dropping, is_inline, |parts| visitor.visit_map(parts))
            }
            SOME => self.deserialize_option(visitor),
            _ => self.scalar(visitor),
        }
    }

    fn scalar<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Refusal> {
        self.charge_for::<V::Value>()?;
        let first = self.peek()?;
        match (dec::if_major(first), first) {
            (major::UNSIGNED, _) => visitor.visit_u64(self.item()?),
            (major::NEGATIVE, _) | (_, LARGE_NEGATIVE) => {
                let number = self.item::<i128>()?;
                match i64::try_from(number) {
                    Ok(number) => visitor.visit_i64(number),
                    Err(_) => visitor.visit_i128(number),
                }
            }
            (_, LARGE) => visitor.visit_u128(self.item()?),
            (major::BYTES, _) => visitor.visit_borrowed_bytes(self.item::<types::Bytes<_>>()?.0),
            (major::STRING, _) => visitor.visit_borrowed_str(self.item()?),
            (_, marker::FALSE | marker::TRUE) => visitor.visit_bool(self.item()?),
            (_, marker::F32) => visitor.visit_f32(self.item()?),
            (_, marker::F64) => visitor.visit_f64(self.item()?),
            _ if self.skip_if(marker::NULL)? => visitor.visit_none(),
            _ if self.skip_if(marker::UNDEFINED)? => visitor.visit_unit(),
            _ => Err(MALFORMED),
        }
    }
}

macro_rules! visits {
    ($is_inline:literal: $($method:ident($($argument:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $argument,)* visitor: V) -> Result<V::Value, Refusal> {
            self.visit($is_inline, visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Decoder<'_, '_, 'de> {
    type Error = Refusal;

    visits!(false: deserialize_seq() deserialize_map() deserialize_bytes() deserialize_byte_buf());
    visits!(true: deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize)
        deserialize_struct(&'static str, &'static [&'static str]));

    visits!(false: deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_unit() deserialize_unit_struct(&'static str)
        deserialize_identifier() deserialize_ignored_any());

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        self.count_parts(MAX_UNREHEARSED + 1)?;
        self.visit(false, visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Refusal> {
        if self.skip_if(marker::NULL)? {
            self.charge_for::<V::Value>()?;
            return visitor.visit_none();
        }
        let levels = self.skip_if(SOME)?.into();
        self.descend(levels, DROP_POINTER, |decoder| visitor.visit_some(decoder))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        mut self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        self.descend(0, DROP_POINTER, |decoder| visitor.visit_newtype_struct(decoder))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        if self.peek()? == MAP {
            return self.compound(DROP_SEQUENCE, true, |parts| visitor.visit_enum(parts));
        }
        let name = de::value::BorrowedStrDeserializer::new(self.item()?);
        self.descend(0, 0, |_| visitor.visit_enum(name))
    }
}

/// An array or a map, between its first byte and its last.
struct Compound<'d, 'r, 'de> {
    decoder: Decoder<'d, 'r, 'de>,
    is_inline: bool,
}

impl<'r, 'de> Compound<'_, 'r, 'de> {
    /// The decoder of the next part, which goes to a place of `size` bytes.
    fn part(&mut self, size: usize) -> Result<Decoder<'_, 'r, 'de>, Refusal> {
        self.decoder.count_parts(1)?;
        if !self.is_inline {
            self.decoder.charge(size)?;
        }
        let Decoder { ref mut reader, ref mut input, levels, buffering, .. } = self.decoder;
        Ok(Decoder { reader, input, levels, buffering, paid: size })
    }

    fn value<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Refusal> {
        let mut part = self.part(size_of::<S::Value>())?;
        // The frames of a large element need their room before the element is asked for.
        match size_of::<S::Value>() > 1 << 10 {
            true => part.descend(0, 0, |decoder| seed.deserialize(decoder)),
            false => seed.deserialize(part),
        }
    }

    fn next<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Refusal> {
        if self.decoder.peek()? == marker::BREAK { Ok(None) } else { self.value(seed).map(Some) }
    }
}

impl<'de> de::SeqAccess<'de> for Compound<'_, '_, 'de> {
    type Error = Refusal;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Refusal> {
        self.next(seed)
    }
}

impl<'de> de::MapAccess<'de> for Compound<'_, '_, 'de> {
    type Error = Refusal;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Refusal> {
        self.next(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Refusal> {
        self.value(seed)
    }
}

impl<'de> de::EnumAccess<'de> for &mut Compound<'_, '_, 'de> {
    type Error = Refusal;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Refusal> {
        Ok((self.value(seed)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Compound<'_, '_, 'de> {
    type Error = Refusal;

    fn unit_variant(self) -> Result<(), Refusal> {
        self.value(PhantomData)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Refusal> {
        self.value(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Refusal> {
        self.part(size_of::<V::Value>())?.visit(true, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value, Refusal> {
        self.tuple_variant(0, visitor)
    }
}
