//! Host or domain: facts of the process and of the calling thread.

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use super::syscall;
use crate::os::{Errno, address_of, address_of_mut, span};
pub use nix::sys::resource::Resource;

pub fn pid() -> c_int {
    std::process::id() as c_int
}

pub fn auxiliary(key: u64) -> usize {
    // SAFETY: glibc accepts any key.
    unsafe { libc::getauxval(key) as usize }
}

pub fn random_bytes(bytes: &mut [u8; 16]) -> Result<(), Errno> {
    // SAFETY: the kernel writes at most the 16 bytes of `bytes`.
    unsafe { syscall(libc::SYS_getrandom, &[address_of_mut(bytes), 16]) }.map(drop)
}

/// The calling thread's stack, or an empty range if glibc cannot tell.
pub fn own_stack() -> Range<usize> {
    thread_local! {
        // For the main thread glibc reads /proc/self/maps, so ask only once.
        static STACK: OnceCell<Range<usize>> = const { OnceCell::new() };
    }
    let ask = || -> Range<usize> {
        let mut attributes: MaybeUninit<libc::pthread_attr_t> = MaybeUninit::uninit();
        let (mut start, mut size): (*mut c_void, usize) = (ptr::null_mut(), 0);
        // SAFETY: the attributes are read and destroyed only if they were filled.
        unsafe {
            if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
                libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
                libc::pthread_attr_destroy(attributes.as_mut_ptr());
            }
        }
        span(start.addr(), size)
    };
    STACK.with(|stack| stack.get_or_init(ask).clone())
}

/// Blocks signals on this thread until it is dropped.
pub struct BlockedSignals {
    before: u64,
}

impl BlockedSignals {
    /// `None` if `signals` is empty.
    #[inline]
    pub fn new(signals: u64) -> Option<BlockedSignals> {
        (signals != 0).then(|| BlockedSignals { before: change_mask(libc::SIG_BLOCK, signals) })
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, self.before);
    }
}

fn change_mask(how: c_int, signals: u64) -> u64 {
    let mut old = 0_u64;
    let arguments = [how as usize, address_of(&signals), address_of_mut(&mut old), 8];
    // SAFETY: the kernel reads one word, and writes `old`.
    let _ = unsafe { syscall(libc::SYS_rt_sigprocmask, &arguments) };
    old
}

pub fn tid() -> c_int {
    nix::unistd::gettid().as_raw()
}

/// The soft limit on `resource`.
pub fn limit(resource: Resource) -> usize {
    nix::sys::resource::getrlimit(resource).map_or(0, |(soft, _)| soft as usize)
}

/// A soft and a hard limit.
pub type Limit = [u64; 2];

/// The process's limits on the resource of that number.
pub fn limits(resource: u32) -> Result<Limit, Errno> {
    let mut limit = Limit::default();
    // SAFETY: the kernel writes one `rlimit64`.
    unsafe {
        syscall(libc::SYS_prlimit64, &[0, resource as usize, 0, address_of_mut(&mut limit)])
    }?;
    Ok(limit)
}

/// Sets the calling thread's mask, and returns the old one. Unlike libc's functions, this covers
/// the signals that libc keeps for itself.
pub fn swap_signal_mask(mask: u64) -> u64 {
    let mut old = 0_u64;
    let (new, out) = (super::address_of(&mask), super::address_of_mut(&mut old));
    let arguments = [libc::SIG_SETMASK as usize, new, out, size_of::<u64>()];
    // SAFETY: both sets are live.
    let _ = unsafe { super::syscall(libc::SYS_rt_sigprocmask, &arguments) };
    old
}
