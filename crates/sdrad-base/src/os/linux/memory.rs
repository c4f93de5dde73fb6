//! Host or domain: the process's own mappings.

use std::ffi::c_int;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;
use std::{io, ptr};

use super::filter::Call;
use super::{Resource, syscall};
use crate::os::{Errno, address_of, address_of_mut, limit, page_down, page_size, page_up, span};

pub const WRITABLE: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// The number of a protection key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub u32);

impl Key {
    /// The key of ordinary memory.
    pub const DEFAULT: Key = Key(0);
}

/// Maps private zero pages wherever there is room.
pub fn map_anonymous(length: usize, protection: c_int) -> Result<Range<usize>, Errno> {
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as usize;
    let arguments: [usize; 5] = [0, length, protection as usize, flags, usize::MAX];
    // SAFETY: without MAP_FIXED the kernel replaces nothing.
    unsafe { syscall(libc::SYS_mmap, &arguments) }.map(|start| span(start, length))
}

/// `most`, or under `RLIMIT_AS` one in `parts` of the addresses that are left, but at least
/// `least`.
pub fn fair_size(most: usize, least: usize, parts: usize) -> usize {
    let used = || -> Option<usize> {
        let pages = std::fs::read_to_string("/proc/self/statm").ok()?;
        Some(pages.split(' ').next()?.parse::<usize>().ok()? * page_size())
    };
    match limit(Resource::RLIMIT_AS) {
        usize::MAX => most,
        limit => page_up((limit.saturating_sub(used().unwrap_or(0)) / parts).max(least)).min(most),
    }
}

/// Sets the protection of `range`, and its protection key unless `key` is `None`.
///
/// # Safety
/// The caller owns `range`, and no Rust reference points into it.
pub unsafe fn protect(
    range: &Range<usize>,
    protection: c_int,
    key: Option<Key>,
) -> Result<(), Errno> {
    let number = if key.is_some() { libc::SYS_pkey_mprotect } else { libc::SYS_mprotect };
    let key = key.map_or(0, |key| key.0 as usize);
    // SAFETY: passed on to the caller.
    unsafe { syscall(number, &[range.start, range.len(), protection as usize, key]) }.map(drop)
}

/// Whether the process has any mapping at `address`.
pub fn is_mapped(address: usize) -> bool {
    // SAFETY: this request changes nothing.
    unsafe { syscall(libc::SYS_msync, &[page_down(address), page_size(), libc::MS_ASYNC as usize]) }
        .is_ok()
}

/// The runs of pages within `range` that are in memory, or all of it if the kernel cannot tell.
pub fn resident(range: &Range<usize>) -> Vec<Range<usize>> {
    let mut flags: Vec<u8> = vec![1; range.len() / page_size()];
    let arguments: [usize; 3] =
        [range.start, flags.len() * page_size(), address_of_mut(&mut *flags)];
    if Call::Mincore.refusal().is_none() {
        // SAFETY: the kernel writes one byte of `flags` for each page.
        let _ = unsafe { syscall(libc::SYS_mincore, &arguments) };
    }
    let mut next = range.start;
    let runs = flags.chunk_by(|a, b| a & 1 == b & 1).filter_map(|run| {
        next += run.len() * page_size();
        (run[0] & 1 != 0).then(|| next - run.len() * page_size()..next)
    });
    runs.collect()
}

/// Runs `madvise` on `range`.
///
/// # Safety
/// As for [`protect`].
pub unsafe fn advise(range: &Range<usize>, advice: c_int) -> Result<(), Errno> {
    // SAFETY: passed on to the caller.
    unsafe { syscall(libc::SYS_madvise, &[range.start, range.len(), advice as usize]) }.map(drop)
}

/// Unmaps `range`.
///
/// # Safety
/// As for [`protect`], and nothing uses the addresses afterwards.
pub unsafe fn unmap(range: &Range<usize>) {
    // SAFETY: passed on to the caller. A failure only leaks addresses.
    let _ = unsafe { syscall(libc::SYS_munmap, &[range.start, range.len()]) };
}

/// Fills `bytes`, which are fewer than a page, from any address. It needs no signal handler.
pub fn read_own_memory(address: usize, bytes: &mut [u8]) -> Result<(), Errno> {
    let (mut reader, writer) = io::pipe()?;
    let arguments: [usize; 3] = [writer.as_raw_fd() as usize, address, bytes.len()];
    // SAFETY: the kernel only reads the range, and fails if it cannot.
    unsafe { syscall(libc::SYS_write, &arguments) }?;
    drop(writer);
    Ok(io::Read::read_exact(&mut reader, bytes)?)
}

/// Keeps the pages of `range` out of swap, from when each is first used.
pub fn lock_in_memory(range: &Range<usize>) -> Result<(), Errno> {
    // SAFETY: the call changes no byte and no right.
    unsafe { syscall(libc::SYS_mlock2, &[range.start, range.len(), libc::MLOCK_ONFAULT as usize]) }
        .map(drop)
}

/// Runs a `membarrier` command.
pub fn membarrier(command: c_int) -> Result<(), Errno> {
    if Call::Membarrier.refusal().is_some() {
        return Err(Errno(libc::ENOSYS));
    }
    // SAFETY: no command touches memory.
    unsafe { syscall(libc::SYS_membarrier, &[command as usize]) }.map(drop)
}

/// Copies bytes. Returns `false` if that faults. Inside a domain, a fault ends the call.
///
/// # Safety
/// Writing the target harms no Rust value. If either range may fault, the runtime has started.
#[inline]
pub unsafe fn copy(to: usize, from: usize, length: usize) -> bool {
    let (to, from) = (ptr::with_exposed_provenance_mut(to), ptr::with_exposed_provenance(from));
    // SAFETY: passed on to the caller.
    unsafe { sdrad_sys::sdrad_copy(to, from, length) }
}

/// Writes zeros that the compiler may not leave out.
///
/// # Safety
/// The bytes are the caller's to write.
#[inline]
pub unsafe fn wipe(start: *mut u8, length: usize) {
    // SAFETY: passed on to the caller.
    unsafe { libc::explicit_bzero(start.cast(), length) };
}

/// Wakes up to `count` threads that wait on the futex at `address`, in any process.
pub fn wake_futex(address: usize, count: c_int) {
    // SAFETY: waking has no effect on memory.
    let _ =
        unsafe { syscall(libc::SYS_futex, &[address, libc::FUTEX_WAKE as usize, count as usize]) };
}

/// Sleeps while `word` holds `value`, until [`wake_futex`] or a signal.
pub fn wait_on_futex(word: &AtomicU32, value: u32) {
    // SAFETY: the kernel only reads the word.
    let _ = unsafe {
        syscall(libc::SYS_futex, &[address_of(word), libc::FUTEX_WAIT as usize, value as usize])
    };
}
