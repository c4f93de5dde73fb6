//! Host: where a domain stopped.

mod backtrace;
#[cfg(has_back_end)]
mod capture;
#[cfg(not(has_back_end))]
mod no_capture;

use std::fmt;
use std::path::{Path, PathBuf};

pub use backtrace::{Backtrace, Frame};
#[cfg(has_back_end)]
pub use capture::{Capture, symbols};
#[cfg(not(has_back_end))]
pub use no_capture::Capture;

/// An instruction in a program or library.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    object: PathBuf,
    offset: usize,
}

impl Location {
    /// The file of the program or library.
    pub fn object(&self) -> &Path {
        &self.object
    }

    /// The address within that file, as `objdump` and `addr2line` count it.
    pub fn offset(&self) -> usize {
        self.offset
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name: &Path = self.object.file_name().map_or(&self.object, Path::new);
        write!(
            f,
            "{}+{:#x}",
            name.to_string_lossy().replace(char::is_control, "\u{fffd}"),
            self.offset
        )
    }
}
