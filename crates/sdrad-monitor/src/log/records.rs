//! Host: gives a domain's records to the logger of the `log` crate.

use ::log::{Level, Metadata, Record, kv};
use sdrad_guest::logs::protocol::{Operation, Verdict};

use super::reader::{Reader, Value, given};

pub fn answer(operation: Operation, reader: &mut Reader<'_>) -> Option<Verdict> {
    let logger = ::log::logger();
    if operation == Operation::Flush {
        logger.flush();
        return Some(Verdict::Yes);
    }
    let (level, target) = (Level::iter().nth(reader.count()?.checked_sub(1)?)?, reader.target()?);
    let metadata = Metadata::builder().level(level).target(&target).build();
    let is_wanted = level <= ::log::max_level() && logger.enabled(&metadata);
    if is_wanted && operation == Operation::Record {
        let (module, file, line) = (reader.text()?, reader.text()?, reader.line()?);
        let (text, fields) = (reader.text()?, reader.fields()?);
        let pairs: Vec<_> = fields.iter().map(|(name, value)| (&**name, typed(value))).collect();
        logger.log(
            &Record::builder()
                .metadata(metadata)
                .module_path(given(&module))
                .file(given(&file))
                .line(line)
                .args(format_args!("{text}"))
                .key_values(&&pairs[..])
                .build(),
        );
    }
    Some(is_wanted.into())
}

fn typed<'a>(value: &'a Value<'_>) -> kv::Value<'a> {
    match value {
        Value::Null => kv::Value::null(),
        Value::Bool(value) => (*value).into(),
        Value::Signed(value) => (*value).into(),
        Value::Unsigned(value) => (*value).into(),
        Value::WideSigned(value) => (*value).into(),
        Value::WideUnsigned(value) => (*value).into(),
        Value::Float(value) => (*value).into(),
        Value::Text(text) => text.as_str().into(),
        Value::Formatted(text) => kv::Value::from_display(text),
        Value::Bytes(bytes) => kv::Value::from_debug(bytes),
        Value::Error(error) => kv::Value::from_display(error),
    }
}
