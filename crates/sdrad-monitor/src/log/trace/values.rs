//! Host: turns a domain's fields into the values of `tracing`.

use std::error::Error;
use std::fmt::Write;

use sdrad_guest::logs::protocol::MAX_FIELDS;
use tracing::Metadata;
use tracing::field::{self, ValueSet};

use super::sites::Description;
use crate::log::reader::{Fields, Value};

fn typed<'a>(value: &'a Value<'_>) -> Box<dyn field::Value + 'a> {
    match value {
        Value::Null => Box::new(field::Empty),
        Value::Bool(value) => Box::new(value),
        Value::Signed(value) => Box::new(value),
        Value::Unsigned(value) => Box::new(value),
        Value::WideSigned(value) => Box::new(value),
        Value::WideUnsigned(value) => Box::new(value),
        Value::Float(value) => Box::new(value),
        Value::Text(text) => Box::new(text.as_str()),
        Value::Formatted(text) => Box::new(field::display(text)),
        Value::Bytes(bytes) => Box::new(*bytes),
        Value::Error(error) => Box::new(error as &(dyn Error + 'static)),
    }
}

/// Leaves out each field that `site` does not have.
pub fn with_values<T>(
    site: &Metadata<'static>,
    fields: &Fields<'_>,
    body: impl FnOnce(&ValueSet<'_>) -> T,
) -> T {
    let names = site.fields();
    let known: Vec<_> = fields
        .iter()
        .filter_map(|(name, value)| Some((names.field(name)?, typed(value))))
        .collect();
    let Some((first, _)) = known.first() else { return body(&names.value_set(&[])) };
    // `tracing` takes only an array, and skips the entries that have no value.
    let mut values = [(first, None); MAX_FIELDS];
    for (entry, (field, value)) in values.iter_mut().zip(&known) {
        *entry = (field, Some(&**value));
    }
    body(&names.value_set(&values))
}

/// A site and its fields as one text.
pub fn flatten(site: &Description, fields: &Fields<'_>) -> String {
    let mut line = format!("{}: {}:", site.target, site.name);
    for (name, value) in fields {
        let _ = write!(line, " {name}={value:?}");
    }
    line
}
