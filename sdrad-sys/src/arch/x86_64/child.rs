//! Host: bindings to the core's part in the child process of the process back end.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicU32;

use crate::layout::{CHANNEL_REGS, CHANNEL_SIZE, CHANNEL_XSAVE, REGISTERS};
pub use crate::layout::{CHILD_SLOT as SLOT, TURN_ASLEEP, TURN_CHILD};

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
    /// For the first thread, the host's process id.
    pub id: c_int,
    /// Nonzero if the thread continues with initial floating-point state, and not with `xsave`.
    pub fresh: u8,
    /// Nonzero if `WRFSBASE` works.
    pub has_fsgsbase: u8,
    /// Nonzero if a thread that runs the domain is to make `call`, and stay where it is.
    pub asks: u8,
    /// The signal that stopped the thread.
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
    /// What the thread's system call for the host returned.
    pub result: isize,
    /// The number and arguments of that call.
    pub call: [usize; 7],
    /// Indexed by libc's `REG_*` constants.
    pub regs: [usize; REGISTERS],
    _padding: [u8; CHANNEL_XSAVE - CHANNEL_REGS - size_of::<[usize; REGISTERS]>()],
    /// The floating-point state, as in a signal frame.
    pub xsave: [u8; XSAVE_ROOM],
}

assert_offsets!(Channel {
    turn: CHANNEL_TURN,
    spin: CHANNEL_SPIN,
    id: CHANNEL_ID,
    fresh: CHANNEL_FRESH,
    has_fsgsbase: CHANNEL_HAS_FSGSBASE,
    asks: CHANNEL_ASKS,
    signal: CHANNEL_SIGNAL,
    code: CHANNEL_CODE,
    arch: CHANNEL_ARCH,
    address: CHANNEL_ADDRESS,
    fs: CHANNEL_FS,
    _loaded_fs: CHANNEL_LOADED_FS,
    result: CHANNEL_RESULT,
    call: CHANNEL_CALL,
    regs: CHANNEL_REGS,
    xsave: CHANNEL_XSAVE,
});
const _: () = assert!(size_of::<Channel>() == CHANNEL_SIZE);

unsafe extern "C" {
    /// The child's first thread. It makes the system calls in its channel.
    pub fn sdrad_child_main(channel: *mut c_void) -> c_int;
    /// The address after the one `syscall` that the child may run.
    pub fn sdrad_child_allowed();
    /// The address to put on top of a new thread's stack.
    pub fn sdrad_child_start();
    /// The child's signal handler.
    pub fn sdrad_child_signal();
    /// Its `sa_restorer`.
    pub fn sdrad_child_restorer();
    /// Calls r11, and then stops at [`sdrad_child_return`].
    pub fn sdrad_child_enter();
    /// Where a thread stops that has left the domain.
    pub fn sdrad_child_return();
}
