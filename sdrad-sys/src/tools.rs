//! Host: what the core knows of sanitizers, coverage and profilers.

use core::ffi::c_char;

/// One frame of a profiler's sample. The default is a frame with no name.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleFrame {
    /// An address within the instruction that is in progress.
    pub address: usize,
    /// How far the caller's stack pointer is above the register that the unwind rules start from.
    pub size: usize,
    /// How far below the caller's stack pointer the return address is saved, or 0.
    pub saved_return: usize,
    /// How far below the caller's stack pointer its frame pointer is saved, or 0.
    pub saved_fp: usize,
    /// Whether the rules start from the frame pointer, and not the stack pointer.
    pub uses_fp: bool,
}

unsafe extern "C" {
    /// The static name of the sanitizer whose runtime is in this process, or null.
    pub safe fn sdrad_sanitizer() -> *const c_char;
    /// Whether this process runs under valgrind.
    pub safe fn sdrad_is_on_valgrind() -> bool;
    /// Whether the executable or a library has gcc's coverage runtime.
    pub safe fn sdrad_has_gcov() -> bool;

    /// Makes this thread owe the host's handler a `SIGPROF`.
    pub safe fn sdrad_sample_request();
    /// Whether this thread owes the host's handler a `SIGPROF`.
    pub safe fn sdrad_sample_is_due() -> bool;
    /// Unblocks `SIGPROF` on a thread of the runtime's.
    pub safe fn sdrad_sample_this_thread();
    /// Runs the handler on a stack of `frames`, innermost first. Each is the default, or is in
    /// the host's code and agrees with its unwind rules.
    pub fn sdrad_sample_deliver(frames: *const SampleFrame, count: usize);
}
