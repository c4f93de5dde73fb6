//! Host: the other copies of the crate in this process. `csrc/peers.h` says what they share.

use core::ffi::{c_char, c_int, c_void};

unsafe extern "C" {
    /// Makes this copy a peer, which must never be unloaded, and gives the others its `answer`. Returns
    /// null, or the name of an object whose copy has started by another protocol.
    pub fn sdrad_peers_join(answer: extern "C" fn(c_int, u64, u64) -> bool) -> *const c_char;
    /// Whether `function` is an interposer of a copy that can be a peer. It takes the loader's lock.
    pub safe fn sdrad_is_interposer(function: usize) -> bool;
    /// Puts one of the `PEER_` questions to each other peer, until one says yes.
    pub safe fn sdrad_peers_ask(question: c_int, first: u64, second: u64) -> bool;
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
