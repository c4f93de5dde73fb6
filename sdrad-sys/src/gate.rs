//! Host: the state that the signal entry, and the gate where there is one, keep for each thread.

use core::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicUsize};

use crate::layout;

/// The gate's trusted state for one thread. On x86-64 its GS base points at it.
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
    /// The address of `sdrad_gate_patched_call`.
    pub patched_call: AtomicUsize,
    /// The address of `sdrad_gate_raw_call`.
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

/// Where a call enters an instance.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    /// The instance's [`crate::sdrad_instance_call`] or [`crate::sdrad_instance_continue`].
    pub call: usize,
    /// The stack pointer, aligned to 16 bytes.
    pub stack: usize,
    /// The thread pointer.
    pub thread_pointer: usize,
}

assert_offsets!(Entry {
    call: ENTRY_CALL,
    stack: ENTRY_STACK,
    thread_pointer: ENTRY_THREAD_POINTER
});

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

unsafe extern "C" {
    /// The one [`Runtime`].
    pub static mut sdrad_runtime: Runtime;

    /// Makes a system call under the rights `pkru`, or under the host's for 0. It needs an armed
    /// thread. A kick gives [`layout::SYSCALL_RESTART`] or [`layout::SYSCALL_INTERRUPTED`].
    pub fn sdrad_syscall(call: *const [usize; 7], pkru: u32) -> isize;
}
