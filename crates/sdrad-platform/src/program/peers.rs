//! Host: takes this copy's place in the process, beside libc and any other copies of the crate.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ops::ControlFlow;

use sdrad_base::os::{self, FileId, objects};
use sdrad_base::{Error, ErrorKind, kept, reserved};
use sdrad_sys::layout::{PEER_FORGET, PEER_GUARDS, PEER_HAS_LOADED};

use super::{binding, library};
use crate::registry::EVER_LOADED;

/// Makes the host's calls of `sigaction` and its kin reach the runtime.
pub fn watch_signals() -> Result<(), Error> {
    if join()? { binding::bind_host(&sdrad_sys::sdrad_signal_interposers) } else { Ok(()) }
}

/// Makes the host start its threads through the runtime. Returns whether it does.
pub fn watch_threads() -> Result<bool, Error> {
    if !join()? {
        return Ok(sdrad_sys::sdrad_threads_start_sealed());
    }
    sdrad_sys::sdrad_threads_find_libc();
    binding::bind_host(&sdrad_sys::sdrad_thread_interposers).map(|()| true)
}

/// The asker of [`PEER_HAS_LOADED`] holds none of its own locks.
extern "C" fn answer(question: c_int, first: u64, second: u64) -> bool {
    match question {
        PEER_GUARDS => reserved::own_place_of(&(first as usize..second as usize)).is_some(),
        PEER_HAS_LOADED => EVER_LOADED.lock().contains(&FileId { device: first, inode: second }),
        PEER_FORGET => (kept::forget(first as c_int), false).1,
        _ => false,
    }
}

/// Returns whether this copy is in a shared library.
fn join() -> Result<bool, Error> {
    let is_library = library::pin()?.is_some();
    os::hold_locks_across_fork();
    // SAFETY: this object is never unloaded.
    let join = || unsafe { sdrad_sys::sdrad_peers_join(answer) };
    // No `fork` comes during a visit.
    let Some(stranger) = objects::visit(|_| ControlFlow::Break(join())).filter(|it| !it.is_null())
    else {
        return Ok(is_library);
    };
    // SAFETY: it is the loader's name for an object that is never unloaded.
    let name = unsafe { CStr::from_ptr(stranger) }.to_string_lossy();
    let name = if name.is_empty() { "the executable" } else { &name };
    let what =
        format!("{name} has started a version of sdrad that cannot share a process with this one");
    Err(Error::new(ErrorKind::Unsupported, what).help("build both with the same version of sdrad"))
}

/// Whether shared libraries reach the `sigaction` of this copy or a peer, and not libc's.
pub fn see_all_handlers() -> bool {
    // SAFETY: the name is a C string.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"sigaction".as_ptr()) }.addr();
    // A static program has no table to look in.
    found == 0 || found == (libc::sigaction as *const ()).addr() || binding::is_interposer(found)
}
