//! Host: a domain's own resource limits. None reaches the kernel, so the monitor enforces them.

#![allow(non_upper_case_globals)]

use std::sync::atomic::Ordering::Relaxed;

use sdrad_abi::arch::numbers::*;
use sdrad_base::os::{self, Limit, Resource};

use super::own_stack;
use crate::instance::MAX_QUEUED;
use crate::signals::Info;
use crate::task::{Call, INVALID, Reply, Stop, denied};
use crate::vm::{Backing, Region};

/// Only the kernel could enforce these, so a domain cannot have less of them than the host.
const KERNELS: [u32; 6] =
    [RLIMIT_CPU, RLIMIT_RTTIME, RLIMIT_NPROC, RLIMIT_MEMLOCK, RLIMIT_NICE, RLIMIT_RTPRIO];

/// What the domain has until it sets its own.
fn initial(call: &Call<'_>, resource: u32, hosts: Limit) -> Limit {
    match resource {
        // At the boot glibc takes it as the size for the stacks of new threads.
        RLIMIT_STACK if !call.booting() => own_stack::limit(call.instance(), hosts),
        RLIMIT_SIGPENDING => hosts.map(|limit| limit.min(MAX_QUEUED as u64)),
        _ => hosts,
    }
}

pub fn get(call: &Call<'_>, resource: u32) -> Result<Limit, Stop> {
    let own = call.task.resources().settings.limits.get(&resource).copied();
    Ok(own.unwrap_or(initial(call, resource, os::limits(resource)?)))
}

/// `getrlimit`, `setrlimit` and `prlimit64`.
pub fn swap(call: &mut Call<'_>) -> Reply {
    let [a, b, c, d, ..] = call.args;
    let (pid, resource, new, old) = match call.number() {
        SYS_getrlimit => (0, a as u32, 0, b),
        SYS_setrlimit => (0, a as u32, b, 0),
        _ => (a as pid_t, b as u32, c, d),
    };
    if pid != 0 && call.instance().threads.find(pid).is_none() {
        let help = "a domain can change only its own";
        return if new == 0 { call.forward() } else { Err(denied("set another's limits", help)) };
    }
    let (new, hosts) = (call.read_optional::<Limit>(new)?, os::limits(resource)?);
    let present = get(call, resource)?;
    if let Some(new @ [soft, hard]) = new.filter(|new| *new != present) {
        if soft > hard {
            return Err(INVALID);
        }
        // A program that the domain starts gets its limits from the kernel.
        let is_unenforced =
            KERNELS.contains(&resource) && soft < hosts[0] && !call.task.is_forked();
        if hard > present[1] || is_unenforced {
            return Err(Stop::Errno(EPERM));
        }
        call.task.resources().settings.limits.insert(resource, new);
        call.instance().note_own_state();
        call.instance().watches_writes.fetch_or(resource == RLIMIT_FSIZE, Relaxed);
    }
    call.write_optional(old, present).map(|()| 0)
}

/// Fails or shortens a call that would pass a limit which the domain has set.
pub fn enforce(call: &mut Call<'_>) -> Result<(), Stop> {
    let resources = call.task.resources();
    let [file_size, addresses, data] =
        [Resource::RLIMIT_FSIZE, Resource::RLIMIT_AS, Resource::RLIMIT_DATA]
            .map(|resource| resources.settings.own_limit(resource).map(|it| it as usize));
    drop(resources);
    file_size.map_or(Ok(()), |limit| limit_file(call, limit))?;
    if addresses.is_none() && data.is_none() {
        return Ok(());
    }
    let (instance, sizes) = (call.instance(), call.instance().mappings().sizes());
    let used = [sizes.mapped, sizes.data.saturating_sub(instance.stack.len())];
    let passes = |((used, growth), limit): ((usize, usize), Option<usize>)| {
        growth != 0 && limit.is_some_and(|limit| used.saturating_add(growth) > limit)
    };
    if !used.into_iter().zip(growth(call)).zip([addresses, data]).any(passes) {
        return Ok(());
    }
    // `brk` reports failure by returning the old break, as it does for a null one.
    call.args[0] = 0;
    if call.number() == SYS_brk { Ok(()) } else { Err(Stop::Errno(ENOMEM)) }
}

/// What the call would add to the domain's addresses, and to its data.
fn growth(call: &Call<'_>) -> [usize; 2] {
    let ([address, length, new_length, ..], mappings) = (call.args, call.instance().mappings());
    let (range, writes) = (os::span(address, os::page_up(length)), call.int(2) & PROT_WRITE != 0);
    let size = |counts: fn(&Region) -> bool| -> usize {
        mappings.regions(&range).iter().filter(|it| counts(&it.1)).map(|it| it.0.len()).sum()
    };
    match call.number() {
        _ if range.is_empty() && call.number() != SYS_brk => [0; 2],
        SYS_mmap => {
            let whole = os::page_up(length);
            let data = if writes && call.int(3) & MAP_SHARED == 0 { whole } else { 0 };
            match call.int(3) & MAP_FIXED {
                0 => [whole, data],
                _ => [whole - size(|_| true), data.saturating_sub(size(Region::is_data))],
            }
        }
        SYS_mprotect if writes => {
            [0, size(|it| !it.is_writable() && it.backing != Backing::Shared)]
        }
        SYS_mremap => {
            let more = os::page_up(new_length).saturating_sub(range.len());
            [more, if size(Region::is_data) == 0 { 0 } else { more }]
        }
        SYS_brk => [address.saturating_sub(mappings.heap().end); 2],
        _ => [0; 2],
    }
}

fn limit_file(call: &mut Call<'_>, limit: usize) -> Result<(), Stop> {
    let [a, b, c, d, ..] = call.args;
    // The descriptor, the offset if the call has one, and the argument that holds the length.
    let (fd, offset, length) = match call.number() {
        SYS_truncate => return check_end(call, b, limit),
        SYS_ftruncate => {
            let size = os::status(call.hold(call.int(0))?.number())?.st_size as usize;
            return check_end(call, b, limit.max(size));
        }
        SYS_fallocate if b == 0 => return check_end(call, c.saturating_add(d), limit),
        SYS_write | SYS_writev => (a, None, 2),
        SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 => (a, Some(d).filter(|it| *it as isize >= 0), 2),
        SYS_sendfile => (a, None, 3),
        SYS_splice | SYS_copy_file_range => (c, call.read_optional(d)?, 4),
        _ => return Ok(()),
    };
    let Some(file) = call.hold(fd as c_int).ok().map(|it| it.number()) else { return Ok(()) };
    let status = os::status(file)?;
    if !os::is_regular(&status) || call.args[length] == 0 {
        return Ok(());
    }
    let start = match offset {
        _ if os::flags(file)? & O_APPEND != 0 => status.st_size as usize,
        Some(offset) => offset,
        None => os::offset(file)? as usize,
    };
    check_end(call, start.saturating_add(1), limit)?;
    // The kernel refuses such an offset.
    if start >= limit {
        return Ok(());
    }
    if matches!(call.number(), SYS_writev | SYS_pwritev | SYS_pwritev2) {
        let mut room = limit - start;
        let buffers = call.buffers(b, c, false)?;
        let fits = |it: &&[usize; 2]| room.checked_sub(it[1]).map(|left| room = left).is_some();
        let whole = buffers.iter().take_while(fits).count();
        match buffers.get(whole) {
            // A short write: the buffers that fit, or else a part of the first.
            Some(&[buffer, _]) if room == limit - start => {
                let number = if offset.is_some() { SYS_pwrite64 } else { SYS_write };
                call.rewrite(number, &[fd, buffer, room, offset.unwrap_or(0)]);
            }
            _ => call.args[length] = whole,
        }
    } else {
        call.args[length] = call.args[length].min(limit - start);
    }
    Ok(())
}

fn check_end(call: &Call<'_>, end: usize, limit: usize) -> Result<(), Stop> {
    if end <= limit || (end as isize) < 0 {
        return Ok(());
    }
    call.task.raise(Info::from_process(SIGXFSZ, SI_USER));
    Err(Stop::Errno(EFBIG))
}
