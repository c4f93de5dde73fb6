//! Host: answers a domain's faults, and delivers its signals.

mod capture;
mod explain;
mod handled;
mod sample;

use std::sync::atomic::Ordering::Relaxed;

use libc::{SIGILL, SIGSEGV};
use sdrad_base::{Access, Error, ErrorKind, os};
use sdrad_platform::{Cause, Fault, MemoryGuard, arch};

use crate::audit::statics;
use crate::signals::{Info, bit};
use crate::task::Task;
pub use capture::locate;
pub use handled::{check_raised_again, first_crash};
pub use sample::take_sample;

/// Resolves a fault, or starts the domain's handler for it. An error ends the call.
pub fn answer(task: &mut Task, guard: &MemoryGuard, fault: &Fault) -> Result<(), Error> {
    let (instance, ip) = (&task.instance, task.cpu.registers.ip());
    if arch::is_trap(fault)
        && instance.probes().take_trap(instance.subject(guard), ip, &mut task.state.retried)?
    {
        instance.needs_audit.store(true, Relaxed);
        return Ok(());
    }
    if let (Cause::Protection, Some(access)) = (fault.cause, fault.access)
        && let Some(ip) = lift_protection(task, guard, access, fault.address)?
    {
        task.cpu.registers.set_ip(ip);
        return Ok(());
    }
    if fault.signal == SIGILL
        && let Some(name) = guard.read(ip).and_then(arch::refused_instruction)
    {
        return Err(Error::new(
            ErrorKind::UnsafeCode,
            format!("domain tried to change its rights with {name}"),
        )
        .help("a library cannot use protection keys or the GS base inside a domain"));
    }
    let fault = &as_in_a_process(task, *fault);
    // A library may handle its own faults, but not an access to memory that is not its own.
    if fault.cause != Cause::Foreign && start_own_handler(task, guard, fault) {
        return Ok(());
    }
    Err(explain::fault(task, fault))
}

/// To the kernel, the pages of its range that the domain has not mapped are mapped, and not its own.
fn as_in_a_process(task: &Task, fault: Fault) -> Fault {
    let (arena, address) = (task.instance.arena(), fault.address);
    let is_own = arena.stack_guard().contains(&address) || arena.is_usable(&os::span(address, 1));
    if fault.signal != SIGSEGV || fault.access.is_none() || !is_own {
        return fault;
    }
    match task.instance.mappings().region(address) {
        Some(_) => Fault { cause: Cause::Protection, code: os::SEGV_ACCERR, ..fault },
        None => Fault { cause: Cause::Unmapped, code: os::SEGV_MAPERR, ..fault },
    }
}

/// Resolves a fault on a page that has fewer rights than the domain asked for, as for dirty-page
/// tracking or W^X. Returns where the thread goes on, or `None` if the fault is a real one.
fn lift_protection(
    task: &Task,
    guard: &MemoryGuard,
    access: Access,
    address: usize,
) -> Result<Option<usize>, Error> {
    let (instance, ip) = (&task.instance, task.cpu.registers.ip());
    match access {
        Access::Write => {
            if statics::IS_ON {
                instance.probes().note_write(instance.subject(guard), ip, address);
            }
            let mut memory = instance.vm.memory(guard);
            let next = memory.before_write(ip, address)?;
            Ok(memory.write_fault(address)?.then_some(next))
        }
        Access::Execute => {
            let is_alone = !task.instance.threads.any_live();
            let mut memory = instance.vm.memory(guard);
            if memory.wake(&os::span(address, 1)).map_err(Error::no_mapping)? {
                instance.needs_audit.store(true, Relaxed);
                return Ok(Some(ip));
            }
            if is_alone {
                memory.drop_retired(ip).map_err(Error::no_mapping)?;
            }
            Ok(memory.execute_fault(ip, address)?)
        }
        Access::Read => Ok(None),
    }
}

/// Returns `false` if the domain has no handler to run.
fn start_own_handler(
    task: &mut Task,
    guard: &MemoryGuard,
    fault @ &Fault { signal, code, address, .. }: &Fault,
) -> bool {
    let action = task.action_for(signal);
    action.is_function()
        && task.thread.blocked.load(Relaxed) & bit(signal) == 0
        && task.start_handler(guard, action, Info::new(signal, code, address), Some(*fault)).is_ok()
}

/// Acts on the signals that are pending for `task`, before it is resumed.
#[inline]
pub fn deliver_signals(task: &mut Task, guard: &MemoryGuard) -> Result<(), Error> {
    let registers = &task.cpu.registers;
    // In the gate during a yield, a handler's frame would land on the call's own.
    if task
        .instance
        .stack_top
        .get()
        .is_some_and(|top| top.wrapping_sub(registers.sp()) <= arch::CALL_FRAME)
    {
        return Ok(());
    }
    // A handler that unwinds, as `pthread_cancel`'s does, finds no tables for a patched call. The
    // thread is about to make its system call, and takes the signal in the monitor.
    if task.deliverable() != 0
        && (task.cpu.is_in_gate_call() || task.instance.mappings().is_patched_call(registers.ip()))
    {
        task.clear_cache();
        return Ok(());
    }
    loop {
        let Some(signal) = task.next_signal() else {
            match task.state.signals.saved_mask.take() {
                Some(mask) => task.set_mask(mask),
                None => return Ok(()),
            }
            continue;
        };
        // Another thread may have taken one that was sent to the process.
        let Some(info) = task.instance.take_signal(&task.thread, bit(signal)) else { continue };
        let action = task.action_for(signal);
        if action.is_function() {
            let abort =
                Fault { signal, code: info.code(), address: 0, access: None, cause: Cause::Other };
            task.start_handler(guard, action, info, (signal == libc::SIGABRT).then_some(abort))
                .map_err(|_| {
                    Error::new(
                        ErrorKind::StackOverflow,
                        "domain has no stack left for its signal handler",
                    )
                })?;
        } else if !action.ignores(signal) {
            return Err(explain::raised(task, signal));
        }
    }
}
