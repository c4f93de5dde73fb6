//! Host: finds out what the CPU can do.

#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::c_int;
use std::ops::Range;

use sdrad_base::{Error, ErrorKind, os};

const PR_GET_SHADOW_STACK_STATUS: c_int = 74;
/// The two bits of `PR_GET_TAGGED_ADDR_CTRL` that turn the checks of memory tags on.
const CHECKS_TAGS: usize = 0b110;

pub const HOW_TO_GET_KEYS: &str =
    "use `Backend::Process` or `Backend::Auto`, and do without private domains and secrets";

/// Why the CPU has no protection keys.
pub fn why_no_keys() -> Option<&'static str> {
    Some("sdrad uses none on AArch64")
}

pub fn missing_for_gate() -> Option<&'static str> {
    None
}

pub fn pkru_offset() -> u32 {
    0
}

/// A servant clears the same registers on every CPU.
pub fn registers_to_scrub() -> u8 {
    0
}

/// Fails if the process uses a feature of the CPU that domains cannot follow.
pub fn check_process() -> Result<(), Error> {
    // SAFETY: these requests write at most one word, to the address that they are given.
    let ask = |request: c_int, to: usize| unsafe {
        os::syscall(libc::SYS_prctl, &[request as usize, to]).unwrap_or(0)
    };
    let mut shadow_stack: u64 = 0;
    ask(PR_GET_SHADOW_STACK_STATUS, os::address_of_mut(&mut shadow_stack));
    let (what, help) = match ask(libc::PR_GET_TAGGED_ADDR_CTRL, 0) & CHECKS_TAGS {
        0 if shadow_stack == 0 => return Ok(()),
        0 => ("the process runs with a guarded control stack", "set glibc.cpu.aarch64_gcs=0"),
        _ => ("the process checks memory tags", "remove glibc.mem.tagging from GLIBC_TUNABLES"),
    };
    Err(Error::new(ErrorKind::Unsupported, what).help(help))
}

macro_rules! system_register {
    ($name:literal) => {{
        let value: u64;
        // SAFETY: Linux lets programs read it, which changes nothing.
        unsafe { asm!(concat!("mrs {}, ", $name), out(reg) value, options(nostack, nomem)) };
        value
    }};
}

/// The ticks of the system's counter, whose rate differs from machine to machine.
#[inline]
pub fn cycles() -> u64 {
    system_register!("cntvct_el0")
}

/// Polling for this many [`cycles`], or 20 µs, costs about as much as sleeping and being woken.
pub fn cycles_to_poll() -> u32 {
    (system_register!("cntfrq_el0") / 50_000) as u32
}

/// Makes every CPU fetch what was last written to `pages`, which are readable. The instruction cache
/// does not follow stores.
pub fn publish_code(pages: impl FnOnce() -> Vec<Range<usize>>) {
    let caches = system_register!("ctr_el0");
    let (data_line, code_line) = (4 << (caches >> 16 & 0xf), 4 << (caches & 0xf));
    for run in pages() {
        // SAFETY: the instructions change no byte, and need only the right to read.
        unsafe {
            run.clone().step_by(data_line).for_each(|at| asm!("dc cvau, {}", in(reg) at));
            asm!("dsb ish");
            run.step_by(code_line).for_each(|at| asm!("ic ivau, {}", in(reg) at));
            asm!("dsb ish");
        }
    }
}
