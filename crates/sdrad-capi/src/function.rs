//! Host or domain: finds a domain's own copy of one of its caller's functions.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use sdrad::{Error, ErrorKind};

use crate::library::{self, Library, look_up};
use crate::status::{Failure, fail_set_up, misuse};

/// A function that runs in a domain. It may be in the executable, or in any shared library.
pub type sdrad_function = Option<unsafe extern "C" fn(argument: *mut c_void) -> isize>;

#[inline(always)]
pub fn address_of<F>(function: Option<F>, cast: fn(F) -> usize) -> Result<usize, Failure> {
    function.map(cast).ok_or_else(|| misuse("the function is null"))
}

/// In the caller: the addresses of the executable or library that holds `function`, and what a domain must load.
#[cold]
pub fn home_of(function: usize) -> Result<(Range<usize>, Vec<Library>), Failure> {
    sdrad::__capi::include_host();
    let home = library::find(function)
        .ok_or(Failure::Misuse("the function is in no executable or library"))?;
    if home.number == 0 && !sdrad::__capi::has_executable()? {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "the function is in an executable that domains cannot load",
        )
        .help("link it with `-pie -lsdrad`, or move the function to a shared library")
        .into());
    }
    let libraries = if home.is_everywhere() { Vec::new() } else { home.libraries() };
    Ok((home.range, libraries))
}

/// In a domain, on the calling thread: its own copy of `function`.
///
/// # Safety
/// `F` is the function's type.
#[inline(always)]
pub unsafe fn own<F>(function: usize) -> F {
    static RECENT: [[AtomicUsize; 2]; 64] = [const { [const { AtomicUsize::new(0) }; 2] }; _];
    #[cold]
    fn fill([callers, own]: &[AtomicUsize; 2], function: usize) {
        own.store(
            look_up(function).unwrap_or_else(|| fail_set_up("the domain lacks the function")),
            Relaxed,
        );
        callers.store(function, Relaxed);
    }
    let entry = &RECENT[function / 16 % RECENT.len()];
    if entry[0].load(Relaxed) != function {
        fill(entry, function);
    }
    // SAFETY: passed on to the caller.
    unsafe { mem::transmute_copy(&entry[1].load(Relaxed)) }
}

/// In a domain: calls its own copy of an [`sdrad_function`].
#[inline(always)]
pub fn call(function: usize, argument: usize) -> isize {
    // SAFETY: C has passed it as one, and the domain contains what it does. An exception may pass.
    unsafe {
        own::<unsafe extern "C-unwind" fn(*mut c_void) -> isize>(function)(
            ptr::with_exposed_provenance_mut(argument),
        )
    }
}

/// The steps of set-up that load `function` and run it. They end their call unless it returns 0.
pub fn steps(
    function: usize,
    argument: usize,
) -> Result<Vec<impl Fn() + Send + Sync + 'static>, Failure> {
    let run = move || {
        let result = call(function, argument);
        if result != 0 {
            fail_set_up(&format!("the function returned {result}"));
        }
    };
    let libraries = home_of(function)?.1.into_iter().map(Some).chain([None]);
    Ok(libraries
        .map(|library| move || library.as_ref().map_or_else(run, Library::require))
        .collect())
}
