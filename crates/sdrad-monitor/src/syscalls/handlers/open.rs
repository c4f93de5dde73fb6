//! Host: opens files for a domain.
//!
//! The checks look at the file that was opened and not at its path, so links,
//! `..` and a racing thread make no difference.

use std::ffi::{CStr, CString, OsStr, c_int};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, O_ACCMODE, O_CREAT, O_EXCL, O_NOFOLLOW, O_PATH, O_RDONLY, O_TRUNC, O_WRONLY};
use sdrad_abi::arch::numbers;
use sdrad_base::os::{self, FileId};

use super::own_proc;
use super::umask::Shortfall;
use crate::authorise::{self, LASTING, is_in_proc, is_setting, refuse_memory};
use crate::files::links::{self, PROGRAM};
use crate::files::{Description, Descriptor, deferred};
use crate::task::{Call, Reply, Stop};

const LOOP: Stop = Stop::Errno(libc::ELOOP);

pub struct Opened {
    pub descriptor: Descriptor,
    status: libc::stat,
}

impl Opened {
    pub fn new(fd: OwnedFd, status: libc::stat, flags: c_int) -> Opened {
        let description = Description::of(&status, Some(flags & LASTING));
        Opened { descriptor: Descriptor::new(fd, description), status }
    }
}

pub fn open(call: &mut Call<'_>) -> Reply {
    let [a, b, c, d, ..] = call.args;
    let (directory, path, flags, mode) = match call.number() {
        numbers::SYS_open => (AT_FDCWD, 0, b as c_int, c),
        numbers::SYS_creat => (AT_FDCWD, 0, O_CREAT | O_WRONLY | O_TRUNC, b),
        _ => (a as RawFd, 1, c as c_int, d),
    };
    let path = call.text(path)?;
    call.check_room()?;
    let descriptor = open_checked(call, directory, &path, flags, mode)?;
    call.add(descriptor, flags & libc::O_CLOEXEC != 0)
}

pub fn truncate(call: &mut Call<'_>) -> Reply {
    let path = call.text(0)?;
    let descriptor = open_checked(call, AT_FDCWD, &path, O_WRONLY | libc::O_NONBLOCK, 0)?;
    resize(call, &descriptor, call.args[1])
}

fn resize(call: &Call<'_>, descriptor: &Descriptor, length: usize) -> Reply {
    if descriptor.is_hosts() || descriptor.description.stream {
        return Err(Stop::Errno(libc::EPERM));
    }
    call.resize(descriptor, length)
}

/// `directory` is the domain's number.
pub fn open_checked(
    call: &mut Call<'_>,
    directory: RawFd,
    path: &CStr,
    flags: c_int,
    mode: usize,
) -> Result<Descriptor, Stop> {
    let flags = authorise::known_flags(flags);
    let writes = flags & O_ACCMODE != O_RDONLY;
    let in_proc = own_proc::redirect(call, directory, path);
    let path = in_proc.as_deref().unwrap_or(path);
    let (directory, path) = match links::split(path) {
        Some((fd, Some(rest))) => (fd, if rest.is_empty() { c"." } else { rest }),
        Some((AT_FDCWD, None)) if flags & O_NOFOLLOW == 0 => (AT_FDCWD, c"."),
        _ => (directory, path),
    };
    if call.booting() && (writes || flags & (O_CREAT | O_TRUNC) != 0) {
        return Err(Stop::Errno(libc::EPERM));
    }
    let mut opened = if call.is_restricted {
        authorise::open(call, directory, path, flags & !O_TRUNC, mode)
    } else {
        open_any(call, directory, path, flags & !O_TRUNC, mode)
    };
    let path: &Path = OsStr::from_bytes(path.to_bytes()).as_ref();
    if call.booting()
        && let Some(same_as_host) = call.instance().program.open(path, opened.is_ok())
    {
        opened = describe(same_as_host?, flags);
    }

    let Opened { descriptor, status } = opened?;
    check(call, &descriptor, &status, path, writes)?;
    if flags & O_TRUNC != 0 && writes && os::is_regular(&status) && !descriptor.is_hosts() {
        resize(call, &descriptor, 0)?;
    }
    if writes { Ok(descriptor) } else { own_proc::replace(call, descriptor, &status, flags) }
}

/// Opens a file for a domain whose policy has no rules for paths.
fn open_any(
    call: &mut Call<'_>,
    directory: RawFd,
    path: &CStr,
    flags: c_int,
    mode: usize,
) -> Result<Opened, Stop> {
    // Links such as /proc/self/fd/3 lead to the host's descriptors and mappings.
    const RESOLVE: u64 = libc::RESOLVE_NO_MAGICLINKS;
    let is_absolute = path.to_bytes().starts_with(b"/");
    let directory = if is_absolute { AT_FDCWD } else { call.hold_directory(directory)? };
    // The process may have no descriptor of that number, or another one.
    if let Some(fd) = links::descriptor(path).filter(|_| flags & (O_NOFOLLOW | O_EXCL) == 0) {
        return reopen_number(call, fd, flags);
    }
    // Closing an O_PATH descriptor drops no locks.
    if may_reuse(flags)
        && let Ok(found) = open_at(call, directory, path, O_PATH | flags & O_NOFOLLOW, 0, RESOLVE)
        && let Some(opened) = reuse(directory, path, found.status, flags)
    {
        return Ok(opened);
    }
    match open_at(call, directory, path, flags, mode, RESOLVE) {
        Err(Stop::Errno(libc::ELOOP)) if flags & O_NOFOLLOW == 0 => {
            match links::descriptor_behind(directory, path) {
                Some(fd) => reopen_number(call, fd, flags),
                None if path == PROGRAM => program(call, flags),
                None => Err(LOOP),
            }
        }
        result => result,
    }
}

fn reopen_number(call: &mut Call<'_>, fd: RawFd, flags: c_int) -> Result<Opened, Stop> {
    let original = call.hold(fd).map_err(|stop| stop.or_errno(libc::ENOENT))?;
    reopen(call, &original, flags)
}

fn describe(fd: OwnedFd, flags: c_int) -> Result<Opened, Stop> {
    let status = os::status(fd.as_raw_fd())?;
    Ok(Opened::new(fd, status, flags))
}

/// `directory` is a real descriptor.
pub fn open_at(
    call: &mut Call<'_>,
    directory: RawFd,
    path: &CStr,
    flags: c_int,
    mode: usize,
    resolve: u64,
) -> Result<Opened, Stop> {
    let creates = flags & O_CREAT != 0 || flags & libc::O_TMPFILE == libc::O_TMPFILE;
    let mode = if creates { call.apply_umask(mode & 0o7777) } else { 0 };
    let shortfall = if creates { Shortfall::of(call, mode)? } else { None };
    let no_terminal = if flags & O_PATH == 0 { libc::O_NOCTTY } else { 0 };
    let mut open =
        |more: c_int| call.open_at(directory, path, flags | no_terminal | more, mode, resolve);
    let Some(shortfall) = shortfall else { return describe(open(0)?, flags) };
    // Only O_EXCL tells whether the file is new.
    let fd = match open(if flags & O_CREAT != 0 { O_EXCL } else { 0 }) {
        Err(Stop::Errno(libc::EEXIST)) => open(0)?,
        new => new.inspect(|fd| shortfall.make_up(fd.as_raw_fd()))?,
    };
    describe(fd, flags)
}

fn may_reuse(flags: c_int) -> bool {
    flags & (O_EXCL | libc::O_DIRECTORY | O_PATH) == 0 && deferred::any()
}

/// Serves the `open` of a file with a descriptor whose `close` was deferred, if one fits.
pub fn reuse(directory: RawFd, path: &CStr, status: libc::stat, flags: c_int) -> Option<Opened> {
    let rights: c_int = [libc::R_OK, libc::W_OK]
        .get((flags & O_ACCMODE) as usize)
        .map_or(libc::R_OK | libc::W_OK, |r| *r);
    if !(os::is_regular(&status) && may_reuse(flags) && os::may_access(directory, path, rights)) {
        return None;
    }
    Some(Opened { descriptor: Descriptor::reuse(FileId::of(&status), flags & LASTING)?, status })
}

/// Opens [`PROGRAM`].
pub fn program(call: &Call<'_>, flags: c_int) -> Result<Opened, Stop> {
    if flags & O_ACCMODE != O_RDONLY {
        return Err(LOOP);
    }
    let readable = call.instance().program.open(Path::new(""), false).ok_or(LOOP)??;
    if flags & O_PATH == 0 {
        return describe(readable, flags);
    }
    // A policy may allow looking it up, but not reading it.
    describe(os::reopen(readable.as_raw_fd(), O_PATH)?, flags)
}

/// Opens the file behind a descriptor that the call holds.
pub fn reopen(call: &mut Call<'_>, original: &Descriptor, flags: c_int) -> Result<Opened, Stop> {
    if original.is_hosts() {
        // Reopening a file of the host's could give more rights than the host's descriptor has.
        let status = os::status(original.number())?;
        return Ok(Opened { descriptor: original.duplicate()?, status });
    }
    let link =
        CString::new(os::link_to(original.number()).as_os_str().as_bytes()).map_err(|_| LOOP)?;
    open_at(call, AT_FDCWD, &link, flags & (LASTING | libc::O_DIRECTORY), 0, 0)
}

fn check(
    call: &Call<'_>,
    descriptor: &Descriptor,
    status: &libc::stat,
    path: &Path,
    writes: bool,
) -> Result<(), Stop> {
    let fd = descriptor.number();
    refuse_memory(fd, status, path, writes)?;
    if (writes || status.st_mode & 0o004 == 0) && is_in_proc(fd, status)? {
        let is_name = |path: PathBuf| call.instance().threads.is_name_file(&path);
        if !(if writes { authorise::real_path(fd)?.is_some_and(is_name) } else { is_setting(fd)? })
        {
            return Err(Stop::Errno(libc::EACCES));
        }
    }
    if writes { authorise::refuse_loaded(status, path) } else { Ok(()) }
}
