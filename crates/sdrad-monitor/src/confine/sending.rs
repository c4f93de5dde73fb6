//! Host: sends a program's messages, whose addresses and control data lie in its memory.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::mem::offset_of;

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, mmsghdr, msghdr};
use sdrad_base::os;

use super::answer::Outcome;
use super::call::{ProgramCall, buffers, words};
use super::{kernel, perform};
use crate::authorise::{self, Asker};
use crate::task::{INVALID, Stop, messages};

const MAX_CONTROL: usize = 64 << 10;
/// A stream gets a longer message in parts. No datagram is that long.
const MAX_PART: usize = 8 << 20;

struct Message {
    /// The address and the length.
    name: [usize; 2],
    buffers: Vec<[usize; 2]>,
    control: Vec<u8>,
}

/// `sendto`, `sendmsg` and `sendmmsg`.
pub fn send(call: &mut ProgramCall<'_, '_>) -> Result<Outcome, Stop> {
    let [_, address, third, fourth, name, length] = call.args;
    let result = match call.number() {
        libc::SYS_sendto => {
            let message = Message {
                name: [name, length],
                buffers: vec![[address, third]],
                control: Vec::new(),
            };
            send_one(call, message, fourth as c_int)
        }
        libc::SYS_sendmsg => read(call, address).and_then(|it| send_one(call, it, third as c_int)),
        _ => send_several(
            call,
            address,
            (third as u32).min(libc::UIO_MAXIOV as u32) as usize,
            fourth as c_int,
        ),
    };
    result.map(Outcome::Value)
}

fn send_several(
    call: &mut ProgramCall<'_, '_>,
    first: usize,
    count: usize,
    flags: c_int,
) -> Result<usize, Stop> {
    for index in 0..count {
        let address = first.wrapping_add(index * size_of::<mmsghdr>());
        match read(call, address).and_then(|it| send_one(call, it, flags)) {
            Ok(length) => call
                .thread
                .write(address + offset_of!(mmsghdr, msg_len), &(length as u32).to_ne_bytes())?,
            Err(Stop::Errno(_) | Stop::Interrupted) if index > 0 => return Ok(index),
            Err(stop) => return Err(stop),
        }
    }
    Ok(count)
}

fn read(call: &ProgramCall<'_, '_>, address: usize) -> Result<Message, Stop> {
    let [name, name_length, list, count, control, control_length, _] =
        words(&call.bytes(address, size_of::<msghdr>())?)[..]
    else {
        return Err(INVALID);
    };
    if control_length > MAX_CONTROL {
        return Err(Stop::Errno(libc::ENOBUFS));
    }
    let (buffers, control) =
        (buffers(call.thread, list, count)?, call.bytes(control, control_length)?);
    Ok(Message { name: [name, name_length], buffers, control })
}

/// Up to [`MAX_PART`] of the bytes that follow the first `done`.
fn part(
    call: &ProgramCall<'_, '_>,
    buffers: &[[usize; 2]],
    mut done: usize,
) -> Result<Vec<u8>, Stop> {
    let mut bytes = Vec::new();
    for &[address, length] in buffers {
        let skipped = done.min(length);
        done -= skipped;
        bytes.extend(call.bytes(
            address.wrapping_add(skipped),
            (length - skipped).min(MAX_PART - bytes.len()),
        )?);
    }
    Ok(bytes)
}

/// The kernel lets a sender claim only its own process id.
fn speak_for(process: libc::pid_t, control: &mut [u8]) -> Result<(), Stop> {
    let (start, items) = (control.as_ptr().addr(), messages::items(control)?);
    let claims = items.iter().filter(|&&(level, kind, data)| {
        (level, kind) == (libc::SOL_SOCKET, libc::SCM_CREDENTIALS)
            && data.starts_with(&process.to_ne_bytes())
    });
    for at in Vec::from_iter(claims.map(|it| it.2.as_ptr().addr() - start)) {
        control[at..][..size_of_val(&process)].copy_from_slice(&os::pid().to_ne_bytes());
    }
    Ok(())
}

fn send_one(call: &mut ProgramCall<'_, '_>, message: Message, flags: c_int) -> Result<usize, Stop> {
    let Message { name: [name, length], buffers, mut control } = message;
    let socket = call.hold(call.int(0))?.number;
    if flags & libc::MSG_ZEROCOPY != 0 {
        return Err(Stop::Errno(libc::ENOBUFS));
    }
    messages::renumber(&mut control, |fd| call.hold(fd).map(|it| it.number))?;
    let endpoint = authorise::message(call, name, length as c_int, &messages::items(&control)?)?;
    speak_for(call.process, &mut control)?;
    let waits = flags & MSG_DONTWAIT == 0 && os::flags(socket)? & libc::O_NONBLOCK == 0;
    let (mut name, mut done) = (endpoint.as_ref().map_or(&[][..], |it| &it.bytes), 0);
    loop {
        let result = part(call, &buffers, done).and_then(|data| {
            let send =
                || perform::send(socket, name, &data, &control, (flags | MSG_NOSIGNAL) as usize);
            if waits {
                call.servant.wait(call.thread, send)
            } else {
                send().map_err(|it| Stop::Errno(it.0))
            }
        });
        match result {
            Ok(MAX_PART) => (done, name, control) = (done + MAX_PART, &[], Vec::new()),
            Ok(length) => return Ok(done + length),
            Err(_) if done > 0 => return Ok(done),
            Err(stop) => {
                if matches!(stop, Stop::Errno(libc::EPIPE)) && flags & MSG_NOSIGNAL == 0 {
                    let _ = kernel::signal_thread(call.process, call.thread.0, libc::SIGPIPE);
                }
                return Err(stop);
            }
        }
    }
}
