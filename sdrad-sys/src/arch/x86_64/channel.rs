//! Host: the channel to a thread of a child process, on x86-64.

use core::ffi::c_int;
use core::sync::atomic::AtomicU32;

use crate::RawSyscallCache;
use crate::layout::{CACHE_NUMBERS, CHANNEL_KINDS, CHANNEL_SIZE, CHANNEL_XSAVE, REGISTERS};

/// The size of [`Channel::xsave`].
pub const XSAVE_ROOM: usize = CHANNEL_SIZE - CHANNEL_XSAVE;

/// What the host and one thread of the child tell each other. The domain can write it.
#[repr(C)]
#[derive(Debug)]
pub struct Channel {
    /// Whose turn it is.
    pub turn: AtomicU32,
    /// For how many cycles the child polls before it sleeps.
    pub spin: u32,
    _padding: [u8; 4],
    /// Nonzero if the thread continues with initial floating-point state, and not with `xsave`.
    pub fresh: u8,
    /// Nonzero if `WRFSBASE` works.
    pub has_fsgsbase: u8,
    /// Nonzero if a thread that runs the domain is to make `call`, and stay where it is.
    pub asks: u8,
    /// Nonzero if the signal has ended the wait of a patched call. The thread is then back before it.
    pub waited: u8,
    /// The signal that stopped the thread, or [`CHILD_RETURNED`](crate::child::CHILD_RETURNED).
    pub signal: c_int,
    /// `si_code`.
    pub code: c_int,
    /// `si_arch`.
    pub arch: u32,
    /// `si_addr`.
    pub address: usize,
    /// The FS base.
    pub fs: usize,
    _loaded_fs: usize,
    /// What the function, or the thread's system call for the host, has returned.
    pub result: isize,
    /// The number and arguments of that call.
    pub call: [usize; 7],
    /// Indexed by libc's `REG_*` constants.
    pub regs: [usize; REGISTERS],
    _patched_call: usize,
    _own_address: usize,
    _return_address: usize,
    _number: usize,
    /// How many patched calls the thread has made by itself.
    pub calls: u64,
    _to_cache: [usize; 2],
    /// Which it may make. This lies as far from `regs` as in a context.
    pub cache: RawSyscallCache,
    /// For each system call, the checks that it needs.
    pub kinds: [u8; CACHE_NUMBERS],
    _to_xsave: [u8; CHANNEL_XSAVE - CHANNEL_KINDS - CACHE_NUMBERS],
    /// The floating-point state, as in a signal frame.
    pub xsave: [u8; XSAVE_ROOM],
}

assert_offsets!(Channel {
    turn: CHANNEL_TURN,
    spin: CHANNEL_SPIN,
    fresh: CHANNEL_FRESH,
    has_fsgsbase: CHANNEL_HAS_FSGSBASE,
    asks: CHANNEL_ASKS,
    waited: CHANNEL_WAITED,
    signal: CHANNEL_SIGNAL,
    code: CHANNEL_CODE,
    arch: CHANNEL_ARCH,
    address: CHANNEL_ADDRESS,
    fs: CHANNEL_FS,
    _loaded_fs: CHANNEL_LOADED_FS,
    result: CHANNEL_RESULT,
    call: CHANNEL_CALL,
    regs: CHANNEL_REGS,
    _patched_call: CHANNEL_PATCHED_CALL,
    _own_address: CHANNEL_SELF,
    _return_address: CHANNEL_RETURN,
    _number: CHANNEL_NUMBER,
    calls: CHANNEL_CALLS,
    cache: CHANNEL_CACHE,
    kinds: CHANNEL_KINDS,
    xsave: CHANNEL_XSAVE,
});
const _: () = assert!(size_of::<Channel>() == CHANNEL_SIZE);
