//! Host: how `/proc` looks to an asker. To the kernel, `/proc/self` is always the monitor's.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use libc::{RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, pid_t};
use sdrad_base::os::{self, Errno};

use super::resolve::{self, c_string};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// The asker is a part of the monitor's process.
    Own,
    Of {
        process: pid_t,
        thread: pid_t,
    },
}

/// Where a symbolic link leads.
pub enum Hop {
    By(Vec<u8>),
    To(OwnedFd),
    Never,
}

/// Links such as /proc/self/fd/3 lead to the monitor's descriptors, so they give `ELOOP`.
pub fn locate(directory: RawFd, path: &[u8], flags: c_int) -> Result<OwnedFd, Errno> {
    os::locate(directory, &c_string(path), flags, RESOLVE_NO_MAGICLINKS)
}

impl View {
    /// What the kernel finds at `path`, or `None` if it might find something else for the asker.
    pub(super) fn locate(
        self,
        directory: RawFd,
        path: &[u8],
        flags: c_int,
    ) -> Option<Result<OwnedFd, Errno>> {
        if self == View::Own {
            return Some(locate(directory, path, flags));
        }
        match os::locate(directory, &c_string(path), flags, RESOLVE_NO_SYMLINKS) {
            Err(Errno(libc::ELOOP)) => {}
            with_no_link => return Some(with_no_link),
        }
        match locate(directory, path, flags) {
            Ok(found) if os::is_procfs(found.as_raw_fd()) != Ok(false) => None,
            Err(Errno(libc::ELOOP | libc::ENOENT)) => None,
            elsewhere => Some(elsewhere),
        }
    }

    /// The text of the link `name` in `/proc`, if it names the asker.
    pub fn own_link(self, name: &[u8]) -> Option<Vec<u8>> {
        match (self, name) {
            (View::Of { process, .. }, b"self") => Some(process.to_string().into()),
            (View::Of { process, thread }, b"thread-self") => {
                Some(format!("{process}/task/{thread}").into())
            }
            _ => None,
        }
    }

    /// Follows `link`, which is `name` in `folder`. A descriptor's link at the end of a path is left
    /// to the caller, since the file may have no path.
    pub(super) fn hop(
        self,
        folder: &OwnedFd,
        name: &[u8],
        link: &OwnedFd,
        is_last: bool,
    ) -> Result<Hop, Errno> {
        // 9P fails to answer this of a link.
        if os::is_procfs(folder.as_raw_fd())? {
            if let Some(text) = self.own_link(name) {
                return Ok(Hop::By(text));
            }
            if locate(folder.as_raw_fd(), name, 0).is_err() {
                let folder_path = self.real_path(folder.as_raw_fd())?.unwrap_or_default();
                let is_own = self != View::Own && folder_path.starts_with("/proc/self");
                return match is_own && !(is_last && folder_path.ends_with("fd")) {
                    true => os::locate(folder.as_raw_fd(), &c_string(name), 0, 0).map(Hop::To),
                    false => Ok(Hop::Never),
                };
            }
        }
        os::read_link(link).map(Hop::By)
    }

    /// As [`resolve::real_path`], and as a rule spells the asker's own folder in `/proc`. The monitor's
    /// folder has no path for another process.
    pub fn real_path(self, fd: RawFd) -> Result<Option<PathBuf>, Errno> {
        let path = resolve::real_path(fd)?;
        let (View::Of { process, thread }, Some(whole)) = (self, &path) else { return Ok(path) };
        let mut rest = whole.strip_prefix("/proc").unwrap_or(Path::new("")).iter();
        let Some(id) = rest.next().and_then(|it| it.to_str()?.parse::<pid_t>().ok()) else {
            return Ok(path);
        };
        if id != process {
            return Ok(path.filter(|_| !Path::new(&format!("/proc/self/task/{id}")).exists()));
        }
        let (own, rest) = match rest.as_path().strip_prefix(format!("task/{thread}")) {
            Ok(rest) => ("/proc/self/task/self", rest),
            Err(_) => ("/proc/self", rest.as_path()),
        };
        Ok(Some(Path::new(own).iter().chain(rest).collect()))
    }
}
