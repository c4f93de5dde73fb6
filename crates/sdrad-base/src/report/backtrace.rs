//! Host: the calls that were in progress when a domain stopped.

use std::fmt;
use std::path::Path;

use super::Location;

/// The calls that were in progress when a domain stopped. See
/// `Error::backtrace`.
///
/// It ends where the call entered the domain, or where the stack stops making sense.
#[derive(Clone)]
pub struct Backtrace {
    pub(super) frames: Vec<Frame>,
    pub(super) complete: bool,
}

/// One call in a [`Backtrace`]. An inlined call has a frame of its own, at the
/// same location as its caller's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub(super) address: usize,
    pub(super) location: Option<Location>,
    pub(super) line: Line,
}

impl Backtrace {
    /// The frames, innermost first. There is at least one.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }
}

impl Frame {
    /// The instruction, if it is in a program or library. For a caller this is the
    /// last byte of the call, so that `addr2line` gives the line of the call.
    pub fn location(&self) -> Option<&Location> {
        self.location.as_ref()
    }

    /// The function's name, demangled if it is Rust or C++.
    pub fn function(&self) -> Option<&str> {
        self.line.function.as_deref()
    }

    /// The source file, where there is debug information.
    pub fn file(&self) -> Option<&Path> {
        self.line.file.as_deref().map(Path::new)
    }

    /// The line in [`Frame::file`], counted from 1.
    pub fn line(&self) -> Option<u32> {
        self.line.number
    }
}

/// The function and location, as in `inflate_fast (libz.so.1+0x9c41)`.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.function(), self.location()) {
            (Some(function), Some(location)) => write!(f, "{function} ({location})"),
            (None, Some(location)) => write!(f, "{location}"),
            (_, None) => write!(f, "{:#x}", self.address),
        }
    }
}

impl fmt::Display for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut index: usize = 0;
        for run in self.frames.chunk_by(Frame::eq) {
            let (frame, separator) = (&run[0], if index == 0 { "" } else { "\n" });
            write!(f, "{separator}{index:6}: {frame}")?;
            if let Some(file) = frame.file() {
                write!(f, "\n          at {}", file.display())?;
                frame.line().map_or(Ok(()), |line| write!(f, ":{line}"))?;
            }
            if run.len() > 1 {
                write!(f, "\n          ({} times)", run.len())?;
            }
            index += run.len();
        }
        if self.complete { Ok(()) } else { f.write_str("\n        (no more frames could be read)") }
    }
}

impl fmt::Debug for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.frames).finish()
    }
}

/// A place in the source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line {
    pub function: Option<String>,
    pub file: Option<String>,
    pub number: Option<u32>,
}
