//! Host: all that knows the CPU.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// Something that domains can do without, and what was found. An error includes the cure.
pub type Feature = (&'static str, Result<String, String>);
