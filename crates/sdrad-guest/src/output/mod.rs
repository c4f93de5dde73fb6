//! Inside a domain: hands buffered output to the kernel at the end of each call.
//!
//! So no later crash can lose what a call that returned `Ok` has written. Most calls write nothing,
//! and finding that out takes a few loads.

#![allow(unsafe_code)]

mod cxx;
pub mod stdout;

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sdrad_abi::hypercall::Service;

pub use cxx::{LOADED, STATE};

/// How often to try for what another thread of the domain is using.
const ATTEMPTS: usize = 50;
const PAUSE: Duration = Duration::from_micros(100);
const NO_WRITES: c_int = 8;
/// A bit of `flags2` that glibc clears in a new stream, and does not use.
const SEARCHED: c_int = 1 << 30;

static CALL_NUMBER: AtomicUsize = AtomicUsize::new(0);

/// The start of glibc's `struct _IO_FILE`, which is part of its ABI.
#[repr(C)]
pub struct Stream {
    flags: c_int,
    _areas: [usize; 6],
    buffer: usize,
    _others: [usize; 5],
    next: *mut Stream,
    descriptor: c_int,
    flags2: c_int,
}

unsafe extern "C" {
    static mut _IO_list_all: *mut Stream;
    static mut _IO_2_1_stdout_: Stream;
    static mut _IO_2_1_stderr_: Stream;
    fn _IO_list_lock();
    fn _IO_list_unlock();
    pub fn __fpending(stream: *mut Stream) -> usize;
    pub fn ftrylockfile(stream: *mut Stream) -> c_int;
    pub fn funlockfile(stream: *mut Stream);
}

unsafe extern "C-unwind" {
    pub fn fflush_unlocked(stream: *mut Stream) -> c_int;
}

/// Call this once, at the end of the boot.
pub(super) fn start() {
    stdout::start();
    STATE.store(LOADED, Relaxed);
    flush();
}

#[inline]
fn has_opened_streams() -> bool {
    // SAFETY: it reads one word of libc's. A new stream goes to the front of the list.
    unsafe { _IO_list_all != &raw mut _IO_2_1_stderr_ }
}

#[inline]
pub(super) fn flush() {
    // SAFETY: it reads two words of libc's. A stream gets its buffer when it is first used.
    let buffers = unsafe { _IO_2_1_stdout_.buffer | _IO_2_1_stderr_.buffer };
    if (buffers | stdout::pending() | STATE.load(Relaxed)) != 0 || has_opened_streams() {
        flush_slowly();
    }
}

/// Call this before other code runs in the middle of a call, so that output keeps its order.
#[inline]
pub fn flush_stdout() {
    // SAFETY: as in `flush`. glibc never frees a standard stream.
    if (unsafe { _IO_2_1_stdout_.buffer } | stdout::pending()) != 0 {
        keeping_errno(|| {
            // SAFETY: as above.
            unsafe { flush_stream(&raw mut _IO_2_1_stdout_) };
            stdout::flush();
        });
    }
}

/// A number that changes when this call ends. Only the calls that ask for it pay for the counting.
pub fn call_number() -> usize {
    if STATE.load(Relaxed) & cxx::IS_COUNTED == 0 {
        STATE.fetch_or(cxx::IS_COUNTED, Relaxed);
    }
    CALL_NUMBER.load(Relaxed)
}

fn flush_slowly() {
    if STATE.load(Relaxed) & cxx::IS_COUNTED != 0 {
        STATE.fetch_and(!cxx::IS_COUNTED, Relaxed);
        CALL_NUMBER.fetch_add(1, Relaxed);
    }
    keeping_errno(|| {
        // C++ may write through stdio, so it comes first.
        insist(cxx::flush_standard_streams);
        insist(flush_streams);
        stdout::flush();
    });
}

#[inline(never)]
fn keeping_errno(body: fn()) {
    // SAFETY: errno is always mapped.
    let errno = unsafe { *libc::__errno_location() };
    body();
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

/// Repeats `attempt` while another thread is in the way. What that thread keeps for longer is its
/// own to write.
fn insist(attempt: fn() -> bool) {
    for _ in (0..ATTEMPTS).take_while(|_| !attempt()) {
        std::thread::sleep(PAUSE);
    }
}

/// Fails the call after a failed write to `descriptor`.
#[cold]
pub(super) fn fail(descriptor: c_int) {
    let errno = std::io::Error::last_os_error().raw_os_error().unwrap_or(0);
    let _ = Service::Unwritten.ask(descriptor as usize, errno as usize);
}

/// Unlike `fflush(NULL)`, it waits for no stream that a reader holds, and survives a cycle.
fn flush_streams() -> bool {
    let (locks, mut done) = (has_opened_streams(), true);
    // SAFETY: the lock keeps each stream on the list open. The standard ones are never freed.
    unsafe {
        if locks {
            _IO_list_lock();
        }
        let mut stream = if locks { _IO_list_all } else { &raw mut _IO_2_1_stderr_ };
        // Brent's method.
        let (mut marker, mut steps) = (std::ptr::null_mut(), 0_usize);
        while !stream.is_null() {
            if stream == marker {
                let _ = Service::StreamsDamaged.ask(0, 0);
                break;
            }
            steps += 1;
            marker = if steps.is_power_of_two() { stream } else { marker };
            done &= (*stream).flags & NO_WRITES != 0 || flush_stream(stream);
            stream = (*stream).next;
        }
        if locks {
            _IO_list_unlock();
        }
    }
    done
}

/// Returns `false` if another thread is in the way.
///
/// # Safety
/// `stream` is open, and stays so.
unsafe fn flush_stream(stream: *mut Stream) -> bool {
    // SAFETY: passed on to the caller. Its flags and its buffer change only under its lock.
    unsafe {
        let descriptor = (*stream).descriptor;
        if descriptor > libc::STDERR_FILENO
            && (*stream).flags2 & SEARCHED == 0
            && ftrylockfile(stream) == 0
        {
            (*stream).flags2 |= SEARCHED;
            cxx::note_new_file(stream.addr(), (*stream).buffer != 0);
            funlockfile(stream);
        }
        if !cxx::flush_file(stream.addr(), descriptor) {
            return false;
        }
        if __fpending(stream) == 0 {
            return true;
        }
        if ftrylockfile(stream) != 0 {
            return false;
        }
        let _ = Service::Flushing.ask(descriptor as usize, 0);
        if fflush_unlocked(stream) != 0 {
            fail(descriptor);
        }
        funlockfile(stream);
    }
    true
}
