//! Host: the hypercall for a lasting callback, and for any callback of a library's thread.

use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use sdrad_abi::protocol::{Errand, Lasting};
use sdrad_base::Error;
use sdrad_platform::interrupt::State;
use sdrad_platform::mailbox::mailbox;

use crate::instance::Waiter;
use crate::task::{Call, Halt, INVALID, Phase, Reply, Stop};

/// How often a waiting thread reminds the caller, which misses a kick while it is entering.
const REMINDER: Duration = Duration::from_millis(2);

pub fn request(call: &mut Call<'_>) -> Reply {
    let [address, buffer, room, ..] = call.args;
    if call.task.phase != Phase::Normal {
        return Err(Stop::Errno(libc::EPERM));
    }
    let result = match call.read_optional::<Errand>(address)? {
        None => Some(mem::take(&mut call.task.state.answer)).filter(|it| it.len() == room),
        Some(errand) if errand[0] & Lasting::MARK != 0 => Some(run_lasting(call, errand)?),
        Some(_) if call.task.is_caller() => None,
        Some(_) => Some(ask_caller(call, address)?),
    };
    // The closure may have forked.
    if call.space().open().is_err() || call.space().is_orphaned() {
        return Err(Error::orphaned().into());
    }
    let result = result.ok_or(INVALID)?;
    let length = result.len();
    match length <= room {
        true => call.write_many(buffer, &result)?,
        false => call.task.state.answer = result,
    }
    Ok(length)
}

fn run_lasting(call: &mut Call<'_>, errand: Errand) -> Result<Vec<u8>, Error> {
    let callback = call.instance().callbacks.find(errand[0]).ok_or_else(|| {
        Error::stale("domain called a callback whose handle is gone, or is another domain's")
            .help("keep the handle that `Domain::register` was given")
    })?;
    let (tid, task) = (call.guard.thread().tid(), &mut *call.task);
    // The closure's time is not the domain's, and no kick may cut short its system calls.
    task.step_out();
    let result = sdrad_platform::while_closed(|| {
        let result = callback.answer(tid, &*task.instance, errand);
        drop(callback);
        result
    });
    task.step_in()?;
    result
}

/// Waits until the caller has run the errand at `address`.
fn ask_caller(call: &Call<'_>, address: usize) -> Result<Vec<u8>, Stop> {
    let (instance, (reply, mut inbox)) = (call.instance(), mailbox());
    let (threads, caller) = (&instance.threads, &instance.threads.caller.control);
    instance.callbacks.post(Waiter { errand: address, reply });
    while !threads.is_stopping() {
        if threads.are_parking.load(SeqCst) && instance.callbacks.withdraw(address) {
            return Err(Stop::Restart);
        }
        if instance.callbacks.has_waiters() && caller.call().is_some() {
            caller.request_interrupt(State::InMonitor);
        }
        if inbox.wait(REMINDER) {
            return inbox.next().ok_or(Stop::Halt(Halt::Finished));
        }
    }
    Err(Stop::Halt(Halt::Finished))
}
