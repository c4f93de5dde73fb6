//! Host: keeps the cause of a crash that a library's own handler has seen first.
//!
//! Such a handler prints a trace and ends the process, or fails on the way. The user needs to hear
//! of the crash, and not of what the handler did.

use sdrad_base::{Error, ErrorKind};
use sdrad_platform::{Fault, MemoryGuard};

use super::explain;
use crate::signals::bit;
use crate::task::{Frame, Task};

/// If `error` comes from the handler of a crash, puts the thread back there, and returns the crash.
pub fn first_crash(task: &mut Task, guard: &MemoryGuard, error: Error) -> Error {
    use ErrorKind::*;
    let (Abort | AccessViolation | Arithmetic | Exit | IllegalInstruction | StackOverflow
    | SyscallDenied) = error.kind()
    else {
        return error;
    };
    // Such a handler says that all is well.
    if error.exit_status() == Some(0) {
        return error;
    }
    let mut frames = task.state.signals.frames.iter();
    let Some((fault, frame)) = frames.find_map(|it| Some((running(task, guard, it)?, it))) else {
        return error;
    };
    task.cpu.registers.copy_from(&frame.saved.interrupted);
    let first = explain::fault(task, &fault);
    // The second failure may show the domain's contents.
    if task.instance.discloses() { first.handled_with(&error) } else { first }
}

/// The crash that `frame` handles, unless the handler has left by `longjmp`. That leaves no sure
/// trace, so the call and the stack must fit.
fn running(task: &Task, guard: &MemoryGuard, frame: &Frame) -> Option<Fault> {
    let ((fault, call), address) = (frame.crash?, frame.saved.address);
    let (sp, alternate) = (task.cpu.registers.sp(), &task.state.signals.stack);
    let is_below = sp <= address && alternate.contains(&sp) == alternate.contains(&address);
    let is_intact = guard.read(frame.saved.restorer_at()) == Some(frame.restorer);
    (call == task.cpu.control().call() && is_below && is_intact).then_some(fault)
}

/// Call this when the handler of `fault` has returned. It fails if the handler has sent the signal
/// again, to die of it.
pub fn check_raised_again(task: &Task, fault: &Fault) -> Result<(), Error> {
    let is_fatal = task.deliverable() & bit(fault.signal) != 0
        && task.action_for(fault.signal).handler == libc::SIG_DFL;
    if is_fatal { Err(explain::fault(task, fault)) } else { Ok(()) }
}
