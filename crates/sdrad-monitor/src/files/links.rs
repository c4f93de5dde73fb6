//! Host: the paths that name a process's own descriptors and directory. To the kernel they name the
//! host's.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, RawFd};

use sdrad_base::os::{self, MAX_LINKS};

pub const PROGRAM: &CStr = c"/proc/self/exe";

/// What follows the process's own folder in `/proc`.
pub fn in_process(path: &[u8]) -> Option<&[u8]> {
    let rest = path.strip_prefix(b"/proc/")?;
    rest.strip_prefix(b"self/").or_else(|| {
        let is_number = rest.first()?.is_ascii_digit();
        rest.strip_prefix(is_number.then(|| format!("{}/", os::pid()))?.as_bytes())
    })
}

/// If `path` starts at such a link: its descriptor, or `AT_FDCWD`, and what follows the next slash.
pub fn split(path: &CStr) -> Option<(RawFd, Option<&CStr>)> {
    let bytes = path.to_bytes();
    let (is_descriptor, rest) = match in_process(bytes) {
        Some(rest) => rest.strip_prefix(b"fd/").map_or((false, rest), |rest| (true, rest)),
        None => (true, bytes.strip_prefix(b"/dev/fd/")?),
    };
    let name = rest.split(|byte| *byte == b'/').next()?;
    let fd = match is_descriptor {
        true => str::from_utf8(name).ok()?.parse().ok().filter(|fd| *fd >= 0)?,
        false => (name == b"cwd").then_some(libc::AT_FDCWD)?,
    };
    let after = bytes.len() - rest.len() + name.len();
    let slashes = bytes[after..].iter().take_while(|byte| **byte == b'/').count();
    Some((fd, (slashes > 0).then(|| &path[after + slashes..])))
}

/// The standard stream that `path` is a link to.
pub fn stream(path: &CStr) -> Option<RawFd> {
    let streams = [c"/dev/stdin", c"/dev/stdout", c"/dev/stderr"];
    streams.iter().position(|it| *it == path).map(|fd| fd as RawFd)
}

/// The descriptor that `path` is a usual name for.
pub fn descriptor(path: &CStr) -> Option<RawFd> {
    stream(path).or_else(|| split(path).filter(|it| it.0 >= 0 && it.1.is_none()).map(|it| it.0))
}

/// As [`descriptor`], and through symbolic links, such as a log file that leads to `/dev/stderr`.
/// `directory` is a real descriptor.
pub fn descriptor_behind(directory: RawFd, path: &CStr) -> Option<RawFd> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if let Some(fd) = descriptor(&path) {
            return Some(fd);
        }
        let link = os::locate(directory, &path, libc::O_NOFOLLOW, libc::RESOLVE_NO_MAGICLINKS).ok();
        let link = link.filter(|it| os::is_procfs(it.as_raw_fd()) == Ok(false))?;
        let (target, bytes) = (os::read_link(&link).ok()?, path.as_bytes());
        let folder = match target.first() {
            Some(b'/') => 0,
            _ => bytes.iter().rposition(|byte| *byte == b'/').map_or(0, |at| at + 1),
        };
        path = CString::new([&bytes[..folder], &target].concat()).ok()?;
    }
    None
}
