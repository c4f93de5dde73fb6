//! Host: the other copies of the crate in this process. `csrc/peers.h` says what they share.

use core::ffi::{c_char, c_void};

unsafe extern "C" {
    /// Makes this copy a peer, which must never be unloaded. `guards` tells the others whether a
    /// range overlaps memory of its domains or secrets. Returns null, or the name of an object
    /// whose copy has started by another protocol.
    pub fn sdrad_peers_join(guards: extern "C" fn(usize, usize) -> bool) -> *const c_char;
    /// Whether the loaded object with these program headers holds a copy that can be a peer.
    pub fn sdrad_peers_include(base: usize, headers: *const c_void, count: usize) -> bool;
    /// Whether the range overlaps memory that another peer guards.
    pub safe fn sdrad_peers_guard(start: usize, end: usize) -> bool;
    /// Makes each other peer arm this thread again before its next call. `stack` is null, or the
    /// thread's signal stack as a `stack_t`.
    pub fn sdrad_peers_disarm(stack: *mut c_void);
    /// Notes that this copy runs domains behind keys, unless a peer has hardened the host's code.
    /// The caller excludes other threads.
    pub safe fn sdrad_peers_add_gate() -> bool;
    /// Whether no other peer has added a gate. None can afterwards.
    pub safe fn sdrad_peers_allow_hardening() -> bool;
    /// Makes every peer start its threads with these bits of PKRU closed.
    pub safe fn sdrad_peers_seal(keys: u32);
}
