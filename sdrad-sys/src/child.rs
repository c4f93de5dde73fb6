//! Host: bindings to the core's part in the child process of the process back end.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicU32;

pub use crate::arch::channel::*;
pub use crate::layout::{CHILD_RETURNED, CHILD_SLOT as SLOT, TURN_ASLEEP, TURN_CHILD};
use crate::layout::{ORDERS_CALLS, ORDERS_DATA, ORDERS_MOST, ORDERS_SIZE};

/// The system calls that a servant is to make. The child can only read it.
#[repr(C)]
#[derive(Debug)]
pub struct Orders {
    /// A change makes the servant start. It is never 0 for an order, and has at most 15 bits.
    pub number: AtomicU32,
    /// How many of `calls` there are, at least one.
    pub count: u32,
    /// The descriptor whose offset is to tell the result, or -1.
    pub receipt: c_int,
    /// The id of the servant's parent, without which it ends its process, or 0.
    pub host: c_int,
    /// The address of the channel that gets the result.
    pub reply: usize,
    /// The address of a `sock_fprog` for the domain's threads, or 0.
    pub filter: usize,
    /// The registers that a new servant clears, if the CPU has a choice.
    pub scrub: u8,
    /// How often it looks for `host`.
    pub patience: [u64; 2],
    /// Each call's number and arguments.
    pub calls: [[usize; 7]; ORDERS_MOST],
    _padding: [u8; ORDERS_DATA - ORDERS_CALLS - ORDERS_MOST * size_of::<[usize; 7]>()],
    /// Room for what the calls read.
    pub data: [u64; (ORDERS_SIZE - ORDERS_DATA) / 8],
}

assert_offsets!(Orders {
    number: ORDERS_NUMBER,
    count: ORDERS_COUNT,
    receipt: ORDERS_RECEIPT,
    host: ORDERS_HOST,
    reply: ORDERS_REPLY,
    filter: ORDERS_FILTER,
    scrub: ORDERS_SCRUB,
    patience: ORDERS_PATIENCE,
    calls: ORDERS_CALLS,
    data: ORDERS_DATA,
});
const _: () = assert!(size_of::<Orders>() == ORDERS_SIZE);

unsafe extern "C" {
    /// The child's first thread. It makes the system calls in its orders.
    pub fn sdrad_child_serve(orders: *mut c_void) -> c_int;
    /// The start of the code whose system calls are not trapped.
    pub fn sdrad_child_allowed();
    /// Its end.
    pub fn sdrad_child_allowed_end();
    /// The child's signal handler.
    pub fn sdrad_child_signal();
    /// Its `sa_restorer`.
    pub fn sdrad_child_restorer();
    /// Calls the instance, and then stops with [`CHILD_RETURNED`].
    pub fn sdrad_child_enter();
}
