//! Host: the calls that wait for descriptors, futexes and signals.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::signals;
use crate::task::{Call, INVALID, Phase, Reply, Stop, denied};

const MAX_DESCRIPTORS: usize = 1 << 20;
/// Never open, so the kernel reports it as `POLLNVAL`.
const CLOSED: c_int = c_int::MAX;

/// How long constructors may wait for their threads in all, and how often they look.
const BOOT_WAIT: Duration = Duration::from_secs(10);
const BOOT_POLL: Duration = Duration::from_micros(200);

pub fn waits_for_futex(call: &Call<'_>) -> bool {
    let operation = call.int(1) & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
    matches!(operation, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET)
}

pub fn futex(call: &mut Call<'_>) -> Reply {
    let waits_for_good = waits_for_futex(call) && call.args[3] == 0;
    if waits_for_good && call.task.phase != Phase::Normal && call.task.is_caller() {
        return wait_outside_call(call);
    }
    let reply = call.futex();
    let is_cut_short = matches!(reply, Err(Stop::Restart | Stop::Interrupted));
    let sleeps = waits_for_good && is_cut_short && call.int(1) & libc::FUTEX_PRIVATE_FLAG != 0;
    call.task.state.sleeps_at = sleeps.then(|| call.task.cpu.registers.call_point());
    reply
}

/// No timeout covers a boot, so this waits in steps. A futex may always wake for no reason.
fn wait_outside_call(call: &mut Call<'_>) -> Reply {
    let is_alone = !call.booting() || call.instance().threads.others().started.is_empty();
    if call.read::<c_int>(call.args[0])? != call.int(2) {
        return Err(Stop::Errno(libc::EAGAIN));
    }
    if is_alone || call.task.state.waited > BOOT_WAIT {
        let help = "a constructor and its threads cannot write files or use sockets, so one may have failed";
        return Err(denied("wait for a thread that does not answer", help));
    }
    call.task.state.waited += BOOT_POLL;
    call.sleep(Some(BOOT_POLL)).map(|_| 0)
}

pub fn poll(call: &mut Call<'_>) -> Reply {
    let [address, count, timeout, mask, ..] = call.args;
    if count > MAX_DESCRIPTORS {
        return Err(INVALID);
    }
    let mut entries: Vec<libc::pollfd> = call.read_many(address, count)?;
    let mut checked = entries.clone();
    for entry in checked.iter_mut().filter(|entry| entry.fd >= 0) {
        entry.fd = call.hold_anew(entry.fd).map_or(CLOSED, |it| it.number());
    }
    call.target(address, size_of_val(&*entries))?;
    let ready = if call.number() == libc::SYS_ppoll {
        signals::wait_with_mask(call, mask)?;
        call.ppoll(&mut checked, timeout)?
    } else {
        call.poll(&mut checked, timeout as c_int)?
    };
    entries.iter_mut().zip(checked).for_each(|(entry, checked)| entry.revents = checked.revents);
    call.write_many(address, &entries).map(|()| ready)
}

pub fn select(call: &mut Call<'_>) -> Reply {
    let count = usize::try_from(call.int(0)).map_err(|_| INVALID)?;
    // The kernel too looks no further than its table goes, and programs rely on that.
    let count =
        count.min(call.task.resources().descriptors.end().next_multiple_of(libc::FD_SETSIZE));
    let addresses = [call.args[1], call.args[2], call.args[3]];
    // For each set, the domain's numbers and the real ones.
    let mut members: [Vec<(usize, usize)>; 3] = Default::default();
    for (members, address) in members.iter_mut().zip(addresses).filter(|it| it.1 != 0) {
        let set: Vec<u64> = call.read_many(address, count.div_ceil(64))?;
        for fd in (0..count).filter(|fd| has(&set, *fd)) {
            members.push((fd, call.hold_anew(fd as c_int)?.number() as usize));
        }
        call.target(address, size_of_val(&*set))?;
    }
    if call.number() == libc::SYS_pselect6 {
        let [mask, _size]: [usize; 2] = call.read_optional(call.args[5])?.unwrap_or_default();
        signals::wait_with_mask(call, mask)?;
    }
    let end = members.iter().flatten().map(|it| it.1 + 1).max().unwrap_or(0);
    let mut sets = members.each_ref().map(|members| set_of(end, members.iter().map(|it| it.1)));
    let ready = call.select(end, &mut sets)?;
    for index in (0..3).filter(|index| addresses[*index] != 0) {
        let found = members[index].iter().filter(|it| has(&sets[index], it.1));
        call.write_many(addresses[index], &set_of(count, found.map(|it| it.0)))?;
    }
    Ok(ready)
}

fn has(set: &[u64], fd: usize) -> bool {
    set[fd / 64] >> (fd % 64) & 1 != 0
}

/// An `fd_set` with room for the numbers below `end`.
fn set_of(end: usize, members: impl Iterator<Item = usize>) -> Vec<u64> {
    let mut set = vec![0; end.div_ceil(64)];
    members.for_each(|fd| set[fd / 64] |= 1 << (fd % 64));
    set
}

/// `epoll_pwait` and `epoll_pwait2`. The monitor applies the mask, and the kernel gets none.
pub fn epoll(call: &mut Call<'_>) -> Reply {
    let mask = std::mem::take(&mut call.args[4]);
    signals::wait_with_mask(call, mask)?;
    call.forward()
}

/// `epoll_ctl`.
#[inline]
pub fn watch(call: &mut Call<'_>) -> Reply {
    let result = call.forward()?;
    call.hold(call.int(0))?.description.is_epoll.store(true, Relaxed);
    Ok(result)
}

/// `pause` and `sigsuspend`, which only the domain's own signals end.
pub fn suspend(call: &mut Call<'_>) -> Reply {
    if call.number() == libc::SYS_rt_sigsuspend {
        signals::wait_with_mask(call, call.args[0])?;
    }
    // Not every CPU has `pause`.
    let _ = call.ppoll(&mut [], 0);
    Err(if call.task.deliverable() != 0 { Stop::Errno(libc::EINTR) } else { Stop::Restart })
}
