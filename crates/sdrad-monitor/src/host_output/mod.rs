//! Host: writes the host's buffered standard output before a domain's, so that they keep their
//! order.
//!
//! A buffer that another thread has locked is skipped, since that thread may be waiting for the
//! call.

#![allow(unsafe_code)]

pub mod capture;

use std::io::{self, Write};
use std::sync::OnceLock;

use sdrad_guest::output::{__fpending, Stream, fflush_unlocked, ftrylockfile, funlockfile, stdout};

unsafe extern "C" {
    #[link_name = "stdout"]
    static C_STDOUT: *mut Stream;
}

/// The indices of the words in which Rust's `stdout` keeps its length and its lock's owner. Finding
/// them takes trial writes, which only a booting instance can make unseen.
static LAYOUT: OnceLock<[usize; 2]> = OnceLock::new();

pub fn note_layout(length: usize, owner: usize) {
    let _ = LAYOUT.set([length, owner]);
}

fn can_flush_rusts() -> bool {
    let state = stdout::state();
    match LAYOUT.get().map(|layout| layout.map(|index| state.get(index))) {
        Some([Some(1..), Some(&owner)]) => owner == 0 || owner == stdout::thread_id(),
        _ => false,
    }
}

pub fn is_pending() -> bool {
    // SAFETY: glibc never frees a standard stream.
    can_flush_rusts() || unsafe { __fpending(C_STDOUT) } != 0
}

/// Ignores a failure, which the host's next flush reports.
pub fn flush() {
    // SAFETY: glibc never frees a standard stream.
    unsafe {
        if ftrylockfile(C_STDOUT) == 0 {
            fflush_unlocked(C_STDOUT);
            funlockfile(C_STDOUT);
        }
    }
    if can_flush_rusts() {
        let _ = io::stdout().flush();
    }
}
