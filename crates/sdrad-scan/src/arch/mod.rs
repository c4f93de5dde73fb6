//! Host: all that knows the instruction set.

#[cfg(target_arch = "aarch64")]
mod aarch64;
// It only decodes, so its tests run on any CPU.
#[cfg(all(test, not(target_arch = "aarch64")))]
#[path = "aarch64/references.rs"]
mod aarch64_references;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
