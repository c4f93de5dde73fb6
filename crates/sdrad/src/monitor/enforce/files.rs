//! Host: the calls that take a path, other than those that open it.
//!
//! Each is checked, and then made with its paths replaced by ones that lead through the
//! monitor's descriptors.

use std::ffi::{CStr, CString, c_int};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::Arc;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW};

use super::class::{Links, Need, Operand};
use super::resolve::{self, Object, Place, Route, through};
use super::{as_a_whole, require, require_whole};
use crate::monitor::call::{Call, INVALID};
use crate::monitor::descriptors::Descriptor;
use crate::monitor::{Reply, Stop, open, table};
use crate::os::{self, Errno};
use crate::policy::Want;

impl Need {
    pub fn of(self, path: &Path) -> Want<'_> {
        match self {
            Need::Lookup => Want::Lookup(path),
            Need::Read => Want::Read(path),
            Need::Write => Want::Write(path),
        }
    }
}

impl Operand {
    fn index(self) -> usize {
        let (Operand::Plain(index) | Operand::At(index)) = self;
        index
    }

    fn directory(self, call: &Call<'_>) -> RawFd {
        match self {
            Operand::Plain(_) => AT_FDCWD,
            Operand::At(index) => call.int(index - 1),
        }
    }

    fn place(self, call: &mut Call<'_>) -> Result<Place, Stop> {
        let path: CString = call.read_path(call.args[self.index()])?;
        Route::new(call, self.directory(call), &path)?.place(call)
    }

    fn replace(self, call: &mut Call<'_>, path: &CStr) {
        call.replace(self.index(), path);
        if let Operand::At(index) = self {
            call.args[index - 1] = AT_FDCWD as usize;
        }
    }
}

/// Checks that a descriptor may be used for more than it was opened for.
pub fn require_of(call: &Call<'_>, descriptor: &Descriptor, need: Need) -> Result<(), Stop> {
    match need {
        Need::Lookup => return Ok(()),
        Need::Write if descriptor.is_hosts() => return Err(Stop::Errno(libc::EBADF)),
        Need::Read | Need::Write => {}
    }
    match resolve::real_path(descriptor.number())? {
        Some(path) => require(call, &need.of(&path)),
        None if is_open_for(descriptor, need)? => Ok(()),
        None => require_whole(call),
    }
}

pub fn is_open_for(descriptor: &Descriptor, need: Need) -> Result<bool, Errno> {
    let flags: c_int = os::flags_command(descriptor.number(), libc::F_GETFL, 0)?;
    Ok(match (need, flags & (libc::O_ACCMODE | libc::O_PATH)) {
        (Need::Lookup, _) | (_, libc::O_RDWR) => true,
        (need, access) => {
            access == if need == Need::Read { libc::O_RDONLY } else { libc::O_WRONLY }
        }
    })
}

/// A checked path, and the descriptor that it leads through unless the call holds that.
type Checked = (CString, Option<OwnedFd>);

fn held(call: &mut Call<'_>, fd: RawFd, need: Need) -> Result<Checked, Stop> {
    let descriptor: Arc<Descriptor> = call.hold(fd)?;
    require_of(call, &descriptor, need)?;
    Ok((through(&fd), None))
}

/// Checks what `path` leads to. An empty one stands for the directory argument, if `flags` say so.
fn object(
    call: &mut Call<'_>,
    directory: RawFd,
    path: &CStr,
    need: Need,
    flags: c_int,
) -> Result<Checked, Stop> {
    let follow: bool = flags & AT_SYMLINK_NOFOLLOW == 0;
    let path: &CStr = match (path.is_empty() && flags & AT_EMPTY_PATH != 0, directory) {
        (true, AT_FDCWD) => c".",
        (true, fd) => return held(call, fd, need),
        (false, _) => path,
    };
    let route: Route<'_> = Route::new(call, directory, path)?;
    match (route.find(follow), open::own_link(path)) {
        (Ok(Object { fd, path }), _) => {
            require(call, &need.of(&path))?;
            Ok((through(&fd), Some(fd)))
        }
        (Err(_), Some(fd)) if follow && call.hold(fd).is_ok() => held(call, fd, need),
        (Err(Errno(libc::ELOOP)), None) if need == Need::Lookup && path == open::PROGRAM => {
            Ok((path.to_owned(), None))
        }
        (Err(errno), _) => Err(route.failure(call, follow, errno)),
    }
}

pub fn on_object(call: &mut Call<'_>, operand: Operand, need: Need, links: Links) -> Reply {
    let flags: c_int = match links {
        Links::Follows => 0,
        Links::Unlike(_) => AT_SYMLINK_NOFOLLOW,
        Links::Flags(index) => call.int(index),
        Links::Mask if call.args[2] as u32 & libc::IN_DONT_FOLLOW == 0 => 0,
        Links::Mask => AT_SYMLINK_NOFOLLOW,
    };
    let (directory, address): (RawFd, usize) =
        (operand.directory(call), call.args[operand.index()]);
    let path: CString = match call.number {
        libc::SYS_utimensat | libc::SYS_futimesat if address == 0 && directory != AT_FDCWD => {
            return on_descriptor(call);
        }
        libc::SYS_newfstatat | libc::SYS_statx if address == 0 && flags & AT_EMPTY_PATH != 0 => {
            CString::default()
        }
        _ => call.read_path(address)?,
    };
    // This is how libc spells `fstat`.
    if need == Need::Lookup && path.is_empty() && directory != AT_FDCWD {
        call.replace(operand.index(), c"");
        return table::perform(call);
    }
    let (path, _fd): Checked = object(call, directory, &path, need, flags)?;
    operand.replace(call, &path);
    match links {
        Links::Follows => {}
        Links::Unlike(follower) => call.number = follower,
        Links::Flags(index) => call.args[index] &= !(AT_SYMLINK_NOFOLLOW as usize),
        Links::Mask => call.args[2] &= !(libc::IN_DONT_FOLLOW as usize),
    }
    table::perform(call)
}

pub fn on_descriptor(call: &mut Call<'_>) -> Reply {
    held(call, call.int(0), Need::Write)?;
    table::perform(call)
}

pub fn read_link(call: &mut Call<'_>, operand: Operand) -> Reply {
    let index: usize = operand.index();
    let path: CString = call.read_path(call.args[index])?;
    // These tell only of what the domain holds or runs.
    let own: bool = path.as_c_str() == open::PROGRAM
        || open::own_link(&path).is_some_and(|fd| call.hold(fd).is_ok());
    if own || path.is_empty() {
        call.replace(index, path.as_c_str());
        return table::perform(call);
    }
    let link: Object = Route::new(call, operand.directory(call), &path)?.object(call, false)?;
    require(call, &Want::Lookup(&link.path))?;
    let room: c_int = call.int(index + 2);
    if room <= 0 || resolve::kind(&os::status(link.fd.as_raw_fd())?) != libc::S_IFLNK {
        return Err(INVALID);
    }
    let mut target: Vec<u8> = os::read_link(&link.fd)?;
    target.truncate(room as usize);
    call.write_many(call.args[index + 1], &target).map(|()| target.len())
}

fn perform_at(call: &mut Call<'_>, operand: Operand, place: &Place) -> Reply {
    let path: CString = place.through();
    operand.replace(call, &path);
    table::perform(call)
}

/// A call that is bound to fail needs only the right to learn why.
fn fail(call: &Call<'_>, place: &Place, errno: Errno) -> Stop {
    require(call, &Want::Lookup(&place.path)).err().unwrap_or(errno.into())
}

pub fn make(call: &mut Call<'_>, operand: Operand) -> Reply {
    let kind: libc::mode_t = call.args[operand.index() + 1] as libc::mode_t & libc::S_IFMT;
    if matches!(call.number, libc::SYS_mknod | libc::SYS_mknodat)
        && matches!(kind, libc::S_IFCHR | libc::S_IFBLK)
    {
        return as_a_whole(call);
    }
    let place: Place = operand.place(call)?;
    // Libraries make every folder on the way to theirs, and expect this of those that exist.
    if place.probe().is_ok() {
        return Err(fail(call, &place, Errno(libc::EEXIST)));
    }
    require(call, &Want::Write(&place.path))?;
    perform_at(call, operand, &place)
}

fn existing(call: &mut Call<'_>, operand: Operand) -> Result<Place, Stop> {
    let place: Place = operand.place(call)?;
    place.probe().map_err(|errno| fail(call, &place, errno))?;
    require(call, &Want::Write(&place.path)).map(|()| place)
}

fn replaceable(call: &mut Call<'_>, operand: Operand) -> Result<Place, Stop> {
    let place: Place = operand.place(call)?;
    require(call, &Want::Replace(&place.path)).map(|()| place)
}

pub fn remove(call: &mut Call<'_>, operand: Operand) -> Reply {
    let place: Place = existing(call, operand)?;
    perform_at(call, operand, &place)
}

/// What the link says does not matter: the check comes when it is followed.
pub fn symlink(call: &mut Call<'_>, operand: Operand) -> Reply {
    let place: Place = replaceable(call, operand)?;
    perform_at(call, operand, &place)
}

pub fn rename(call: &mut Call<'_>, from: Operand, to: Operand) -> Reply {
    let flags: u32 = if call.number == libc::SYS_renameat2 { call.args[4] as u32 } else { 0 };
    // A whiteout is a device node.
    if flags & !(libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE) != 0 {
        return as_a_whole(call);
    }
    let (source, target): (Place, Place) = (existing(call, from)?, replaceable(call, to)?);
    if flags & libc::RENAME_EXCHANGE != 0 {
        require(call, &Want::Write(&target.path))?;
        require(call, &Want::Replace(&source.path))?;
    }
    let path: CString = source.through();
    from.replace(call, &path);
    perform_at(call, to, &target)
}

pub fn link(call: &mut Call<'_>, from: Operand, to: Operand) -> Reply {
    let flags: c_int = if call.number == libc::SYS_linkat { call.int(4) } else { 0 };
    if flags & !(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) != 0 {
        return Err(INVALID);
    }
    let stay: c_int = if flags & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
    let path: CString = call.read_path(call.args[from.index()])?;
    let (source, _fd): Checked =
        object(call, from.directory(call), &path, Need::Write, flags | stay)?;
    let target: Place = replaceable(call, to)?;
    (call.number, call.args[4]) = (libc::SYS_linkat, AT_SYMLINK_FOLLOW as usize);
    Operand::At(1).replace(call, &source);
    perform_at(call, Operand::At(3), &target)
}
