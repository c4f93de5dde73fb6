//! Host or domain: the gate's structs and entry points on x86-64.

pub(crate) mod channel;

use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::sync::atomic::AtomicU32;

pub use crate::layout::{REGISTERS, SCRUB_ON_ENTRY, SCRUB_ON_EXIT, USER_CS};
use crate::{Entry, GATE_PAGE_OFFSET, RawSyscallCache, layout};

/// `jmp gs:[patched_call]`, which is how a patched call site reaches the gate from anywhere.
pub const JUMP_TO_GATE: [u8; 8] = jump_through(layout::GATE_PAGE_PATCHED_CALL);
/// The same for [`sdrad_gate_raw_call`].
pub const JUMP_TO_RAW_CALL: [u8; 8] = jump_through(layout::GATE_PAGE_RAW_CALL);

const fn jump_through(slot: usize) -> [u8; 8] {
    let [a, b, c, d] = ((GATE_PAGE_OFFSET + slot) as u32).to_le_bytes();
    [0x65, 0xff, 0x24, 0x25, a, b, c, d]
}

/// The registers of a stopped domain, and why it stopped.
#[repr(C)]
#[derive(Debug)]
pub struct Context {
    /// Indexed by libc's `REG_*` constants.
    pub regs: [usize; REGISTERS],
    /// The FS base.
    pub fs: usize,
    /// An XSAVE area in the standard format, aligned to 64 bytes.
    pub xsave: *mut c_void,
    /// The components to load from `xsave`.
    pub xfeatures: u64,
    /// The size of `xsave` in bytes.
    pub xsave_size: usize,
    /// `si_addr`.
    pub address: usize,
    /// The fault signal, or [`INTERRUPTED`](crate::INTERRUPTED). The gate never clears it.
    pub signal: c_int,
    /// `si_code`.
    pub code: c_int,
    /// `si_arch`, for `SIGSYS`.
    pub arch: u32,
    /// When the gate must clear registers, and which, as `SCRUB_` bits of [`layout`].
    pub scrub: u8,
    /// Nonzero if all but the SSE registers in `xsave` are initial, and need not be loaded.
    pub only_sse: u8,
    /// The system calls that the gate may make without the monitor.
    pub cache: RawSyscallCache,
}

// `checks.c` asserts the slots within `regs` against the same `REG_*` constants.
assert_offsets!(Context {
    regs: CONTEXT_REGS,
    fs: CONTEXT_FS,
    xsave: CONTEXT_XSAVE,
    xfeatures: CONTEXT_XFEATURES,
    xsave_size: CONTEXT_XSAVE_SIZE,
    address: CONTEXT_ADDRESS,
    signal: CONTEXT_SIGNAL,
    code: CONTEXT_CODE,
    arch: CONTEXT_ARCH,
    scrub: CONTEXT_SCRUB,
    only_sse: CONTEXT_ONLY_SSE,
    cache.control: CONTEXT_CACHE_CONTROL,
    cache.descriptors: CONTEXT_CACHE_DESCRIPTORS,
    cache.poll_entries: CONTEXT_CACHE_POLL_ENTRIES,
    cache.own: CONTEXT_CACHE_OWN,
    cache.targets: CONTEXT_CACHE_TARGETS,
});

/// The addresses of the gate: the host's code that every domain runs on its way in and out.
pub fn gate_range() -> Range<usize> {
    (&raw const sdrad_gate_code).addr()..(&raw const sdrad_gate_code_end).addr()
}

/// The addresses of [`sdrad_gate_patched_call`], with the gate's own system call path.
pub fn patched_call_range() -> Range<usize> {
    (&raw const sdrad_patched_call_code).addr()..(&raw const sdrad_patched_call_code_end).addr()
}

unsafe extern "C" {
    static sdrad_gate_code: [u8; 0];
    static sdrad_gate_code_end: [u8; 0];
    static sdrad_patched_call_code: [u8; 0];
    static sdrad_patched_call_code_end: [u8; 0];

    /// Where the core's own `WRPKRU`, `WRGSBASE` and `XRSTOR` patterns start.
    pub safe static sdrad_checked_sites: [usize; layout::CHECKED_SITES];
    /// The PKRU bits of the keys that the host keeps closed, or 0 before it has any.
    pub safe static sdrad_sealed_keys: AtomicU32;
    /// A key that any host thread gets when it faults on it, or 0.
    pub safe static sdrad_view_key: AtomicU32;

    /// Runs `function(argument)` in a domain. Needs an armed thread.
    pub fn sdrad_gate_enter(
        context: *mut Context,
        pkru: u32,
        entry: *const Entry,
        function: usize,
        argument: usize,
    ) -> usize;
    /// Calls r11 with a domain's rights, and leaves through the gate.
    pub fn sdrad_gate_entering_end();
    /// Continues a domain from `context`. Needs an armed thread.
    pub fn sdrad_gate_resume(context: *mut Context, pkru: u32) -> usize;
    /// Stops a domain as its trapped system call would.
    pub fn sdrad_gate_patched_call();
    /// As [`sdrad_gate_patched_call`], and it keeps the flags and every vector register too.
    pub fn sdrad_gate_raw_call();
    /// The instruction that a failed check in the gate stops at.
    pub fn sdrad_gate_violation();
    /// Opens the runtime's keys. Needs a thread whose GS base is set.
    pub fn sdrad_open_keys();
    /// Sets PKRU for host code, on any thread.
    pub fn sdrad_set_pkru(pkru: u32);
    /// Where a domain that has run [`sdrad_set_pkru`] is stopped.
    pub fn sdrad_set_pkru_trap();
    /// The body of a `clone` child. It exits with 0 if `stack` can take a frame.
    pub fn sdrad_probe_signal_stack(stack: *mut c_void) -> c_int;

    /// What [`sdrad_loader_mmap`] calls for an executable mapping. It returns `-errno` on failure.
    pub static mut sdrad_loader_hook: Option<extern "C" fn(&[usize; 6]) -> isize>;
    /// Replaces the `mmap` of the host's loader.
    pub fn sdrad_loader_mmap();
    /// Makes a thread that gets `SIGILL` at `from` continue at `to`. The caller excludes other
    /// writers. Returns `false` if the table is full.
    pub fn sdrad_redirect_add(from: usize, to: usize) -> bool;
    /// Where a thread that got `SIGILL` at `ip` continues, or 0.
    pub fn sdrad_redirect(ip: usize) -> usize;

    /// Loads rax, rcx, rdx and rip from the stack, and steps back over the red zone.
    pub fn sdrad_instance_unstow();
}
