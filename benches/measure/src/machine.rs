//! Host: describes the machine, with nothing that identifies it.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::fs;

unsafe extern "C" {
    safe fn gnu_get_libc_version() -> *const c_char;
}

pub fn describe() -> String {
    let read = |path: &str| fs::read_to_string(path).expect("/proc is mounted");
    // SAFETY: glibc returns a static C string.
    let glibc = unsafe { CStr::from_ptr(gnu_get_libc_version()) };
    sentence(&read("/proc/cpuinfo"), &read("/proc/sys/kernel/osrelease"), &glibc.to_string_lossy())
}

fn sentence(cpuinfo: &str, release: &str, glibc: &str) -> String {
    let values = |name: &'static str| {
        let fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        fields.filter(move |(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    };
    let model = values("model name").next().unwrap_or("unknown CPU");
    let cores = values("processor").count();
    let plural = if cores == 1 { "" } else { "s" };
    let is_virtual = values("flags").flat_map(str::split_whitespace).any(|it| it == "hypervisor");
    let kind = if is_virtual { "virtual" } else { "physical" };
    // What follows the number may name whoever built the kernel.
    let kernel: String = release.chars().take_while(|c| c.is_ascii_digit() || *c == '.').collect();
    format!(
        "Measured on a {kind} machine with {cores} logical core{plural} ({model}),\n\
         Linux {kernel}, glibc {glibc} and Rust {}.\n",
        env!("COMPILER_VERSION")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn description_counts_cores_and_drops_the_kernels_suffix() {
        let core = "processor\t: 0\nmodel name\t: Some CPU\nflags\t\t: fpu hypervisor pku\n\n";
        let text = sentence(&core.repeat(2), "6.12.3-private\n", "2.36");
        let expected = "Measured on a virtual machine with 2 logical cores (Some CPU),\n\
                        Linux 6.12.3, glibc 2.36 and Rust 1.";
        assert!(text.starts_with(expected), "{text}");
        let text = sentence(&core.replace("hypervisor", "sse"), "6.1", "2.36");
        assert!(text.contains("physical machine with 1 logical core ("), "{text}");
    }
}
