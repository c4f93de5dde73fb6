//! Host: what `/proc` says of a thread of the program.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::Read;

use libc::pid_t;
use sdrad_base::os::Errno;

use super::kernel::Credentials;

/// The file does not tell its length.
const USUAL_LENGTH: usize = 4096;

/// The text of its file `status`.
pub struct Status(String);

impl Status {
    pub fn of(thread: pid_t) -> Result<Status, Errno> {
        // The first line holds a name that the program has chosen, with its newlines escaped.
        let mut bytes = Vec::with_capacity(USUAL_LENGTH);
        File::open(format!("/proc/{thread}/status"))?.read_to_end(&mut bytes)?;
        Ok(Status(String::from_utf8_lossy(&bytes).into()))
    }

    pub fn field(&self, name: &str) -> &str {
        let mut lines = self.0.split('\n');
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().trim()
    }

    /// The first number of a field, or 0.
    pub fn number(&self, name: &str, radix: u32) -> u64 {
        let first = self.field(name).split_whitespace().next().unwrap_or_default();
        u64::from_str_radix(first, radix).unwrap_or(0)
    }

    /// Whether `signal` is in the set with this name.
    pub fn has(&self, set: &str, signal: c_int) -> bool {
        self.number(set, 16) >> (signal - 1) & 1 != 0
    }

    pub fn has_signal_to_take(&self) -> bool {
        (self.number("SigPnd", 16) | self.number("ShdPnd", 16)) & !self.number("SigBlk", 16) != 0
    }

    pub fn credentials(&self) -> Result<Credentials, Errno> {
        let list = |name: &str| -> Vec<u32> {
            self.field(name).split_whitespace().filter_map(|it| it.parse().ok()).collect()
        };
        let ids = |name: &str| match list(name)[..] {
            [real, effective, _, for_files] => Ok([real, effective, for_files]),
            _ => Err(Errno(libc::ESRCH)),
        };
        let (further_groups, capabilities) = (list("Groups"), self.number("CapEff", 16));
        Ok(Credentials { users: ids("Uid")?, groups: ids("Gid")?, further_groups, capabilities })
    }
}

/// The device number of its controlling terminal, or 0.
pub fn terminal_of(thread: pid_t) -> Result<libc::dev_t, Errno> {
    let text = fs::read(format!("/proc/{thread}/stat"))?;
    // The name, which is in brackets, may hold anything.
    let after_name = text.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    let field = String::from_utf8_lossy(after_name)
        .split_whitespace()
        .nth(4)
        .and_then(|it| it.parse::<i32>().ok());
    field.map(|it| (it as u32).into()).ok_or(Errno(libc::ESRCH))
}
