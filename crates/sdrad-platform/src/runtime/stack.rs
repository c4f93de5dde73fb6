//! Host or parent domain: makes sure that the runtime does not overflow the calling thread's stack.

#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use sdrad_base::os::{self, page_size};
use sdrad_base::{Error, ErrorKind, arch};

use crate::worker::Worker;

/// What the monitor needs for a system call or a fault.
const FOR_MONITOR: usize = if cfg!(debug_assertions) { 40 << 10 } else { 20 << 10 };
/// What loading and scanning code needs, many times over.
const FOR_LOADING: usize = 512 << 10;
/// As large as a thread's own, since a handler of the host's may run on it.
const SPARE: usize = 8 << 20;

/// The stack that this thread has left, or `None` on a coroutine's or a signal stack.
fn left() -> Option<usize> {
    let (stack, here) = (os::own_stack(), arch::stack_pointer());
    stack.contains(&here).then(|| here - stack.start)
}

/// Fails if this thread's stack is too small for the monitor.
pub fn check() -> Result<(), Error> {
    let Some(left) = left().filter(|left| *left < FOR_MONITOR) else { return Ok(()) };
    let what = format!(
        "this thread has {} KiB of stack left, and a call needs {}",
        left >> 10,
        FOR_MONITOR >> 10
    );
    Err(Error::new(ErrorKind::ResourceLimit, what).help("give the thread a larger stack"))
}

/// Runs `body`, which may call a domain, on a new thread if this one has too little stack for that.
#[inline]
pub fn on_any_thread(body: impl FnOnce() -> Result<(), Error> + Send) -> Result<(), Error> {
    if super::thread::if_armed().is_some() || sdrad_abi::in_domain() {
        return body();
    }
    let Err(too_small) = check() else { return body() };
    // The host may have made the default stack small.
    let caught = Worker::stand_in(|| panic::catch_unwind(AssertUnwindSafe(|| with_room(body)?)));
    caught.map_err(|_| too_small)?.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Runs `body`, on a new stack if this one may be too small for loading code.
pub fn with_room<T>(body: impl FnOnce() -> T) -> Result<T, Error> {
    extern "C" fn run(step: usize) {
        // SAFETY: `with_room` passes its `step`, which outlives this call.
        unsafe { (*ptr::with_exposed_provenance_mut::<&mut dyn FnMut()>(step))() }
    }

    if left().is_some_and(|left| left >= FOR_LOADING) {
        return Ok(body());
    }
    let whole = os::map_anonymous(SPARE, libc::PROT_NONE).map_err(Error::no_mapping)?;
    let (mut body, mut outcome) = (Some(body), None);
    let mut step: &mut dyn FnMut() =
        &mut || outcome = body.take().map(|body| panic::catch_unwind(AssertUnwindSafe(body)));
    // SAFETY: the pages are new and ours, and no panic unwinds out of `step`.
    unsafe {
        if os::protect(
            &(whole.start + page_size()..whole.end),
            libc::PROT_READ | libc::PROT_WRITE,
            None,
        )
        .is_ok()
        {
            sdrad_sys::sdrad_call_on_stack(os::address_of_mut(&mut step), run, whole.end);
        }
        os::unmap(&whole);
    }
    let outcome = outcome.ok_or_else(|| Error::no_mapping(os::Errno(libc::ENOMEM)))?;
    Ok(outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)))
}
