//! Host: the `execve` of a forked process.
//!
//! The policy is asked about the file that the path led to, and the same file is started. So a link
//! that is swapped meanwhile (TOCTOU) makes no difference.

use std::ffi::{CStr, CString, c_int};
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use libc::AT_FDCWD;
use sdrad_base::os::{self, Errno, page_size};
use sdrad_policy::AccessRequest;

use crate::instance::Resources;
use crate::programs::launch::{self, Plan};
use crate::programs::{Group, Program};
use crate::syscalls::authorise;
use crate::task::fork::Fork;
use crate::task::{Call, INVALID, Stop};

/// The most that the kernel takes for arguments and environment together, and for one string.
const MAX_BYTES: usize = 6 << 20;
const MAX_PAGES: usize = 32;

pub fn run(call: &mut Call<'_>, child: &Fork) -> Result<Program, Stop> {
    let [a, b, c, d, e, _] = call.args;
    let (directory, path, arguments, environment, flags) = match call.number() {
        libc::SYS_execve => (AT_FDCWD, 0, b, c, 0),
        _ => (a as RawFd, 1, c, d, e as c_int),
    };
    if flags & !(libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW) != 0 {
        return Err(INVALID);
    }
    let path = call.text(path)?;
    authorise::check_dot_dots(call, directory, &path)?;
    let follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
    let found = find(call, directory, &path, flags)
        .and_then(|program| Ok((real_path(program.as_raw_fd())?, program)));
    let (real, program) = found.map_err(|stop| match stop {
        // A denial would end a search of `PATH`, and the real error would tell what is there.
        Stop::Errno(errno)
            if errno != libc::ENOENT && !authorise::may_look_up(call, directory, &path, follow) =>
        {
            Stop::Errno(libc::ENOENT)
        }
        stop => stop,
    })?;
    authorise::require(call, &AccessRequest::Exec(&real))?;

    let Resources { descriptors, settings } = call.task.resources().clone();
    let slots = descriptors.numbers().into_iter().filter_map(|it| Some((descriptors.get(it)?, it)));
    let lasting = slots.filter(|(slot, _)| {
        // A program could make the monitor's end of a `signalfd` block.
        !slot.closes_on_exec
            && slot.descriptor.is_intact()
            && slot.descriptor.description.signals.is_none()
    });
    let working_directory = Some(call.hold_directory(AT_FDCWD)?).filter(|it| *it != AT_FDCWD);
    let mut room = MAX_BYTES;
    let plan = Plan {
        program: program.as_raw_fd(),
        arguments: read_strings(call, arguments, &mut room)?,
        environment: read_strings(call, environment, &mut room)?,
        descriptors: lasting.map(|(slot, number)| (slot.descriptor.number(), number)).collect(),
        directory: working_directory,
        umask: settings.umask,
        limits: settings.limits,
        group: child.group,
        ignored: child.actions.ignored(),
        blocked: child.blocked,
    };
    // Another thread could stop the group, and with it the new process, before that runs the
    // program. This thread would then wait for ever. Sending a signal needs this lock.
    let _no_signals = matches!(child.group, Group::Joins(_)).then(|| call.instance().process());
    let (pid, handle) = launch::start(plan)?;
    Ok(Program::running(pid, child.group, handle))
}

/// Gives an `O_PATH` descriptor, whose `close` drops none of the host's record locks.
fn find(call: &mut Call<'_>, directory: RawFd, path: &CStr, flags: c_int) -> Result<OwnedFd, Stop> {
    let is_absolute = path.to_bytes().starts_with(b"/");
    let directory = if is_absolute { AT_FDCWD } else { call.hold_directory(directory)? };
    if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
        return Ok(os::reopen(directory, libc::O_PATH)?);
    }
    let follow = if flags & libc::AT_SYMLINK_NOFOLLOW != 0 { libc::O_NOFOLLOW } else { 0 };
    // Other links in /proc lead to the host's descriptors.
    let resolve = if path == c"/proc/self/exe" { 0 } else { libc::RESOLVE_NO_MAGICLINKS };
    call.open_at(directory, path, libc::O_PATH | follow, 0, resolve)
}

/// What could never run fails as it would outside a domain, so a search of `PATH` goes on.
fn real_path(program: RawFd) -> Result<PathBuf, Stop> {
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

/// Copies a list of strings that ends with a null pointer, and takes its size from `room`.
fn read_strings(call: &Call<'_>, list: usize, room: &mut usize) -> Result<Vec<CString>, Stop> {
    let mut strings = Vec::new();
    loop {
        let at = list.wrapping_add(strings.len() * size_of::<usize>());
        let address: usize = if list == 0 { 0 } else { call.read(at)? };
        if address == 0 {
            return Ok(strings);
        }
        let string = call.read_string(address, MAX_PAGES * page_size(), libc::E2BIG)?;
        let size = string.count_bytes() + 1 + size_of::<usize>();
        *room = room.checked_sub(size).ok_or(Stop::Errno(libc::E2BIG))?;
        strings.push(string);
    }
}
