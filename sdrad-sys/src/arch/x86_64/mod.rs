//! Host or domain: the gate's structs and entry points on x86-64.

pub mod child;

use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicUsize};

pub use crate::layout::{GATE_PAGE_OFFSET, REGISTERS, SCRUB_ON_ENTRY, SCRUB_ON_EXIT, USER_CS};
use crate::{RawSyscallCache, layout};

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

/// The gate's trusted state for one thread. The thread's GS base points at it.
#[repr(C, align(128))]
#[derive(Debug)]
pub struct Thread {
    /// The Syscall User Dispatch selector. It is nonzero while a domain runs.
    pub selector: AtomicU8,
    /// Set by a kick that arrives in host code. The gate then returns at once, as if interrupted.
    pub attention: AtomicU8,
    /// Nonzero while dispatch, the signal stack and the mask are all in place, and 2 if the
    /// stack is fit for hardened domains.
    pub armed: AtomicU8,
    _stopping: AtomicU8,
    /// The kernel's thread id.
    pub tid: AtomicI32,
    _host_sp: AtomicUsize,
    /// The thread's own FS base.
    pub host_fs: AtomicUsize,
    _context: AtomicUsize,
    _locals: AtomicUsize,
}

assert_offsets!(Thread {
    selector: THREAD_SELECTOR,
    attention: THREAD_ATTENTION,
    armed: THREAD_ARMED,
    _stopping: THREAD_STOPPING,
    tid: THREAD_TID,
    _host_sp: THREAD_HOST_SP,
    host_fs: THREAD_HOST_FS,
    _context: THREAD_CONTEXT,
    _locals: THREAD_LOCALS,
});
const _: () = assert!(size_of::<Thread>() == 1 << layout::THREAD_SHIFT);

/// The part of a thread's state that is read with a domain's rights. It has a key of its own.
#[repr(C)]
#[derive(Debug)]
pub struct GatePage {
    /// A second selector, for while a domain runs that cannot read key 0.
    pub selector: AtomicU8,
    _scrub: AtomicU8,
    _domain_pkru: AtomicU32,
    _host_pkru: AtomicU32,
    /// The last registers that the gate loads.
    pub resume: [AtomicUsize; 6],
    /// The address of `resume`.
    pub resume_at: AtomicUsize,
    /// The address of [`sdrad_gate_patched_call`].
    pub patched_call: AtomicUsize,
    /// The address of [`sdrad_gate_raw_call`].
    pub raw_call: AtomicUsize,
}

assert_offsets!(GatePage {
    selector: GATE_PAGE_SELECTOR,
    _scrub: GATE_PAGE_SCRUB,
    _domain_pkru: GATE_PAGE_DOMAIN_PKRU,
    _host_pkru: GATE_PAGE_HOST_PKRU,
    resume: GATE_PAGE_RESUME,
    resume_at: GATE_PAGE_RESUME_AT,
    patched_call: GATE_PAGE_PATCHED_CALL,
    raw_call: GATE_PAGE_RAW_CALL,
});

/// Where [`sdrad_gate_enter`] goes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    /// The instance's [`crate::sdrad_instance_call`] or [`crate::sdrad_instance_continue`].
    pub call: usize,
    /// The stack pointer, aligned to 16 bytes.
    pub stack: usize,
    /// The FS base.
    pub thread_pointer: usize,
}

assert_offsets!(Entry { call: ENTRY_CALL, stack: ENTRY_STACK, thread_pointer: ENTRY_FS });

/// What the signal entry needs to find a thread's block.
#[repr(C)]
#[derive(Debug)]
pub struct Runtime {
    /// One block for each slot in `stacks`.
    pub threads: *const Thread,
    /// The signal stacks, each in a slot of [`STACK_SLOT`](crate::STACK_SLOT) bytes.
    pub stacks: usize,
    /// The size of all slots.
    pub stacks_size: usize,
    /// The PKRU bits of the keys that are not the runtime's. All bits if the runtime has no keys,
    /// and then no instruction for keys or segment bases is run.
    pub keep_mask: u32,
    /// Where an XSAVE area holds PKRU.
    pub pkru_offset: u32,
    /// The bit of PKRU that denies reading the gate pages, or 0 if they have key 0.
    pub gate_page_bit: u32,
    /// In key 0. The signal entry stores here after `WRGSBASE`, so a domain that jumps there
    /// faults.
    pub proof: bool,
    /// For each system call number, how the gate checks the call before making it without the
    /// monitor: [`layout::CACHE_NONE`] or another kind. `syscall_cache.inc` lists the checks.
    pub cache_kinds: [u8; layout::CACHE_NUMBERS],
}

assert_offsets!(Runtime {
    threads: RUNTIME_THREADS,
    stacks: RUNTIME_STACKS,
    stacks_size: RUNTIME_STACKS_SIZE,
    keep_mask: RUNTIME_KEEP_MASK,
    pkru_offset: RUNTIME_PKRU_OFFSET,
    gate_page_bit: RUNTIME_GATE_PAGE_BIT,
    proof: RUNTIME_PROOF,
    cache_kinds: RUNTIME_CACHE_KINDS,
});
const _: () = assert!(size_of::<Runtime>() == layout::RUNTIME_SIZE);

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

    /// The one [`Runtime`].
    pub static mut sdrad_runtime: Runtime;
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
    /// Makes a system call under `pkru`, or under the host's rights for 0.
    pub fn sdrad_syscall(call: *const [usize; 7], pkru: u32) -> isize;
    /// The first place in `from..end` with a displacement that leads to a marked byte, or 0.
    pub fn sdrad_find_reference(
        from: usize,
        end: usize,
        base: usize,
        size: usize,
        marks: *const bool,
    ) -> usize;
    /// Loads rax, rcx, rdx and rip from the stack, and steps back over the red zone.
    pub fn sdrad_instance_unstow();
}
