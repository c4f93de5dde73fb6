//! Host: runs the user's logger or subscriber, and makes a domain's text safe to give to it.

use std::panic::{self, AssertUnwindSafe};

use sdrad_base::{Error, ErrorKind};

/// A domain chooses what the logger gets, so a panic there fails the call and not the host.
pub fn run<T>(body: impl FnOnce() -> T) -> Result<T, Error> {
    sdrad_platform::while_closed(|| {
        panic::catch_unwind(AssertUnwindSafe(body)).map_err(|payload| {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("Box<dyn Any>");
            Error::new(ErrorKind::Panic, format!("the host's logger panicked: {text}"))
                .help("correct the logger, or see `Builder::forward_logs`")
        })
    })
}

/// Escapes whatever could end a line, drive a terminal or reorder the text around it.
#[cfg(any(feature = "log", feature = "tracing"))]
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        let is_layout = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match is_layout || (character.is_control() && character != '\t') {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line
}
