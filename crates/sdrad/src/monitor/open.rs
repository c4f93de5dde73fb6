//! Host: opens files for a domain.
//!
//! The checks look at the file that was opened and not at its path, so links,
//! `..` and a racing thread make no difference.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_int};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{AT_FDCWD, O_ACCMODE, O_CREAT, O_EXCL, O_NOFOLLOW, O_PATH, O_RDONLY, O_TRUNC, O_WRONLY};

use super::call::{Call, denied};
use super::descriptors::{Description, Descriptor};
use super::{Reply, Stop, descriptors, identity, locks};
use crate::os::{self, Errno, FileId};
use crate::runtime::objects;

/// The flags that stay with an open file.
const LASTING: c_int = O_ACCMODE
    | libc::O_APPEND
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_DIRECT
    | libc::O_NOATIME
    | O_PATH;
/// `open` ignores flags that it does not know, but `openat2` refuses them.
const KNOWN: c_int = LASTING | O_CREAT | O_EXCL | O_TRUNC | O_NOFOLLOW | libc::O_TMPFILE;
const FOR_PATH: c_int = O_PATH | libc::O_DIRECTORY | O_NOFOLLOW;
/// `/dev/mem`, `/dev/kmem` and `/dev/port`.
const MEMORY_DEVICES: [libc::dev_t; 3] =
    [libc::makedev(1, 1), libc::makedev(1, 2), libc::makedev(1, 4)];

pub(super) fn open(call: &mut Call<'_>) -> Reply {
    let [a, b, c, d, ..] = call.args;
    let (directory, path, flags, mode): (RawFd, usize, c_int, usize) = match call.number {
        libc::SYS_open => (AT_FDCWD, a, b as c_int, c),
        libc::SYS_creat => (AT_FDCWD, a, O_CREAT | O_WRONLY | O_TRUNC, b),
        _ => (a as RawFd, b, c as c_int, d),
    };
    let path: CString = call.read_path(path)?;
    let descriptor: Descriptor = open_checked(call, directory, &path, flags, mode)?;
    call.shared().process().descriptors.add(descriptor)
}

pub(super) fn truncate(call: &mut Call<'_>) -> Reply {
    let path: CString = call.read_path(call.args[0])?;
    let descriptor: Descriptor =
        open_checked(call, AT_FDCWD, &path, O_WRONLY | libc::O_NONBLOCK, 0)?;
    resize(call, &descriptor, call.args[1])
}

fn resize(call: &Call<'_>, descriptor: &Descriptor, length: usize) -> Reply {
    if descriptor.is_hosts() {
        return Err(Stop::Errno(libc::EPERM));
    }
    // SAFETY: the call takes no pointer, and the descriptor is the domain's.
    unsafe { call.finish(libc::SYS_ftruncate, [descriptor.number() as usize, length, 0, 0, 0, 0]) }
}

fn open_checked(
    call: &mut Call<'_>,
    directory: RawFd,
    path: &CStr,
    flags: c_int,
    mode: usize,
) -> Result<Descriptor, Stop> {
    let flags: c_int = flags & if flags & O_PATH != 0 { FOR_PATH } else { KNOWN };
    let writes: bool = flags & O_ACCMODE != O_RDONLY;
    if call.booting() && (writes || flags & (O_CREAT | O_TRUNC) != 0) {
        return Err(Stop::Errno(libc::EPERM));
    }
    if !path.to_bytes().starts_with(b"/") {
        call.hold_directory(directory)?;
    }
    let mut opened: Result<Descriptor, Stop> = match reuse(call, directory, path, flags) {
        Some(descriptor) => Ok(descriptor),
        // Links such as /proc/self/fd/3 lead to the host's descriptors and mappings.
        None => open_at(call, directory, path, flags & !O_TRUNC, mode, libc::RESOLVE_NO_MAGICLINKS),
    };
    if let (Err(Stop::Errno(libc::ELOOP)), 0) = (&opened, flags & O_NOFOLLOW) {
        opened = follow_own_link(call, path, flags & LASTING);
    }
    let path: &Path = OsStr::from_bytes(path.to_bytes()).as_ref();
    if call.booting()
        && let Some(same_as_host) = call.shared().runtime.program.open(path, opened.is_ok())
    {
        opened = describe(same_as_host?, flags);
    }

    let descriptor: Descriptor = opened?;
    let status: libc::stat = os::status(descriptor.number())?;
    check(&descriptor, &status, path, writes)?;
    if flags & O_TRUNC != 0 && writes && os::is_regular(&status) && !descriptor.is_hosts() {
        resize(call, &descriptor, 0)?;
    }
    Ok(descriptor)
}

fn describe(fd: OwnedFd, flags: c_int) -> Result<Descriptor, Stop> {
    let description: Description =
        Description::of(&os::status(fd.as_raw_fd())?, Some(flags & LASTING));
    Ok(Descriptor::new(fd, description))
}

fn open_at(
    call: &mut Call<'_>,
    directory: RawFd,
    path: &CStr,
    flags: c_int,
    mode: usize,
    resolve: u64,
) -> Result<Descriptor, Stop> {
    let creates: bool = flags & O_CREAT != 0 || flags & libc::O_TMPFILE == libc::O_TMPFILE;
    let how: [u64; 3] = [
        (flags | libc::O_CLOEXEC | if flags & O_PATH == 0 { libc::O_NOCTTY } else { 0 }) as u64,
        if creates { identity::apply_umask(call, mode & 0o7777) as u64 } else { 0 },
        resolve,
    ];
    let arguments: [usize; 6] =
        [directory as usize, os::address_of(path), os::address_of(&how), size_of_val(&how), 0, 0];
    // SAFETY: both buffers are the monitor's, the directory is held, and the
    // result is a new descriptor.
    describe(unsafe { os::own(call.wait(libc::SYS_openat2, arguments)?) }, flags)
}

/// Serves the `open` with a descriptor whose `close` was deferred, if one fits.
fn reuse(call: &mut Call<'_>, directory: RawFd, path: &CStr, flags: c_int) -> Option<Descriptor> {
    if flags & (O_EXCL | libc::O_DIRECTORY | O_PATH) != 0 || !locks::any_deferred() {
        return None;
    }
    // Closing an O_PATH descriptor drops no locks.
    let found: Descriptor =
        open_at(call, directory, path, O_PATH | flags & O_NOFOLLOW, 0, libc::RESOLVE_NO_MAGICLINKS)
            .ok()?;
    let rights: c_int = [libc::R_OK, libc::W_OK]
        .get((flags & O_ACCMODE) as usize)
        .map_or(libc::R_OK | libc::W_OK, |r| *r);
    let file: FileId = found.description.file?;
    os::may_access(directory, path, rights).then(|| locks::reuse(file, flags & LASTING)).flatten()
}

/// Follows the links in `/proc` that lead to what the domain has anyway.
fn follow_own_link(call: &mut Call<'_>, path: &CStr, flags: c_int) -> Result<Descriptor, Stop> {
    const LOOP: Stop = Stop::Errno(libc::ELOOP);
    let fd: RawFd = match path.to_str().map_err(|_| LOOP)? {
        "/proc/self/exe" if flags & O_ACCMODE == O_RDONLY => {
            return describe(
                call.shared().runtime.program.open(Path::new(""), false).ok_or(LOOP)??,
                flags,
            );
        }
        "/dev/stdin" => 0,
        "/dev/stdout" => 1,
        "/dev/stderr" => 2,
        path => ["/dev/fd/", "/proc/self/fd/"]
            .iter()
            .find_map(|p| path.strip_prefix(p)?.parse().ok())
            .ok_or(LOOP)?,
    };
    let original = call.hold(fd).map_err(|_| Stop::Errno(libc::ENOENT))?;
    if original.is_hosts() {
        // Opening the host's anew could give more rights than the host has.
        return Ok(descriptors::copy_of(&original, 0)?);
    }
    let link: CString = CString::new(os::link_to(fd).as_os_str().as_bytes()).map_err(|_| LOOP)?;
    open_at(call, AT_FDCWD, &link, flags, 0, 0)
}

fn check(
    descriptor: &Descriptor,
    status: &libc::stat,
    path: &Path,
    writes: bool,
) -> Result<(), Stop> {
    let refuse =
        |why: &'static str| -> Stop { denied(format_args!("open {}", path.display()), why) };
    const MEMORY: &str = "that file gives access to the host's memory, so it is never allowed";
    if status.st_mode & libc::S_IFMT == libc::S_IFCHR && MEMORY_DEVICES.contains(&status.st_rdev) {
        return Err(refuse(MEMORY));
    }
    if !os::is_regular(status) {
        return Ok(());
    }
    // The files of /proc that expose memory are those that only the owner may
    // read, and `mem` is the one among them that the owner may write too.
    if libc::major(status.st_dev) == 0 && os::is_procfs(descriptor.number())? {
        return match status.st_mode & 0o777 {
            0o600 => Err(refuse(MEMORY)),
            mode if writes || mode & 0o004 == 0 => Err(Stop::Errno(libc::EACCES)),
            _ => Ok(()),
        };
    }
    if writes
        && status.st_size > 0
        && objects::is_loaded(FileId::of(status)).map_err(Errno::from)?
    {
        return Err(refuse("a loaded program or library cannot be opened for writing"));
    }
    Ok(())
}
