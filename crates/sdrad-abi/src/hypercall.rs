//! Host or domain: the system calls that only the monitor knows. A library can make them too, so
//! the monitor trusts none.

#![allow(unsafe_code)]

use sdrad_base::os::Errno;

use crate::in_domain;

/// Notes the text of a panic.
pub const SYS_SDRAD_PANIC: i64 = 0xd4ad;

/// Says that the instance has booted.
pub const SYS_SDRAD_READY: i64 = SYS_SDRAD_PANIC + 1;
/// Maps an address in the host's code to the instance's.
pub const SYS_SDRAD_RELOCATE: i64 = SYS_SDRAD_PANIC + 2;
/// Tells how much memory the instance can write.
pub const SYS_SDRAD_SIZE: i64 = SYS_SDRAD_PANIC + 3;
/// Ends a call over a malformed value, with `Mailbox::message`.
pub const SYS_SDRAD_INVALID: i64 = SYS_SDRAD_PANIC + 4;
/// Runs the callback that an `Errand` names, and writes its result to a buffer of some size. It
/// returns the result's length. With no errand it fetches a result that did not fit.
pub const SYS_SDRAD_CALLBACK: i64 = SYS_SDRAD_PANIC + 5;
/// Makes a [`DataRequest`].
pub const SYS_SDRAD_DATA: i64 = SYS_SDRAD_PANIC + 6;
/// Makes a request for a child domain.
pub const SYS_SDRAD_CHILD: i64 = SYS_SDRAD_PANIC + 7;

/// Asks for a [`Service`].
pub const SYS_SDRAD_SERVICE: i64 = SYS_SDRAD_PANIC + 8;

#[cfg(has_back_end)]
const _: () = {
    use sdrad_sys::layout;
    assert!(SYS_SDRAD_PANIC == layout::SYS_SDRAD_PANIC);
    assert!(SYS_SDRAD_SERVICE == layout::SYS_SDRAD_SERVICE);
    assert!(Service::Unwinding as usize == layout::SERVICE_UNWINDING);
};

/// Defines an enum that crosses as its number.
#[macro_export]
#[doc(hidden)]
macro_rules! numbered {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$each:meta])* $variant:ident,)* }) => {
        $(#[$meta])*
        pub enum $name { $($(#[$each])* $variant,)* }

        impl $name {
            #[doc(hidden)]
            pub fn from_number(number: usize) -> Option<$name> {
                [$($name::$variant),*].get(number).copied()
            }
        }
    };
}

numbered! {
    /// What the runtime's own code in a domain asks of the monitor.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub enum Service {
        /// A panic is about to unwind to the base frame. csrc/instance.S knows its number.
        Unwinding,
        /// Says which draws of random bytes are the allocator's from now on: an [`Exempt`].
        AllocatorStarts,
        /// Buffered output is about to go to this descriptor.
        Flushing,
        /// With 1, keeps the domain's other threads in their waits, or fails if one is not waiting.
        /// With 0, lets them go on.
        HoldThreads,
        /// The next block of 64 bytes, from an address on, that has been written and may hold a word.
        Find,
        /// Fails unless the bytes at an address, of some length, can be read.
        Probe,
        /// Fails the call when it ends, because writing to a descriptor has failed with an errno.
        Unwritten,
        /// Ends the call, because libc's list of streams has a cycle.
        StreamsDamaged,
        /// Ends the call, because a panic has unwound to the base frame.
        Unwound,
        /// Says in which words Rust's `stdout` keeps its length and the owner of its lock.
        StdoutLayout,
        /// Gives the addresses of the owners of the locks of Rust's `stdout` and `stderr`.
        OutputLocks,
        /// Gives the host's logger the message at an address, of some length.
        Log,
        /// Does nothing. Like any system call, it renews the copies of the host's pages.
        CatchUp,
    }
}

numbered! {
    /// Which draws of random bytes are the allocator's.
    #[derive(Clone, Copy, Default, PartialEq)]
    pub enum Exempt {
        #[default]
        Nothing,
        /// Those that would sooner fail than wait, which a seed for keys cannot afford.
        NonBlocking,
        All,
    }
}

numbered! {
    /// What a domain asks the monitor to do with a grant.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub enum DataRequest {
        Alloc,
        Free,
        Lock,
        Unlock,
        IsSuspect,
        TryLock,
    }
}

impl Service {
    #[inline]
    pub fn ask(self, first: usize, second: usize) -> Result<usize, Errno> {
        // SAFETY: no service writes memory.
        unsafe { make(SYS_SDRAD_SERVICE, [self as usize, first, second]) }
    }
}

impl DataRequest {
    pub fn ask(self, grant: u64, value: usize) -> Result<usize, Errno> {
        // SAFETY: no request writes memory.
        unsafe { make(SYS_SDRAD_DATA, [self as usize, grant as usize, value]) }
    }
}

/// How much memory the instance can write. In the host there is no bound.
pub fn writable_size() -> usize {
    // SAFETY: the call writes no memory.
    in_domain()
        .then(|| unsafe { make(SYS_SDRAD_SIZE, [0; 3]) }.ok())
        .flatten()
        .unwrap_or(usize::MAX)
}

/// The instance's address for one in the code of its caller.
pub fn relocate(address: usize) -> Option<usize> {
    // SAFETY: the call writes no memory.
    unsafe { make(SYS_SDRAD_RELOCATE, [address, 0, 0]) }.ok()
}

/// Makes a hypercall. It leaves `errno` as it was.
///
/// # Safety
/// Whatever the hypercall writes through its arguments harms no Rust value.
#[cfg(has_back_end)]
pub unsafe fn make(number: i64, arguments: [usize; 3]) -> Result<usize, Errno> {
    // SAFETY: passed on to the caller.
    sdrad_base::os::check(unsafe { sdrad_base::arch::hypercall(number, arguments) })
}

/// With no back end there is no monitor to ask.
#[cfg(not(has_back_end))]
unsafe fn make(_: i64, _: [usize; 3]) -> Result<usize, Errno> {
    Err(Errno(libc::ENOSYS))
}
