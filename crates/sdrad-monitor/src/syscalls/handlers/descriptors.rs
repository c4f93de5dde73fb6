//! Host: the calls that make, copy and close descriptors.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;

use libc::{O_CLOEXEC, SOCK_CLOEXEC};
use nix::fcntl::{FcntlArg, fcntl};
use sdrad_abi::arch::numbers;
use sdrad_base::os;

use super::directory;
use crate::files::{Description, Descriptor, Slot};
use crate::task::{BAD_DESCRIPTOR, Call, INVALID, Reply, Stop};

/// Forwards a call that returns a new descriptor.
pub fn create(call: &mut Call<'_>) -> Reply {
    let fd = call.forward_for_descriptor()?;
    let closes_on_exec = fcntl(&fd, FcntlArg::F_GETFD) != Ok(0);
    call.add(Descriptor::adopt(fd, false), closes_on_exec)
}

pub fn socket(call: &mut Call<'_>) -> Reply {
    // Other families, such as XDP and RDS, pin user pages and write them later.
    if !matches!(call.int(0), libc::AF_UNIX | libc::AF_INET | libc::AF_INET6 | libc::AF_NETLINK) {
        return Err(Stop::Errno(libc::EAFNOSUPPORT));
    }
    let closes_on_exec = call.int(1) & SOCK_CLOEXEC != 0;
    call.args[1] |= SOCK_CLOEXEC as usize;
    let descriptor = Descriptor::new(call.forward_for_descriptor()?, Description::default());
    call.add(descriptor, closes_on_exec)
}

/// `bind`, which may make a file. A socket keeps the path that it was bound with as its name, so
/// the kernel gets the path as it is.
pub fn bind(call: &mut Call<'_>) -> Reply {
    let (socket, address) = (call.hold_own(call.int(0))?, call.address(1)?);
    let directory = Some(call.hold_directory(libc::AT_FDCWD)?).filter(|it| *it != libc::AT_FDCWD);
    let umask = call.task.resources().settings.umask;
    match directory::socket_path(&address).filter(|_| directory.is_some() || umask.is_some()) {
        Some(_) => call.bind_apart(os::Apart { directory, umask }, &socket, &address),
        None => call.forward(),
    }
    .inspect(|_| socket.description.bound.store(true, SeqCst))
}

/// `mq_open`.
pub fn open_queue(call: &mut Call<'_>) -> Reply {
    let umask = call.task.resources().settings.umask;
    match umask {
        Some(umask) => call.add(Descriptor::adopt(call.open_queue(umask)?, false), true),
        None => create(call),
    }
}

pub fn accept(call: &mut Call<'_>) -> Reply {
    let [fd, address, length, flags, ..] = call.args;
    call.rewrite(libc::SYS_accept4, &[fd, address, length, flags | SOCK_CLOEXEC as usize]);
    let descriptor = Descriptor::new(call.forward_for_descriptor()?, Description::default());
    call.add(descriptor, flags as c_int & SOCK_CLOEXEC != 0)
}

/// `pipe`, `pipe2` and `socketpair`. The numbers go to the monitor first, where no other thread can
/// change them.
pub fn pair(call: &mut Call<'_>) -> Reply {
    let (ends, target) = match call.number() {
        numbers::SYS_pipe | libc::SYS_pipe2 => (os::pipe(call.int(1))?, call.args[0]),
        _ if call.int(0) == libc::AF_UNIX => {
            (os::unix_socket_pair(call.int(1), call.int(2))?, call.args[3])
        }
        _ => return Err(Stop::Errno(libc::EAFNOSUPPORT)),
    };
    let mut numbers = Vec::new();
    let added = [ends.0, ends.1].into_iter().try_for_each(|end| {
        let end = Descriptor::new(end, Description::default());
        call.add(end, call.int(1) & O_CLOEXEC != 0).map(|number| numbers.push(number as c_int))
    });
    let reply = added.and_then(|()| call.write_many(target, &numbers));
    reply.map(|()| 0).inspect_err(|_| numbers.iter().for_each(|number| _ = remove(call, *number)))
}

fn remove(call: &Call<'_>, number: c_int) -> Option<()> {
    let slot = call.task.resources().descriptors.remove(number)?;
    release(call, slot);
    Some(())
}

/// As for a process, closing any descriptor of a file drops the record locks on that file.
fn release(call: &Call<'_>, slot: Slot) {
    call.task.withdraw_from_cache(&slot.descriptor);
    if let Some(file) = slot.descriptor.description.file.filter(|_| !call.task.is_forked()) {
        let carrier = call.instance().process().carriers.remove(&file);
        drop(carrier);
    }
}

pub fn close(call: &mut Call<'_>) -> Reply {
    remove(call, call.int(0)).map(|()| 0).ok_or(BAD_DESCRIPTOR)
}

pub fn close_range(call: &mut Call<'_>) -> Reply {
    let (range, flags) = (call.args[0] as u32..=call.args[1] as u32, call.args[2] as u32);
    if range.is_empty() || flags & !(libc::CLOSE_RANGE_CLOEXEC | libc::CLOSE_RANGE_UNSHARE) != 0 {
        return Err(INVALID);
    }
    let numbers = call.task.resources().descriptors.numbers();
    for number in numbers.into_iter().filter(|number| range.contains(&(*number as u32))) {
        match flags & libc::CLOSE_RANGE_CLOEXEC {
            0 => drop(remove(call, number)),
            _ => drop(set_close_on_exec(call, number, true)),
        }
    }
    Ok(0)
}

pub fn set_close_on_exec(call: &Call<'_>, number: c_int, closes_on_exec: bool) -> Reply {
    let is_open = call.task.resources().descriptors.set_close_on_exec(number, closes_on_exec);
    is_open.then_some(0).ok_or(BAD_DESCRIPTOR)
}

/// `F_GETFD`.
pub fn flags(call: &Call<'_>, number: c_int) -> Reply {
    let slot = call.task.resources().descriptors.get(number).ok_or(BAD_DESCRIPTOR)?;
    Ok(if slot.closes_on_exec { libc::FD_CLOEXEC as usize } else { 0 })
}

pub fn duplicate(call: &mut Call<'_>, lowest: c_int, closes_on_exec: bool) -> Reply {
    let original = call.hold(call.int(0))?;
    if lowest != 0 && !(0..call.task.resources().settings.number_bound()).contains(&lowest) {
        return Err(INVALID);
    }
    call.add_from(lowest, original.duplicate()?, closes_on_exec)
}

/// `dup2` and `dup3`.
pub fn duplicate_to(call: &mut Call<'_>) -> Reply {
    let (target, flags) = (call.int(1), call.int(2));
    if call.number() == libc::SYS_dup3 && (flags & !O_CLOEXEC != 0 || call.int(0) == target) {
        return Err(INVALID);
    }
    let original = call.hold(call.int(0))?;
    if call.int(0) == target {
        return Ok(target as usize);
    }
    if !(0..call.task.resources().settings.number_bound()).contains(&target) {
        return Err(BAD_DESCRIPTOR);
    }
    let copy = original.duplicate()?;
    let old = call.put(call.task.resources(), target, copy, flags != 0)?;
    old.into_iter().for_each(|old| release(call, old));
    Ok(target as usize)
}
