//! Host or domain: the core's entry points on AArch64.

pub(crate) mod channel;
mod no_gate;

pub use no_gate::*;

use crate::Thread;
pub use crate::layout::REGISTERS;

unsafe extern "C" {
    /// Makes [`sdrad_syscall`](crate::sdrad_syscall) watch `thread`, which is this thread's block.
    pub fn sdrad_thread_adopt(thread: *const Thread);
    /// Where a domain's signal handler returns, unless it has a restorer of its own.
    pub fn sdrad_instance_restorer();
}
