//! Host: authorises the calls that take a path, other than those that open it.
//!
//! Each is checked, and has its paths replaced by ones that lead through the
//! monitor's descriptors.

use std::ffi::{CStr, CString, c_int};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW};
use sdrad_abi::arch::numbers;
use sdrad_abi::syscalls::{Links, Need, Operand};
use sdrad_base::os::{self, Errno};
use sdrad_policy::AccessRequest;

use super::resolve::{self, Object, Place, Route, through};
use super::{Asker, Held, View, as_a_whole, require, require_whole};
use crate::files::links;
use crate::task::{INVALID, Stop};

pub fn request(need: Need, path: &Path) -> AccessRequest<'_> {
    match need {
        Need::Lookup => AccessRequest::Lookup(path),
        Need::Read => AccessRequest::Read(path),
        Need::Write => AccessRequest::Write(path),
    }
}

fn directory_of(call: &impl Asker, operand: Operand) -> RawFd {
    match operand {
        Operand::Plain(_) => AT_FDCWD,
        Operand::At(index) => call.int(index - 1),
    }
}

fn place_of(call: &mut impl Asker, operand: Operand) -> Result<Place, Stop> {
    let path = call.text(operand.index())?;
    Route::new(call, directory_of(call, operand), &path)?.place(call)
}

fn replace(call: &mut impl Asker, operand: Operand, (path, fd): Checked) {
    call.substitute_text(operand.index(), path, fd);
    if let Operand::At(index) = operand {
        call.args[index - 1] = AT_FDCWD as usize;
    }
}

/// Checks that a descriptor may be used for more than it was opened for.
pub fn require_of(call: &impl Asker, descriptor: Held, need: Need) -> Result<(), Stop> {
    match need {
        Need::Lookup => return Ok(()),
        Need::Write if descriptor.is_hosts => return Err(Stop::Errno(libc::EBADF)),
        Need::Read | Need::Write => {}
    }
    match call.view().real_path(descriptor.number)? {
        Some(path) => require(call, &request(need, &path)),
        None if is_open_for(descriptor, need)? => Ok(()),
        None => require_whole(call),
    }
}

pub fn is_open_for(descriptor: Held, need: Need) -> Result<bool, Errno> {
    let flags = os::flags(descriptor.number)?;
    Ok(match (need, flags & (libc::O_ACCMODE | libc::O_PATH)) {
        (Need::Lookup, _) | (_, libc::O_RDWR) => true,
        (need, access) => {
            access == if need == Need::Read { libc::O_RDONLY } else { libc::O_WRONLY }
        }
    })
}

/// A checked path, and the descriptor that it leads through. `None` if the call holds that already.
type Checked = (CString, Option<OwnedFd>);

fn held(call: &mut impl Asker, fd: RawFd, need: Need) -> Result<Checked, Stop> {
    let descriptor = call.hold(fd)?;
    require_of(call, descriptor, need)?;
    Ok((through(&descriptor.number), None))
}

/// Checks what `path` leads to. An empty one stands for the directory argument, if `flags` say so.
fn object(
    call: &mut impl Asker,
    directory: RawFd,
    path: &CStr,
    need: Need,
    flags: c_int,
) -> Result<Checked, Stop> {
    let follow = flags & AT_SYMLINK_NOFOLLOW == 0;
    let path = match (path.is_empty() && flags & AT_EMPTY_PATH != 0, directory) {
        (true, AT_FDCWD) => c".",
        (true, fd) => return held(call, fd, need),
        (false, _) => path,
    };
    let route = Route::new(call, directory, path)?;
    match (route.find(follow), links::descriptor(path)) {
        (Ok(Object { fd, path }), _) => {
            require(call, &request(need, &path))?;
            Ok((through(&fd), Some(fd)))
        }
        (Err(_), Some(fd)) if follow && call.hold(fd).is_ok() => held(call, fd, need),
        (Err(Errno(libc::ELOOP)), None) if need == Need::Lookup && path == links::PROGRAM => {
            Ok((path.to_owned(), None))
        }
        (Err(Errno(libc::ELOOP)), None) if follow && let Some(fd) = route.descriptor() => {
            require(call, &AccessRequest::Lookup(&route.object(call, false)?.path))?;
            held(call, fd, need)
        }
        (Err(errno), _) => Err(route.failure(call, follow, errno)),
    }
}

pub fn on_object(
    call: &mut impl Asker,
    operand: Operand,
    need: Need,
    links: Links,
) -> Result<(), Stop> {
    let flags = match links {
        Links::Follows => 0,
        Links::Unlike(_) => AT_SYMLINK_NOFOLLOW,
        Links::Flags(index) => call.int(index),
        Links::Mask if call.args[2] as u32 & libc::IN_DONT_FOLLOW == 0 => 0,
        Links::Mask => AT_SYMLINK_NOFOLLOW,
    };
    let (directory, address) = (directory_of(call, operand), call.args[operand.index()]);
    let path = match call.number() {
        libc::SYS_utimensat | numbers::SYS_futimesat if address == 0 && directory != AT_FDCWD => {
            return on_descriptor(call);
        }
        libc::SYS_newfstatat | libc::SYS_statx if address == 0 && flags & AT_EMPTY_PATH != 0 => {
            CString::default()
        }
        _ => call.text(operand.index())?,
    };
    // This is how libc spells `fstat`.
    if need == Need::Lookup && path.is_empty() && directory != AT_FDCWD {
        call.substitute_text(operand.index(), path, None);
        return Ok(());
    }
    let checked = object(call, directory, &path, need, flags)?;
    replace(call, operand, checked);
    let args = call.args;
    match links {
        Links::Follows => {}
        Links::Unlike(follower) => call.rewrite(follower, &args),
        Links::Flags(index) => call.args[index] &= !(AT_SYMLINK_NOFOLLOW as usize),
        Links::Mask => call.args[2] &= !(libc::IN_DONT_FOLLOW as usize),
    }
    Ok(())
}

pub fn on_descriptor(call: &mut impl Asker) -> Result<(), Stop> {
    held(call, call.int(0), Need::Write).map(drop)
}

pub fn read_link(call: &mut impl Asker, operand: Operand) -> Result<(), Stop> {
    let index = operand.index();
    let path = call.text(index)?;
    // These links name only the domain's own descriptors and program.
    let own = path.as_c_str() == links::PROGRAM
        || links::descriptor(&path).is_some_and(|fd| call.hold(fd).is_ok());
    if own && call.view() == View::Own || path.is_empty() {
        call.substitute_text(index, path, None);
        return Ok(());
    }
    let link = Route::new(call, directory_of(call, operand), &path)?.object(call, false)?;
    if !own {
        require(call, &AccessRequest::Lookup(&link.path))?;
    }
    let room = call.int(index + 2);
    if room <= 0 || resolve::kind(&os::status(link.fd.as_raw_fd())?) != libc::S_IFLNK {
        return Err(INVALID);
    }
    let buffer = call.args[index + 1];
    call.rewrite(libc::SYS_readlinkat, &[0, 0, buffer, room as usize]);
    call.substitute_directory(0, link.fd);
    call.substitute_text(1, CString::default(), None);
    Ok(())
}

fn replace_by_place(call: &mut impl Asker, operand: Operand, place: Place) -> Result<(), Stop> {
    replace(call, operand, (place.through(), Some(place.parent)));
    Ok(())
}

/// A call that is bound to fail needs only the right to learn why.
fn fail(call: &impl Asker, place: &Place, errno: Errno) -> Stop {
    require(call, &AccessRequest::Lookup(&place.path)).err().unwrap_or(errno.into())
}

pub fn make(call: &mut impl Asker, operand: Operand) -> Result<(), Stop> {
    let kind = call.args[operand.index() + 1] as libc::mode_t & libc::S_IFMT;
    if matches!(call.number(), numbers::SYS_mknod | libc::SYS_mknodat)
        && matches!(kind, libc::S_IFCHR | libc::S_IFBLK)
    {
        return as_a_whole(call);
    }
    let place = place_of(call, operand)?;
    // Libraries make every folder on the way to their own, and expect EEXIST for those that exist.
    if place.probe().is_ok() {
        return Err(fail(call, &place, Errno(libc::EEXIST)));
    }
    require(call, &AccessRequest::Write(&place.path))?;
    call.note_making(&place.path, true, call.args[operand.index() + 1]);
    replace_by_place(call, operand, place)
}

fn existing(call: &mut impl Asker, operand: Operand) -> Result<Place, Stop> {
    let place = place_of(call, operand)?;
    place.probe().map_err(|errno| fail(call, &place, errno))?;
    require(call, &AccessRequest::Write(&place.path)).map(|()| place)
}

fn replaceable(call: &mut impl Asker, operand: Operand) -> Result<Place, Stop> {
    let place = place_of(call, operand)?;
    require(call, &AccessRequest::Replace(&place.path)).map(|()| place)
}

pub fn remove(call: &mut impl Asker, operand: Operand) -> Result<(), Stop> {
    let place = existing(call, operand)?;
    replace_by_place(call, operand, place)
}

/// The link's target needs no check here: it gets one when the link is followed.
pub fn symlink(call: &mut impl Asker, operand: Operand) -> Result<(), Stop> {
    let place = replaceable(call, operand)?;
    replace_by_place(call, operand, place)
}

pub fn rename(call: &mut impl Asker, from: Operand, to: Operand) -> Result<(), Stop> {
    let flags = if call.number() == libc::SYS_renameat2 { call.args[4] as u32 } else { 0 };
    // A whiteout is a device node.
    if flags & !(libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE) != 0 {
        return as_a_whole(call);
    }
    let (source, target) = (existing(call, from)?, replaceable(call, to)?);
    if flags & libc::RENAME_EXCHANGE != 0 {
        require(call, &AccessRequest::Write(&target.path))?;
        require(call, &AccessRequest::Replace(&source.path))?;
    }
    replace_by_place(call, from, source)?;
    replace_by_place(call, to, target)
}

pub fn link(call: &mut impl Asker, from: Operand, to: Operand) -> Result<(), Stop> {
    let flags = if call.number() == libc::SYS_linkat { call.int(4) } else { 0 };
    if flags & !(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) != 0 {
        return Err(INVALID);
    }
    let stay = if flags & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
    let path = call.text(from.index())?;
    let source = object(call, directory_of(call, from), &path, Need::Write, flags | stay)?;
    let target = replaceable(call, to)?;
    call.rewrite(libc::SYS_linkat, &[0, 0, 0, 0, AT_SYMLINK_FOLLOW as usize]);
    replace(call, Operand::At(1), source);
    replace_by_place(call, Operand::At(3), target)
}
