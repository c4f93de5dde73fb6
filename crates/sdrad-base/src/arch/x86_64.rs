//! Host or domain: the instructions and the registers of x86-64.

#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::c_long;
use std::sync::atomic::Ordering::Acquire;

use libc::{
    REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RAX, REG_RBP,
    REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP,
};

pub const LARGEST_PAGE: usize = 4096;
/// The bytes below the stack pointer that a function may use.
pub const RED_ZONE: usize = sdrad_sys::layout::RED_ZONE;

/// The general registers in DWARF's order.
pub type DwarfRegisters = [usize; 17];
pub const DWARF_FP: usize = 6;
pub const DWARF_SP: usize = 7;
pub const DWARF_IP: usize = 16;

/// The dialect of the unwind tables.
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;
/// Where a function that has just been called finds its return address. `None` means on the stack.
pub const DWARF_LINK: Option<usize> = None;
/// Set in an address, it makes that one of the kernel's.
pub const KERNEL_BIT: usize = 1 << 63;

#[inline(always)]
pub const fn page_size() -> usize {
    LARGEST_PAGE
}

/// The end of the addresses that a program gets unless it asks for higher ones.
#[inline]
pub const fn address_end() -> usize {
    (1 << 47) - page_size()
}

/// Where a pointer leads.
#[inline(always)]
pub const fn untagged(pointer: usize) -> usize {
    pointer
}

/// Where a return address on the stack leads.
pub const fn unsigned(return_address: u64) -> u64 {
    return_address
}

/// Makes a hypercall through libc, whose `syscall` is patched to reach the gate with no signal.
/// It leaves `errno` as it was.
///
/// # Safety
/// As for [`syscall`].
pub unsafe fn hypercall(number: c_long, [a, b, c]: [usize; 3]) -> isize {
    // SAFETY: passed on to the caller. errno is always mapped.
    unsafe {
        let before = *libc::__errno_location();
        let value = libc::syscall(number, a, b, c);
        let errno = libc::__errno_location().replace(before);
        if value < 0 { -errno as isize } else { value as isize }
    }
}

/// Reorders the kernel's `gregset_t`.
pub fn dwarf_registers(saved: &[usize; sdrad_sys::REGISTERS]) -> DwarfRegisters {
    [
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
    ]
    .map(|index| saved[index as usize])
}

/// Makes a system call without libc, so `errno` stays as it is and no interposer sees the call.
///
/// # Safety
/// The caller upholds whatever the call needs of its pointers and descriptors.
pub unsafe fn syscall(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: passed on to the caller. The kernel changes only rax, rcx and r11.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Tells this thread from the others that are alive. Unlike a thread-local, it needs no call in a shared library.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let value;
    // SAFETY: the ABI keeps the pointer in the first word that it points to.
    unsafe {
        asm!("mov {}, fs:[0]", out(reg) value, options(nostack, readonly, pure, preserves_flags))
    };
    value
}

/// This thread's PKRU.
///
/// # Safety
/// The CPU has protection keys.
#[inline]
pub unsafe fn pkru() -> u32 {
    let value;
    // SAFETY: passed on to the caller. The instruction changes nothing.
    unsafe { asm!("rdpkru", out("eax") value, in("ecx") 0, out("edx") _, options(nostack, nomem)) };
    value
}

/// Whether this thread can read a secret or a private domain.
#[inline]
pub fn is_sealed_key_open() -> bool {
    // The even bits deny all access.
    let denying = sdrad_sys::sdrad_sealed_keys.load(Acquire) & 0x5555_5555;
    // SAFETY: there are sealed keys, so the CPU has keys.
    denying != 0 && !unsafe { pkru() } & denying != 0
}

/// Whether a page holds only zeros. It leaves none of the page's bytes in a register.
///
/// # Safety
/// This thread can read the page at `start`.
pub unsafe fn is_blank(start: usize) -> bool {
    let differs: u8;
    // SAFETY: passed on to the caller.
    unsafe {
        asm!(
            "repe scasq", "setne {}", out(reg_byte) differs, in("rax") 0_usize,
            inout("rdi") start => _, inout("rcx") page_size() / 8 => _, options(nostack, readonly),
        );
    }
    differs == 0
}
