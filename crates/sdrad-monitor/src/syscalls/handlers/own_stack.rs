//! Host: tells a domain where its calling thread's stack is.
//!
//! glibc's `pthread_getattr_np`, and some garbage collectors, work that out from `/proc/self/maps`
//! and `RLIMIT_STACK`. But to the kernel the stack is many mappings, of which only the hot ones are
//! writable, and the limit is the host's.

use std::fs;
use std::ops::Range;

use sdrad_base::os::{Errno, Limit};
use sdrad_scan::maps::Mapping;

use crate::instance::Instance;

/// A copy of `/proc/self/maps` in which the stack and its guard are one line each.
pub fn maps(instance: &Instance) -> Result<Vec<u8>, Errno> {
    let (guard, stack) = (instance.arena().stack_guard(), &instance.stack);
    let line = |Range { start, end }: &Range<usize>, rights: &str, name: &str| {
        format!("{start:x}-{end:x} {rights} 00000000 00:00 0 {name}\n").into_bytes()
    };
    let mut own = Some([line(&guard, "---p", ""), line(stack, "rw-p", "[stack]")].concat());
    let mut text = Vec::new();
    for line in fs::read("/proc/self/maps")?.split_inclusive(|&byte| byte == b'\n') {
        let start = Mapping::parse(line).map_or(0, |mapping| mapping.range.start);
        text.extend(own.take_if(|_| start >= guard.start).into_iter().flatten());
        if !(guard.start..stack.end).contains(&start) && !line.ends_with(b"[stack]\n") {
            text.extend(line);
        }
    }
    Ok(text)
}

/// `RLIMIT_STACK`, raised to hold the domain's stack.
pub fn limit(instance: &Instance, hosts: Limit) -> Limit {
    hosts.map(|limit| limit.max(instance.stack.len() as u64))
}
