//! Host: answers a domain's system call, in one pass.
//!
//! 1. **Copy** its arguments, as its [row](sdrad_abi::syscalls::TABLE) describes them.
//! 2. **Authorise** it under the domain's policy.
//! 3. **Perform** it, under the domain's own directory and limits: a handler answers it, or it is
//!    checked by its row and forwarded.

mod asking;
mod handlers;

use std::ffi::c_long;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sdrad_abi::syscalls as table;
use sdrad_abi::syscalls::{Action, BOOT, CREATES, Handler, IDLE, Row};
use sdrad_platform::MemoryGuard;
use sdrad_platform::interrupt::POLL;

use crate::authorise;
use crate::syscalls::handlers::pass_through;
use crate::task::{Call, Halt, Phase, Reply, Stop, Task, Waking, denied};

/// Answers the call at which `task` has stopped, and leaves the result in its registers.
#[inline]
pub fn answer(task: &mut Task, guard: &MemoryGuard) -> Result<(), Halt> {
    task.state.touched = true;
    // A pending signal comes first: its kick has been absorbed, and could not interrupt the call.
    if task.state.fork.is_none() && task.deliverable() != 0 {
        task.cpu.registers.restart_syscall();
        return Ok(());
    }
    task.instance.system_calls.fetch_add(1, Relaxed);
    let number = task.cpu.registers.syscall_number();
    let reply = dispatch(task, guard, number);
    if matches!(reply, Err(Stop::Errno(libc::ENOMEM)))
        && (task.phase == Phase::Boot || number == libc::SYS_mmap)
    {
        task.state.starved_in = task.cpu.control().call();
    }
    match reply {
        Ok(value) => task.cpu.registers.set_result(value),
        Err(Stop::Errno(errno)) => task.cpu.registers.set_result(-errno as usize),
        Err(Stop::Interrupted) if task.interrupts() => {
            task.cpu.registers.set_result(-libc::EINTR as usize)
        }
        Err(Stop::Restart | Stop::Interrupted) => task.cpu.registers.restart_syscall(),
        Err(Stop::Jumped) => {}
        Err(Stop::Halt(halt)) => return Err(halt),
    }
    Ok(())
}

#[inline]
fn dispatch(task: &mut Task, guard: &MemoryGuard, number: c_long) -> Reply {
    if !task.cpu.registers.is_native_syscall() {
        return Err(denied(
            "make a 32-bit or x32 system call",
            "only the 64-bit interface is allowed",
        ));
    }
    let is_booting = task.phase == Phase::Boot;
    let Some(row) = table::row(number).filter(|row| !is_booting || row.has(BOOT)) else {
        // glibc does without these two if they give ENOSYS.
        let is_refused = is_booting && !matches!(number, libc::SYS_rseq | libc::SYS_clone3);
        return Err(Stop::Errno(if is_refused { libc::EPERM } else { libc::ENOSYS }));
    };
    if task.state.waking != Waking::Never && task.phase == Phase::Normal && may_need_threads(row) {
        task.wake_threads(guard)?;
    }
    let mut call = Call::copy(task, guard, row);
    if is_booting && let Some(reply) = handlers::origin::answer(&mut call) {
        return reply;
    }
    call.with_cache(|call| match row.has(IDLE) && !call.task.is_caller() {
        true => while_idle(call),
        false => route(call),
    })
}

/// The threads of the snapshot all wait for futexes. These calls, which the runtime and allocators
/// make, can neither wake one nor tell that it is missing.
fn may_need_threads(row: &Row) -> bool {
    use Handler::*;
    !matches!(
        row.action,
        Action::Handle(Break | Map | Unmap | Protect | Advise | Send | Service | Random)
    )
}

#[inline]
fn route(call: &mut Call<'_>) -> Reply {
    match call.task.state.fork {
        Some(_) => handlers::spawn::in_fork(call),
        None if call.space().isolation.reaches_kernel => beside_kernel(call),
        None => authorise_and_perform(call),
    }
}

/// A ring opens, uses and closes descriptors between any two calls.
#[cold]
fn beside_kernel(call: &mut Call<'_>) -> Reply {
    if !call.instance().resources().descriptors.is_mirrored {
        return authorise_and_perform(call);
    }
    pass_through::take_over(call)?;
    let reply = authorise_and_perform(call);
    if reply.is_ok() { pass_through::mirror(call).and(reply) } else { reply }
}

#[inline]
fn authorise_and_perform(call: &mut Call<'_>) -> Reply {
    call.is_restricted = authorise::authorise(call)?;
    if call.row.class.takes_path() || call.instance().has_own_state.load(Relaxed) {
        handlers::adapt(call)?;
    }
    let reply = perform(call);
    let Err(Stop::Errno(errno)) = reply else { return reply };
    if errno == libc::EPIPE {
        handlers::after_broken_pipe(call);
    }
    if call.task.state.remainders.is_empty() { reply } else { call.settle_remainders(errno) }
}

#[inline]
fn perform(call: &mut Call<'_>) -> Reply {
    match call.row.action {
        Action::Forward if call.row.has(CREATES) => handlers::create_descriptor(call),
        Action::Forward => call.forward(),
        Action::Handle(handler) => handlers::run(handler, call),
        Action::Fail(errno) => Err(Stop::Errno(errno)),
        Action::Never(_) => pass_through::ring(call).unwrap_or_else(|| Err(refuse(call.row))),
    }
}

/// The answer to a call that the monitor does not make.
fn refuse(row: &Row) -> Stop {
    match row.action {
        Action::Never(help) => denied(format_args!("call {}", row.name), help),
        _ => Stop::Errno(libc::ENOSYS),
    }
}

/// Runs a call in which a library's thread waits for work. The thread stays here while the caller
/// flushes streams.
fn while_idle(call: &mut Call<'_>) -> Reply {
    call.task.thread.is_waiting.store(true, Relaxed);
    let wakes = call.number() == libc::SYS_futex && !handlers::waits_for_futex(call);
    let blocks = !wakes && call.number() != libc::SYS_sched_yield;
    if blocks {
        call.note_rest();
        call.task.thread.is_blocked.store(true, SeqCst);
    }
    let reply = route(call);
    call.task.thread.is_blocked.store(false, SeqCst);
    call.task.thread.is_waiting.store(false, SeqCst);
    if blocks {
        call.note_waking(&reply);
    }
    let threads = &call.instance().threads;
    while threads.are_held.load(SeqCst)
        && !threads.is_stopping()
        && !threads.are_parking.load(SeqCst)
    {
        std::thread::sleep(POLL);
    }
    reply
}
