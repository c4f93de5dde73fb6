//! Host: with no back end no thread is ever stopped, so a capture has no value.

use std::fmt;

use super::{Backtrace, Location};

pub enum Capture {}

impl Capture {
    pub fn location(&self) -> Option<&Location> {
        match *self {}
    }

    pub fn backtrace(&self) -> &Backtrace {
        match *self {}
    }

    pub fn is_in_host_code(&self) -> bool {
        match *self {}
    }

    pub fn describe(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}
