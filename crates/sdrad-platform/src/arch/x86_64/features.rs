//! Host: finds out what the CPU can do.

#![allow(unsafe_code)]

use std::arch::x86_64::{__cpuid, __cpuid_count, _rdtsc};
use std::ops::Range;

use sdrad_base::{Error, ErrorKind, os};

const HWCAP2_FSGSBASE: usize = 1 << 1;

const ARCH_SHSTK_STATUS: usize = 0x5005;

pub const HOW_TO_GET_KEYS: &str = "use a CPU that lists `ospke` in /proc/cpuinfo (Intel Skylake-SP, \
    Tiger Lake, AMD Zen 3 or later), and in a virtual machine pass the `pku` feature through";

pub fn has_fsgsbase() -> bool {
    os::auxiliary(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0
}

/// Why the CPU has no protection keys (MPK), or `None` if it has them.
pub fn why_no_keys() -> Option<&'static str> {
    let has_ospke = __cpuid(0).eax >= 7 && __cpuid_count(7, 0).ecx & (1 << 4) != 0;
    (!has_ospke).then_some("the CPU does not report OSPKE")
}

/// The instructions that the gate needs and the kernel has not enabled, if any.
pub fn missing_for_gate() -> Option<&'static str> {
    (!has_fsgsbase()).then_some("the FSGSBASE instructions")
}

/// Fails if the process uses a feature of the CPU that domains cannot follow.
pub fn check_process() -> Result<(), Error> {
    let mut features: u64 = 0;
    // SAFETY: the kernel writes one word, to `features`.
    let _ = unsafe {
        os::syscall(libc::SYS_arch_prctl, &[ARCH_SHSTK_STATUS, os::address_of_mut(&mut features)])
    };
    if features == 0 {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Unsupported, "the process runs with a shadow stack")
        .help("remove SHSTK from GLIBC_TUNABLES"))
}

/// Polling for this many [`cycles`] costs about as much as sleeping and being woken.
pub fn cycles_to_poll() -> u32 {
    50_000
}

/// Makes the CPU fetch what was last written to readable pages, as it does by itself.
pub fn publish_code(_pages: impl FnOnce() -> Vec<Range<usize>>) {}

#[inline]
pub fn cycles() -> u64 {
    // SAFETY: every x86-64 CPU has the counter.
    unsafe { _rdtsc() }
}

/// The size of an XSAVE area that holds every enabled component.
pub fn xsave_size() -> usize {
    // CPUID traps in a virtual machine.
    static SIZE: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
    let has_xsave = || __cpuid(1).ecx & (1 << 27) != 0;
    *SIZE.get_or_init(|| if has_xsave() { __cpuid_count(0xd, 0).ebx as usize } else { 512 + 64 })
}

/// Where an XSAVE area holds PKRU.
pub fn pkru_offset() -> u32 {
    __cpuid_count(0xd, 9).ebx
}

/// The components that XSAVE manages for programs here.
fn enabled_components() -> u64 {
    // SAFETY: only a CPU with XSAVE enabled has a larger area, and then it has XGETBV.
    if xsave_size() > 512 + 64 { unsafe { std::arch::x86_64::_xgetbv(0) } } else { 3 }
}

/// The bits of `Context::scrub` that name this CPU's registers.
pub fn registers_to_scrub() -> u8 {
    let has = |component: u32| -> u8 { (enabled_components() >> component & 1) as u8 };
    use sdrad_sys::layout::{SCRUB_AMX, SCRUB_AVX, SCRUB_AVX512};
    (has(2) * SCRUB_AVX) | (has(7) * SCRUB_AVX512) | (has(18) * SCRUB_AMX)
}

/// Whether there are registers beyond x87, SSE, AVX, MPX, AVX-512, PKRU and AMX.
pub fn has_unknown_registers() -> bool {
    enabled_components() & !0x6_02ff != 0
}
