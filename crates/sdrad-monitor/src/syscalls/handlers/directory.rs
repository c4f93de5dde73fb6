//! Host: a domain's own working directory, and the paths that depend on it or on its descriptors.
//!
//! The directory is a descriptor. A call that takes none gets a path that leads through it.

use std::ffi::{CStr, CString};
use std::os::fd::RawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use libc::{AT_FDCWD, O_DIRECTORY, O_PATH};
use sdrad_abi::syscalls::{Class, Links, Operand};
use sdrad_base::os;

use super::{open, own_proc};
use crate::authorise::real_path;
use crate::files::links;
use crate::files::{Description, Descriptor};
use crate::task::{Call, FAULT, Reply, Stop};

const MISSING: Stop = Stop::Errno(libc::ENOENT);
const FAMILY: [u8; 2] = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();

/// `chdir` and `fchdir`.
pub fn change(call: &mut Call<'_>) -> Reply {
    let named = match call.number() {
        libc::SYS_fchdir => call.hold(call.int(0))?,
        _ => {
            let path = call.text(0)?;
            Arc::new(open::open_checked(call, AT_FDCWD, &path, O_PATH | O_DIRECTORY, 0)?)
        }
    };
    // As for the kernel's call, this needs the right to search the folder.
    let directory = os::locate(named.number(), c".", O_DIRECTORY, 0)?;
    let directory = Descriptor::new(directory, Description::default());
    call.instance().note_own_state();
    call.task.resources().settings.directory = Some(Arc::new(directory));
    Ok(0)
}

/// `getcwd`.
pub fn name(call: &mut Call<'_>) -> Reply {
    let directory = call.hold_directory(AT_FDCWD)?;
    if directory == AT_FDCWD {
        return call.forward();
    }
    let mut path = real_path(directory)?.ok_or(MISSING)?.into_os_string().into_vec();
    path.push(0);
    if path.len() > call.args[1] {
        return Err(Stop::Errno(libc::ERANGE));
    }
    call.write_many(call.args[0], &path).map(|()| path.len())
}

/// Makes each path and address of a call mean to the kernel what it means to the domain.
pub fn anchor(call: &mut Call<'_>) -> Result<(), Stop> {
    match call.row.class {
        Class::Object(operand, _, links) => {
            let follows = match links {
                Links::Follows | Links::Mask => true,
                Links::Unlike(_) => false,
                Links::Flags(index) => call.int(index) & libc::AT_SYMLINK_NOFOLLOW == 0,
            };
            anchor_path(call, operand, follows)
        }
        Class::ReadLink(it) | Class::Make(it) | Class::Remove(it) | Class::Symlink(it) => {
            anchor_path(call, it, false)
        }
        Class::Rename(from, to) | Class::Link(from, to) => {
            anchor_path(call, from, false).and_then(|()| anchor_path(call, to, false))
        }
        Class::Connect => anchor_argument(call, 1),
        Class::Destination => anchor_argument(call, 4),
        _ => Ok(()),
    }
}

fn anchor_path(call: &mut Call<'_>, operand: Operand, follows: bool) -> Result<(), Stop> {
    let index = operand.index();
    if call.args[index] == 0 {
        return Ok(());
    }
    let mut path = call.text(index)?;
    let directory = if operand == Operand::At(index) { call.int(index - 1) } else { AT_FDCWD };
    // A policy's check leaves a path that holds real numbers.
    if call.substitute_at(index).is_none()
        && let Some(real) = own_proc::redirect(call, directory, &path)
    {
        call.substitute_text(index, real.clone(), None);
        path = real;
    }
    let is_relative = !matches!(path.as_bytes(), [] | [b'/', ..]);
    let (fd, rest) = match (links::stream(&path).filter(|_| follows), links::split(&path)) {
        (Some(fd), _) => (fd, None),
        (_, Some(both)) => both,
        _ if is_relative && operand == Operand::Plain(index) => (AT_FDCWD, Some(&*path)),
        _ => return Ok(()),
    };
    let real = call.hold_directory(fd).map_err(|stop| stop.or_errno(libc::ENOENT))?;
    if real != AT_FDCWD {
        let path = CString::new(below(real, rest.map(CStr::to_bytes))).map_err(|_| FAULT)?;
        call.substitute_text(index, path, None);
    }
    Ok(())
}

fn below(directory: RawFd, rest: Option<&[u8]>) -> Vec<u8> {
    let mut path = os::link_to(directory).into_os_string().into_vec();
    path.extend(rest.into_iter().flat_map(|rest| b"/".iter().chain(rest)));
    path
}

fn anchor_argument(call: &mut Call<'_>, index: usize) -> Result<(), Stop> {
    if let Some(address) = anchor_address(call, &call.address(index)?)? {
        call.args[index + 1] = address.len();
        call.substitute(index, address, None);
    }
    Ok(())
}

/// The path in the address of a Unix socket.
pub fn socket_path(address: &[u8]) -> Option<&[u8]> {
    address.strip_prefix(&FAMILY)?.split(|byte| *byte == 0).next().filter(|it| !it.is_empty())
}

/// The address to use instead, if this one has a path from the domain's own directory.
pub fn anchor_address(call: &mut Call<'_>, address: &[u8]) -> Result<Option<Vec<u8>>, Stop> {
    let Some(path) = socket_path(address).filter(|it| it[0] != b'/') else { return Ok(None) };
    let directory = call.hold_directory(AT_FDCWD)?;
    if directory == AT_FDCWD {
        return Ok(None);
    }
    let real = real_path(directory)?.ok_or(MISSING)?;
    let paths = [below(directory, Some(path)), [real.as_os_str().as_bytes(), b"/", path].concat()];
    let addresses = paths.map(|path| [&FAMILY[..], &path].concat());
    let fitting = addresses.into_iter().find(|it| it.len() <= size_of::<libc::sockaddr_un>());
    fitting.map(Some).ok_or(Stop::Errno(libc::ENAMETOOLONG))
}
