//! Host: resolves a path as `openat2` does, where that call is absent.
//!
//! The kernel gets one name at a time, in a folder that is held open, and never follows a link.
//! Links are read here, from a descriptor. So no rename can lead the walk through a link that
//! `resolve` forbids.
//!
//! Two things differ from `openat2`. The open file has `O_NOFOLLOW` among its flags. And every link
//! in `/proc` to an absolute path counts as a magic link, as `/proc/device-tree` does.

use std::ffi::{CStr, CString, c_int};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use libc::{O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, S_IFDIR, S_IFLNK, S_IFMT};

use super::{Errno, address_of, address_of_mut, own, read_link, status, syscall};

/// The kernel's limit on the links in one path.
pub const MAX_LINKS: usize = 40;
/// How often the last name may turn into a link between the look at it and its opening.
const MAX_RACES: usize = 64;
const ST_NOSYMFOLLOW: i64 = 0x2000;
const LOOP: Errno = Errno(libc::ELOOP);
const NOT_A_FOLDER: Errno = Errno(libc::ENOTDIR);

/// Opens `path` as `openat2` would. `resolve` is zero, `RESOLVE_NO_MAGICLINKS` or
/// `RESOLVE_NO_SYMLINKS`. `open` is an `openat` with these flags, for the step that may wait.
pub fn open_in_steps<E: From<Errno>>(
    directory: RawFd,
    path: &CStr,
    flags: c_int,
    resolve: u64,
    mut open: impl FnMut(RawFd, &CStr, c_int) -> Result<Result<OwnedFd, Errno>, E>,
) -> Result<OwnedFd, E> {
    assert_eq!(resolve & !(libc::RESOLVE_NO_MAGICLINKS | libc::RESOLVE_NO_SYMLINKS), 0);
    if resolve == 0 {
        return Ok(open(directory, path, flags)??);
    }
    let mut walk = Walk::new(directory, path, resolve)?;
    let mut follows = flags & O_NOFOLLOW == 0 && flags & (O_CREAT | O_EXCL) != O_CREAT | O_EXCL;
    let (mut flags, mut races) = (flags | O_NOFOLLOW, 0);
    loop {
        let (name, has_slash) = walk.go_to_last_name()?;
        if has_slash && ![c".", c"..", c"/"].contains(&&*name) {
            if flags & O_CREAT != 0 {
                step(walk.folder(), c".", 0)?;
                return Err(Errno(libc::EISDIR).into());
            }
            (follows, flags) = (true, flags | O_DIRECTORY);
        }
        let mut was_folder = false;
        if follows && let Some((found, status)) = look_at(walk.folder(), &name)? {
            if status.st_mode & S_IFMT == S_IFLNK {
                walk.follow(&found, &status, true)?;
                continue;
            }
            was_folder = status.st_mode & S_IFMT == S_IFDIR;
            if flags & O_PATH != 0 {
                let fits = was_folder || flags & O_DIRECTORY == 0;
                return if fits { Ok(found) } else { Err(NOT_A_FOLDER.into()) };
            }
        } else if follows && flags & O_CREAT == 0 {
            return Err(Errno(libc::ENOENT).into());
        }
        match open(walk.folder(), &name, flags)? {
            Err(errno @ (LOOP | NOT_A_FOLDER))
                if follows && (errno == LOOP || was_folder) && races < MAX_RACES =>
            {
                races += 1;
                walk.rest.splice(..0, name.into_bytes());
            }
            result => return Ok(result?),
        }
    }
}

/// As [`open_in_steps`], for an `O_PATH` descriptor.
pub fn locate_in_steps(
    directory: RawFd,
    path: &CStr,
    flags: c_int,
    resolve: u64,
) -> Result<OwnedFd, Errno> {
    let open = |folder: RawFd, name: &CStr, flags: c_int| Ok(step(folder, name, flags));
    open_in_steps(directory, path, flags | O_PATH, resolve, open)
}

fn step(folder: RawFd, name: &CStr, flags: c_int) -> Result<OwnedFd, Errno> {
    let flags = (flags | O_PATH | libc::O_CLOEXEC) as usize;
    // SAFETY: the kernel only reads the name, and the result is a new descriptor.
    unsafe {
        syscall(libc::SYS_openat, &[folder as usize, address_of(name), flags]).map(|it| own(it))
    }
}

/// What has that name, even if it is a link. `None` if nothing has.
fn look_at(folder: RawFd, name: &CStr) -> Result<Option<(OwnedFd, libc::stat)>, Errno> {
    match step(folder, name, O_NOFOLLOW) {
        Ok(found) => status(found.as_raw_fd()).map(|status| Some((found, status))),
        Err(Errno(libc::ENOENT)) => Ok(None),
        Err(errno) => Err(errno),
    }
}

struct Walk {
    start: RawFd,
    /// `None` until the walk leaves `start`.
    at: Option<OwnedFd>,
    /// What is left of the path. It starts with a slash only if it is absolute, or has no name.
    rest: Vec<u8>,
    links: usize,
    resolve: u64,
}

impl Walk {
    fn new(start: RawFd, path: &CStr, resolve: u64) -> Result<Walk, Errno> {
        match path.count_bytes() {
            0 => Err(Errno(libc::ENOENT)),
            length if length >= libc::PATH_MAX as usize => Err(Errno(libc::ENAMETOOLONG)),
            _ => Ok(Walk { start, at: None, rest: path.to_bytes().into(), links: 0, resolve }),
        }
    }

    fn folder(&self) -> RawFd {
        self.at.as_ref().map_or(self.start, AsRawFd::as_raw_fd)
    }

    /// Enters each folder on the way. Returns the last name, and whether a slash follows it.
    fn go_to_last_name(&mut self) -> Result<(CString, bool), Errno> {
        loop {
            // The root counts as a name.
            let length = self.rest.iter().position(|&byte| byte == b'/').unwrap_or(self.rest.len());
            let name: Vec<u8> = self.rest.drain(..length.max(1)).collect();
            let name = CString::new(name).map_err(|_| Errno(libc::EINVAL))?;
            let Some(slashes) = self.rest.iter().position(|&byte| byte != b'/') else {
                return Ok((name, !self.rest.is_empty()));
            };
            // Only `O_DIRECTORY` sets off an automount.
            self.at = Some(match step(self.folder(), &name, O_NOFOLLOW | O_DIRECTORY) {
                Err(NOT_A_FOLDER | LOOP) => {
                    let (found, status) =
                        look_at(self.folder(), &name)?.ok_or(Errno(libc::ENOENT))?;
                    if status.st_mode & S_IFMT == S_IFLNK {
                        self.follow(&found, &status, false)?;
                        continue;
                    }
                    // If it is no folder, the next step fails.
                    found
                }
                result => result?,
            });
            self.rest.drain(..slashes);
        }
    }

    /// Puts the target of `link` in front of the rest, after the checks that the kernel would make.
    fn follow(&mut self, link: &OwnedFd, status: &libc::stat, is_last: bool) -> Result<(), Errno> {
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(LOOP);
        }
        let folder = step(self.folder(), c".", 0)?;
        if is_last && is_planted(status, &folder)? {
            return Err(Errno(libc::EACCES));
        }
        // 9p cannot answer this for the link itself.
        let (kind, mount_flags) = file_system(&folder)?;
        if self.resolve & libc::RESOLVE_NO_SYMLINKS != 0 || mount_flags & ST_NOSYMFOLLOW != 0 {
            return Err(LOOP);
        }
        let target = read_link(link)?;
        // A magic link reads as an absolute path, or like `pipe:[7]`.
        if kind == libc::PROC_SUPER_MAGIC && (target.starts_with(b"/") || target.contains(&b':')) {
            return Err(LOOP);
        }
        if target.is_empty() {
            return Err(Errno(libc::ENOENT));
        }
        self.rest.splice(..0, target);
        Ok(())
    }
}

/// Whether `fs.protected_symlinks` forbids a link: another user's, in a folder such as `/tmp`.
fn is_planted(link: &libc::stat, folder: &OwnedFd) -> Result<bool, Errno> {
    const SHARED: libc::mode_t = libc::S_ISVTX | libc::S_IWOTH;
    let folder = status(folder.as_raw_fd())?;
    let is_off = || std::fs::read("/proc/sys/fs/protected_symlinks").is_ok_and(|it| it == b"0\n");
    Ok(folder.st_mode & SHARED == SHARED
        && ![folder.st_uid, nix::unistd::geteuid().as_raw()].contains(&link.st_uid)
        && !is_off())
}

/// The type of the file system that holds `file`, and the flags of its mount.
fn file_system(file: &OwnedFd) -> Result<(i64, i64), Errno> {
    // SAFETY: zeros are a valid record, and the kernel writes one.
    unsafe {
        let mut record: libc::statfs64 = std::mem::zeroed();
        syscall(libc::SYS_fstatfs, &[file.as_raw_fd() as usize, address_of_mut(&mut record)])?;
        Ok((record.f_type, record.f_flags))
    }
}
