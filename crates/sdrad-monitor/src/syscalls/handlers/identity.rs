//! Host: attributes of a process or thread. A domain gets its own, or may only read.

#![allow(non_upper_case_globals)]

use libc::*;
use nix::sys::prctl;
use nix::unistd::{getresgid, getresuid};
use sdrad_base::os::{self, Errno};
use sdrad_platform::arch::ThreadPointerRequest;

use crate::task::{Call, INVALID, Reply, Stop, denied};

const WHOLE_PROCESS: &str = "it would change the host too; do that in the host";
/// The `libc` crate has it for some CPUs only.
const PR_GET_SPECULATION_CTRL: c_int = 52;
/// The kernel's `TASK_COMM_LEN`.
const NAME: usize = 16;

pub fn thread_pointer(call: &mut Call<'_>) -> Reply {
    match ThreadPointerRequest::new(call.int(0)) {
        ThreadPointerRequest::Set => call.task.cpu.registers.set_thread_pointer(call.args[1])?,
        ThreadPointerRequest::Get => {
            call.write(call.args[1], call.task.cpu.registers.thread_pointer())?
        }
        ThreadPointerRequest::Forbidden => {
            return Err(denied(format_args!("call {}", call.row.name), WHOLE_PROCESS));
        }
        ThreadPointerRequest::Unknown => return Err(INVALID),
    }
    Ok(0)
}

pub fn random(call: &mut Call<'_>) -> Reply {
    let drawn = call.forward()?;
    call.instance().process().entropy.note_draw(call.args[1], call.args[2] as u32, drawn);
    Ok(drawn)
}

pub fn prctl(call: &mut Call<'_>) -> Reply {
    // The kernel keeps the name of a thread that the library has started.
    let is_real = !call.task.is_caller() && !call.task.is_forked();
    match call.int(0) {
        PR_SET_NAME if is_real => call.forward(),
        PR_SET_NAME => {
            let mut name = call.text(1)?.into_bytes();
            name.truncate(NAME - 1);
            *call.task.thread.name() = std::ffi::CString::new(name).ok();
            Ok(0)
        }
        PR_GET_NAME => {
            let noted = call.task.thread.name().clone().filter(|_| !is_real);
            let mut name =
                noted.map_or_else(prctl::get_name, Ok).map_err(Errno::from)?.into_bytes();
            name.resize(NAME, 0);
            call.write_many(call.args[1], &name).map(|()| 0)
        }
        PR_GET_DUMPABLE
        | PR_GET_KEEPCAPS
        | PR_GET_SECCOMP
        | PR_CAPBSET_READ
        | PR_GET_SECUREBITS
        | PR_GET_TIMERSLACK
        | PR_GET_NO_NEW_PRIVS
        | PR_GET_THP_DISABLE
        | PR_GET_TIMING
        | PR_MCE_KILL_GET
        | PR_GET_SPECULATION_CTRL
        | PR_GET_MDWE => call.forward(),
        PR_GET_TSC | PR_GET_PDEATHSIG | PR_GET_CHILD_SUBREAPER => {
            call.target(call.args[1], size_of::<c_int>()).and_then(|()| call.forward())
        }
        // These change nothing.
        PR_SET_DUMPABLE if prctl::get_dumpable().map(usize::from) == Ok(call.args[1]) => Ok(0),
        PR_SET_PDEATHSIG if call.args[1] == 0 && prctl::get_pdeathsig() == Ok(None) => Ok(0),
        option @ (PR_SET_PDEATHSIG
        | PR_SET_DUMPABLE
        | PR_SET_KEEPCAPS
        | PR_SET_SECCOMP
        | PR_CAPBSET_DROP
        | PR_SET_TSC
        | PR_SET_SECUREBITS
        | PR_SET_MM
        | PR_SET_CHILD_SUBREAPER
        | PR_SET_NO_NEW_PRIVS
        | PR_SET_MDWE
        | os::PR_SET_SYSCALL_USER_DISPATCH) => {
            Err(denied(format_args!("call prctl with option {option}"), WHOLE_PROCESS))
        }
        // Libraries try the others for tuning or naming, and do without them.
        _ => Err(INVALID),
    }
}

/// `setuid` and its kin. Programs often drop privileges that they do not have. Only that is allowed.
pub fn credentials(call: &mut Call<'_>) -> Reply {
    let ids = match call.number() {
        SYS_setuid | SYS_setreuid | SYS_setresuid => {
            getresuid().map(|it| [it.real, it.effective, it.saved].map(|id| id.as_raw() as c_int))
        }
        _ => getresgid().map(|it| [it.real, it.effective, it.saved].map(|id| id.as_raw() as c_int)),
    };
    let (ids, count) = (ids.map_err(Errno::from)?, call.row.args.len());
    let keeps = |index: usize| call.int(index) == -1 || ids == [call.int(index); 3];
    match (0..count).all(keeps) {
        true => Ok(0),
        false if !nix::unistd::geteuid().is_root() => Err(Stop::Errno(EPERM)),
        false => Err(denied(format_args!("call {}", call.row.name), WHOLE_PROCESS)),
    }
}

/// `mlockall` and `clock_settime`, as for a process without the privilege.
pub fn privileged(call: &mut Call<'_>) -> Reply {
    let is_valid = match (call.number(), call.int(0)) {
        (SYS_mlockall, flags) => {
            flags & !MCL_ONFAULT != 0 && flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) == 0
        }
        (_, clock) => {
            let is_settable = clock == CLOCK_REALTIME || clock < 0;
            is_settable && super::timers::read_time(call, call.args[1])?.is_some()
        }
    };
    Err(if is_valid { Stop::Errno(EPERM) } else { INVALID })
}
