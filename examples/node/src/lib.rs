//! Host: a Node add-on around SQLite.

mod query;

use napi::bindgen_prelude::{BigInt, Buffer, Either5, Null};
use napi::{Error, Result};
use napi_derive::napi;
use rusqlite::Connection;
use sdrad::{Domain, Handle};

use query::Value;

/// A value of SQLite's, as JavaScript has it.
#[napi]
pub type Cell = Either5<f64, String, BigInt, Buffer, Null>;

/// Up to here a JavaScript number holds every integer.
const EXACT: u64 = 1 << 53;

fn from_js(cell: Cell) -> Result<Value> {
    Ok(match cell {
        Cell::A(it) if it.fract() == 0.0 && it.abs() < EXACT as f64 => Value::Integer(it as i64),
        Cell::A(it) => Value::Real(it),
        Cell::B(it) => Value::Text(it),
        Cell::C(it) => match it.get_i64() {
            (value, true) => Value::Integer(value),
            _ => return Err(Error::from_reason("SQLite's integers have 64 bits")),
        },
        Cell::D(it) => Value::Blob(it.into()),
        Cell::E(Null) => Value::Null,
    })
}

fn to_js(value: Value) -> Cell {
    match value {
        Value::Null => Cell::E(Null),
        Value::Integer(it) if it.unsigned_abs() < EXACT => Cell::A(it as f64),
        Value::Integer(it) => Cell::C(it.into()),
        Value::Real(it) => Cell::A(it),
        Value::Text(it) => Cell::B(it),
        Value::Blob(it) => Cell::D(it.into()),
    }
}

/// The report has the kind of the failure, and the domain's backtrace.
fn report(error: sdrad::Error) -> Error {
    Error::from_reason(format!("{error:?}"))
}

enum Place {
    /// After a crash it has no connection, until the next query.
    Isolated {
        domain: Domain,
        path: String,
        connection: Option<Handle<Connection>>,
    },
    Unprotected(Connection),
}

/// A connection, in a domain of its own.
#[napi]
pub struct Database(Place);

#[napi]
impl Database {
    /// The file is opened at the first query, and again after a crash. So a crash empties `:memory:`.
    #[napi(constructor)]
    pub fn new(path: String) -> Database {
        Database(Place::Isolated { domain: Domain::new(), path, connection: None })
    }

    /// The same code with no domain, as a baseline.
    #[napi(factory)]
    pub fn unprotected(path: String) -> Result<Database> {
        query::open(&path).map(|it| Database(Place::Unprotected(it))).map_err(Error::from_reason)
    }

    /// Runs one statement, and returns its rows.
    #[napi]
    pub fn query(&mut self, sql: String, parameters: Option<Vec<Cell>>) -> Result<Vec<Vec<Cell>>> {
        let parameters: Vec<Value> =
            parameters.into_iter().flatten().map(from_js).collect::<Result<_>>()?;
        let run = |connection: &mut Connection| query::run(connection, &sql, &parameters);
        let rows = match &mut self.0 {
            Place::Unprotected(connection) => run(connection),
            Place::Isolated { domain, path, connection } => {
                let handle = match connection.take() {
                    Some(handle) => handle,
                    None => domain
                        .try_create(|| query::open(path))
                        .map_err(report)?
                        .map_err(Error::from_reason)?,
                };
                let rows = domain.call_on(&handle, run).map_err(report)?;
                *connection = Some(handle);
                rows
            }
        };
        Ok(rows
            .map_err(Error::from_reason)?
            .into_iter()
            .map(|row| row.into_iter().map(to_js).collect())
            .collect())
    }
}
