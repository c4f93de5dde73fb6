//! Host or domain: the instructions and the registers of AArch64.

#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::c_long;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub const LARGEST_PAGE: usize = 64 << 10;
/// The bytes below the stack pointer that a function may use.
pub const RED_ZONE: usize = sdrad_sys::layout::RED_ZONE;

/// x0 to x30, sp and pc.
pub type DwarfRegisters = [usize; 33];
pub const DWARF_FP: usize = 29;
pub const DWARF_SP: usize = 31;
pub const DWARF_IP: usize = 32;
/// The dialect of the unwind tables.
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
/// Where a function that has just been called finds its return address.
pub const DWARF_LINK: Option<usize> = Some(30);
/// Set in an address, it makes that one of the kernel's. The bits above it are a tag.
pub const KERNEL_BIT: usize = 1 << 55;

/// The kernel's choice of 4, 16 or 64 KiB.
#[inline]
pub fn page_size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    if SIZE.load(Relaxed) == 0 {
        // SAFETY: it only reads the auxiliary vector.
        SIZE.store(unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize, Relaxed);
    }
    SIZE.load(Relaxed)
}

/// In the host, the end of the addresses that a program gets unless it asks for higher ones. A kernel
/// has from 36 to 48 bits of them, and starts the program's stack just below the end.
pub fn address_end() -> usize {
    // SAFETY: it only reads the auxiliary vector.
    (unsafe { libc::getauxval(libc::AT_RANDOM) } as usize).next_power_of_two()
}

/// Where a pointer leads. The CPU ignores its top byte.
#[inline(always)]
pub const fn untagged(pointer: usize) -> usize {
    if pointer & KERNEL_BIT == 0 { pointer & (KERNEL_BIT - 1) } else { pointer }
}

/// Where a return address on the stack leads. Pointer authentication signs it in the spare bits.
pub fn unsigned(return_address: u64) -> u64 {
    return_address & (address_end() as u64 - 1)
}

pub fn dwarf_registers(saved: &[usize; sdrad_sys::REGISTERS]) -> DwarfRegisters {
    std::array::from_fn(|index| saved[index])
}

/// Makes a system call without libc, so `errno` stays as it is and no interposer sees the call.
///
/// # Safety
/// The caller upholds whatever the call needs of its pointers and descriptors.
pub unsafe fn syscall(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: passed on to the caller. The kernel changes only x0, and what SVE adds to the registers.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number, inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            options(nostack),
        );
    }
    result
}

/// Inside a domain, makes a hypercall. A seccomp filter of the host's might kill for a system call
/// with such a number, so an undefined instruction stands in for one.
///
/// # Safety
/// As for [`syscall`].
pub unsafe fn hypercall(number: c_long, [a, b, c]: [usize; 3]) -> isize {
    if sdrad_sys::instance_bounds().is_empty() {
        return -libc::ENOSYS as isize;
    }
    let result;
    // SAFETY: passed on to the caller. The monitor changes only x0.
    unsafe {
        asm!(
            "udf {}", const sdrad_sys::layout::HYPERCALL,
            in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
            options(nostack),
        );
    }
    result
}

/// Tells this thread from the others that are alive. Unlike a thread-local, it needs no call in a shared library.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let value;
    // SAFETY: the instruction changes nothing.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) value, options(nostack, readonly, pure, preserves_flags))
    };
    value
}

/// Whether this thread can read a secret or a private domain. Both need protection keys.
#[inline]
pub fn is_sealed_key_open() -> bool {
    false
}

/// Whether a page holds only zeros.
///
/// # Safety
/// This thread can read the page at `start`.
pub unsafe fn is_blank(start: usize) -> bool {
    // SAFETY: passed on to the caller.
    let read = |at: usize| unsafe { std::ptr::with_exposed_provenance::<u64>(at).read_volatile() };
    (start..start + page_size()).step_by(size_of::<u64>()).all(|at| read(at) == 0)
}
