//! Host: what a reset costs in a program that links many libraries.

use std::collections::BTreeSet;
use std::hint::black_box;

use sdrad_bench::{Suite, resets};
use sdrad_libraries::{jpeg, leveldb, openssl, pcre2, png, snappy, sqlite, xml, zlib};

const FEWEST: usize = 13;

/// The shared libraries in this process, other than libc and the loader.
fn loaded() -> BTreeSet<String> {
    let paths = sdrad_fixtures::code::mappings().into_iter().map(|(_, _, path)| path);
    paths
        .filter_map(|path| Some(path.rsplit_once('/')?.1.split_once(".so")?.0.to_owned()))
        .filter(|name| name.starts_with("lib") && name != "libc")
        .collect()
}

fn main() {
    // The linker drops a library that nothing refers to.
    black_box([
        jpeg::round_trip,
        openssl::round_trip,
        pcre2::matches,
        png::round_trip,
        snappy::round_trip,
        sqlite::count_words,
        zlib::round_trip,
    ]);
    black_box([xml::to_utf8 as *const (), leveldb::Store::open as *const ()]);
    let libraries = loaded();
    assert!(libraries.len() >= FEWEST, "the benchmark needs {FEWEST}; link more above");

    let program = format!("{} libraries", libraries.len());
    resets::small_calls(&mut Suite::new("details"), &program, || ());
}
