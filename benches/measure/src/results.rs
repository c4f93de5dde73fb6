//! Host: the rows of all benchmarks, as a JSON file.

use std::path::{Path, PathBuf};
use std::{fs, thread};

use serde::{Deserialize, Serialize};

use crate::{Row, machine, terminal};

/// The latest row of each name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Results {
    /// Where the last was measured.
    pub machine: String,
    /// In the order in which they were first measured.
    pub rows: Vec<Row>,
}

impl Results {
    /// Where `cargo bench` writes them.
    pub fn path() -> PathBuf {
        crate::target_folder().join("bench-results.json")
    }

    /// # Errors
    /// If the file is missing or damaged.
    pub fn read(path: &Path) -> Result<Results, String> {
        let failed = |error: String| {
            format!("cannot read {}: {error}; run `cargo bench` to write it", path.display())
        };
        let text = fs::read(path).map_err(|error| failed(error.to_string()))?;
        serde_json::from_slice(&text).map_err(|error| failed(error.to_string()))
    }

    fn put(&mut self, row: &Row) {
        match self.rows.iter_mut().find(|it| (&it.table, &it.name) == (&row.table, &row.name)) {
            Some(old) => old.clone_from(row),
            None => self.rows.push(row.clone()),
        }
    }
}

/// The rows of one program. Each is stored at once, and all are printed when this is dropped.
#[derive(Default)]
pub struct Session {
    rows: Vec<Row>,
}

impl Session {
    /// Says what is being measured, for a row that takes a while.
    pub fn announce(name: &str) {
        eprintln!("Measuring {}", name.replace('`', ""));
    }

    /// Stores `row` in place of the last one of its name.
    pub fn add(&mut self, row: Row) {
        let path = Results::path();
        let mut results = Results::read(&path).unwrap_or_default();
        results.machine = machine::describe();
        results.put(&row);
        let json = serde_json::to_string_pretty(&results).expect("its keys are strings");
        fs::write(&path, json)
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        self.rows.push(row);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.rows.is_empty() && !thread::panicking() {
            println!("\n{}", terminal::render(&self.rows));
            println!("All figures: {}\n", Results::path().display());
        }
    }
}
