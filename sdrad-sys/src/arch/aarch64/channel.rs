//! Host: the channel to a thread of a child process, on AArch64.

use core::ffi::c_int;
use core::sync::atomic::AtomicU32;

use crate::RawSyscallCache;
use crate::layout::{
    CACHE_NUMBERS, CHANNEL_KINDS, CHANNEL_RECORDS, CHANNEL_REGS, CHANNEL_SIZE, REGISTERS,
};

/// The most that [`Channel::records_size`] may be. The rest is for the record that ends the list.
pub const RECORDS_ROOM: usize = CHANNEL_SIZE - CHANNEL_RECORDS - 16;

/// What the host and one thread of the child tell each other. The domain can write it.
#[repr(C)]
#[derive(Debug)]
pub struct Channel {
    /// Whose turn it is.
    pub turn: AtomicU32,
    /// For how many ticks the child polls before it sleeps.
    pub spin: u32,
    /// Nonzero if the thread continues with initial floating-point state, and not with `records`.
    pub fresh: u8,
    /// Nonzero if a thread that runs the domain is to make `call`, and stay where it is.
    pub asks: u8,
    /// Nonzero if the signal has ended the wait of the thread's own call. It is then back before it.
    pub waited: u8,
    _is_kicked: u8,
    /// The signal that stopped the thread, or [`CHILD_RETURNED`](crate::child::CHILD_RETURNED).
    pub signal: c_int,
    /// `si_code`.
    pub code: c_int,
    /// `si_arch`.
    pub arch: u32,
    /// `si_addr`.
    pub address: usize,
    /// ESR at the thread's last fault.
    pub syndrome: u64,
    /// TPIDR_EL0.
    pub thread_pointer: usize,
    /// What the function, or the thread's system call for the host, has returned.
    pub result: isize,
    /// The number and arguments of that call.
    pub call: [usize; 7],
    /// How many system calls the thread has made by itself.
    pub calls: u64,
    /// How much of `records` is in use.
    pub records_size: usize,
    /// Which calls the thread may make by itself.
    pub cache: RawSyscallCache,
    /// For each system call, the checks that it needs.
    pub kinds: [u8; CACHE_NUMBERS],
    _to_regs: [u8; CHANNEL_REGS - CHANNEL_KINDS - CACHE_NUMBERS],
    /// x0 to x30, sp, pc and pstate.
    pub regs: [usize; REGISTERS],
    _to_records: [u8; CHANNEL_RECORDS - CHANNEL_REGS - size_of::<[usize; REGISTERS]>()],
    /// All other registers, as the records of a signal frame.
    pub records: [u8; CHANNEL_SIZE - CHANNEL_RECORDS],
}

assert_offsets!(Channel {
    turn: CHANNEL_TURN,
    spin: CHANNEL_SPIN,
    fresh: CHANNEL_FRESH,
    asks: CHANNEL_ASKS,
    waited: CHANNEL_WAITED,
    signal: CHANNEL_SIGNAL,
    code: CHANNEL_CODE,
    arch: CHANNEL_ARCH,
    address: CHANNEL_ADDRESS,
    syndrome: CHANNEL_SYNDROME,
    thread_pointer: CHANNEL_THREAD_POINTER,
    result: CHANNEL_RESULT,
    call: CHANNEL_CALL,
    calls: CHANNEL_CALLS,
    records_size: CHANNEL_RECORDS_SIZE,
    cache: CHANNEL_CACHE,
    kinds: CHANNEL_KINDS,
    regs: CHANNEL_REGS,
    records: CHANNEL_RECORDS,
});
const _: () = assert!(size_of::<Channel>() == CHANNEL_SIZE);
