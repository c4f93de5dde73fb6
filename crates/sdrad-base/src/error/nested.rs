//! Host or domain: a child's error on its way to its parent, or further out.

use super::{Cause, Details, Error, ErrorKind, Phase};
use crate::error::Place;

/// The part of an error that is serialised. The backtrace stays behind, since only the host can
/// read symbols.
pub struct Summary {
    pub kind: ErrorKind,
    pub text: String,
    pub help: Option<String>,
    pub address: Option<usize>,
    pub place: Option<Place>,
    /// The status of an exit.
    pub status: Option<i32>,
    /// The message of a panic.
    pub message: Option<String>,
    pub last_words: Option<String>,
    pub was_reset: bool,
}

#[doc(hidden)]
impl Error {
    /// What an error takes on the heap, besides its text.
    pub const SIZE: usize = size_of::<Details>();

    pub fn summary(&self) -> Summary {
        let mut text = self.headline().to_string();
        if let Some(location) = self.location().filter(|_| self.kind() != ErrorKind::Panic) {
            text += &format!("\n  in {location}");
        }
        Summary {
            kind: self.kind(),
            text,
            help: self.advice().map(str::to_owned),
            address: self.address(),
            place: self.place(),
            status: self.exit_status(),
            message: self.panic_message().map(str::to_owned),
            last_words: self.last_words().map(str::to_owned),
            was_reset: self.was_reset(),
        }
    }

    pub fn from_summary(summary: Summary) -> Error {
        let Summary { kind, text, help, address, place, status, message, last_words, was_reset } =
            summary;
        let mut error = Error::with_cause(kind, Cause::Reported { text, status, message });
        (error.0.help, error.0.last_words) = (help.map(Into::into), last_words);
        (error.0.address, error.0.place, error.0.was_reset) = (address, place, was_reset);
        error
    }

    /// Whether it has a location or a backtrace, which its summary lacks.
    pub fn has_evidence(&self) -> bool {
        self.0.capture.is_some()
    }

    /// Whether the error comes from the monitor, which has dealt with the child.
    pub fn is_reported(&self) -> bool {
        matches!(self.0.cause, Cause::Reported { .. })
    }

    /// Makes the error end the calls of at least this many of the child's ancestors too.
    pub fn ending_at_least(mut self, ancestors: usize) -> Error {
        self.0.ancestors = self.0.ancestors.max(ancestors);
        self
    }

    /// Returns `Ok` if the error ends the parent's call too.
    pub fn pass_outward(mut self) -> Result<Error, Error> {
        let Some(further) = self.0.ancestors.checked_sub(1) else {
            return Err(self);
        };
        (self.0.ancestors, self.0.phase) = (further, Phase::Child);
        Ok(self)
    }

    pub fn is_from_child(&self) -> bool {
        self.0.phase == Phase::Child
    }
}
