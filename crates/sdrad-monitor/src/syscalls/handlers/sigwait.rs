//! Host: the calls that take a pending signal without a handler: `sigtimedwait`, and the reads of a
//! `signalfd`.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};
use sdrad_base::os::Errno;

use super::timers;
use crate::files::{Description, Descriptor, SignalReader};
use crate::signals::{Info, RECORD, UNBLOCKABLE};
use crate::task::{Call, INVALID, Reply, Stop};

const AGAIN: Stop = Stop::Errno(libc::EAGAIN);

fn read_set(call: &Call<'_>, address: usize, size: usize) -> Result<u64, Stop> {
    if size == 8 { Ok(call.read::<u64>(address)? & !UNBLOCKABLE) } else { Err(INVALID) }
}

/// Takes a signal of `set`, or waits for one. The call then starts again, and finds it.
fn take(call: &mut Call<'_>, set: u64, time: Option<Duration>) -> Result<Info, Stop> {
    let thread = Arc::clone(&call.task.thread);
    thread.awaited.store(set, SeqCst);
    let taken = call.instance().take_signal(&thread, set).ok_or(()).or_else(|()| {
        let slept = if time == Some(Duration::ZERO) { Ok(0) } else { call.sleep(time) };
        call.instance().take_signal(&thread, set).ok_or(slept.err().unwrap_or(AGAIN))
    });
    thread.awaited.store(0, SeqCst);
    // It may have been chosen for a signal that it will not take now.
    if call.instance().shared_signals() & set != 0 {
        call.instance().reroute_signals(&thread);
    }
    match taken {
        // A signal of the host's is none of its business.
        Err(Stop::Errno(libc::EINTR)) if call.task.deliverable() == 0 => Err(Stop::Restart),
        taken => taken,
    }
}

/// `rt_sigtimedwait`.
pub fn wait(call: &mut Call<'_>) -> Reply {
    let [set, info, timeout, size, ..] = call.args;
    let (set, timeout) = (read_set(call, set, size)?, timers::read_time(call, timeout)?);
    let wait = |call: &mut Call<'_>, time: Option<Duration>| match take(call, set, time) {
        Ok(taken) => call.write_optional(info, taken.whole()).map(|()| taken.signal() as usize),
        Err(Stop::Restart | Stop::Interrupted) if call.task.deliverable() != 0 => {
            Err(Stop::Errno(libc::EINTR))
        }
        Err(stop) => Err(stop),
    };
    match timeout {
        Some(whole) => call.for_time_left(whole, |call, left| wait(call, Some(left))),
        None => wait(call, None),
    }
}

/// `signalfd` and `signalfd4`.
pub fn open(call: &mut Call<'_>) -> Reply {
    let (set, flags) = (read_set(call, call.args[1], call.args[2])?, call.int(3));
    if flags & !(libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) != 0 {
        return Err(INVALID);
    }
    let mut fd = call.int(0);
    if fd == -1 {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let reader = SignalReader::new(flags & libc::SFD_NONBLOCK == 0);
        let description = Description { signals: Some(reader), ..Description::default() };
        let descriptor = Descriptor::new(event.map_err(Errno::from)?.into(), description);
        fd = call.add(descriptor, flags & libc::SFD_CLOEXEC != 0)? as libc::c_int;
    }
    let descriptor = call.hold(fd)?;
    descriptor.description.signals.as_ref().ok_or(INVALID)?.change(set);
    call.instance().watch_signals(&descriptor);
    Ok(fd as usize)
}

/// A read of a `signalfd`.
#[cold]
pub fn read_records(call: &mut Call<'_>, reader: &SignalReader) -> Reply {
    let [_, mut buffer, mut length, ..] = call.args;
    if !matches!(call.number(), libc::SYS_read | libc::SYS_readv) {
        return Err(Stop::Errno(libc::ESPIPE));
    }
    if call.number() == libc::SYS_readv {
        [buffer, length] = call.buffers(buffer, length, true)?.first().copied().unwrap_or_default();
    }
    call.target(buffer, length)?;
    if length < RECORD {
        return Err(INVALID);
    }
    let first =
        match take(call, reader.set(), (!reader.blocks.load(SeqCst)).then_some(Duration::ZERO)) {
            Err(Stop::Errno(libc::EINTR)) => Err(Stop::Interrupted),
            first => first,
        }?;
    let more = std::iter::from_fn(|| call.instance().take_signal(&call.task.thread, reader.set()));
    let records: Vec<u32> =
        [first].into_iter().chain(more).take(length / RECORD).flat_map(Info::record).collect();
    call.write_many(buffer, &records).map(|()| size_of_val(&*records))
}
