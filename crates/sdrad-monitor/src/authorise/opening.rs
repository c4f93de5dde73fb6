//! Host: opens a file under a narrow policy. Nothing is opened or created before its check.

use std::ffi::{CStr, OsStr, c_int};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{O_ACCMODE, O_CREAT, O_EXCL, O_NOFOLLOW, O_PATH, O_TRUNC};
use sdrad_abi::syscalls::Need;
use sdrad_base::os::{self, Errno};
use sdrad_policy::AccessRequest;

use super::files::{is_open_for, require_of};
use super::resolve::{self, Object, RETRIES, Route, Trail};
use super::{Asker, Opener, refuse_memory, require, require_whole};
use crate::authorise::files::request;
use crate::files::links;
use crate::task::Stop;

const LOOP: Errno = Errno(libc::ELOOP);
/// The flags that stay with an open file.
pub const LASTING: c_int = O_ACCMODE
    | libc::O_APPEND
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_DIRECT
    | libc::O_NOATIME
    | O_PATH;
/// `open` ignores flags that it does not know, but `openat2` refuses them.
const KNOWN: c_int = LASTING | O_CREAT | O_EXCL | O_TRUNC | O_NOFOLLOW | libc::O_TMPFILE;
const FOR_PATH: c_int = O_PATH | libc::O_DIRECTORY | O_NOFOLLOW;

pub fn known_flags(flags: c_int) -> c_int {
    flags & if flags & O_PATH != 0 { FOR_PATH } else { KNOWN }
}

fn needs(flags: c_int) -> &'static [Need] {
    match flags & libc::O_ACCMODE {
        _ if flags & O_PATH != 0 => &[Need::Lookup],
        libc::O_RDONLY => &[Need::Read],
        libc::O_WRONLY => &[Need::Write],
        _ => &[Need::Write, Need::Read],
    }
}

fn require_access(call: &impl Asker, path: &Path, flags: c_int) -> Result<(), Stop> {
    needs(flags).iter().try_for_each(|need| require(call, &request(*need, path)))
}

/// `flags` hold no `O_TRUNC`.
pub fn open<O: Opener>(
    call: &mut O,
    directory: RawFd,
    path: &CStr,
    flags: c_int,
    mode: usize,
) -> Result<O::Opened, Stop> {
    let exclusive = flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
    let follow = flags & O_NOFOLLOW == 0 && !exclusive;
    if let Some(fd) = links::descriptor(path).filter(|fd| follow && call.hold(*fd).is_ok()) {
        return again(call, fd, flags);
    }
    let route = Route::unchecked(call, directory, path)?;
    // The kernel refuses this without looking at the last name.
    if flags & O_CREAT != 0 && path.to_bytes().ends_with(b"/") {
        route.check_dot_dots(call)?;
        require(call, &AccessRequest::Lookup(&route.place(call)?.path))?;
        return Err(Stop::Errno(libc::EISDIR));
    }
    let mut errno = LOOP;
    for _ in 0..RETRIES {
        let found = route
            .find(follow)
            .and_then(|object| os::status(object.fd.as_raw_fd()).map(|status| (object, status)));
        // This comes before the policy, which could turn a denial into an errno, or learn a rule.
        if let Ok((object, status)) = &found {
            let given: &Path = OsStr::from_bytes(path.to_bytes()).as_ref();
            refuse_memory(
                object.fd.as_raw_fd(),
                status,
                given,
                flags & libc::O_ACCMODE != libc::O_RDONLY,
            )?;
        }
        route.check_dot_dots(call)?;
        errno = match found {
            Ok((object, _)) if exclusive => {
                require(call, &AccessRequest::Lookup(&object.path))?;
                return Err(Stop::Errno(libc::EEXIST));
            }
            Ok((object, status)) => return existing(call, object, status, flags, mode),
            Err(errno) => errno,
        };
        if errno == LOOP && follow && links::descriptor(path).is_none() {
            if let Some(fd) = route.descriptor().filter(|fd| call.hold(*fd).is_ok()) {
                require(call, &AccessRequest::Lookup(&route.object(call, false)?.path))?;
                return again(call, fd, flags);
            }
            if path == links::PROGRAM {
                return program(call, flags);
            }
        }
        if errno.0 != libc::ENOENT || flags & O_CREAT == 0 {
            break;
        }
        // Either the name has appeared meanwhile, or more than the last one is missing.
        let Trail { path, vacancy: Some((parent, name)) } = route.trail(follow)? else {
            continue;
        };
        require(call, &AccessRequest::Write(&path))?;
        require_access(call, &path, flags)?;
        call.note_making(&path, exclusive, mode);
        match call.create(parent.as_raw_fd(), &name, flags, mode) {
            Err(Stop::Errno(libc::ELOOP)) => {}
            result => return result,
        }
    }
    Err(route.failure(call, follow, errno))
}

fn existing<O: Opener>(
    call: &mut O,
    object: Object,
    status: libc::stat,
    flags: c_int,
    mode: usize,
) -> Result<O::Opened, Stop> {
    let is_folder = resolve::kind(&status) == libc::S_IFDIR;
    match needs(flags) {
        [Need::Read] if is_folder => require(call, &AccessRequest::List(&object.path))?,
        _ => require_access(call, &object.path, flags)?,
    }
    if flags & O_PATH != 0 && flags & libc::O_DIRECTORY != 0 && !is_folder {
        return Err(Stop::Errno(libc::ENOTDIR));
    }
    call.open_found(object.fd, status, flags, mode)
}

/// Reopens a descriptor of the asker's. More access than the descriptor has needs a rule.
fn again<O: Opener>(call: &mut O, fd: c_int, flags: c_int) -> Result<O::Opened, Stop> {
    let original = call.hold(fd)?;
    // A descriptor of the host's is only duplicated.
    for &need in needs(flags).iter().filter(|_| !original.is_hosts) {
        if !is_open_for(original, need)? {
            require_of(call, original, need)?;
        }
    }
    call.reopen(fd, flags)
}

fn program<O: Opener>(call: &mut O, flags: c_int) -> Result<O::Opened, Stop> {
    let (opened, fd) = call.open_program(flags)?;
    match resolve::real_path(fd)? {
        Some(path) => require_access(call, &path, flags)?,
        None => require_whole(call)?,
    }
    Ok(opened)
}
