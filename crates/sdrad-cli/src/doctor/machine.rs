//! Host: asks the CPU and the kernel for each feature. The library names only one that it lacks.

#![allow(unsafe_code)]

use std::ffi::c_long;
use std::{fs, io};

use sdrad_base::os;
use sdrad_base::os::filter::{Call, Refusal};

use super::Outcome;
use crate::arch::{self, Feature};

const DEFAULT_MAP_COUNT: u64 = 65_530;

/// Must run before the thread's first call of a domain, since it turns dispatch off, and after
/// the survey of the filter.
pub fn checks() -> Vec<(&'static str, Outcome)> {
    let optional =
        |(subject, found): Feature| (subject, found.map_or_else(Outcome::Weak, Outcome::Good));
    let mut checks = vec![("kernel", kernel())];
    checks.extend(arch::features().into_iter().map(optional));
    if arch::HAS_GATE {
        let dispatch = probe(libc::SYS_prctl, os::PR_SET_SYSCALL_USER_DISPATCH.into());
        checks.push(("Syscall User Dispatch", offered(dispatch)));
    }
    checks.extend([("membarrier", offered(barrier())), ("vm.max_map_count", map_count())]);
    checks
}

/// The version decides nothing, because distributions port features back.
fn kernel() -> Outcome {
    match setting("kernel/osrelease") {
        Ok(release) => Outcome::Good(format!("Linux {release}")),
        Err(unknown) => unknown,
    }
}

fn barrier() -> io::Result<()> {
    match Call::Membarrier.refusal() {
        Some(Refusal::Kills) => Err(io::Error::other("a seccomp filter kills for it")),
        _ => probe(libc::SYS_membarrier, libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED.into()),
    }
}

fn probe(call: c_long, first: c_long) -> io::Result<()> {
    let zero: c_long = 0;
    // SAFETY: `checks` passes only calls that touch no memory when the rest is zero.
    let result = unsafe { libc::syscall(call, first, zero, zero, zero, zero) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The process back end does without such a feature.
fn offered(answer: io::Result<()>) -> Outcome {
    match answer {
        Ok(()) => Outcome::Good("available".into()),
        Err(error) => Outcome::Weak(format!(
            "{error}\nhelp: use Linux 5.11 or later, and allow the call in any seccomp filter"
        )),
    }
}

fn map_count() -> Outcome {
    match setting("vm/max_map_count") {
        Ok(limit) if limit.parse().is_ok_and(|limit: u64| limit < DEFAULT_MAP_COUNT) => {
            Outcome::Weak(format!(
                "{limit}, and each domain takes dozens of mappings\n\
                 help: sysctl -w vm.max_map_count={DEFAULT_MAP_COUNT}"
            ))
        }
        Ok(limit) => Outcome::Good(limit),
        Err(unknown) => unknown,
    }
}

fn setting(name: &str) -> Result<String, Outcome> {
    let path = format!("/proc/sys/{name}");
    fs::read_to_string(&path).map(|text| text.trim().to_owned()).map_err(|error| {
        let help = match fs::exists("/proc/self") {
            Ok(false) => "mount /proc",
            _ => "domains do without it; under systemd, `ProcSubset=all` shows it",
        };
        Outcome::Weak(format!("cannot read {path}: {error}\nhelp: {help}"))
    })
}
