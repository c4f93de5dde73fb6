//! Host: notes where a thread has failed, before a reset wipes the evidence.

use std::ops::ControlFlow;
use std::sync::Arc;

use sdrad_base::Error;
use sdrad_base::arch::{DWARF_IP, DwarfRegisters, RED_ZONE};
use sdrad_base::os;
use sdrad_base::os::objects::{self, HostObject, Object};
use sdrad_base::report::Capture;
use sdrad_platform::MemoryGuard;

use crate::task::{Phase, Task};

/// How much of the stack is kept for a backtrace.
const MAX_STACK: usize = 64 << 10;

pub fn locate(task: &Task, guard: &MemoryGuard, error: Error) -> Error {
    if task.state.touched || !task.is_caller() {
        task.instance.process().last_words.keep_only(task.instance.space().caller.call());
    }
    task.cpu.registers.show_failure();
    if task.instance.discloses() || task.phase == Phase::Boot {
        return error.with_capture(capture(task, guard));
    }
    let error =
        error.without_contents(|| sdrad_abi::syscalls::name(task.cpu.registers.syscall_number()));
    error.with_capture(capture_place(task))
}

/// The object of the host's that the thread was running, if any.
fn host_object(task: &Task) -> Option<Object> {
    let ip = task.cpu.registers.ip();
    let find = |object: &HostObject<'_>| match object.range().contains(&ip) {
        true => ControlFlow::Break(object.to_object()),
        false => ControlFlow::Continue(()),
    };
    (!task.instance.arena().owns(&os::span(ip, 1))).then(|| objects::visit(find))?
}

pub(super) fn capture(task: &Task, guard: &MemoryGuard) -> Box<Capture> {
    let (instance, sp) = (&task.instance, task.cpu.registers.sp());
    let mut wanted = os::span(sp.saturating_sub(RED_ZONE), MAX_STACK);
    if let Some(top) =
        instance.stack_top.get().filter(|top| (instance.arena().whole.start..**top).contains(&sp))
    {
        wanted.end = *top;
    }
    let mappings = instance.mappings();
    // After an overflow the stack pointer is in the guard, below the frames.
    let stack = mappings.first_writable(&wanted).unwrap_or_default();
    let objects = Arc::clone(mappings.objects());
    drop(mappings);
    let mut bytes = vec![0; stack.len().min(MAX_STACK)];
    guard.read_into(stack.start, &mut bytes);
    Capture::new(task.cpu.registers.for_unwinding(), stack.start, bytes, objects, host_object(task))
}

/// For a private domain: captures only the instruction pointer, if it is in a program or library.
fn capture_place(task: &Task) -> Box<Capture> {
    let (objects, host_object) =
        (Arc::clone(task.instance.mappings().objects()), host_object(task));
    let (ip, mut registers): (_, DwarfRegisters) = (task.cpu.registers.ip(), [0; _]);
    if objects.iter().chain(&host_object).any(|object| object.range.contains(&ip)) {
        registers[DWARF_IP] = ip;
    }
    Capture::new(registers, 0, Vec::new(), objects, host_object)
}
