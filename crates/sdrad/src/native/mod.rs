//! Host or domain: all that this crate uses of the layers which exist only on a target with a back end.
//!
//! Elsewhere each name has a stand-in. Most are types with no value, whose constructors fail.

#[cfg(not(has_back_end))]
mod absent;
#[cfg(has_back_end)]
mod present;

#[cfg(not(has_back_end))]
pub use absent::*;
#[cfg(has_back_end)]
pub use present::*;
