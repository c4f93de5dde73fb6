//! Host or domain: an error as text.

use std::fmt;

use crate::error::{Cause, Error, ErrorKind, Phase};
use crate::report::Capture;

#[doc(hidden)]
impl Error {
    /// The first line of the message, which needs no symbols.
    pub fn headline(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            match self.0.phase {
                Phase::Call => {}
                Phase::Thread => f.write_str("in a thread that it started, ")?,
                Phase::Child => f.write_str("in a child domain, ")?,
                Phase::Setup => f.write_str("in its set-up, ")?,
                Phase::End => f.write_str("in a destructor or exit handler, ")?,
                Phase::Boot => f.write_str("while it was starting, ")?,
            }
            match (&self.0.cause, self.0.place) {
                (Cause::Text(text), _) => f.write_str(text),
                (Cause::Reported { text, .. }, _) => f.write_str(text),
                (Cause::Access(access), Some(place)) => place.describe(*access, self.0.address, f),
                (Cause::Access(_), None) => f.write_str("domain made a bad access"),
                (Cause::HostPanic(_), _) => f.write_str("the host panicked during a call"),
                (Cause::Exit(status), _) => write!(f, "domain exited with status {status}"),
                (Cause::Panic { message, location }, _) if location.is_empty() => {
                    let colon = if message.is_empty() { "" } else { ": " };
                    write!(f, "domain panicked{colon}{message}")
                }
                (Cause::Panic { message, location }, _) => {
                    write!(f, "domain panicked at {location}: {message}")
                }
            }
        })
    }

    /// `text` with no character that a terminal obeys.
    pub fn printable(text: &str) -> String {
        printable(text)
    }

    pub(super) fn advice(&self) -> Option<&str> {
        if self.0.capture.as_deref().is_some_and(Capture::is_in_host_code)
            && self.0.phase != Phase::Boot
            // A domain's process waits in the host's code, so a limit may find it there.
            && !matches!(self.0.kind, ErrorKind::OutOfMemory | ErrorKind::Timeout | ErrorKind::Cancelled)
        {
            return Some(
                "this is the host's copy of the code, reached through a captured `&dyn Trait` or \
                 function pointer; inside the domain, pass it through `sdrad::translate_dyn` or \
                 `sdrad::translate`, or capture the concrete type",
            );
        }
        match (&self.0.cause, self.0.place) {
            (Cause::Access(access), Some(place)) => {
                self.0.help.as_deref().or(place.advice(*access))
            }
            _ => self.0.help.as_deref(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.headline().to_string()))?;
        if let Some(capture) = self.0.capture.as_ref().filter(|_| self.0.kind != ErrorKind::Panic) {
            capture.describe(f)?;
        }
        if let Some(words) = self.last_words() {
            words.lines().try_for_each(|line| write!(f, "\n  said: {}", printable(line)))?;
        }
        self.advice().map_or(Ok(()), |help| write!(f, "\n  help: {}", printable(help)))
    }
}

/// The text may be a domain's, and hold its input.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\t' | '\n'), "\u{fffd}")
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)?;
        self.backtrace().map_or(Ok(()), |backtrace| write!(f, "\n  backtrace:\n{backtrace}"))
    }
}
