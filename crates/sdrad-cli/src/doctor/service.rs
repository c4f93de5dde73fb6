//! Host: the limits that a service manager or a container has put on this process.

use sdrad_base::os::filter::{self, Call, Refusal};

use super::Outcome;

/// Must run after the survey of the filter.
pub fn checks() -> Vec<(&'static str, Outcome)> {
    let installed = if filter::is_installed() { "installed" } else { "none" };
    let keys = "so domains run in processes, and there are no secrets\n\
                help: allow pkey_alloc, pkey_free and pkey_mprotect in any seccomp filter; \
                under systemd, add `SystemCallFilter=@pkey`";
    let mincore = "so all of a domain's writable memory counts as in use\n\
                   help: allow it in any seccomp filter; under systemd, add \
                   `SystemCallFilter=mincore`";
    let openat2 = "as under systemd's `DynamicUser=yes` or `RestrictSUIDSGID=yes`\n\
                   domains resolve paths name by name, which is as safe, and slower";
    let mut checks = vec![
        ("seccomp filter", Outcome::Good(installed.into())),
        ("pkey system calls", offered(Call::Keys, Outcome::Weak, keys)),
        ("mincore", offered(Call::Mincore, Outcome::Weak, mincore)),
        ("openat2", offered(Call::Openat2, Outcome::Good, openat2)),
        ("executable memory", executable_memory()),
    ];
    checks.retain(|(name, _)| sdrad_scan::HAS_SITES || !name.starts_with("pkey"));
    checks
}

fn offered(call: Call, without: fn(String) -> Outcome, effect: &str) -> Outcome {
    match call.refusal() {
        None => Outcome::Good("available".into()),
        Some(Refusal::Kills) => without(format!("forbidden by the filter, {effect}")),
        Some(Refusal::Fails(errno)) => without(format!("{errno}, {effect}")),
    }
}

fn executable_memory() -> Outcome {
    match filter::denies_new_code() {
        false => Outcome::Good("allowed".into()),
        true => Outcome::Failed(
            "this process may not make memory executable\n\
             help: under systemd, set `MemoryDenyWriteExecute=no`"
                .into(),
        ),
    }
}
