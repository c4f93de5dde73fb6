//! Host or domain: policy files. Every later release must read a file of version 1 the same way.

mod error;
mod read;
mod value;
mod write;

use std::fs::File;
use std::io::{self, Read};
#[cfg(unix)]
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::terms::Terms;
pub use error::PolicyError;
pub(super) use read::parse;
pub(crate) use write::write;

const VERSION: i64 = 1;
const MAX_BYTES: usize = 1 << 20;

pub(super) fn load(path: &Path) -> Result<Terms, PolicyError> {
    let terms = || -> Result<Terms, PolicyError> {
        let text = decode(bytes(path)?)?;
        let whole = std::path::absolute(path).map_err(unreadable)?;
        parse(&text, whole.parent().unwrap_or(&whole))
    };
    terms().map_err(|error| error.in_file(path))
}

fn bytes(path: &Path) -> Result<Vec<u8>, PolicyError> {
    let mut options = File::options();
    // Opening a FIFO would wait for a writer.
    #[cfg(unix)]
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    let file = options.read(true).open(path).map_err(unreadable)?;
    let found = file.metadata().map_err(unreadable)?;
    if !found.is_file() {
        return Err(PolicyError::new("it is not a regular file", "name a TOML file"));
    }
    let mut bytes = Vec::new();
    if found.len() <= MAX_BYTES as u64 {
        // The file may grow meanwhile, and a part of it could be a wider policy than the whole.
        file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    }
    check_size(bytes.len().max(found.len() as usize))?;
    Ok(bytes)
}

/// UTF-8, or UTF-16 with a byte order mark.
fn decode(bytes: Vec<u8>) -> Result<String, PolicyError> {
    let (text, encoding, is_broken) = encoding_rs::UTF_8.decode(&bytes);
    if !is_broken {
        return Ok(text.into_owned());
    }
    let what = format!("the text is not valid {}", encoding.name());
    let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
    Err(PolicyError::new(what, "save it as UTF-8").at(&text, offset))
}

fn check_size(bytes: usize) -> Result<(), PolicyError> {
    match bytes {
        0..=MAX_BYTES => Ok(()),
        _ => Err(PolicyError::new(
            "the policy is larger than 1 MiB",
            "name a folder instead of each file in it",
        )),
    }
}

fn unreadable(error: io::Error) -> PolicyError {
    PolicyError::new(format!("cannot read it: {error}"), "check the path and its permissions")
}
