//! Host: the affinity, priority and memory policy of a domain's threads.
//!
//! A thread that the library has started has a real thread to itself, so the kernel gets the call.
//! The calling thread is the host's, so a change to it is tried on a spare thread, and noted. See
//! `task::attend`.

#![allow(non_upper_case_globals)]

use std::sync::{Arc, OnceLock};

use libc::*;
use sdrad_base::os::{self, Errno, MemoryPolicy, Scheduling};
use sdrad_platform::interrupt::State;
use sdrad_platform::worker::{Worker, note_rescheduling};

use crate::authorise::Asker;
use crate::instance::Thread;
use crate::task::{Call, INVALID, Reply, Stop};

const NOT_PERMITTED: Stop = Stop::Errno(EPERM);

/// The domain's thread of that id, and whether it is the caller.
fn find(call: &Call<'_>, id: pid_t) -> Option<(Arc<Thread>, bool)> {
    let threads = &call.instance().threads;
    let thread = if id == 0 { Arc::clone(&call.task.thread) } else { threads.find(id)? };
    let is_caller = Arc::ptr_eq(&thread, &threads.caller);
    Some((thread, is_caller))
}

/// Makes a change to a thread. `set` gets the id of the real one, and `note` what it is to change.
fn change(
    call: &Call<'_>,
    thread: &Arc<Thread>,
    set: impl FnOnce(pid_t) -> Result<(), Errno> + Send,
    note: impl FnOnce(&mut Scheduling),
) -> Reply {
    let threads = &call.instance().threads;
    let is_caller = Arc::ptr_eq(thread, &threads.caller);
    note_rescheduling()?;
    if is_caller {
        let present = thread.scheduling().clone();
        Worker::run(c"sdrad-trial", || (present.apply(0), set(0)).1)??;
    } else {
        // To the kernel 0 is the calling thread. One from a snapshot is about to get its id.
        set(Some(thread.control.host_tid()).filter(|tid| *tid != 0).ok_or(Stop::Restart)?)?;
    }
    note(&mut thread.scheduling());
    if is_caller {
        threads.attend_to_caller();
    } else {
        thread.control.note_move();
        thread.control.request_interrupt(State::Running);
    }
    Ok(0)
}

/// The kernel's answer to a change of a thread that is not the domain's.
fn refuse(id: pid_t) -> Stop {
    match nix::sys::signal::kill(nix::unistd::Pid::from_raw(id), None) {
        _ if id < 0 => INVALID,
        Err(nix::Error::ESRCH) => Stop::Errno(ESRCH),
        _ => NOT_PERMITTED,
    }
}

/// Whether it may have more of the CPU than it has, if the kernel agrees.
fn may_rise(call: &Call<'_>) -> bool {
    !call.is_narrow() && !call.space().isolation.code.is_hardened()
}

pub fn affinity(call: &mut Call<'_>) -> Reply {
    let (found, length) = (find(call, call.int(0)), call.args[1] as u32 as usize);
    if call.number() == SYS_sched_getaffinity {
        let length = call.forward()?;
        // Constructors see what they saw in the host.
        let first = || {
            let set = sdrad_sys::sdrad_first_affinity();
            (call.booting() && set.iter().any(|cpus| *cpus != 0)).then(|| set.to_vec())
        };
        let noted = found
            .filter(|it| it.1)
            .and_then(|it| it.0.scheduling().affinity.clone().or_else(first));
        noted
            .map(|set| call.write_many(call.args[2], &set[..length.min(set.len())]))
            .transpose()?;
        return Ok(length);
    }
    let (thread, _) = found.ok_or_else(|| refuse(call.int(0)))?;
    let wanted: Vec<u8> = call.read_many(call.args[2], length.min(os::CPU_SET))?;
    // The kernel takes out the CPUs that the process cannot have.
    let given = OnceLock::new();
    let set = |tid| os::set_affinity(tid, &wanted).map(|()| _ = given.set(os::affinity(tid).ok()));
    change(call, &thread, set, |it| it.affinity = given.get().cloned().flatten())
}

/// `getpriority` and `setpriority`.
pub fn priority(call: &mut Call<'_>) -> Reply {
    let (kind, id, nice) = (call.args[0] as u32, call.int(1), call.int(2).clamp(-20, 19));
    let found = find(call, id).filter(|_| kind == PRIO_PROCESS);
    let sets = call.number() == SYS_setpriority;
    if found.is_some() {
        call.args[1] = call.instance().threads.real_id(id) as usize;
    }
    let args = call.args;
    call.rewrite(SYS_getpriority, &args[..2]);
    // The kernel's call returns 20 less the nice value.
    let real = 20 - call.forward()? as c_int;
    let noted = found.as_ref().filter(|it| it.1).and_then(|it| it.0.scheduling().nice);
    let present = noted.unwrap_or(real);
    if !sets {
        return Ok((20 - present) as usize);
    }
    match found.ok_or(NOT_PERMITTED)? {
        _ if nice == present => Ok(0),
        _ if nice < present && !may_rise(call) => Err(Stop::Errno(EACCES)),
        (thread, _) => {
            change(call, &thread, |tid| os::set_nice(tid, nice), |it| it.nice = Some(nice))
        }
    }
}

/// `sched_setscheduler`, `sched_setparam`, and the calls that read what they set.
pub fn scheduler(call: &mut Call<'_>) -> Reply {
    let (id, number, args) = (call.int(0), call.number(), call.args);
    let found = find(call, id);
    let noted = found.as_ref().filter(|it| it.1).and_then(|it| it.0.scheduling().policy);
    let (policy, address) = match (number, noted) {
        (SYS_sched_getscheduler, Some([policy, _])) => return Ok(policy as usize),
        (SYS_sched_getparam, Some([_, priority])) if args[1] != 0 => {
            return call.write(args[1], priority).map(|()| 0);
        }
        (SYS_sched_getscheduler | SYS_sched_getparam, _) => return call.forward(),
        (SYS_sched_setscheduler, _) => (Some(call.int(1)), args[2]),
        _ => (None, args[1]),
    };
    let priority: c_int = call.read_optional(address)?.ok_or(INVALID)?;
    let (thread, _) = found.ok_or_else(|| refuse(id))?;
    let present = noted.map_or_else(|| os::scheduler(call.instance().threads.real_id(id)), Ok)?;
    let wanted = [policy.unwrap_or(present[0]), priority];
    match (wanted[0] & !SCHED_RESET_ON_FORK, priority) {
        _ if wanted == present => return Ok(0),
        (SCHED_OTHER | SCHED_BATCH | SCHED_IDLE, 0) => {}
        (SCHED_FIFO | SCHED_RR, 1..=99) if may_rise(call) => {}
        (SCHED_FIFO | SCHED_RR, 1..=99) => return Err(NOT_PERMITTED),
        _ => return Err(INVALID),
    }
    change(call, &thread, |tid| os::set_scheduler(tid, wanted), |it| it.policy = Some(wanted))
}

/// `set_mempolicy`.
fn set_memory_policy(call: &Call<'_>) -> Reply {
    let mut wanted = MemoryPolicy { mode: call.int(0), ..MemoryPolicy::default() };
    let bits = if call.args[1] == 0 { 0 } else { call.args[2].saturating_sub(1) };
    if bits > os::page_size() * 8 {
        return Err(INVALID);
    }
    let mut nodes: Vec<u64> = call.read_many(call.args[1], bits.div_ceil(64))?;
    if let Some(last) = nodes.last_mut() {
        *last &= u64::MAX >> (bits.wrapping_neg() % 64);
    }
    nodes.resize(nodes.len().max(MemoryPolicy::WORDS), 0);
    if nodes.drain(MemoryPolicy::WORDS..).any(|word| word != 0) {
        return Err(INVALID);
    }
    wanted.nodes.copy_from_slice(&nodes);
    // Libraries put back what they have read.
    if MemoryPolicy::get()? == wanted {
        return Ok(0);
    }
    change(
        call,
        &call.task.thread,
        |_| wanted.set(),
        |it| it.memory = Some(Box::new(wanted.clone())),
    )
}

/// `get_mempolicy`, `set_mempolicy` and `mbind`.
pub fn memory_policy(call: &mut Call<'_>) -> Reply {
    const ADDRESS: usize = 2;
    let [a, b, c, d, e, _] = call.args;
    let is_own = call.instance().arena().is_usable(&os::span(d, 1));
    match call.number() {
        SYS_get_mempolicy if e & ADDRESS != 0 && !is_own => {
            return Err(Stop::Errno(EFAULT));
        }
        SYS_get_mempolicy => call.target(b, c.saturating_sub(1).div_ceil(64).saturating_mul(8))?,
        SYS_set_mempolicy => return set_memory_policy(call),
        _ if !a.is_multiple_of(os::page_size()) => return Err(INVALID),
        _ if b == 0 => return Ok(0),
        _ => {
            let (range, mut memory) = (os::span(a, os::page_up(b)), call.memory());
            if !memory.is_mapped(&range) {
                return Err(Stop::Errno(EFAULT));
            }
            // A reset must undo the policy.
            memory.diverge(&range)?;
        }
    }
    call.forward()
}
