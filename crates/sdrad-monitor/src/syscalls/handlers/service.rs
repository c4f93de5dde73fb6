//! Host: the service hypercalls of `sdrad-guest`. A library can make them too, so none is trusted.

use std::ffi::c_int;
use std::fs;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sdrad_abi::hypercall::{Exempt, Service};
use sdrad_base::os::{self, Errno};
use sdrad_base::{Error, ErrorKind};
use sdrad_guest::logs::protocol::MAX_MESSAGE;
use sdrad_platform::interrupt::State;

use crate::task::{Call, FAULT, INVALID, Reply, Stop};
use crate::{faults, host_output, log};

pub fn request(call: &mut Call<'_>) -> Reply {
    let [service, first, second, ..] = call.args;
    match Service::from_number(service).ok_or(INVALID)? {
        Service::Unwinding => {
            let panic = faults::locate(
                call.task,
                call.guard,
                Error::panicked(call.instance().message(call.guard)),
            );
            call.instance().process().panic.get_or_insert(panic);
        }
        Service::AllocatorStarts if call.booting() => {
            call.instance().process().entropy.exempt = Exempt::from_number(first).ok_or(INVALID)?
        }
        Service::AllocatorStarts => return Err(INVALID),
        // These set a time limit on the call, which only the calling thread may do.
        Service::Flushing | Service::HoldThreads if !call.task.is_caller() => return Err(INVALID),
        Service::Flushing => prepare_flush(call, call.int(1))?,
        Service::HoldThreads => hold_threads(call, first != 0)?,
        Service::Find => return call.memory().find_written(first, second).ok_or(FAULT),
        Service::CatchUp => {}
        Service::Probe => {
            call.memory().is_readable(&os::span(first, second)).then_some(()).ok_or(FAULT)?
        }
        // What constructors write is dropped in any case.
        Service::Unwritten if call.booting() => {}
        Service::Unwritten => {
            let error = unwritten(call, call.int(1), Errno(call.int(2)));
            call.instance().process().unwritten.get_or_insert(error);
            call.instance().needs_audit.store(true, Relaxed);
        }
        Service::Unwound if call.task.is_caller() => {
            let panic = call.instance().process().panic.take();
            return Err(panic.ok_or(INVALID)?.orderly().into());
        }
        Service::Unwound => return Err(INVALID),
        Service::StdoutLayout if call.booting() => host_output::note_layout(first, second),
        Service::OutputLocks if call.booting() => {
            call.instance().process().output_locks = [first, second]
        }
        Service::StdoutLayout | Service::OutputLocks => return Err(INVALID),
        Service::Log => return forward_log(call, first, second),
        Service::StreamsDamaged => {
            return Err(Error::new(ErrorKind::Abort, "domain has damaged libc's list of streams")
                .help("look for a `FILE` that is freed and not closed, or closed twice")
                .into());
        }
    }
    Ok(0)
}

fn forward_log(call: &mut Call<'_>, address: usize, length: usize) -> Reply {
    if !call.instance().logs.is_forwarded || call.booting() {
        return Err(Stop::Errno(libc::EPERM));
    }
    if length > MAX_MESSAGE {
        return Err(INVALID);
    }
    let (message, task) = (call.read_many(address, length)?, &mut *call.task);
    // A kick must not cut short a system call of the logger's. The flag is seen afterwards.
    task.cpu.control().set_state(State::Away);
    let verdict = task.instance.logs.answer(&mut task.logging.entered, &message);
    task.cpu.control().set_state(State::InMonitor);
    Ok(log::filter().to_reply(verdict?.ok_or(INVALID)?))
}

/// The library did not ask for this write, so a peer that has stalled must not hang the call. The
/// host's own streams may take as long as they do for the host.
fn prepare_flush(call: &mut Call<'_>, fd: c_int) -> Result<(), Stop> {
    let descriptor = call.hold(fd).ok();
    if descriptor.as_ref().is_some_and(|it| it.description.file.is_some()) || call.booting() {
        return Ok(());
    }
    if !descriptor.as_ref().is_some_and(|it| it.description.stream) {
        call.task.limit_to_grace()?;
    }
    // libc drops its buffer if a descriptor that does not block is full.
    wait_for_room(call, descriptor.ok_or(INVALID)?.number())
}

/// `fd` is a real descriptor, which stays open meanwhile.
pub fn wait_for_room(call: &mut Call<'_>, fd: c_int) -> Result<(), Stop> {
    match call.watch(&mut [libc::pollfd { fd, events: libc::POLLOUT, revents: 0 }], None) {
        Err(Stop::Errno(libc::EINTR)) => Err(Stop::Restart),
        reply => reply.map(drop),
    }
}

fn unwritten(call: &mut Call<'_>, fd: c_int, errno: Errno) -> Error {
    let shown = call.hold(fd).ok().filter(|_| call.instance().discloses());
    let path = shown.and_then(|it| fs::read_link(os::link_to(it.number())).ok());
    let target = path.map_or("a stream".into(), |path| path.display().to_string());
    Error::new(
        ErrorKind::Io,
        format!("domain could not write its buffered output to {target}: {errno}"),
    )
    .help("output is flushed at the end of each call; to handle the error, flush it in the call")
}

fn hold_threads(call: &Call<'_>, holds: bool) -> Result<(), Stop> {
    let threads = &call.instance().threads;
    threads.are_held.store(holds, SeqCst);
    if !holds || !threads.any_live() {
        return Ok(());
    }
    if !threads.others().live().all(|it| it.is_waiting.load(SeqCst)) {
        threads.are_held.store(false, SeqCst);
        return Err(Stop::Errno(libc::EAGAIN));
    }
    // Flushing a custom stream may need one of the held threads.
    Ok(call.task.limit_to_grace()?)
}
