//! Host: what depends on the CPU.

mod handler;
pub(crate) mod pkru;

pub use handler::HandlerCall;

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// What a domain's `arch_prctl` asks for, on a CPU that has that call.
pub enum ThreadPointerRequest {
    Set,
    Get,
    /// The request would change the host's thread.
    Forbidden,
    Unknown,
}
