//! Host: the calls that send data, and those that pass messages.

use std::ffi::c_int;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use libc::{mmsghdr, msghdr};
use sdrad_abi::syscalls::SOCKET_ADDRESS;

use crate::authorise;
use crate::files::Descriptor;
use crate::instance::LastWords;
use crate::syscalls::handlers::{control, directory, service};
use crate::task::{Call, INVALID, Reply, Stop, messages};
use crate::{host_output, log};

const MAX_CONTROL: usize = 64 << 10;
/// The most that the test harness gets of one `write`.
const MAX_PRINT: usize = 1 << 20;

/// Call this before a write to a standard stream. It keeps standard error for
/// `Error::last_words`. During a boot the output is dropped, and this returns its length.
fn to_stream(call: &mut Call<'_>, buffers: &[[usize; 2]]) -> Result<Option<usize>, Stop> {
    if call.int(0) == libc::STDERR_FILENO && (call.booting() || call.instance().discloses()) {
        for &[address, length] in buffers {
            // One byte more than is kept, so that the cut shows.
            let start = length.min(LastWords::START + 1);
            let end = (length - start).min(LastWords::END);
            for (offset, size) in [(0, start), (length - end, end)] {
                let text = call.read_many(address.wrapping_add(offset), size).unwrap_or_default();
                call.instance().process().last_words.push(call.space().caller.call(), &text);
            }
        }
    }
    if call.booting() {
        let total = buffers.iter().fold(0, |sum: usize, [_, length]| sum.saturating_add(*length));
        return Ok(Some(total.min(i32::MAX as usize)));
    }
    if call.int(0) == libc::STDOUT_FILENO && host_output::is_pending() && call.hold(1)?.is_hosts() {
        // A timeout can end this wait, and could not end the writes.
        service::wait_for_room(call, libc::STDOUT_FILENO)?;
        host_output::flush();
    }
    Ok(None)
}

/// Gives a `write` by Rust's `stdout` or `stderr` to the test harness, if that captures the caller's
/// output. As in a direct call, what C writes is left alone. Returns the length that was taken.
fn to_harness(call: &mut Call<'_>) -> Option<usize> {
    let (fd, [_, buffer, length, ..]) = (call.int(0), call.args);
    if call.number() != libc::SYS_write || call.task.is_forked() {
        return None;
    }
    log::print(fd, || {
        let lock = call.instance().process().output_locks[usize::from(fd == libc::STDERR_FILENO)];
        let is_rusts = call.read::<usize>(lock).is_ok_and(|owner| owner != 0);
        (is_rusts && call.hold(fd).is_ok_and(|it| it.is_hosts() && it.number() == fd))
            .then_some(())?;
        let bytes = call.read_many(buffer, length.min(MAX_PRINT)).ok()?;
        // What is no text does not come from `print!`. The limit may have split a character.
        let text = bytes.utf8_chunks().next()?.valid();
        (text.len() == length || text.len() + 4 > MAX_PRINT).then(|| text.to_owned())
    })
}

fn is_stream(call: &Call<'_>) -> bool {
    matches!(call.int(0), libc::STDOUT_FILENO | libc::STDERR_FILENO)
}

fn check_flags(flags: usize) -> Result<(), Stop> {
    if flags as c_int & libc::MSG_ZEROCOPY != 0 { Err(control::zero_copy()) } else { Ok(()) }
}

/// `write`, `pwrite64` and `sendto`.
pub fn send(call: &mut Call<'_>) -> Reply {
    let [_, buffer, length, flags, ..] = call.args;
    if is_stream(call)
        && let Some(length) = to_stream(call, &[[buffer, length]])?.or_else(|| to_harness(call))
    {
        return Ok(length);
    }
    if call.number() == libc::SYS_sendto {
        check_flags(flags)?;
    }
    call.forward()
}

pub fn send_vector(call: &mut Call<'_>) -> Reply {
    if is_stream(call)
        && let buffers = call.buffers(call.args[1], call.args[2], false)?
        && let Some(length) = to_stream(call, &buffers)?
    {
        return Ok(length);
    }
    // An offset of -1 stands for the descriptor's own.
    if call.number() == libc::SYS_pwritev2 && call.args[3] as isize >= 0 {
        call.hold_seekable(call.int(0))?;
    }
    call.forward()
}

fn send_one(call: &mut Call<'_>, address: usize, flags: usize) -> Reply {
    check_flags(flags)?;
    call.hold(call.int(0))?;
    let header: msghdr = call.read(address)?;
    if header.msg_controllen > MAX_CONTROL {
        return Err(Stop::Errno(libc::ENOBUFS));
    }
    let mut control = call.read_many(header.msg_control.addr(), header.msg_controllen)?;
    messages::renumber(&mut control, |fd| {
        // A descriptor of the host's would come back as the domain's own.
        let descriptor = call.hold_own(fd)?;
        if descriptor.description.signals.is_some() {
            // Its receiver could make the monitor's end block.
            return Err(INVALID);
        }
        descriptor.description.passed.store(true, SeqCst);
        Ok(descriptor.number())
    })?;
    let endpoint = match call.is_restricted {
        true => {
            let (name, length) = (header.msg_name.addr(), header.msg_namelen as c_int);
            authorise::message(call, name, length, &messages::items(&control)?)?
        }
        false => None,
    };
    let mut anchored = None;
    if endpoint.is_none()
        && !header.msg_name.is_null()
        && call.instance().has_own_state.load(Relaxed)
    {
        let length = SOCKET_ADDRESS.min(header.msg_namelen as usize);
        anchored =
            directory::anchor_address(call, &call.read_many(header.msg_name.addr(), length)?)?;
    }
    let name = endpoint.as_ref().map(|it| &*it.bytes).or(anchored.as_deref());
    call.send_message(header, name, &mut control, flags)
}

fn receive_one(call: &mut Call<'_>, address: usize, flags: usize) -> Reply {
    let mut header: msghdr = call.read(address)?;
    let control_at = header.msg_control.addr();
    let mut control =
        vec![0; if control_at == 0 { 0 } else { header.msg_controllen.min(MAX_CONTROL) }];
    call.target(address, size_of::<msghdr>())?;
    call.target(control_at, control.len())?;
    let (length, received) = call.receive_message(&mut header, &mut control, flags)?;
    // All are adopted first, since each must be closed with care if one cannot be added.
    let received: Vec<_> = received.into_iter().map(|fd| Descriptor::adopt(fd, true)).collect();
    let (mut received, closes_on_exec) =
        (received.into_iter(), flags as c_int & libc::MSG_CMSG_CLOEXEC != 0);
    messages::renumber(&mut control, |_| {
        Ok(call.add(received.next().ok_or(INVALID)?, closes_on_exec)? as c_int)
    })?;
    call.write_many(control_at, &control)?;
    call.write(address + offset_of!(msghdr, msg_namelen), header.msg_namelen)?;
    call.write(address + offset_of!(msghdr, msg_controllen), header.msg_controllen)?;
    call.write(
        address + offset_of!(msghdr, msg_flags),
        header.msg_flags & !libc::MSG_CMSG_CLOEXEC,
    )?;
    Ok(length)
}

pub fn send_message(call: &mut Call<'_>) -> Reply {
    send_one(call, call.args[1], call.args[2])
}

pub fn receive_message(call: &mut Call<'_>) -> Reply {
    receive_one(call, call.args[1], call.args[2])
}

/// `sendmmsg` and `recvmmsg`, one message at a time.
pub fn several_messages(call: &mut Call<'_>) -> Reply {
    let [_, first, count, flags, timeout, _] = call.args;
    let timeout = super::timers::read_time(call, timeout)?;
    let count = (count as u32).min(libc::UIO_MAXIOV as u32) as usize;
    call.pass_all(count, |call, index, start| {
        let address = first.wrapping_add(index * size_of::<mmsghdr>());
        call.target(address, size_of::<mmsghdr>())?;
        let length = if call.number() == libc::SYS_sendmmsg {
            send_one(call, address, flags)
        } else {
            let has_enough = index > 0 && flags as c_int & libc::MSG_WAITFORONE != 0;
            let patience = if has_enough { libc::MSG_DONTWAIT } else { 0 };
            receive_one(call, address, flags & !(libc::MSG_WAITFORONE as usize) | patience as usize)
        }?;
        call.write(address + offset_of!(mmsghdr, msg_len), length as u32)?;
        // The kernel too looks at the time only after a message.
        Ok(timeout.is_none_or(|timeout| start.elapsed() < timeout))
    })
}
