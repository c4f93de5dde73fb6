//! Host: resolves a domain's path to an `O_PATH` descriptor, and finds the file's real path.
//!
//! Such a descriptor opens, creates and locks nothing, and stays with its file whatever happens
//! to the names that led there.

use std::ffi::{CStr, CString, OsStr, c_int};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, O_DIRECTORY, O_NOFOLLOW, RESOLVE_NO_SYMLINKS};
use sdrad_base::os::{self, Errno, FileId, MAX_LINKS};
use sdrad_policy::AccessRequest;

use super::view::{Hop, locate};
use super::{Asker, View, require};
use crate::files::links;
use crate::task::Stop;

/// How often to resolve a name again that changes meanwhile.
pub const RETRIES: usize = 16;
const MISSING: Errno = Errno(libc::ENOENT);

/// A file that exists, of any type.
pub struct Object {
    pub fd: OwnedFd,
    pub path: PathBuf,
}

/// A name in a folder that exists.
pub struct Place {
    pub parent: OwnedFd,
    /// One component, with the slashes that followed it.
    pub name: CString,
    pub path: PathBuf,
}

/// A path as the domain gave it.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    /// A real descriptor, which the call holds.
    pub directory: RawFd,
    path: &'a [u8],
    view: View,
}

/// The real path that a missing file would have.
pub struct Trail {
    pub path: PathBuf,
    /// Set if only the last name is missing.
    pub vacancy: Option<(OwnedFd, CString)>,
}

/// How far a walk has come.
struct Walk {
    here: OwnedFd,
    /// The components that are left, the first one last.
    ahead: Vec<Vec<u8>>,
    /// Why it has stopped before them.
    errno: Errno,
    has_slash: bool,
}

pub fn c_string(bytes: impl Into<Vec<u8>>) -> CString {
    CString::new(bytes).expect("paths come from C strings")
}

/// A path that leads to the very thing behind `fd`, and no further if that is a symbolic link.
pub fn through(fd: &impl AsRawFd) -> CString {
    c_string(os::link_to(fd.as_raw_fd()).into_os_string().into_vec())
}

pub fn kind(status: &libc::stat) -> libc::mode_t {
    status.st_mode & libc::S_IFMT
}

/// The path of the file behind `fd`, or `None` for a pipe, a socket or a deleted file.
pub fn real_path(fd: RawFd) -> Result<Option<PathBuf>, Errno> {
    let path = std::fs::read_link(os::link_to(fd))?;
    let bytes = path.as_os_str().as_bytes();
    // A real name can end in " (deleted)" too.
    if bytes.ends_with(b" (deleted)") {
        let Ok(named) = os::locate(AT_FDCWD, &c_string(bytes), O_NOFOLLOW, RESOLVE_NO_SYMLINKS)
        else {
            return Ok(None);
        };
        if FileId::of(&os::status(named.as_raw_fd())?) != FileId::of(&os::status(fd)?) {
            return Ok(None);
        }
    }
    Ok(path.is_absolute().then_some(path))
}

/// The components of `path`, the first one last.
fn steps(path: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    path.rsplit(|&byte| byte == b'/').filter(|step| !step.is_empty()).map(<[u8]>::to_vec)
}

impl<'a> Route<'a> {
    pub fn new(call: &mut impl Asker, directory: RawFd, path: &'a CStr) -> Result<Route<'a>, Stop> {
        let route = Route::unchecked(call, directory, path)?;
        route.check_dot_dots(call).map(|()| route)
    }

    /// Leaves [`Route::check_dot_dots`] to the caller.
    pub fn unchecked(
        call: &mut impl Asker,
        directory: RawFd,
        path: &'a CStr,
    ) -> Result<Route<'a>, Stop> {
        let path = path.to_bytes();
        let directory = match path.first() {
            None => return Err(MISSING.into()),
            Some(b'/') => AT_FDCWD,
            Some(_) => call.hold_directory(directory)?,
        };
        Ok(Route { directory, path, view: call.view() })
    }

    /// Needs the right to look up each name that a `..` follows, or "secret/../allowed" would tell
    /// whether "secret" exists. A `..` in the text of a symbolic link is not seen here.
    pub fn check_dot_dots(self, call: &impl Asker) -> Result<(), Stop> {
        let path = self.path;
        let (mut end, mut after_name): (usize, bool) = (0, false);
        for step in path.split(|&byte| byte == b'/') {
            if step == b".." && after_name {
                let left = Route { path: &path[..end], ..self };
                require(call, &AccessRequest::Lookup(&left.object(call, true)?.path))?;
            }
            if !matches!(step, b"" | b".") {
                after_name = step != b"..";
            }
            end += step.len() + 1;
        }
        Ok(())
    }

    /// The caller must not let the domain see the error without [`Route::failure`].
    pub fn find(self, follow: bool) -> Result<Object, Errno> {
        self.find_with(if follow { 0 } else { O_NOFOLLOW })
    }

    fn find_with(self, flags: c_int) -> Result<Object, Errno> {
        for _ in 0..RETRIES {
            let fd = self
                .view
                .locate(self.directory, self.path, flags)
                .unwrap_or_else(|| self.reach(flags))?;
            if let Some(path) = self.view.real_path(fd.as_raw_fd())? {
                return Ok(Object { fd, path });
            }
        }
        Err(MISSING)
    }

    pub fn object(self, call: &impl Asker, follow: bool) -> Result<Object, Stop> {
        self.find(follow).map_err(|errno| self.failure(call, follow, errno))
    }

    /// The real error if the domain may know about the place, and otherwise a denial.
    pub fn failure(self, call: &impl Asker, follow: bool, errno: Errno) -> Stop {
        match self.trail(follow) {
            Ok(trail) => {
                require(call, &AccessRequest::Lookup(&trail.path)).err().unwrap_or(errno.into())
            }
            Err(errno) => errno.into(),
        }
    }

    /// For the calls that make or remove a name. None of them follows the last component.
    pub fn place(self, call: &impl Asker) -> Result<Place, Stop> {
        let end = self.path.iter().rposition(|&byte| byte != b'/').map_or(0, |at| at + 1);
        let start = self.path[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1);
        let (parent, name): (&[u8], &[u8]) = match self.path.split_at(start) {
            _ if end == 0 => (b"/", b"."),
            (b"", name) => (b".", name),
            both => both,
        };
        let Object { fd, mut path } = Route { path: parent, ..self }
            .find_with(O_DIRECTORY)
            .map_err(|errno| self.failure(call, false, errno))?;
        match &self.path[start..end] {
            b"" | b"." => {}
            b".." => drop(path.pop()),
            last => path.push(OsStr::from_bytes(last)),
        }
        Ok(Place { parent: fd, name: c_string(name), path })
    }

    /// Walks one component at a time, since the kernel does not tell where it gave up.
    fn walk(self, follow: bool) -> Result<Walk, Errno> {
        let start = |directory: RawFd, path: &[u8]| -> Result<OwnedFd, Errno> {
            locate(directory, if path.starts_with(b"/") { b"/" } else { b"." }, 0)
        };
        let mut here = start(self.directory, self.path)?;
        let mut ahead: Vec<Vec<u8>> = steps(self.path).collect();
        let (mut has_slash, mut links) = (self.path.ends_with(b"/"), 0);
        let errno = loop {
            let Some(step) = ahead.last() else { break MISSING };
            let is_last = ahead.len() == 1;
            let next = match locate(here.as_raw_fd(), step, O_NOFOLLOW) {
                Ok(next) => next,
                Err(errno) => break errno,
            };
            let is_link = kind(&os::status(next.as_raw_fd())?) == libc::S_IFLNK;
            links += usize::from(is_link);
            let hop = match is_link && (!is_last || follow || has_slash) {
                false => Hop::To(next),
                true if links > MAX_LINKS => Hop::Never,
                true => self.view.hop(&here, step, &next, is_last && !has_slash)?,
            };
            match hop {
                Hop::Never => break Errno(libc::ELOOP),
                Hop::To(next) => (here, _) = (next, ahead.pop()),
                Hop::By(target) => {
                    has_slash |= is_last && target.ends_with(b"/");
                    ahead.pop();
                    ahead.extend(steps(&target));
                    here = start(here.as_raw_fd(), &target)?;
                }
            }
        };
        Ok(Walk { here, ahead, errno, has_slash })
    }

    /// As the kernel's look-up, for a path that the kernel would take another way for the monitor.
    fn reach(self, flags: c_int) -> Result<OwnedFd, Errno> {
        let Walk { here, ahead, errno, has_slash } = self.walk(flags & O_NOFOLLOW == 0)?;
        let needs_folder = has_slash || flags & O_DIRECTORY != 0;
        match ahead.is_empty() {
            false => Err(errno),
            true if needs_folder && kind(&os::status(here.as_raw_fd())?) != libc::S_IFDIR => {
                Err(Errno(libc::ENOTDIR))
            }
            true => Ok(here),
        }
    }

    /// The asker's descriptor that the path leads to through `/proc`.
    pub fn descriptor(self) -> Option<RawFd> {
        if self.view == View::Own {
            return links::descriptor_behind(self.directory, &c_string(self.path));
        }
        let Walk { here, ahead, .. } = self.walk(true).ok()?;
        let folder = self.view.real_path(here.as_raw_fd()).ok()??;
        let is_own = ["/proc/self/fd", "/proc/self/task/self/fd"].iter().any(|it| folder == **it);
        match &ahead[..] {
            [name] if is_own => str::from_utf8(name).ok()?.parse().ok(),
            _ => None,
        }
    }

    pub fn trail(self, follow: bool) -> Result<Trail, Errno> {
        let Walk { here, mut ahead, errno, has_slash } = self.walk(follow)?;
        let mut path = self.view.real_path(here.as_raw_fd())?.ok_or(MISSING)?;
        let rest =
            ahead.iter().rev().take_while(|step| *step != b"..").filter(|step| *step != b".");
        path.extend(rest.map(|step| Path::new(OsStr::from_bytes(step))));
        let name = ahead.pop().filter(|_| ahead.is_empty() && errno == MISSING);
        let ending: &[u8] = if has_slash { b"/" } else { b"" };
        Ok(Trail { path, vacancy: name.map(|name| (here, c_string([&name, ending].concat()))) })
    }
}

impl Place {
    /// A path through the parent's descriptor, so that only its last component is resolved again.
    pub fn through(&self) -> CString {
        c_string([through(&self.parent).to_bytes(), b"/", self.name.to_bytes()].concat())
    }

    /// Fails as the kernel would if the name is not there.
    pub fn probe(&self) -> Result<(), Errno> {
        // With a slash after it, a link would be followed.
        let name = self.name.to_bytes().split(|&byte| byte == b'/').next().unwrap_or(b".");
        locate(self.parent.as_raw_fd(), name, O_NOFOLLOW).map(drop)
    }
}
