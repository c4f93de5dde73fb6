//! Host: reads a domain's message for the logger. Every text comes out as one line.

#![cfg_attr(not(all(feature = "log", feature = "tracing")), allow(dead_code))]

use std::{error, fmt};

use sdrad_guest::logs::protocol::{MAX_FIELDS, MAX_SOURCES, Tag};

use super::user::one_line;

/// The target of the runtime's own events, and what a domain that claims it gets instead.
const OWN_TARGET: &str = "sdrad";
pub const DOMAINS_TARGET: &str = "sdrad::domain";

#[derive(Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    WideSigned(i128),
    WideUnsigned(u128),
    Float(f64),
    Text(String),
    Formatted(String),
    Bytes(&'a [u8]),
    Error(Chain),
}

pub type Fields<'a> = Vec<(String, Value<'a>)>;

/// The texts of an error and its sources.
#[derive(Debug)]
pub struct Chain {
    text: String,
    source: Option<Box<Chain>>,
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl error::Error for Chain {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        self.source.as_deref().map(|it| it as _)
    }
}

/// Each method gives `None` if the message is malformed.
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(message: &'a [u8]) -> Reader<'a> {
        Reader { rest: message }
    }

    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub fn number(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.rest.split_off(..size_of::<u64>())?.try_into().ok()?))
    }

    pub fn count(&mut self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    /// The inner `None` means that the line is not known.
    pub fn line(&mut self) -> Option<Option<u32>> {
        Some(u32::try_from(self.number()?).ok().filter(|line| *line != 0))
    }

    fn wide(&mut self) -> Option<u128> {
        Some(u128::from(self.number()?) | u128::from(self.number()?) << 64)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.count()?;
        self.rest.split_off(..length)
    }

    pub fn text(&mut self) -> Option<String> {
        Some(one_line(&String::from_utf8_lossy(self.bytes()?)))
    }

    pub fn target(&mut self) -> Option<String> {
        self.text().map(|target| if target == OWN_TARGET { DOMAINS_TARGET.into() } else { target })
    }

    /// A count of at most `limit`, and that many texts.
    pub fn texts(&mut self, limit: usize) -> Option<Vec<String>> {
        (0..self.count().filter(|count| *count <= limit)?).map(|_| self.text()).collect()
    }

    /// Reads the rest of the message.
    pub fn fields(&mut self) -> Option<Fields<'a>> {
        let mut fields = Vec::new();
        while !self.rest.is_empty() && fields.len() < MAX_FIELDS {
            fields.push((self.text()?, self.value()?));
        }
        self.rest.is_empty().then_some(fields)
    }

    fn value(&mut self) -> Option<Value<'a>> {
        Some(match Tag::from_number(self.count()?)? {
            Tag::Null => Value::Null,
            Tag::Bool => Value::Bool(self.number()? != 0),
            Tag::Signed => Value::Signed(self.number()? as i64),
            Tag::Unsigned => Value::Unsigned(self.number()?),
            Tag::WideSigned => Value::WideSigned(self.wide()? as i128),
            Tag::WideUnsigned => Value::WideUnsigned(self.wide()?),
            Tag::Float => Value::Float(f64::from_bits(self.number()?)),
            Tag::Text => Value::Text(self.text()?),
            Tag::Formatted => Value::Formatted(self.text()?),
            Tag::Bytes => Value::Bytes(self.bytes()?),
            Tag::Error => {
                let link = |source, text| Some(Box::new(Chain { text, source }));
                Value::Error(*self.texts(MAX_SOURCES)?.into_iter().rev().fold(None, link)?)
            }
        })
    }
}

/// `None` for an empty text.
pub fn given(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
