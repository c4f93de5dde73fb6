//! Host or domain: the layers below, on a target that has them.

use sdrad_base::os;
pub use sdrad_guest::setup::{allow_difference, configure, step};
pub use sdrad_guest::{call_host, catch_up, read};
pub use sdrad_monitor::data::Region;
pub use sdrad_monitor::{MemoryGauge, note_caller};
pub use sdrad_platform::interrupt::POLL;
pub use sdrad_platform::machine::has_barrier;
pub use sdrad_platform::runtime::fork::{catch_up_if_started, generation};
pub use sdrad_platform::runtime::stack::on_any_thread;
pub use sdrad_platform::secret::{Mode, Vault, no_room};
pub use sdrad_platform::worker::Worker;

/// Makes this thread fit to call domains, and says whether it is.
#[inline]
pub fn arm_thread() -> bool {
    sdrad_platform::thread::armed().is_ok()
}

/// Has every thread run a memory barrier, and says whether that has worked.
pub fn barrier() -> bool {
    os::membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED).is_ok()
}

/// What this thread has used.
#[cfg(feature = "serde")]
pub fn cpu_time() -> std::time::Duration {
    os::clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default()
}
