//! Host or domain: a TOML value that knows its key and its line, for the sake of errors.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::PolicyError;
use super::error::excerpt;
use crate::flaw::{Flaw, nearest};

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub key: &'a str,
    pub value: &'a DeValue<'a>,
    text: &'a str,
    offset: usize,
}

/// The entries of a table, in the order of the text.
pub fn entries<'a>(table: &'a DeTable<'a>, text: &'a str) -> Vec<Value<'a>> {
    let mut entries: Vec<Value<'a>> = table
        .iter()
        .map(|(key, value)| Value {
            key: key.get_ref(),
            value: value.get_ref(),
            text,
            offset: key.span().start,
        })
        .collect();
    entries.sort_by_key(|entry| entry.offset);
    entries
}

impl<'a> Value<'a> {
    pub fn error(self, what: impl Into<String>, help: impl Into<String>) -> PolicyError {
        PolicyError::new(what, help).at(self.text, self.offset)
    }

    pub fn flawed(self, flaw: Flaw) -> PolicyError {
        PolicyError::flawed(flaw).at(self.text, self.offset)
    }

    /// `word` is none of the `known` of its `kind`.
    pub fn unknown(self, kind: &str, word: &str, known: &[&str]) -> PolicyError {
        let help = match nearest(word, known.iter().copied()) {
            Some(guess) => format!("did you mean `{guess}`?"),
            None => format!("use one of: {}", known.join(", ")),
        };
        self.error(format!("unknown {kind} `{}`", excerpt(word)), help)
    }

    pub fn mistyped(self, wanted: &str, help: impl Into<String>) -> PolicyError {
        let (key, found) = (self.key, self.value.type_str());
        self.error(format!("`{key}` needs {wanted}, but this is of type {found}"), help)
    }

    pub fn string(self) -> Result<&'a str, PolicyError> {
        self.value.as_str().ok_or_else(|| self.mistyped("a string", "write the text in quotes"))
    }

    pub fn boolean(self) -> Result<bool, PolicyError> {
        self.value.as_bool().ok_or_else(|| {
            self.mistyped("true or false", "write just the word, without quotes or brackets")
        })
    }

    pub fn integer<T: TryFrom<i128>>(self) -> Result<T, PolicyError> {
        let DeValue::Integer(digits) = self.value else {
            return Err(self.mistyped("an integer", "write a whole number, without quotes"));
        };
        let number = i128::from_str_radix(digits.as_str(), digits.radix()).ok();
        number.and_then(|number| T::try_from(number).ok()).ok_or_else(|| {
            self.error(format!("`{}` is out of range", self.key), "check its sign and its size")
        })
    }

    pub fn list(self) -> Result<impl Iterator<Item = Value<'a>>, PolicyError> {
        let DeValue::Array(items) = self.value else {
            let help: String = match self.key {
                key @ ("syscall" | "confined_to") => format!("start each rule with [[{key}]]"),
                key => format!("put it in brackets: {key} = [...]"),
            };
            return Err(self.mistyped("a list", help));
        };
        Ok(items.iter().map(move |item: &'a Spanned<DeValue<'a>>| Value {
            value: item.get_ref(),
            offset: item.span().start,
            ..self
        }))
    }

    pub fn table(self, example: &str) -> Result<Vec<Value<'a>>, PolicyError> {
        match self.value {
            DeValue::Table(table) => Ok(entries(table, self.text)),
            _ => Err(self.mistyped("a table", format!("write it like {example}"))),
        }
    }
}
