//! Inside a domain: the instance's start, its set-up and its orderly end.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::hint::black_box;
use std::panic;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_abi::hypercall::{self, Exempt, SYS_SDRAD_READY, Service};
use sdrad_abi::protocol::{Request, status};
use sdrad_abi::transfer::Transfer;
use sdrad_sys::{SYS_SDRAD_PANIC, sdrad_instance, sdrad_instance_yield};

use super::output;
use crate::call::{self, IS_CALLER};
use crate::mailbox::{end_call, note_panic};

/// Untouched pages cost nothing, and count towards no limit.
const SPARE_HEAP: usize = 3 << 20;

/// Whether the host has asked for the `exit` in progress.
static IS_ENDING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static tzname: [*const c_char; 2];
    fn tzset();
}

fn exempt(draws: Exempt) {
    let _ = Service::AllocatorStarts.ask(draws as usize, 0);
}

fn is_on_glibcs_heap(block: *const u8) -> bool {
    // SAFETY: with 0 it only asks.
    block.addr() < unsafe { libc::sbrk(0) }.addr()
}

/// Runs before the executable's other constructors. An allocator such as mimalloc draws a seed for
/// its free lists as it starts. Like the stack canary, that one may outlast a reset.
#[used]
#[unsafe(link_section = ".init_array.00001")]
static START_ALLOCATOR: extern "C" fn() = {
    extern "C" fn start() {
        if sdrad_abi::in_domain() {
            exempt(Exempt::All);
            let is_glibcs = is_on_glibcs_heap(&*black_box(Box::new(0_u8)));
            // mimalloc draws in a constructor of its own, which is still to come.
            exempt(if is_glibcs { Exempt::Nothing } else { Exempt::NonBlocking });
        }
    }
    start
};

pub extern "C" fn main() -> c_int {
    exempt(Exempt::Nothing);
    panic::set_hook(Box::new(note_panic));
    IS_CALLER.set(true);
    // Whatever starts lazily would otherwise start again after every reset.
    // SAFETY: plain libc calls. The monitor does not return from the last one.
    unsafe {
        libc::free(black_box(libc::malloc(1)));
        // Once it has freed a block this large, glibc keeps such blocks on its heap
        // and trims the heap less often, as in any program that has run for a while.
        libc::free(black_box(libc::malloc(4 << 20)));
        // So this one grows the heap. Calls then have room, and need not ask the kernel.
        libc::free(black_box(libc::malloc(SPARE_HEAP)));
        drop(black_box(Vec::<u8>::with_capacity(SPARE_HEAP)));
        fill_size_classes();
        sdrad_sys::sdrad_exits_inspect();
        output::start();
        let errno = libc::__errno_location().expose_provenance();
        let _ = hypercall::make(SYS_SDRAD_READY, [errno, 0, 0]);
    }
    0
}

/// An allocator such as jemalloc sets up each size at its first use, and would do that again
/// after every reset. glibc's has no need.
fn fill_size_classes() {
    let mut size: usize = 8;
    while size <= 8 << 10 {
        let block = black_box(Vec::with_capacity(size));
        if is_on_glibcs_heap(block.as_ptr()) {
            return;
        }
        size += (size.next_power_of_two() / 8).max(8);
    }
}

/// Variables to set, or with no value to remove, and a locale if that has changed.
pub type Changes = (Vec<(CString, Option<CString>)>, Option<CString>);

/// Follows the host's environment and locale. Returns whether libc has taken them.
///
/// # Safety
/// `request` is for the [`Changes`]. The domain is as its snapshot, so it has no other thread.
pub unsafe extern "C-unwind" fn adopt(request: &Request) -> usize {
    // SAFETY: passed on to the caller.
    call::call(&|| unsafe { apply(call::read(request, Changes::decode)) })
}

/// # Safety
/// The domain has no other thread.
unsafe fn apply((variables, locale): Changes) -> bool {
    // SAFETY: plain libc calls with C strings. The caller sees to the threads.
    unsafe {
        let mut taken = variables.iter().all(|(name, value)| match value {
            Some(value) => libc::setenv(name.as_ptr(), value.as_ptr(), 1) == 0,
            None => libc::unsetenv(name.as_ptr()) == 0,
        });
        // `localtime_r` reads the variable only once.
        if variables.iter().any(|(name, _)| name.as_c_str() == c"TZ") && has_time_zone() {
            tzset();
        }
        taken &= locale.is_none_or(|name| !libc::setlocale(libc::LC_ALL, name.as_ptr()).is_null());
        taken
    }
}

/// Until glibc first reads `TZ`, the zone's name is a literal in its own file.
fn has_time_zone() -> bool {
    // SAFETY: the name is always a C string, and `dladdr` only fills in the record.
    unsafe {
        CStr::from_ptr(tzname[0]) != c"GMT"
            || libc::dladdr(tzname[0].cast(), &mut std::mem::zeroed()) == 0
    }
}

/// Runs the exit handlers and the destructors of globals and thread-locals.
pub extern "C-unwind" fn exit(_: usize) -> usize {
    IS_ENDING.store(true, Relaxed);
    // SAFETY: the host resets the domain afterwards.
    unsafe { libc::exit(0) }
}

/// The last exit handler.
pub extern "C" fn finalise() {
    // SAFETY: the loader gave this function for `exit` to call. The host never continues the yield.
    unsafe {
        if let Some(finaliser) = sdrad_instance.loaders_finaliser {
            finaliser();
        }
        if IS_ENDING.load(Relaxed) {
            output::flush();
            sdrad_instance_yield(status::DONE);
        }
    }
}

/// Ends a call whose panic has unwound to the base frame.
pub extern "C" fn unwound() -> ! {
    output::flush();
    let _ = Service::Unwound.ask(0, 0);
    end_call(SYS_SDRAD_PANIC)
}
