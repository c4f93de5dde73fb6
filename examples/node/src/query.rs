//! Inside a domain: ordinary code over rusqlite.

use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};
use sdrad::Transfer;

#[derive(Transfer)]
pub enum Value {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
    Blob(Vec<u8>),
}

impl ToSql for Value {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Value::Null => ValueRef::Null,
            Value::Integer(it) => ValueRef::Integer(*it),
            Value::Real(it) => ValueRef::Real(*it),
            Value::Text(it) => ValueRef::Text(it.as_bytes()),
            Value::Blob(it) => ValueRef::Blob(it),
        }))
    }
}

impl From<ValueRef<'_>> for Value {
    fn from(value: ValueRef<'_>) -> Value {
        match value {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(it) => Value::Integer(it),
            ValueRef::Real(it) => Value::Real(it),
            ValueRef::Text(it) => Value::Text(String::from_utf8_lossy(it).into_owned()),
            ValueRef::Blob(it) => Value::Blob(it.into()),
        }
    }
}

pub fn open(path: &str) -> Result<Connection, String> {
    Connection::open(path).map_err(|error| error.to_string())
}

/// Runs one statement, and returns its rows.
pub fn run(
    connection: &Connection,
    sql: &str,
    parameters: &[Value],
) -> Result<Vec<Vec<Value>>, String> {
    let rows = || {
        let mut statement = connection.prepare_cached(sql)?;
        let width = statement.column_count();
        let read = |row: &rusqlite::Row<'_>| {
            (0..width).map(|it| row.get_ref(it).map(Value::from)).collect()
        };
        statement.query_map(params_from_iter(parameters), read)?.collect::<rusqlite::Result<_>>()
    };
    rows().map_err(|error| error.to_string())
}
