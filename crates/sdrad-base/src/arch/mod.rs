//! Host or domain: what depends on the CPU.

#[cfg(all(has_back_end, target_arch = "aarch64"))]
mod aarch64;
#[cfg(not(has_back_end))]
mod portable;
mod stack;
#[cfg(all(has_back_end, target_arch = "x86_64"))]
mod x86_64;

#[cfg(all(has_back_end, target_arch = "aarch64"))]
pub use aarch64::*;
#[cfg(not(has_back_end))]
pub use portable::*;
pub use stack::stack_pointer;
#[cfg(all(has_back_end, target_arch = "x86_64"))]
pub use x86_64::*;
