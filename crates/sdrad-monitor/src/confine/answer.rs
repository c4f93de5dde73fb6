//! Host: decides what becomes of a call that the filter has sent to the supervisor.
//!
//! The kernel may make a call itself only if the check has looked at nothing but its registers. Another thread
//! could change a string or a descriptor meanwhile, so the supervisor makes each other call, on its copies.

#![forbid(unsafe_code)]
#![allow(non_upper_case_globals)]

use std::os::fd::OwnedFd;

use nix::unistd::{Pid, getpgid};
use sdrad_abi::arch::numbers::*;
use sdrad_abi::syscalls::{self, Class};
use sdrad_base::os::{self, Errno};
use sdrad_policy::Rules;

use super::call::ProgramCall;
use super::kernel::{self, Tracee};
use super::serve::Servant;
use super::status::Status;
use super::tree::Tree;
use super::ways::F_SETOWN_EX;
use super::{exec, opening, perform, sending};
use crate::authorise::{self, Asker};
use crate::task::{Arguments, Stop};

pub enum Outcome {
    /// The kernel is to make the call.
    Proceed,
    Value(usize),
    /// The result is a new descriptor, which may close on `execve`.
    Descriptor(OwnedFd, bool),
}

const NOT_PERMITTED: Stop = Stop::Errno(EPERM);
const IOPRIO_WHO_PROCESS: usize = 1;

fn proceed_if(is_allowed: bool, errno: c_int) -> Result<Outcome, Stop> {
    if is_allowed { Ok(Outcome::Proceed) } else { Err(Stop::Errno(errno)) }
}

pub fn answer(
    servant: &mut Servant<'_>,
    thread: Tracee,
    number: c_long,
    mut args: [usize; 6],
) -> Result<Outcome, Stop> {
    let (tree, [first, second, third, ..]) = (servant.tree(), args.map(|it| it as c_int));
    match number {
        SYS_kill if first <= 0 => return signal_group(tree, thread, first, second),
        SYS_setrlimit => return keep_from_dumping(thread, args[1], 0),
        SYS_prlimit64 if second == RLIMIT_CORE as c_int && args[2] != 0 => {
            return reach(tree, first).and_then(|_| keep_from_dumping(thread, args[2], args[3]));
        }
        SYS_kill
        | SYS_tkill
        | SYS_tgkill
        | SYS_rt_sigqueueinfo
        | SYS_rt_tgsigqueueinfo
        | SYS_prlimit64
        | SYS_sched_setaffinity
        | SYS_sched_setparam
        | SYS_sched_setscheduler
        | SYS_sched_setattr => {
            return reach(tree, first);
        }
        SYS_setpriority if first == PRIO_PROCESS as c_int => return reach(tree, second),
        SYS_ioprio_set if args[0] == IOPRIO_WHO_PROCESS => return reach(tree, second),
        SYS_setpriority | SYS_ioprio_set => return Err(NOT_PERMITTED),
        SYS_fcntl if second == F_SETOWN_EX => {}
        SYS_fcntl if third < 0 => return Err(NOT_PERMITTED),
        SYS_fcntl => return reach(tree, third),
        // Without this right, the supervisor could not read the process's paths.
        SYS_prctl => return proceed_if(args[1] != 0, EPERM),
        _ => {}
    }
    let row = syscalls::row(number).ok_or(Errno(ENOSYS))?;
    if row.class != Class::Free {
        let arity = row.arity(|index| args[index] as c_int);
        args[arity..].fill(0);
    }
    let call = &mut ProgramCall::new(servant, thread, Arguments::new(row, args))?;
    match row.class {
        Class::Free if number == SYS_ioctl => {
            proceed_if(call.all_allow(Rules::allows_devices), ENOTTY)
        }
        Class::Free if number == SYS_fcntl => set_owner(call),
        Class::Free if matches!(number, SYS_fstat | SYS_fstatfs) => perform::perform(call),
        Class::Free => proceed_if(call.all_allow(Rules::allows_io_uring), ENOSYS),
        Class::Program => exec::check(call),
        Class::Opens => opening::open(call),
        Class::Message | Class::Destination => sending::send(call),
        Class::Clone | Class::Socket | Class::SetOption => {
            authorise::authorise(call).map(|_| Outcome::Proceed)
        }
        Class::Whole if !row.args.contains(&syscalls::Arg::Text) => {
            authorise::authorise(call).map(|_| Outcome::Proceed)
        }
        _ => authorise::authorise(call).and_then(|_| perform::perform(call)),
    }
}

/// A change of the limit on core dumps, which stays 0. `old` is where the limit is wanted, or 0.
fn keep_from_dumping(thread: Tracee, new: usize, old: usize) -> Result<Outcome, Stop> {
    const NONE: [u8; size_of::<os::Limit>()] = [0; _];
    if thread.read(new, NONE.len())? != NONE {
        return Err(NOT_PERMITTED);
    }
    if old != 0 {
        thread.write(old, &NONE)?;
    }
    Ok(Outcome::Value(0))
}

/// `F_SETOWN_EX`, which names the receiver of a descriptor's signals in memory.
fn set_owner(call: &mut ProgramCall<'_, '_>) -> Result<Outcome, Stop> {
    const GROUP: c_int = 2;
    let bytes = call.bytes(call.args[2], size_of::<[c_int; 2]>())?;
    let owner = [0, 1].map(|index| c_int::from_ne_bytes(bytes.as_chunks().0[index]));
    if owner[0] == GROUP {
        return Err(NOT_PERMITTED);
    }
    reach(call.tree(), owner[1])?;
    Ok(perform::set_owner(call.hold(call.int(0))?.number, owner).map(Outcome::Value)?)
}

/// Lets a call go on that acts on the thread or process `id`, unless that is a stranger.
fn reach(tree: &Tree, id: pid_t) -> Result<Outcome, Stop> {
    if id <= 0 || tree.has(id) {
        return Ok(Outcome::Proceed);
    }
    match Status::of(id) {
        Err(_) => Err(Stop::Errno(ESRCH)),
        // The tracer lets go of a process before its parent does, and may not have heard of a new one yet.
        Ok(status) => proceed_if(
            status.field("State").starts_with('Z') && status.number("Threads", 10) == 1
                || status.number("TracerPid", 10) == os::pid() as u64,
            EPERM,
        ),
    }
}

/// A `kill` of a process group, or of everyone. Strangers among them are left out.
fn signal_group(
    tree: &Tree,
    sender: Tracee,
    target: pid_t,
    signal: c_int,
) -> Result<Outcome, Stop> {
    let group_of = |id: pid_t| getpgid(Some(Pid::from_raw(id))).map(Pid::as_raw);
    let own = tree.with_thread(sender.0, |it| it.process);
    let group =
        if target == 0 { group_of(sender.0).map_err(Errno::from)? } else { target.wrapping_neg() };
    let is_chosen = |process: &pid_t| {
        if target == -1 { Some(*process) != own } else { group_of(*process) == Ok(group) }
    };
    let results =
        tree.processes().into_iter().filter(is_chosen).map(|it| kernel::signal_process(it, signal));
    results.reduce(Result::or).unwrap_or(Err(Errno(ESRCH)))?;
    Ok(Outcome::Value(0))
}
