//! Host: a thread between `fork` and `execve`, and the calls that it may make.
//!
//! It is still a thread of the host's process, so nothing that it sets reaches the
//! kernel. It runs no signal handler.

#![allow(non_upper_case_globals)]

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use libc::*;

use super::children::Process;
use super::exec;
use super::files::Files;
use crate::error::Error;
use crate::inside::{SYS_SDRAD_INVALID, SYS_SDRAD_SIZE, SYS_SDRAD_TWIN};
use crate::instance::context::Context;
use crate::instance::task::{Mode, Task};
use crate::memory::rollback::Rollback;
use crate::monitor::call::{Call, INVALID};
use crate::monitor::signals::{self, Actions};
use crate::monitor::{Reply, Stop, ThreadState, table, threads};
use crate::os;

const NOT_PERMITTED: Stop = Stop::Errno(EPERM);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Group {
    Hosts,
    Own,
    /// Its own, in a new session.
    Session,
    /// That of another child.
    Joins(pid_t),
}

/// The thread as it was when it asked for a process.
#[derive(Clone)]
struct Parent {
    context: Context,
    state: ThreadState,
    blocked: u64,
    /// Nothing after a `vfork`, whose child shares the memory.
    rollback: Option<Arc<Rollback>>,
}

#[derive(Clone)]
pub struct Child {
    /// No real process has this id. A program gets another when it starts.
    pub(super) pid: pid_t,
    pub(super) files: Files,
    pub(super) group: Group,
    pub(super) actions: Actions,
    pub(super) blocked: u64,
    parent: Parent,
}

/// What a call of a child comes to.
enum Step {
    Answer(usize),
    /// It has become this process, and the parent goes on.
    End(Process),
}

impl Child {
    pub(super) fn begin(task: &Task, rollback: Option<Arc<Rollback>>) -> Child {
        let blocked: u64 = task.seat.blocked.load(Relaxed);
        // What other threads send meanwhile is for the parent.
        signals::set_mask(task, u64::MAX);
        let process = task.shared.process();
        Child {
            pid: threads::caller_tid(),
            files: Files::inherit(&process),
            group: Group::Hosts,
            actions: process.actions.clone(),
            blocked,
            parent: Parent {
                context: task.context.clone(),
                state: task.state.clone(),
                blocked,
                rollback,
            },
        }
    }

    fn end(self, task: &mut Task, process: Process) -> Reply {
        let (pid, parent): (pid_t, Parent) = (process.pid, self.parent);
        let added: Result<(), Error> = task.shared.process().children.add(process);
        self.files.close_all(&task.shared);
        (task.context.raw.regs, task.context.raw.fs) =
            (parent.context.raw.regs, parent.context.raw.fs);
        task.context.copy_floats(&parent.context);
        task.state = parent.state;
        signals::set_mask(task, parent.blocked);
        added?;
        if let Some(rollback) = parent.rollback {
            // Never an errno: the parent must not go on with some of the child's memory.
            task.shared.memory().roll_back(&rollback).map_err(Error::from)?;
        }
        Ok(pid as usize)
    }

    fn step(&mut self, call: &mut Call<'_>) -> Result<Step, Stop> {
        Ok(match call.number {
            SYS_execve | SYS_execveat => Step::End(exec::run(call, self)?),
            SYS_exit | SYS_exit_group => self.ended(CLD_EXITED, call.int(0) & 0xff),
            SYS_kill | SYS_tkill => self.raise(call.int(0), call.int(1))?,
            SYS_tgkill => self.raise(call.int(1), call.int(2))?,
            _ => Step::Answer(self.answer(call)?),
        })
    }

    fn ended(&self, code: c_int, status: c_int) -> Step {
        Step::End(Process::ended(self.pid, self.group, code, status))
    }

    fn raise(&self, pid: pid_t, signal: c_int) -> Result<Step, Stop> {
        match signal {
            ..0 | 65.. => Err(INVALID),
            _ if pid != self.pid => Err(NOT_PERMITTED),
            0 => Ok(Step::Answer(0)),
            _ => match self.actions.is_fatal(signal, self.blocked) {
                Some(true) => Ok(self.ended(CLD_KILLED, signal)),
                Some(false) => Ok(Step::Answer(0)),
                None => Err(NOT_PERMITTED),
            },
        }
    }

    fn answer(&mut self, call: &mut Call<'_>) -> Reply {
        let is_fork: bool = self.parent.rollback.is_some();
        match call.number {
            SYS_getpid | SYS_gettid | SYS_set_tid_address => Ok(self.pid as usize),
            SYS_getppid => Ok(os::pid() as usize),
            SYS_setsid if matches!(self.group, Group::Own | Group::Session) => Err(NOT_PERMITTED),
            SYS_setsid => {
                self.group = Group::Session;
                Ok(self.pid as usize)
            }
            SYS_setpgid => self.join_group(call),
            SYS_getpgrp | SYS_getpgid | SYS_getsid => self.identify_group(call),
            SYS_setuid | SYS_setgid | SYS_setreuid | SYS_setregid | SYS_setresuid
            | SYS_setresgid => keep_identity(call),

            SYS_rt_sigaction => signals::action_in(call, &mut self.actions),
            SYS_rt_sigprocmask => signals::mask_in(call, &mut self.blocked),
            SYS_rt_sigpending => call.write(call.args[0], 0_u64).map(|()| 0),
            SYS_fork | SYS_vfork | SYS_clone => Err(Stop::Errno(EAGAIN)),
            SYS_wait4 | SYS_waitid => Err(Stop::Errno(ECHILD)),

            // Only bytes are put back after a `fork`, and no mappings.
            SYS_brk if is_fork => Ok(call.shared().memory().heap().end),
            SYS_mmap | SYS_munmap | SYS_mprotect | SYS_mremap | SYS_madvise if is_fork => {
                Err(Stop::Errno(ENOMEM))
            }
            SYS_mmap if call.int(3) & MAP_ANONYMOUS == 0 => self.files.pass(call, 4),

            // These name no descriptor or path, and change at most the thread's own state.
            SYS_brk
            | SYS_mmap
            | SYS_munmap
            | SYS_mprotect
            | SYS_mremap
            | SYS_madvise
            | SYS_getuid
            | SYS_geteuid
            | SYS_getgid
            | SYS_getegid
            | SYS_getresuid
            | SYS_getresgid
            | SYS_getgroups
            | SYS_getrlimit
            | SYS_prlimit64
            | SYS_getrandom
            | SYS_uname
            | SYS_sysinfo
            | SYS_clock_gettime
            | SYS_gettimeofday
            | SYS_time
            | SYS_nanosleep
            | SYS_clock_nanosleep
            | SYS_sched_yield
            | SYS_futex
            | SYS_pause
            | SYS_set_robust_list
            | SYS_sigaltstack
            | SYS_prctl
            | SYS_setpriority
            | SYS_sched_setaffinity
            | SYS_sched_setscheduler
            | SYS_sched_setparam
            | SYS_SDRAD_TWIN
            | SYS_SDRAD_SIZE
            | SYS_SDRAD_INVALID
            | sdrad_sys::SYS_SDRAD_PANIC => table::dispatch(call),

            number => self.files.answer(call).unwrap_or_else(|| Err(table::refuse(number))),
        }
    }

    fn is_named(&self, pid: pid_t) -> bool {
        pid == 0 || pid == self.pid
    }

    fn join_group(&mut self, call: &Call<'_>) -> Reply {
        self.group = match call.int(1) {
            _ if !self.is_named(call.int(0)) => return Err(Stop::Errno(ESRCH)),
            _ if self.group == Group::Session => return Err(NOT_PERMITTED),
            group if self.is_named(group) => Group::Own,
            group if call.shared().process().children.has_group(group) => Group::Joins(group),
            _ => return Err(NOT_PERMITTED),
        };
        Ok(0)
    }

    fn identify_group(&self, call: &mut Call<'_>) -> Reply {
        if call.number != SYS_getpgrp && !self.is_named(call.int(0)) {
            return table::dispatch(call);
        }
        call.args[0] = 0;
        match (self.group, call.number == SYS_getsid) {
            (Group::Session, _) | (Group::Own, false) => Ok(self.pid as usize),
            (Group::Joins(group), false) => Ok(group as usize),
            _ => table::dispatch(call),
        }
    }
}

/// Programs often drop privileges that they do not have. Only that is allowed.
#[allow(unsafe_code)]
fn keep_identity(call: &Call<'_>) -> Reply {
    let (getter, count): (c_long, usize) = match call.number {
        SYS_setuid => (SYS_getresuid, 1),
        SYS_setreuid => (SYS_getresuid, 2),
        SYS_setresuid => (SYS_getresuid, 3),
        SYS_setgid => (SYS_getresgid, 1),
        SYS_setregid => (SYS_getresgid, 2),
        _ => (SYS_getresgid, 3),
    };
    let mut ids: [c_int; 3] = [0; 3];
    // SAFETY: the kernel writes one id to each element of `ids`.
    unsafe { os::syscall(getter, &ids.each_mut().map(os::address_of_mut)) }?;
    let keeps = |index: usize| call.int(index) == -1 || ids == [call.int(index); 3];
    if (0..count).all(keeps) { Ok(0) } else { Err(table::refuse(call.number)) }
}

/// Any call of a thread that is a [`Child`].
pub(in crate::monitor) fn in_child(call: &mut Call<'_>) -> Reply {
    // The runtime's own code, which runs after a crash, is no part of the child.
    let is_childs: bool =
        call.task.mode == Mode::Normal && call.task.context.raw.arch == table::AUDIT_ARCH_X86_64;
    let Some(mut child) = call.task.state.child.take_if(|_| is_childs) else {
        return table::dispatch(call);
    };
    let reply: Reply = match child.step(call) {
        Ok(Step::End(process)) => return child.end(call.task, process),
        Ok(Step::Answer(value)) => Ok(value),
        Err(stop) => Err(stop),
    };
    call.task.state.child = Some(child);
    reply
}
