//! Host: calls that the monitor cannot check, which the domain's own process makes for it.
//!
//! Such a call may name any descriptor, write any page, and open or close descriptors, also later. So
//! that process gets all of the domain's table first, and its changes are taken over afterwards.

use std::ffi::c_int;
use std::sync::Arc;

use sdrad_base::os::{self, Errno, page_size};
use sdrad_base::{Error, ErrorKind};
use sdrad_platform::Forwarded;
use sdrad_policy::Rules;

use crate::files::Descriptor;
use crate::task::{Call, Phase, Reply, Stop};

fn is_allowed(call: &Call<'_>, by: fn(&Rules) -> bool) -> bool {
    call.space().isolation.reaches_kernel
        && call.task.phase == Phase::Normal
        && !call.task.is_forked()
        && call.task.rules.as_deref().is_some_and(by)
}

/// An `ioctl` that the monitor does not know.
pub fn request(call: &mut Call<'_>) -> Reply {
    // It could change a terminal or another file of the host's for good.
    if !is_allowed(call, Rules::allows_devices) || call.hold(call.int(0))?.description.stream {
        return Err(Stop::Errno(libc::ENOTTY));
    }
    pass(call)
}

/// `None` unless the call is one of `io_uring`'s, and allowed.
pub fn ring(call: &mut Call<'_>) -> Option<Reply> {
    let calls = [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];
    (calls.contains(&call.number()) && is_allowed(call, Rules::allows_io_uring)).then(|| pass(call))
}

fn pass(call: &mut Call<'_>) -> Reply {
    let args: [usize; 6] = std::array::from_fn(|it| call.task.cpu.registers.syscall_argument(it));
    call.instance().resources().descriptors.is_mirrored = true;
    mirror(call)?;
    for range in call.space().arena.all_usable() {
        call.memory().warm(&range)?;
    }
    for address in args.into_iter().filter(|it| *it >> 32 != 0) {
        call.space().show(&os::span(address, 2 * page_size()))?;
    }
    if call.task.cpu.control().is_interrupted() {
        return Err(Stop::Restart);
    }
    let (guard, number) = (call.guard, call.number());
    let outcome = call.task.cpu.pass_through(guard, number, args)?;
    take_over(call)?;
    match outcome {
        // The library must not see EINTR for a kick that brings it no signal.
        Forwarded::Returned(Err(Errno(libc::EINTR))) if call.is_kicked() => Err(Stop::Restart),
        Forwarded::Returned(result) => Ok(result?),
        Forwarded::NotStarted => Err(Stop::Restart),
        Forwarded::Interrupted => Err(Stop::Interrupted),
    }
}

fn failed(what: &str, number: c_int, errno: Errno) -> Stop {
    let what = format!("cannot {what} descriptor {number} for a device or io_uring: {errno}");
    let help = "that needs `pidfd_getfd`, `kcmp`, a dumpable host that keeps its user, and no descriptor at the highest number below 1024";
    Error::new(ErrorKind::Unsupported, what).help(help).into()
}

/// Gives the domain's process each descriptor that it lacks.
pub fn mirror(call: &Call<'_>) -> Result<(), Stop> {
    let Some(table) = &call.space().own_table else { return Ok(()) };
    let descriptors = &mut call.instance().resources().descriptors;
    for number in descriptors.numbers() {
        if !descriptors.duplicates.has(number)
            && let Some(slot) = descriptors.get(number)
        {
            match table.grant(call.guard, slot.descriptor.number(), number) {
                Ok(duplicate) => descriptors.duplicates.insert(number, duplicate),
                // The host has closed one of its standard streams.
                Err(Errno(libc::EBADF)) => {}
                Err(errno) => return Err(failed("pass on", number, errno)),
            }
        }
    }
    Ok(())
}

/// Follows what the kernel has opened and closed in the domain's process.
pub fn take_over(call: &Call<'_>) -> Result<(), Stop> {
    let instance = Arc::clone(&call.task.instance);
    let Some(table) = &instance.space().own_table else { return Ok(()) };
    let descriptors = &mut instance.resources().descriptors;
    for number in descriptors.numbers() {
        if let Some(slot) = descriptors.get(number).filter(|_| descriptors.duplicates.has(number))
            && !table
                .is_same(slot.descriptor.number(), number)
                .map_err(|errno| failed("follow", number, errno))?
        {
            descriptors.duplicates.disown(number);
            descriptors.remove(number);
        }
    }
    let open = table.numbers(call.guard)?;
    for number in open {
        if !descriptors.duplicates.has(number) {
            let (fd, duplicate) = table
                .adopt(call.guard, number)
                .map_err(|errno| failed("take over", number, errno))?;
            let descriptor = Arc::new(Descriptor::adopt(fd, false));
            descriptors.insert(number, crate::files::Slot { descriptor, closes_on_exec: true })?;
            descriptors.duplicates.insert(number, duplicate);
        }
    }
    Ok(())
}
