//! Host or domain: which system calls the kernel, or a seccomp filter, keeps from the runtime.
//!
//! A filter may answer a call by killing the process, and only trying the call can show that. So
//! under a filter each is first tried in a child process.

use std::ffi::{c_int, c_long};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32};

use super::{BlockedSignals, Errno, address_of_mut, syscall};

/// A call that common filters and sandboxes refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// `pkey_alloc`, `pkey_free` and `pkey_mprotect`.
    Keys,
    Mincore,
    Openat2,
    Membarrier,
    CloseRange,
    /// `mprotect` with `PROT_EXEC`.
    MakeExecutable,
}

/// What a refused call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Kills,
    Fails(Errno),
}

const CALLS: [Call; 6] = [
    Call::Keys,
    Call::Mincore,
    Call::Openat2,
    Call::Membarrier,
    Call::CloseRange,
    Call::MakeExecutable,
];
const KILLS: c_int = -1;

/// For each call, zero, an errno or [`KILLS`].
static ANSWERS: [AtomicI32; CALLS.len()] = [const { AtomicI32::new(0) }; CALLS.len()];
/// Not a `Once`, which a `fork` could leave locked.
static IS_SURVEYED: AtomicBool = AtomicBool::new(false);

impl Call {
    /// Makes the call so that it has no effect.
    fn attempt(self) -> Result<(), Errno> {
        const INVALID: usize = c_int::MAX as usize;
        let attempts: &[(c_long, &[usize])] = match self {
            Call::Keys => &[
                (libc::SYS_pkey_alloc, &[INVALID]),
                (libc::SYS_pkey_free, &[INVALID]),
                (libc::SYS_pkey_mprotect, &[]),
            ],
            Call::Mincore => &[(libc::SYS_mincore, &[1])],
            Call::Openat2 => &[(libc::SYS_openat2, &[])],
            Call::Membarrier => &[(libc::SYS_membarrier, &[])],
            Call::CloseRange => &[(libc::SYS_close_range, &[1, 0])],
            Call::MakeExecutable => {
                &[(libc::SYS_mprotect, &[0, 0, (libc::PROT_READ | libc::PROT_EXEC) as usize])]
            }
        };
        attempts.iter().try_for_each(|(number, arguments)| {
            // SAFETY: each of these is invalid, is a query, or covers no memory.
            match unsafe { syscall(*number, arguments) } {
                Ok(_) | Err(Errno(libc::EINVAL)) => Ok(()),
                Err(errno) => Err(errno),
            }
        })
    }

    /// What [`survey`] has found. Until then no call counts as refused.
    #[inline]
    pub fn refusal(self) -> Option<Refusal> {
        match ANSWERS[self as usize].load(Relaxed) {
            0 => None,
            KILLS => Some(Refusal::Kills),
            errno => Some(Refusal::Fails(Errno(errno))),
        }
    }
}

/// Whether the calling thread may have a seccomp filter.
pub fn is_installed() -> bool {
    // SAFETY: the request takes no pointer.
    let mode = unsafe { syscall(libc::SYS_prctl, &[libc::PR_GET_SECCOMP as usize]) };
    !matches!(mode, Ok(0) | Err(Errno(libc::EINVAL)))
}

/// Whether the process may not make memory executable, by `PR_SET_MDWE` or by a filter that
/// [`survey`] has found.
pub fn denies_new_code() -> bool {
    // SAFETY: the request takes no pointer.
    let flags = unsafe { syscall(libc::SYS_prctl, &[libc::PR_GET_MDWE as usize]) };
    flags.is_ok_and(|flags| flags != 0) || Call::MakeExecutable.refusal().is_some()
}

/// Tries each [`Call`], once for the process. It fails if there is no room for a child process.
pub fn survey() -> Result<(), Errno> {
    if IS_SURVEYED.load(Acquire) {
        return Ok(());
    }
    let some_kill = is_installed() && kills(&CALLS)?;
    for call in CALLS {
        let answer = match some_kill && kills(&[call])? {
            true => KILLS,
            false => call.attempt().err().map_or(0, |errno| errno.0),
        };
        ANSWERS[call as usize].store(answer, Relaxed);
    }
    IS_SURVEYED.store(true, Release);
    Ok(())
}

/// Whether a child that attempts `calls` is killed.
fn kills(calls: &[Call]) -> Result<bool, Errno> {
    // No handler of the host's may run in the child, not even for the filter's `SIGSYS`.
    let _blocked = BlockedSignals::new(!0);
    // SAFETY: the child has its own copy of memory, and only makes system calls. Before Linux 5.16
    // its death would end all that shared its memory. It shares the descriptor table, so it keeps no
    // file open. It has no exit signal, so the host's `wait` and SIGCHLD do not see it.
    let child = match unsafe { syscall(libc::SYS_clone, &[libc::CLONE_FILES as usize]) } {
        Err(errno @ Errno(libc::EAGAIN | libc::ENOMEM)) => return Err(errno),
        // This filter answers with errors.
        Err(_) => return Ok(false),
        Ok(child) => child,
    };
    if child == 0 {
        // SAFETY: neither call takes a pointer. The first keeps the host's memory out of a core dump.
        unsafe {
            let _ = syscall(libc::SYS_prctl, &[libc::PR_SET_DUMPABLE as usize, 0]);
            calls.iter().for_each(|call| _ = call.attempt());
            libc::_exit(0);
        }
    }
    let mut status: c_int = 0;
    let arguments = [child, address_of_mut(&mut status), libc::__WALL as usize];
    // SAFETY: the kernel writes one integer, to `status`.
    unsafe { syscall(libc::SYS_wait4, &arguments) }?;
    Ok(libc::WIFSIGNALED(status))
}
