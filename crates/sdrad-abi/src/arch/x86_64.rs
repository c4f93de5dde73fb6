//! Host or domain: the system calls of x86-64, which has every one in the table.

/// The number of each call, among libc's other names.
pub mod numbers {
    pub use libc::*;
}

/// The arguments of `clone` that hold the thread pointer, and the address of the new thread's id.
pub const CLONE_ARGUMENTS: [usize; 2] = [4, 3];
