//! Host: the `execve` of a forked process.
//!
//! The policy is asked about the file that the path led to, and the same file is started. So a link
//! that is swapped meanwhile (TOCTOU) makes no difference.

use std::ffi::{CStr, CString, c_int};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;

use libc::AT_FDCWD;
use sdrad_base::os::{self, page_size};
use sdrad_base::{Error, ErrorKind};
use sdrad_platform::worker::Worker;
use sdrad_policy::{AccessRequest, Limits};

use crate::authorise::{self, Asker};
use crate::confine::{self, Confinement, Owner};
use crate::instance::Resources;
use crate::programs::launch::{self, Plan};
use crate::programs::{Entrance, Group, Program};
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
    let follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
    let find = |call: &mut Call<'_>| find(call, directory, &path, flags);
    let (program, real) = authorise::locate_program(call, directory, &path, follow, find)?;
    let entrance = confinement(call, &real)?;

    let Resources { descriptors, settings } = call.task.resources().clone();
    let slots = descriptors.numbers().into_iter().filter_map(|it| Some((descriptors.get(it)?, it)));
    let lasting = slots.filter(|(slot, _)| {
        // A program could make the monitor's end of a `signalfd` block.
        !slot.closes_on_exec
            && slot.descriptor.is_intact()
            && slot.descriptor.description.signals.is_none()
    });
    let working_directory = Some(call.hold_directory(AT_FDCWD)?).filter(|it| *it != AT_FDCWD);
    let (mut room, mut limits) = (MAX_BYTES, settings.limits);
    if entrance.as_ref().is_some_and(|it| !it.may_dump) {
        limits.remove(&libc::RLIMIT_CORE);
    }
    let plan = Plan {
        program: program.as_raw_fd(),
        arguments: read_strings(call, arguments, &mut room)?,
        environment: read_strings(call, environment, &mut room)?,
        descriptors: lasting.map(|(slot, number)| (slot.descriptor.number(), number)).collect(),
        directory: working_directory,
        umask: settings.umask,
        limits,
        group: child.group,
        ignored: child.actions.ignored(),
        blocked: child.blocked,
        entrance,
    };
    // Another thread could stop the group, and with it the new process, before that runs the
    // program. This thread would then wait for ever. Sending a signal needs this lock.
    let _no_signals = matches!(child.group, Group::Joins(_)).then(|| call.instance().process());
    let (pid, handle) = launch::start(plan)??;
    Ok(Program::running(pid, child.group, handle))
}

/// Checks that the domain may start `program`. Returns the way under the policy, unless it runs outside.
fn confinement(call: &Call<'_>, program: &Path) -> Result<Option<Entrance>, Stop> {
    // A denial names the kind of rule that the policy already has.
    let Some(rules) = call.task.rules.clone().filter(|it| it.confines_programs()) else {
        return authorise::require(call, &AccessRequest::Exec(program)).map(|()| None);
    };
    if rules.narrower_for(program).is_empty() && call.permits(&AccessRequest::Exec(program)) {
        return Ok(None);
    }
    authorise::require(call, &AccessRequest::Confined(program))?;
    if rules.is_recorded() {
        let what = "a learning domain cannot record what a confined program does";
        let help = "learn that with `sdrad run --learn`, and use `allow_exec` meanwhile";
        return Err(Error::new(ErrorKind::Unsupported, what).help(help).into());
    }
    let Limits { memory, threads, .. } = call.instance().family.config().limits;
    let confinement = Confinement {
        rules,
        is_hardened: call.space().isolation.code.is_hardened(),
        limits: Limits { memory, threads, ..Limits::NONE },
    };
    // The supervisor is a copy of the thread that forks it, which should not be in a call.
    Ok(Some(Worker::run(c"sdrad-confine", || confine::prepare(confinement, Owner::Domain))??))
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
