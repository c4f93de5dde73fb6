//! Host or domain: raw bindings to the C and assembly core of `sdrad`.
//!
//! This crate is an internal part of `sdrad`, which pins its exact version.
//! Nothing in it is stable. The files in `csrc/` say where each function runs.

#![no_std]
#![cfg(has_back_end)]

use core::ffi::{c_char, c_int, c_uint};
use core::sync::atomic::AtomicBool;

/// Fails the build unless each field of a struct lies at the offset that [`layout`] gives.
macro_rules! assert_offsets {
    ($type:ty { $($($field:ident).+: $offset:ident),* $(,)? }) => {
        $(const _: () = assert!(core::mem::offset_of!($type, $($field).+) == $crate::layout::$offset);)*
    };
}

mod arch;
pub mod child;
mod gate;
mod peers;
mod tools;

/// The offsets and constants that Rust, C and assembly share, generated from `csrc/layout.h`.
pub mod layout {
    include!(concat!(env!("OUT_DIR"), "/layout.rs"));
}

pub use arch::*;
pub use gate::*;
pub use layout::{
    GATE_PAGE_OFFSET, SYS_SDRAD_PANIC, SYSCALL_INTERRUPTED, SYSCALL_RESTART,
    TRAP_INTERRUPTED as INTERRUPTED,
};

pub use peers::*;
pub use tools::*;

/// The size of one thread's slot in [`Runtime::stacks`].
pub const STACK_SLOT: usize = 1 << layout::STACK_SHIFT;

/// The system call cache: the descriptors and buffers that the monitor has just approved. The gate
/// makes calls on these without the monitor, as `syscall_cache.inc` describes.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct RawSyscallCache {
    /// The address of the thread's state byte, interrupt flag byte and count of calls, which lie at
    /// [`layout::CONTROL_STATE`] and the offsets after it. With 0 the gate makes no call itself.
    pub control: usize,
    /// The approved descriptors, newest first. -1 marks an empty slot.
    pub descriptors: [c_int; layout::CACHE_DESCRIPTORS],
    /// Each is the address of a `pollfd` in private memory, or 0.
    pub poll_entries: [usize; layout::CACHE_POLL_ENTRIES],
    /// The start and end of the memory that a call may read.
    pub own: [usize; 2],
    /// The start and end of each range that a call may write.
    pub targets: [[usize; 2]; layout::CACHE_TARGETS],
}

impl RawSyscallCache {
    /// Leaves every call to the monitor.
    pub const NOTHING: RawSyscallCache = RawSyscallCache {
        control: 0,
        descriptors: [-1; _],
        poll_entries: [0; _],
        own: [0; 2],
        targets: [[0; 2]; _],
    };
}

/// What the host tells an instance before it boots. All zero in the host.
#[repr(C)]
#[derive(Debug)]
pub struct Instance {
    /// The `main` that [`sdrad_instance_start`] runs.
    pub main: usize,
    /// Where [`sdrad_instance_yield`] left off.
    pub yield_sp: usize,
    /// Where the gate's return address lies during a call. It is set after the boot.
    pub gate_sp: usize,
    /// The start of the instance's memory.
    pub start: usize,
    /// The end of the instance's memory.
    pub end: usize,
    /// The page through which results leave.
    pub mailbox: usize,
    /// Where input arrives, if the instance cannot read its caller's memory.
    pub inbox: usize,
    /// What `exit` runs last, in place of the loader's finaliser.
    pub finalise: usize,
    /// The loader's finaliser, which [`sdrad_instance_start`] puts here.
    pub loaders_finaliser: Option<unsafe extern "C" fn()>,
    /// What ends a call whose panic has unwound.
    pub unwound: usize,
    /// If a shared library takes the place of the executable: its path, as a C string.
    pub library_path: usize,
    /// What libc calls in place of the executable's constructors, or 0.
    pub constructor: usize,
}

/// The addresses of the instance that this copy of the program is. Empty in the host.
#[inline]
pub fn instance_bounds() -> core::ops::Range<usize> {
    // SAFETY: the host writes the static before the instance runs, and never again.
    unsafe { sdrad_instance.start..sdrad_instance.end }
}

/// A function that stands in for libc's.
#[repr(C)]
#[derive(Debug)]
pub struct Interposer {
    /// libc's name for it, as a C string.
    pub name: *const c_char,
    /// Its address.
    pub function: usize,
}

/// glibc's restartable-sequences area for the calling thread.
#[repr(C)]
#[derive(Debug)]
pub struct RseqArea {
    /// The area's address.
    pub address: usize,
    /// glibc's `__rseq_size`. Zero if nothing is registered.
    pub size: usize,
}

assert_offsets!(Instance {
    main: INSTANCE_MAIN,
    yield_sp: INSTANCE_YIELD_SP,
    gate_sp: INSTANCE_GATE_SP,
    finalise: INSTANCE_FINALISE,
    loaders_finaliser: INSTANCE_LOADERS_FINALISER,
    unwound: INSTANCE_UNWOUND,
    library_path: INSTANCE_LIBRARY_PATH,
    constructor: INSTANCE_CONSTRUCTOR,
});
const _: () = assert!(size_of::<Instance>() == layout::INSTANCE_SIZE);

unsafe extern "C" {
    /// This copy of the program's [`Instance`].
    pub static mut sdrad_instance: Instance;

    /// Copies bytes, and returns `false` if that faults.
    pub fn sdrad_copy(to: *mut u8, from: *const u8, length: usize) -> bool;
    /// Replaces `old` in an aligned word. Returns `false` if it held another value, or that faults.
    pub fn sdrad_compare_exchange(word: usize, old: u32, new: u32) -> bool;
    /// The first block of 64 bytes in `start..end` that holds `value`, or `end`, or 0 after a
    /// fault.
    pub fn sdrad_find(start: usize, end: usize, value: u32) -> usize;
    /// The first place in `from..end` that may be an operand which leads to a marked byte, or 0.
    pub fn sdrad_find_reference(
        from: usize,
        end: usize,
        base: usize,
        size: usize,
        marks: *const bool,
    ) -> usize;
    /// Calls `function(argument)` on the stack that ends at `top`.
    pub fn sdrad_call_on_stack(argument: usize, function: extern "C" fn(usize), top: usize);
    /// Interrupts the domain code or system call that a thread is running.
    pub safe fn sdrad_kick(tid: c_int);

    /// The kinds of wait, as `WAITED_` bits, that handlers on this thread would have ended with
    /// `EINTR` since the last call.
    pub safe fn sdrad_take_ended_waits() -> u8;

    /// The signals for which the host has a handler, except the runtime's and glibc's signals.
    pub safe fn sdrad_handled_signals() -> u64;
    /// Puts the signal entry in front of every installed handler. This copy has joined its peers.
    /// `open_faults` says whether a fault's handler may start with no signal blocked.
    pub fn sdrad_actions_adopt_all(open_faults: bool);
    /// Takes over the table of signal actions in the child of a `fork`.
    pub fn sdrad_actions_claim();
    /// Keeps the runtime's signals unblocked on this thread, while its value for `key` is `thread`.
    pub fn sdrad_thread_attach(thread: *const Thread, key: c_uint);
    /// The functions through which the runtime learns of the host's handlers, masks and signal stacks.
    pub safe static sdrad_signal_interposers: [Interposer; layout::SIGNAL_INTERPOSERS];
    /// The functions that start a thread with the sealed keys closed.
    pub safe static sdrad_thread_interposers: [Interposer; layout::THREAD_INTERPOSERS];
    /// Makes those remember libc's own, before libc's names lead to them.
    pub safe fn sdrad_threads_find_libc();
    /// Finds the calling thread's [`RseqArea`].
    pub safe fn sdrad_rseq_area() -> RseqArea;

    /// In an executable: whether every object reaches the `pthread_create` that closes the sealed keys.
    pub safe fn sdrad_threads_start_sealed() -> bool;

    /// The CPUs that the process had before any constructor ran, or none if the kernel did not tell.
    pub safe fn sdrad_first_affinity() -> &'static [u8; layout::FIRST_AFFINITY_SIZE];

    /// Whether this copy of the executable has an exit handler or a finaliser.
    pub safe static sdrad_has_exit_handlers: AtomicBool;
    /// Makes [`sdrad_has_exit_handlers`] count the finalisers too.
    pub safe fn sdrad_exits_inspect();
    /// An instance's `AT_ENTRY`.
    pub fn sdrad_instance_start();
    /// The [`Instance::constructor`] of a runtime that is in a shared library.
    pub fn sdrad_library_start();
    /// The base frame of a call.
    pub fn sdrad_instance_call();
    /// Returns from [`sdrad_instance_yield`].
    pub fn sdrad_instance_continue();
    /// Leaves through the gate with `status`, and returns the host's answer.
    pub fn sdrad_instance_yield(status: usize) -> usize;
}
