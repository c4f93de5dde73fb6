//! Runs on the host and inside a domain: SQLite, through `rusqlite`.

use rusqlite::{Connection, ffi};

/// Loads the words of `text` into a database in memory, and returns their counts.
pub fn count_words(text: &[u8]) -> Vec<u8> {
    let db = Connection::open_in_memory().unwrap();
    db.execute_batch("CREATE TABLE words(word); CREATE INDEX sorted ON words(word)").unwrap();
    let mut insert = db.prepare("INSERT INTO words VALUES (?)").unwrap();
    for word in str::from_utf8(text).unwrap().split(' ') {
        insert.execute([word]).unwrap();
    }
    let report = "SELECT group_concat(line)
                  FROM (SELECT printf('%s=%d', word, count(*)) AS line
                        FROM words GROUP BY word ORDER BY word)";
    let counts: String = db.query_row(report, [], |row| row.get(0)).unwrap();
    counts.into_bytes()
}

/// Stores a statistic at `target`. SQLite holds its allocator's lock meanwhile.
///
/// # Safety
///
/// Outside a domain, `target` must point to [`crate::TARGET_SIZE`] writable bytes.
pub unsafe fn write_to(target: *mut u8) {
    // SAFETY: the caller vouches for `target`.
    unsafe {
        ffi::sqlite3_initialize();
        ffi::sqlite3_status64(ffi::SQLITE_STATUS_MEMORY_USED, target.cast(), &mut 0, 0);
    }
}
