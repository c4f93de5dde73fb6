//! Host: a thread between `fork` and `execve`, and the calls that it may make.
//!
//! It is still a thread of the host's process, so nothing that it sets reaches the
//! kernel. It runs no signal handler.

#![allow(non_upper_case_globals)]

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use sdrad_abi::arch::numbers::*;
use sdrad_abi::syscalls::FORKED;
use sdrad_base::{Error, os};
use sdrad_platform::MemoryGuard;

use super::exec;
use crate::instance::virtual_tid;
use crate::programs::{Group, Program};
use crate::signals::bit;
use crate::syscalls::handlers::signals;
use crate::syscalls::{authorise_and_perform, refuse};
use crate::task::fork::{Fork, Parent};
use crate::task::{Call, INVALID, Phase, Reply, Stop, Task};
use crate::vm::rollback::Rollback;

const NOT_PERMITTED: Stop = Stop::Errno(EPERM);

/// The outcome of a forked process's system call.
enum Step {
    Answer(usize),
    /// The forked process has run a program or exited, and the thread goes on as the parent.
    End(Program),
}

impl Fork {
    pub fn begin(task: &mut Task, rollback: Option<Arc<Rollback>>) -> Fork {
        let blocked = task.thread.blocked.load(Relaxed);
        // What other threads send meanwhile is for the parent.
        task.set_mask(u64::MAX);
        let state = task.state.clone();
        task.state.forked = Some(Arc::new(Mutex::new(task.instance.resources().clone())));
        Fork {
            pid: virtual_tid(),
            group: Group::Hosts,
            actions: task.instance.process().actions.clone(),
            blocked,
            pending: 0,
            parent: Parent { registers: task.cpu.registers.clone(), state, blocked, rollback },
        }
    }

    fn end(self, task: &mut Task, guard: &MemoryGuard, process: Program) -> Reply {
        let (pid, parent) = (process.pid, self.parent);
        let added = task.instance.process().children.add(process);
        task.cpu.registers.copy_from(&parent.registers);
        task.state = parent.state;
        task.set_mask(parent.blocked);
        added?;
        if let Some(rollback) = parent.rollback {
            // Never an errno: the parent must not go on with the forked process's writes.
            task.instance.vm.memory(guard).roll_back(&rollback).map_err(Error::from)?;
        }
        Ok(pid as usize)
    }

    fn step(&mut self, call: &mut Call<'_>) -> Result<Step, Stop> {
        Ok(match call.number() {
            SYS_execve | SYS_execveat => Step::End(exec::run(call, self)?),
            SYS_exit | SYS_exit_group => self.ended(CLD_EXITED, call.int(0) & 0xff),
            SYS_kill | SYS_tkill => self.raise(call.int(0), call.int(1))?,
            SYS_tgkill => self.raise(call.int(1), call.int(2))?,
            SYS_rt_sigprocmask => {
                signals::mask_in(call, &mut self.blocked)?;
                let due = self.pending & !self.blocked;
                self.pending &= self.blocked;
                let kills = |signal: &c_int| {
                    due & bit(*signal) != 0 && self.actions.is_fatal(*signal) == Some(true)
                };
                (1..=64)
                    .find(kills)
                    .map_or(Step::Answer(0), |signal| self.ended(CLD_KILLED, signal))
            }
            _ => Step::Answer(self.answer(call)?),
        })
    }

    fn ended(&self, code: c_int, status: c_int) -> Step {
        Step::End(Program::ended(self.pid, self.group, code, status))
    }

    fn raise(&mut self, pid: pid_t, signal: c_int) -> Result<Step, Stop> {
        match signal {
            ..0 | 65.. => Err(INVALID),
            _ if pid != self.pid => Err(NOT_PERMITTED),
            0 => Ok(Step::Answer(0)),
            _ if self.blocked & bit(signal) != 0 => {
                self.pending |= bit(signal);
                Ok(Step::Answer(0))
            }
            _ => match self.actions.is_fatal(signal) {
                Some(true) => Ok(self.ended(CLD_KILLED, signal)),
                Some(false) => Ok(Step::Answer(0)),
                None => Err(NOT_PERMITTED),
            },
        }
    }

    fn answer(&mut self, call: &mut Call<'_>) -> Reply {
        let is_fork = self.parent.rollback.is_some();
        match call.number() {
            SYS_getpid | SYS_gettid | SYS_set_tid_address => Ok(self.pid as usize),
            SYS_getppid => Ok(os::pid() as usize),
            SYS_setsid if matches!(self.group, Group::Own | Group::Session) => Err(NOT_PERMITTED),
            SYS_setsid => {
                self.group = Group::Session;
                Ok(self.pid as usize)
            }
            SYS_setpgid => self.join_group(call),
            SYS_getpgrp | SYS_getpgid | SYS_getsid => self.identify_group(call),

            SYS_rt_sigaction => signals::action_in(call, &mut self.actions),
            SYS_rt_sigpending => call.write(call.args[0], self.pending).map(|()| 0),
            SYS_fork | SYS_vfork | SYS_clone => Err(Stop::Errno(EAGAIN)),
            SYS_wait4 | SYS_waitid => Err(Stop::Errno(ECHILD)),

            // The rollback after a `fork` restores bytes, and not mappings.
            SYS_brk if is_fork => Ok(call.memory().heap().end),
            SYS_mmap | SYS_munmap | SYS_mprotect | SYS_mremap | SYS_madvise if is_fork => {
                Err(Stop::Errno(ENOMEM))
            }

            // It is `pause` where the CPU has no such call.
            SYS_ppoll if call.args[1] == 0 => authorise_and_perform(call),
            _ if call.row.has(FORKED) => authorise_and_perform(call),
            _ => Err(refuse(call.row)),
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
            group if call.instance().process().children.has_group(group) => Group::Joins(group),
            _ => return Err(NOT_PERMITTED),
        };
        Ok(0)
    }

    fn identify_group(&self, call: &mut Call<'_>) -> Reply {
        if call.number() != SYS_getpgrp && !self.is_named(call.int(0)) {
            return authorise_and_perform(call);
        }
        call.args[0] = 0;
        match (self.group, call.number() == SYS_getsid) {
            (Group::Session, _) | (Group::Own, false) => Ok(self.pid as usize),
            (Group::Joins(group), false) => Ok(group as usize),
            _ => authorise_and_perform(call),
        }
    }
}

/// Answers a system call of a thread that is a [`Fork`].
pub fn in_fork(call: &mut Call<'_>) -> Reply {
    // The runtime's own code, which runs after a crash, is no part of the forked process.
    let is_childs = call.task.phase == Phase::Normal;
    let Some(mut child) = call.task.state.fork.take_if(|_| is_childs) else {
        return authorise_and_perform(call);
    };
    let reply = match child.step(call) {
        Ok(Step::End(process)) => return child.end(call.task, call.guard, process),
        Ok(Step::Answer(value)) => Ok(value),
        Err(stop) => Err(stop),
    };
    call.task.state.fork = Some(child);
    reply
}
