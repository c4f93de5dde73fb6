//! Host: the calls on a domain's own signals. Its handlers run only for its own faults, calls and
//! timers, and for the signals that it sends to itself.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sdrad_base::os;

use crate::faults;
use crate::signals::{Action, Actions, Info, UNBLOCKABLE, bit};
use crate::task::{Call, INVALID, Reply, Stop, denied};

pub fn action(call: &mut Call<'_>) -> Reply {
    let new = new_action(call)?;
    let (instance, signal) = (call.instance(), call.int(0));
    let old = instance.process().actions.swap(signal, new);
    match new {
        Some(new) if new.ignores(signal) && instance.has_pending_signals() => {
            instance.discard_signal(signal)
        }
        Some(new) if !new.ignores(signal) && signal == libc::SIGPIPE => {
            instance.watches_writes.store(true, Relaxed)
        }
        _ => {}
    }
    report_action(call, old)
}

/// As [`action`], for a forked process, which has actions of its own.
pub fn action_in(call: &Call<'_>, actions: &mut Actions) -> Reply {
    report_action(call, actions.swap(call.int(0), new_action(call)?))
}

fn new_action(call: &Call<'_>) -> Result<Option<Action>, Stop> {
    let signal = call.int(0);
    let new: Option<[usize; 4]> = call.read_optional(call.args[1])?;
    if !(1..=64).contains(&signal)
        || call.args[3] != 8
        || (new.is_some() && bit(signal) & UNBLOCKABLE != 0)
    {
        return Err(INVALID);
    }
    Ok(new.map(|[handler, flags, restorer, mask]| Action {
        handler,
        flags,
        restorer,
        mask: mask as u64,
    }))
}

fn report_action(call: &Call<'_>, old: Action) -> Reply {
    call.write_optional(call.args[2], [old.handler, old.flags, old.restorer, old.mask as usize])
        .map(|()| 0)
}

pub fn mask(call: &mut Call<'_>) -> Reply {
    let old = call.task.thread.blocked.load(Relaxed);
    let mut blocked = old;
    let reply = mask_in(call, &mut blocked);
    call.task.set_mask(blocked);
    if call.int(0) == libc::SIG_SETMASK && call.args[1] != 0 {
        call.task.state.signals.note_mask(old, blocked);
    }
    reply
}

/// As [`mask`], for a forked process, which has a mask of its own.
pub fn mask_in(call: &Call<'_>, blocked: &mut u64) -> Reply {
    let old = *blocked;
    let new = match (call.read_optional::<u64>(call.args[1])?, call.int(0)) {
        _ if call.args[3] != 8 => return Err(INVALID),
        (None, _) => old,
        (Some(set), libc::SIG_BLOCK) => old | set,
        (Some(set), libc::SIG_UNBLOCK) => old & !set,
        (Some(set), libc::SIG_SETMASK) => set,
        _ => return Err(INVALID),
    };
    *blocked = new & !UNBLOCKABLE;
    call.write_optional(call.args[2], old).map(|()| 0)
}

pub fn pending(call: &mut Call<'_>) -> Reply {
    let thread = &call.task.thread;
    let pending = thread.pending.load(SeqCst) | call.instance().shared_signals();
    call.write(call.args[0], pending & thread.blocked.load(Relaxed)).map(|()| 0)
}

/// Call this when a call has failed with `EPIPE`.
#[cold]
pub fn after_broken_pipe(call: &Call<'_>) {
    let flags = match call.number() {
        libc::SYS_sendto | libc::SYS_sendmmsg => call.int(3),
        libc::SYS_sendmsg => call.int(2),
        _ => 0,
    };
    let is_ignored = call.task.action_for(libc::SIGPIPE).ignores(libc::SIGPIPE);
    if flags & libc::MSG_NOSIGNAL == 0 && !is_ignored {
        call.task.raise(Info::from_process(libc::SIGPIPE, libc::SI_USER));
    }
}

/// Puts the mask at `address`, if any, in place until the call has returned.
pub fn wait_with_mask(call: &mut Call<'_>, address: usize) -> Result<(), Stop> {
    if let Some(mask) = call.read_optional(address)? {
        call.task.state.signals.saved_mask = Some(call.task.thread.blocked.load(Relaxed));
        call.task.set_mask(mask);
    }
    if call.task.deliverable() == 0 { Ok(()) } else { Err(Stop::Errno(libc::EINTR)) }
}

pub fn alternate_stack(call: &mut Call<'_>) -> Reply {
    let old = call.task.describe_stack();
    if let Some([start, flags, size]) = call.read_optional::<[usize; 3]>(call.args[0])? {
        call.task.state.signals.stack = match flags as c_int & libc::SS_DISABLE {
            _ if old[1] == libc::SS_ONSTACK as usize => return Err(Stop::Errno(libc::EPERM)),
            _ if !matches!(flags as c_int, 0 | libc::SS_DISABLE | libc::SS_ONSTACK) => {
                return Err(INVALID);
            }
            0 if size < libc::MINSIGSTKSZ => return Err(Stop::Errno(libc::ENOMEM)),
            0 => os::span(start, size),
            _ => 0..0,
        };
    }
    call.write_optional(call.args[1], old).map(|()| 0)
}

/// `kill`, `tgkill`, `sigqueue` and their kin.
pub fn send(call: &mut Call<'_>) -> Reply {
    let (pid, tid, signal, info) = match call.number() {
        libc::SYS_kill => (call.int(0), None, call.int(1), None),
        libc::SYS_tkill => (os::pid(), Some(call.int(0)), call.int(1), None),
        libc::SYS_tgkill => (call.int(0), Some(call.int(1)), call.int(2), None),
        libc::SYS_rt_sigqueueinfo => (call.int(0), None, call.int(1), Some(call.args[2])),
        _ => (call.int(0), Some(call.int(1)), call.int(2), Some(call.args[3])),
    };
    if !(0..=64).contains(&signal) || tid.is_some_and(|tid| tid <= 0 || pid <= 0) {
        return Err(INVALID);
    }
    if (tid, info) == (None, None)
        && let Some(sent) = call.instance().process().children.signal(pid, signal)
    {
        return Ok(sent.map(|()| 0)?);
    }
    let target = tid.map(|tid| call.instance().threads.find(tid).ok_or(())).transpose();
    let (Ok(target), true) = (target, pid == os::pid()) else {
        return refuse(call, pid, tid, signal);
    };
    let info = match info {
        Some(address) => Info(call.read(address)?).with_signal(signal),
        None => {
            Info::from_process(signal, if tid.is_some() { libc::SI_TKILL } else { libc::SI_USER })
        }
    };
    if signal != 0 {
        call.instance().send_signal(info, target.as_ref(), Some(&call.task.thread), None)?;
    }
    Ok(0)
}

/// For a target outside the domain. Signal 0 only asks whether the kernel would send another.
fn refuse(call: &mut Call<'_>, pid: c_int, tid: Option<c_int>, signal: c_int) -> Reply {
    match tid {
        Some(tid) => call.rewrite(libc::SYS_tgkill, &[pid as usize, tid as usize, 0]),
        None => call.rewrite(libc::SYS_kill, &[pid as usize, 0]),
    }
    call.forward()?;
    if signal == 0 {
        return Ok(0);
    }
    let what = format!("send signal {signal} to {}", tid.unwrap_or(pid));
    Err(denied(what, "a domain can signal only its own threads and children"))
}

pub fn return_from_handler(call: &mut Call<'_>) -> Reply {
    let (frames, registers) = (&call.task.state.signals.frames, &call.task.cpu.registers);
    let Some(index) = frames.iter().rposition(|frame| frame.saved.is_returning(registers)) else {
        return Err(denied(
            "return from a signal handler that is not running",
            "a forged sigreturn is never allowed",
        ));
    };
    let (next, mask) =
        frames[index].saved.read(registers, |address, bytes| call.read_into(address, bytes))?;
    let crash = frames[index].crash;
    call.task.cpu.registers.copy_from(&next);
    call.task.state.signals.frames.truncate(index);
    call.task.set_mask(mask);
    crash.map_or(Ok(()), |(fault, _)| faults::check_raised_again(call.task, &fault))?;
    Err(Stop::Jumped)
}
