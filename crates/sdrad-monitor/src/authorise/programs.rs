//! Host: finds the program that an `execve` names, and tells no more about it than the policy allows.

use std::ffi::CStr;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use sdrad_base::os::{self, Errno};
use sdrad_policy::AccessRequest;

use super::{Asker, Route};
use crate::task::Stop;

/// Checks each `..` in `path`, and gives the file that `find` gets for it, with its real path.
pub fn locate_program<A: Asker>(
    call: &mut A,
    directory: RawFd,
    path: &CStr,
    follow: bool,
    find: impl FnOnce(&mut A) -> Result<OwnedFd, Stop>,
) -> Result<(OwnedFd, PathBuf), Stop> {
    let is_checked = !path.is_empty() && call.is_narrow();
    if is_checked {
        Route::new(call, directory, path)?;
    }
    let found =
        find(call).and_then(|program| runnable(program.as_raw_fd()).map(|it| (program, it)));
    found.map_err(|stop| match stop {
        // A denial would end a search of `PATH`, and the real error would tell what is there.
        Stop::Errno(errno) if is_checked && errno != libc::ENOENT => {
            let trail =
                Route::unchecked(call, directory, path).ok().and_then(|it| it.trail(follow).ok());
            let may_know = trail.is_some_and(|it| call.permits(&AccessRequest::Lookup(&it.path)));
            Stop::Errno(if may_know { errno } else { libc::ENOENT })
        }
        stop => stop,
    })
}

/// What could never run fails as it would outside a domain, so a search of `PATH` goes on.
pub fn runnable(program: RawFd) -> Result<PathBuf, Stop> {
    let path = fs::read_link(os::link_to(program)).map_err(Errno::from)?;
    let status = os::status(program)?;
    if status.st_mode & libc::S_IFMT == libc::S_IFLNK {
        return Err(Stop::Errno(libc::ELOOP));
    }
    // A deleted file, or one in memory, has no path that a rule could mean.
    if !os::is_regular(&status) || status.st_mode & 0o111 == 0 || status.st_nlink == 0 {
        return Err(Stop::Errno(libc::EACCES));
    }
    Ok(path)
}
