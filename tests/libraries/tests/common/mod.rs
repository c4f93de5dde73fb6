//! Runs on the host: what the library tests share.

#![allow(dead_code, reason = "each test executable uses only some of these")]

use std::fmt::Debug;
use std::fs;

use sdrad::{Error, ErrorKind};

/// An aligned address in the first page, which is never mapped.
pub const WILD: *mut u8 = std::ptr::without_provenance_mut(0x100);

/// Checks that a call failed in the given way, and returns its error.
#[track_caller]
pub fn expect_error<T: Debug>(result: Result<T, Error>, kind: ErrorKind) -> Error {
    let error = result.expect_err("the call should fail");
    assert_eq!(error.kind(), kind, "{error}");
    error
}

/// Checks that the fault was in an object whose file name starts with `name`.
#[track_caller]
pub fn assert_located_in(error: &Error, name: &str) {
    let file = error.location().and_then(|at| at.object().file_name());
    assert!(
        file.is_some_and(|file| file.to_string_lossy().starts_with(name)),
        "expected a fault in {name}: {error}"
    );
}

#[track_caller]
pub fn assert_last_words(error: &Error, expected: &str) {
    let words = error.last_words();
    assert!(
        words.is_some_and(|words| words.contains(expected)),
        "expected {expected:?} in {words:?}: {error}"
    );
}

/// The file name of the running test executable.
pub fn executable_name() -> String {
    let path = std::env::current_exe().unwrap();
    path.file_name().unwrap().to_string_lossy().into_owned()
}

pub fn count_entries(folder: &str) -> usize {
    fs::read_dir(folder).unwrap().count()
}
