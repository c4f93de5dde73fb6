//! Host: takes this copy's place in the process, beside libc and any other copies of the crate.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ops::ControlFlow;

use sdrad_base::os;
use sdrad_base::os::objects::{self, HostObject};
use sdrad_base::{Error, ErrorKind, reserved};

use super::{binding, library};

/// Makes the host's calls of `sigaction` and its kin reach the runtime.
pub fn watch_signals() -> Result<(), Error> {
    let is_library = join()?;
    if is_library {
        binding::bind_host(&sdrad_sys::sdrad_signal_interposers, is_peer)
    } else {
        Ok(())
    }
}

/// Makes the host start its threads through the runtime. Returns whether it does.
pub fn watch_threads() -> Result<bool, Error> {
    match join()? {
        true => binding::bind_host(sdrad_sys::sdrad_thread_interposers(), is_peer).map(|()| true),
        false => Ok(sdrad_sys::sdrad_threads_start_sealed()),
    }
}

/// Returns whether this copy is in a shared library.
fn join() -> Result<bool, Error> {
    let is_library = library::pin()?.is_some();
    os::hold_locks_across_fork();
    // SAFETY: this object is never unloaded.
    let join = || unsafe { sdrad_sys::sdrad_peers_join(reserved::answer_peer) };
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

fn is_peer(object: &HostObject<'_>) -> bool {
    let headers = object.headers;
    // SAFETY: the loader keeps the object mapped while it is borrowed.
    unsafe { sdrad_sys::sdrad_peers_include(object.base, headers.as_ptr().cast(), headers.len()) }
}

/// Whether shared libraries reach the `sigaction` of this copy or a peer, and not libc's.
pub fn see_all_handlers() -> bool {
    // SAFETY: the name is a C string.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"sigaction".as_ptr()) }.addr();
    let is_own = found == (libc::sigaction as *const ()).addr();
    let is_in_peer = |it: &HostObject<'_>| match it.has_page(found) {
        true => ControlFlow::Break(is_peer(it)),
        false => ControlFlow::Continue(()),
    };
    // A static program has no table to look in.
    found == 0 || is_own || objects::visit(is_in_peer) == Some(true)
}
