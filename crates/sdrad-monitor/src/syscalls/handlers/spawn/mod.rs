//! Host: emulates `fork`, `vfork` and `execve`.
//!
//! No copy of the host ever runs a domain. The thread that asks for a process acts as
//! the new process until it runs a program or exits, as after `vfork`, and what it
//! sets up is only recorded. At `execve` the host starts the program with that
//! set-up, and the thread goes on as the parent.

mod child;
mod exec;
mod waiting;

use std::ffi::c_int;
use std::sync::Arc;

use sdrad_abi::arch::numbers;
use sdrad_base::{Error, ErrorKind};

use crate::task::fork::Fork;
use crate::task::{Call, Phase, Reply, Stop, denied};
use crate::vm::rollback::Rollback;
pub use child::in_fork;
pub use waiting::wait;

const VFORK: c_int = libc::CLONE_VM | libc::CLONE_VFORK;
/// The flags of `clone` that `fork` adds, or that change nothing here.
const OPTIONAL: c_int = libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID | libc::CLONE_VFORK;

/// `fork`, `vfork`, `execve`, `execveat`, and a `clone` that makes no thread.
pub fn start(call: &mut Call<'_>) -> Reply {
    let (flags, stack) = match call.number() {
        numbers::SYS_fork => (libc::SIGCHLD, 0),
        numbers::SYS_vfork => (VFORK | libc::SIGCHLD, 0),
        libc::SYS_clone => (call.int(0), call.args[1]),
        _ => {
            let help = "it would replace the host; see `Policy::allow_exec`, and fork first";
            return Err(refuse(call, "call execve outside a child process", help));
        }
    };
    let has_rule = call.task.rules.as_ref().is_some_and(|rules| rules.starts_programs());
    if !has_rule || call.task.phase != Phase::Normal {
        let help = match call.space().isolation.code.is_hardened() {
            true => "name the program with `Policy::allow_confined`, or start it from the host",
            false => "name the program with `Policy::allow_exec`, or start it from the host",
        };
        return Err(refuse(call, "start a process", help));
    }
    let shares_memory = flags & VFORK == VFORK;
    if flags & !OPTIONAL & !(if shares_memory { VFORK } else { 0 }) != libc::SIGCHLD {
        let what = format!("call clone with the flags {flags:#x}");
        return Err(refuse(call, &what, "only threads, `fork` and `vfork` are allowed"));
    }
    call.instance().process().children.check_room()?;
    let rollback = (!shares_memory).then(|| copy_memory(call)).transpose()?;
    let child = Fork::begin(call.task, rollback);
    if flags & libc::CLONE_CHILD_SETTID != 0 {
        // The kernel too ignores a bad address.
        let _ = call.write(call.args[3], child.pid);
    }
    if stack != 0 {
        call.task.cpu.registers.set_sp(stack);
    }
    call.task.state.fork = Some(Box::new(child));
    Ok(0)
}

fn copy_memory(call: &Call<'_>) -> Result<Arc<Rollback>, Error> {
    if call.instance().threads.any_live() {
        // Undoing the forked process's writes would undo the threads' writes too.
        return Err(Error::new(ErrorKind::Unsupported, "domain called fork while it has threads")
            .help("use `posix_spawn` or `vfork`, or a `Command` without `pre_exec`"));
    }
    // A thread that has left the domain may still have to clear its exit word.
    call.instance().threads.join();
    Ok(Arc::new(call.memory().prepare_rollback()))
}

/// A denial, or the errno that the policy gives for one.
fn refuse(call: &Call<'_>, what: &str, help: &'static str) -> Stop {
    let errno = call.task.rules.as_ref().and_then(|rules| rules.errno());
    errno.map_or_else(|| denied(what, help), Stop::Errno)
}
