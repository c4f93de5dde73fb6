//! Host: turns a fault or a fatal signal into an error that says what to do.

use std::ffi::c_int;
use std::ops::ControlFlow;

use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
use sdrad_base::error::CAPTURES_ARE_READ_ONLY;
use sdrad_base::os::{self, objects};
use sdrad_base::{Access, Error, ErrorKind, Place, reserved};
use sdrad_platform::{Cause, Fault};

use crate::instance::Instance;
use crate::task::Task;
use crate::vm::{Refusal, Region};
use crate::{data, loader};

const NEAR_NULL: usize = 64 << 10;

pub fn fault(task: &Task, &Fault { signal, address, access, cause, .. }: &Fault) -> Error {
    match (signal, access) {
        (SIGSEGV, Some(_)) if let Some(name) = loader::host_symbol_at(&task.instance, address) => {
            let what = format!("domain used `{}`, which only its host has", name.to_string_lossy());
            Error::new(ErrorKind::Unsupported, what).help(
                "a domain has this library and those that it needs, but not the program that loaded \
                 it; use that before the call, after it, or in a callback",
            )
        }
        (SIGSEGV, Some(_)) if is_stack_overflow(task, address) => {
            Error::new(ErrorKind::StackOverflow, "domain overflowed its stack")
                .at(address, Place::Domain)
                .help(match task.is_caller() {
                    true => "bound the recursion, or raise `Builder::stack_size`",
                    false => {
                        "bound the recursion, or have the library give its thread a larger stack"
                    }
                })
        }
        (SIGBUS, Some(access)) if task.instance.arena().owns(&os::span(address, 1)) => {
            Error::access(access, address, Place::Domain)
                .help("SIGBUS: the mapped file is shorter than the mapping")
        }
        (SIGSEGV | SIGBUS, Some(access)) => bad_access(&task.instance, access, address, cause),
        (SIGSEGV | SIGBUS, None) => Error::new(
            ErrorKind::AccessViolation,
            "domain used a wild or misaligned pointer, or a privileged instruction",
        ),
        (SIGFPE, _) => {
            Error::new(ErrorKind::Arithmetic, "domain divided by zero, or overflowed in arithmetic")
        }
        (SIGILL, _) => {
            Error::new(ErrorKind::IllegalInstruction, "domain ran an illegal instruction")
        }
        (SIGTRAP, _) => Error::new(ErrorKind::IllegalInstruction, "domain ran a trap instruction"),
        _ => raised(task, signal),
    }
}

/// How close to the stack pointer a bad access counts as an overflow.
const NEAR_STACK: usize = 64 << 10;
/// A stack pointer that is further from its stack is a wild one.
const MAX_FRAME: usize = 1 << 32;

fn bad_access(instance: &Instance, access: Access, address: usize, cause: Cause) -> Error {
    let place = place_of(instance, address, cause);
    let error = Error::access(access, address, place);
    let is_parents =
        instance.family.parent().is_some_and(|it| it.arena().owns(&os::span(address, 1)));
    let is_visible = || instance.space().visibility.ancestor_at(&os::span(address, 1)).is_some();
    if place == Place::DataDomain && instance.arena().buffers.contains(&address) {
        error.help(data::HELP)
    } else if access == Access::Write
        && instance.arena().buffers.contains(&address)
        && instance.mappings().is_readable(&os::span(address, 1))
    {
        error.help(
            "from a view until the next call, no thread or destructor can write a buffer; let it \
             finish, or drop the handle, before you take the view",
        )
    } else if access == Access::Read
        && ((place.is_in_host() && !instance.space().isolation.reads_host)
            || (is_parents && !is_visible()))
    {
        error.help(
            "with `HostAccess::None`, or a private parent, a captured reference or a pointer in a \
             moved value leads nowhere; pass plain values in a `move` closure, or use `call_with`, \
             `call_mut` or a data domain",
        )
    } else if access == Access::Write && is_parents {
        error.help(CAPTURES_ARE_READ_ONLY)
    } else {
        error
    }
}

fn is_stack_overflow(task: &Task, address: usize) -> bool {
    let instance = &task.instance;
    let (guard, sp) = (instance.arena().stack_guard(), task.cpu.registers.sp());
    // A library's threads have their guards among its own mappings.
    let is_guard = |region: Region| region.protection == libc::PROT_NONE;
    // A large `alloca` steps over the guard, and then the frame is all that lies above `sp`.
    let in_frame = sp.saturating_sub(NEAR_STACK)..guard.end;
    // A thread's guard is one page, so a frame can end far below its stack.
    let stack = sp..task.state.first_sp;
    let is_below_thread_stack =
        (1..MAX_FRAME).contains(&stack.len()) && !instance.mappings().is_readable(&stack);
    (guard.contains(&address) && sp < guard.end + NEAR_STACK)
        || (task.is_caller()
            && sp < guard.start
            && !instance.arena().owns(&os::span(sp, 1))
            && in_frame.contains(&address))
        || (is_below_thread_stack && address.abs_diff(sp) < NEAR_STACK)
        || (address.abs_diff(sp) < NEAR_STACK
            && instance.mappings().region(address).is_some_and(is_guard))
}

/// The error for a fatal signal from the domain itself, or from its timer.
pub(super) fn raised(task: &Task, signal: c_int) -> Error {
    let kind: ErrorKind = match signal {
        libc::SIGABRT if task.is_starved() && task.instance.arena().is_cramped => {
            return Refusal::Addresses(task.instance.arena().usable.len()).into();
        }
        libc::SIGABRT if task.is_starved() => {
            return Error::new(ErrorKind::OutOfMemory, "domain aborted after an allocation failed");
        }
        libc::SIGABRT => return Error::new(ErrorKind::Abort, "domain aborted"),
        libc::SIGALRM | libc::SIGVTALRM | libc::SIGPROF => {
            let help = "it has no handler for that signal; a timer of this call or an earlier one may have sent it";
            return signalled(ErrorKind::Abort, signal).help(help);
        }
        SIGSEGV | SIGBUS => ErrorKind::AccessViolation,
        SIGFPE => ErrorKind::Arithmetic,
        SIGILL | SIGTRAP => ErrorKind::IllegalInstruction,
        _ => ErrorKind::Abort,
    };
    signalled(kind, signal)
}

fn signalled(kind: ErrorKind, signal: c_int) -> Error {
    match nix::sys::signal::Signal::try_from(signal) {
        Ok(name) => Error::new(kind, format!("domain raised signal {signal} ({name})")),
        Err(_) => Error::new(kind, format!("domain raised signal {signal}")),
    }
}

fn place_of(instance: &Instance, address: usize, cause: Cause) -> Place {
    let range = os::span(address, 1);
    if address < NEAR_NULL {
        return Place::Null;
    }
    if instance.arena().owns(&range) {
        let memory = instance.mappings();
        return match memory.region(address) {
            _ if memory.is_data(address) => Place::DataDomain,
            Some(_) => Place::Domain,
            None => Place::Unmapped,
        };
    }
    if let Some(place) = reserved::place_of(&range) {
        return place;
    }
    if cause == Cause::Unmapped {
        return Place::Unmapped;
    }
    // A thread's stack mapping holds its thread-locals too, so those come first.
    let in_object = objects::visit(|object| match address {
        _ if object.thread_locals.contains(&address) => ControlFlow::Break(Place::HostThreadLocals),
        _ if object.has_page(address) => ControlFlow::Break(Place::HostGlobals),
        _ => ControlFlow::Continue(()),
    });
    in_object.unwrap_or_else(|| {
        if sdrad_platform::worker::principals_stack().contains(&address) {
            Place::HostStack
        } else {
            Place::HostHeap
        }
    })
}
