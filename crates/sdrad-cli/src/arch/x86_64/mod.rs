//! Host: what this CPU offers, and what glibc calls it.

mod disassemble;
mod sweep;

use std::arch::is_x86_feature_detected as has;
use std::arch::x86_64::{__cpuid, __cpuid_count};

pub use disassemble::{bytes_at, disassemble};
use sdrad_base::os;
pub use sweep::site_by_sweep;

use super::Feature;

/// What `$LIB` may stand for in a search path.
pub const LIB_FOLDERS: [&str; 2] = ["lib/x86_64-linux-gnu", "lib64"];
/// What `$PLATFORM` stands for.
pub const PLATFORM: &[u8] = b"x86_64";
/// The flags of a glibc library for this CPU in `/etc/ld.so.cache`.
pub const LOADER_CACHE_FLAGS: usize = 0x0303;
/// Whether domains can run behind protection keys on such a CPU.
pub const HAS_GATE: bool = true;

const HWCAP2_FSGSBASE: usize = 1 << 1;

pub fn features() -> Vec<Feature> {
    let bits = if __cpuid(0).eax >= 7 { __cpuid_count(7, 0).ecx } else { 0 };
    let keys = match (bits & 1 << 3 != 0, bits & 1 << 4 != 0) {
        (_, true) => Ok("the CPU has them, and the kernel has turned them on"),
        (true, false) => Err("the CPU has them, but the kernel has not turned them on\n\
             help: boot without `nopku`, a kernel with CONFIG_X86_INTEL_MEMORY_PROTECTION_KEYS"),
        (false, false) => Err("the CPU does not report them\n\
             help: use a CPU with `pku`, and in a virtual machine pass that feature through"),
    };
    let bases = match os::auxiliary(libc::AT_HWCAP2) & HWCAP2_FSGSBASE {
        0 => Err("not turned on\nhelp: use Linux 5.11 or later, and boot it without `nofsgsbase`"),
        _ => Ok("available"),
    };
    let owned = |(subject, found): (_, Result<&str, &str>)| {
        (subject, found.map(String::from).map_err(String::from))
    };
    [("protection keys", keys), ("FSGSBASE", bases)].map(owned).into()
}

pub fn hwcaps_levels() -> Vec<&'static str> {
    let v2 = has!("cmpxchg16b") && has!("popcnt") && has!("ssse3") && has!("sse4.2");
    let v3 = v2
        && (has!("avx2") && has!("bmi1") && has!("bmi2") && has!("f16c"))
        && (has!("fma") && has!("lzcnt") && has!("movbe"));
    let v4 = v3 && has!("avx512bw") && has!("avx512cd") && has!("avx512dq") && has!("avx512vl");
    [(v4, "x86-64-v4"), (v3, "x86-64-v3"), (v2, "x86-64-v2")]
        .into_iter()
        .filter_map(|(supported, level)| supported.then_some(level))
        .collect()
}
