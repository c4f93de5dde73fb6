//! Host or parent domain: the options that a domain with no protection cannot honour.

use sdrad_abi::in_domain;
use sdrad_abi::mode::HostAccess;
use sdrad_base::{Error, ErrorKind};
use sdrad_policy::{Limits, Options, Stdio};

use crate::domain::{Builder, PoolOptions};

pub fn cannot(action: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("a domain with no protection cannot {action}"))
        .help("ask for that only with another back end; `sdrad::CAN_ISOLATE` says if there is one")
}

/// Fails unless a domain from `builder` may run its calls directly.
pub fn check(builder: &Builder) -> Result<(), Error> {
    if !builder.is_unprotected() {
        return Err(Error::no_back_end("run a domain"));
    }
    // With no `..`, a new option must be considered here.
    let Options {
        mode,
        stack_size,
        limits: Limits { memory, timeout, cpu_time, threads, descriptors },
        policy,
        rewind_limit: _,
        rewind_depth: _,
        forwards_logs,
        streams,
        key_group: _,
    } = &builder.options;
    let PoolOptions { resets_on_return, reset_after, shares_key, .. } = builder.pool;
    let wishes = [
        (in_domain(), "be the child of another"),
        (policy.is_some(), "enforce a policy"),
        (mode.hardened, "be hardened"),
        (mode.private, "be private"),
        (mode.host_access != HostAccess::ReadOnly, "honour `host_access`"),
        (*stack_size != Options::DEFAULT.stack_size, "honour `stack_size`"),
        (memory.is_some(), "honour `memory_limit`"),
        (timeout.is_some(), "honour `timeout`"),
        (cpu_time.is_some(), "honour `cpu_limit`"),
        (threads.is_some(), "honour `thread_limit`"),
        (descriptors.is_some(), "honour `descriptor_limit`"),
        (*forwards_logs == Some(false), "hold back its logs"),
        (*streams != [Stdio::Inherit; 2], "capture or discard its output"),
        (resets_on_return, "honour `reset_on_return`"),
        (reset_after.is_some(), "honour `reset_after`"),
        (shares_key, "honour `share_key`"),
    ];
    wishes.into_iter().find(|(is_made, _)| *is_made).map_or(Ok(()), |(_, it)| Err(cannot(it)))
}
