//! Host: the files that no policy opens, since they lead to the host's memory or code.

use std::os::fd::RawFd;
use std::path::Path;

use sdrad_base::os::{self, Errno, FileId};
use sdrad_platform::code::loaded;

use super::real_path;
use crate::task::{Stop, denied};

/// `/dev/mem`, `/dev/kmem` and `/dev/port`.
const MEMORY_DEVICES: [libc::dev_t; 3] =
    [libc::makedev(1, 1), libc::makedev(1, 2), libc::makedev(1, 4)];

fn refuse(path: &Path, why: &'static str) -> Stop {
    denied(format_args!("open {}", path.display()), why)
}

pub fn is_in_proc(fd: RawFd, status: &libc::stat) -> Result<bool, Errno> {
    Ok(os::is_regular(status) && libc::major(status.st_dev) == 0 && os::is_procfs(fd)?)
}

/// Whether the file is one of the kernel's settings, none of which exposes memory.
pub fn is_setting(fd: RawFd) -> Result<bool, Errno> {
    Ok(real_path(fd)?.is_some_and(|path| path.starts_with("/proc/sys")))
}

pub fn refuse_memory(
    fd: RawFd,
    status: &libc::stat,
    path: &Path,
    writes: bool,
) -> Result<(), Stop> {
    let device =
        status.st_mode & libc::S_IFMT == libc::S_IFCHR && MEMORY_DEVICES.contains(&status.st_rdev);
    // The files of /proc that expose memory are those that only the owner may
    // read, and `mem` is the one among them that the owner may write too.
    let is_memory =
        device || (status.st_mode & 0o777 == 0o600 && is_in_proc(fd, status)? && !is_setting(fd)?);
    if !is_memory {
        return Ok(());
    }
    // A crash handler tries to read it for a backtrace, and does without.
    Err(match writes {
        true => refuse(path, "that file gives access to the host's memory, so it is never allowed"),
        false => Stop::Errno(libc::EACCES),
    })
}

/// Call this for a file that is opened for writing.
pub fn refuse_loaded(status: &libc::stat, path: &Path) -> Result<(), Stop> {
    if os::is_regular(status)
        && status.st_size > 0
        && loaded::is_loaded(FileId::of(status)).map_err(Errno::from)?
    {
        return Err(loaded_file(path));
    }
    Ok(())
}

pub fn loaded_file(path: &Path) -> Stop {
    refuse(path, "a loaded program or library cannot be opened for writing")
}
