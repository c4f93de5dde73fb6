//! Host: starts a program, from a new process that shares the host's memory until `execve`.
//!
//! This works as `posix_spawn` does, which cannot run a descriptor, set a umask or
//! give a pidfd. The new process does not allocate, lock or panic, and calls
//! nothing in libc, since it runs on the thread-local storage of its parent.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, c_int, c_void};
use std::os::fd::{OwnedFd, RawFd};
use std::{io, ptr};

use sdrad_base::Error;
use sdrad_base::os::{self, Errno, Limit, syscall};

use crate::programs::{Entrance, Group, Refusal, pidfd};

const STACK_SIZE: usize = 64 << 10;
const MASK_SIZE: usize = size_of::<u64>();

/// How to start a program. The caller keeps its descriptors open until [`start`] returns.
pub struct Plan {
    pub program: RawFd,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    /// Each descriptor that the program gets, and its number there.
    pub descriptors: Vec<(RawFd, RawFd)>,
    pub directory: Option<RawFd>,
    pub umask: Option<usize>,
    pub limits: BTreeMap<u32, Limit>,
    pub group: Group,
    pub ignored: u64,
    pub blocked: u64,
    /// `None` if the program runs outside the policy.
    pub entrance: Option<Entrance>,
}

/// What the two processes share.
struct Launch {
    plan: Plan,
    arguments: Vec<usize>,
    environment: Vec<usize>,
    failure: Option<Errno>,
    refusal: Option<Refusal>,
}

/// Returns the id and the pidfd of the program, once it runs. The outer error says why it
/// cannot be confined.
pub fn start(plan: Plan) -> Result<Result<(libc::pid_t, OwnedFd), Errno>, Error> {
    extern "C" fn entry(launch: *mut c_void) -> c_int {
        // SAFETY: `start` waits in `clone` until this process has let go of its memory.
        let launch: &mut Launch = unsafe { &mut *launch.cast() };
        launch.refusal = launch.plan.entrance.as_ref().and_then(|it| it.enter().err());
        if launch.refusal.is_none() {
            // SAFETY: this is the new process.
            launch.failure = unsafe { become_program(launch) }.err();
        }
        127
    }

    let addresses = |strings: &[CString]| -> Vec<usize> {
        strings.iter().map(|string| os::address_of(string.as_c_str())).chain([0]).collect()
    };
    let mut launch = Launch {
        arguments: addresses(&plan.arguments),
        environment: addresses(&plan.environment),
        failure: None,
        refusal: None,
        plan,
    };
    let mut stack: Vec<u8> = vec![0; STACK_SIZE];
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
    let mut handle: c_int = -1;
    // No handler of the host's may run in the new process.
    let mask = os::swap_signal_mask(u64::MAX);
    // SAFETY: the stack and `launch` outlive the new process's use of them, because of
    // CLONE_VFORK. It gets a table of descriptors and signal actions of its own.
    let pid: libc::pid_t = unsafe {
        let top: *mut c_void = stack.as_mut_ptr_range().end.cast();
        libc::clone(entry, top, flags, ptr::from_mut(&mut launch).cast(), &raw mut handle)
    };
    let refusal: Errno = io::Error::last_os_error().into();
    os::swap_signal_mask(mask);
    if pid < 0 {
        return Ok(Err(refusal));
    }
    // SAFETY: the kernel has just made the descriptor.
    let handle = unsafe { os::own(handle as usize) };
    if launch.refusal.is_some() || launch.failure.is_some() {
        pidfd::reap(&handle);
    }
    launch.refusal.map_or(Ok(()), Err)?;
    Ok(launch.failure.map_or(Ok((pid, handle)), Err))
}

/// # Safety
/// The caller is the new process, whose descriptors and other state are its own.
unsafe fn become_program(launch: &mut Launch) -> Result<Infallible, Errno> {
    let plan = &mut launch.plan;
    // SAFETY: passed on to the caller. Each pointer leads to a live local, or into `launch`.
    unsafe {
        for signal in 1..=64 {
            let ignores = plan.ignored >> (signal - 1) & 1 != 0;
            let action: [usize; 4] = [if ignores { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0];
            // It fails only for SIGKILL and SIGSTOP.
            let _ =
                syscall(libc::SYS_rt_sigaction, &[signal, os::address_of(&action), 0, MASK_SIZE]);
        }
        match plan.group {
            Group::Hosts => 0,
            Group::Own => syscall(libc::SYS_setpgid, &[0, 0])?,
            Group::Session => syscall(libc::SYS_setsid, &[])?,
            Group::Joins(group) => syscall(libc::SYS_setpgid, &[0, group as usize])?,
        };
        if let Some(umask) = plan.umask {
            syscall(libc::SYS_umask, &[umask])?;
        }
        if let Some(directory) = plan.directory {
            syscall(libc::SYS_fchdir, &[directory as usize])?;
        }
        let program = arrange_descriptors(plan)?;
        for (resource, limit) in &plan.limits {
            syscall(libc::SYS_prlimit64, &[0, *resource as usize, os::address_of(limit)])?;
        }
        os::swap_signal_mask(plan.blocked);
        let arguments: [usize; 5] = [
            program,
            os::address_of(c""),
            os::address_of(&*launch.arguments),
            os::address_of(&*launch.environment),
            libc::AT_EMPTY_PATH as usize,
        ];
        let mut result = syscall(libc::SYS_execveat, &arguments);
        if result == Err(Errno(libc::ENOENT)) {
            // A script's interpreter reads it through /dev/fd, so the descriptor must stay.
            syscall(libc::SYS_fcntl, &[program, libc::F_SETFD as usize, 0])?;
            result = syscall(libc::SYS_execveat, &arguments);
        }
        result.and(Err(Errno(libc::ENOEXEC)))
    }
}

/// Leaves only the planned descriptors open across `execve`. Returns the program's new one.
///
/// # Safety
/// As for [`become_program`].
unsafe fn arrange_descriptors(plan: &mut Plan) -> Result<usize, Errno> {
    // Each moves out of the way first, as one's number may be another's target. Shells
    // take the numbers below 10 as free.
    let above = plan.descriptors.iter().fold(10, |most, (_, target)| most.max(target + 1));
    // SAFETY: passed on to the caller. No call takes a pointer.
    unsafe {
        let lift = |fd: RawFd| {
            syscall(libc::SYS_fcntl, &[fd as usize, libc::F_DUPFD_CLOEXEC as usize, above as usize])
        };
        let program = lift(plan.program)?;
        for (source, _) in &mut plan.descriptors {
            *source = match lift(*source) {
                // The host has closed this standard stream.
                Err(Errno(libc::EBADF)) => -1,
                lifted => lifted? as RawFd,
            };
        }
        let all: [usize; 3] = [0, u32::MAX as usize, libc::CLOSE_RANGE_CLOEXEC as usize];
        syscall(libc::SYS_close_range, &all)?;
        for (source, target) in plan.descriptors.iter().filter(|(source, _)| *source >= 0) {
            syscall(libc::SYS_dup3, &[*source as usize, *target as usize])?;
        }
        Ok(program)
    }
}
