//! Host or parent domain: keeps the runtime usable in the child of a `fork`.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

use sdrad_base::Error;
use sdrad_base::os::{self, ForkLock, Rank};

use super::Runtime;
use crate::{machine, registry, watchdog};

/// The process that the runtime's threads and keys were set up for.
static OWNER: AtomicI32 = AtomicI32::new(0);
static CATCH_UP: ForkLock<()> = ForkLock::new(Rank::ForkCatchUp, ());

/// Counts the forks that this process has caught up with.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Differs in the child of a `fork`, once a thread is armed there. Unlike the process id, it takes
/// no system call.
#[inline]
pub fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

/// The id of this process, or of its parent until a thread is armed here. It takes no system call.
#[inline]
pub fn owner() -> libc::pid_t {
    OWNER.load(Relaxed)
}

pub(super) fn install() {
    extern "C" fn in_child() {
        // SAFETY: the child has one thread.
        unsafe { sdrad_sys::sdrad_actions_claim() };
    }
    OWNER.store(os::pid(), Relaxed);
    os::hold_locks_across_fork();
    // SAFETY: the handler is a plain function that lives as long as the program.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

pub fn catch_up_if_started() -> Result<(), Error> {
    super::RUNTIME.get().map_or(Ok(()), catch_up)
}

/// Catches up with a `fork`, if there has been one. A thread's block is blank in the child, or
/// has the wrong id, so every use of a domain there comes through here first.
pub fn catch_up(runtime: &Runtime) -> Result<(), Error> {
    let _alone = CATCH_UP.lock();
    if owner() == os::pid() {
        return Ok(());
    }
    GENERATION.fetch_add(1, Relaxed);
    // SAFETY: `CATCH_UP` keeps every other thread out of the runtime.
    unsafe { sdrad_sys::sdrad_actions_claim() };
    machine::register_barrier()
        .or_else(|error| runtime.keys.as_ref().map_or(Ok(()), |_| Err(error)))?;
    registry::members().iter().for_each(|member| member.catch_up_with_fork());
    watchdog::restart(|control| control.call().is_none())?;
    OWNER.store(os::pid(), Relaxed);
    Ok(())
}
