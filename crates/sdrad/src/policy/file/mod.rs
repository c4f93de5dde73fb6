//! Host: policy files. Every later release must read a file of version 1 the same way.

mod error;
mod read;
mod value;
mod write;

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub use error::PolicyError;
pub(super) use read::parse;
pub(super) use write::{line, write};

use super::Terms;

const VERSION: i64 = 1;
const MOST_BYTES: usize = 1 << 20;

pub(super) fn load(path: &Path) -> Result<Terms, PolicyError> {
    let terms = || -> Result<Terms, PolicyError> {
        let text: String = decode(bytes(path)?)?;
        let whole: PathBuf = std::path::absolute(path).map_err(unreadable)?;
        parse(&text, whole.parent().unwrap_or(&whole))
    };
    terms().map_err(|error| error.in_file(path))
}

pub(super) fn errno_name(errno: i32) -> Option<&'static str> {
    syscalls::Errno::new(errno).name()
}

fn bytes(path: &Path) -> Result<Vec<u8>, PolicyError> {
    // Opening a FIFO would wait for a writer.
    let flags: i32 = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file: File =
        File::options().read(true).custom_flags(flags).open(path).map_err(unreadable)?;
    let found: Metadata = file.metadata().map_err(unreadable)?;
    if !found.is_file() {
        return Err(PolicyError::new("it is not a regular file", "name a TOML file"));
    }
    let mut bytes: Vec<u8> = Vec::new();
    if found.len() <= MOST_BYTES as u64 {
        // The file may grow meanwhile, and a part of it could be a wider policy than the whole.
        file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    }
    check_size(bytes.len().max(found.len() as usize))?;
    Ok(bytes)
}

fn decode(bytes: Vec<u8>) -> Result<String, PolicyError> {
    const HELP: &str = "save it as UTF-8";
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let text: String = String::from_utf8_lossy(error.as_bytes()).into();
                PolicyError::new("the text is not UTF-8", HELP)
                    .at(&text, error.utf8_error().valid_up_to())
            });
        }
    };
    let (pairs, odd) = bytes.as_chunks::<2>();
    let text: Option<String> =
        char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok).collect();
    text.filter(|_| odd.is_empty()).ok_or_else(|| PolicyError::new("its UTF-16 is broken", HELP))
}

fn check_size(bytes: usize) -> Result<(), PolicyError> {
    match bytes {
        0..=MOST_BYTES => Ok(()),
        _ => Err(PolicyError::new(
            "the policy is larger than 1 MiB",
            "name a folder instead of each file in it",
        )),
    }
}

fn unreadable(error: io::Error) -> PolicyError {
    PolicyError::new(format!("cannot read it: {error}"), "check the path and its permissions")
}
