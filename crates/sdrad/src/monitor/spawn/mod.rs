//! Host: the programs that a domain starts.
//!
//! The host never forks for a domain. The thread that asks for a process acts as
//! the [`Child`] until it runs a program or exits, as after `vfork`, and what it
//! sets up is only recorded. At `execve` the host starts the program with that
//! set-up, and the thread goes on as the parent.

mod child;
mod children;
mod exec;
mod files;
mod launch;
mod waiting;

use std::ffi::c_int;
use std::sync::Arc;

use super::call::{Call, denied};
use super::{Reply, Stop, threads};
use crate::error::{Error, ErrorKind};
use crate::instance::task::Mode;
use crate::memory::rollback::Rollback;
pub use child::Child;
pub(super) use child::in_child;
pub use children::Children;
pub(super) use waiting::wait;

const VFORK: c_int = libc::CLONE_VM | libc::CLONE_VFORK;
/// The flags of `clone` that `fork` adds, or that change nothing here.
const OPTIONAL: c_int = libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID | libc::CLONE_VFORK;

/// `fork`, `vfork`, `execve`, `execveat`, and a `clone` that makes no thread.
pub(super) fn start(call: &mut Call<'_>) -> Reply {
    let (flags, stack): (c_int, usize) = match call.number {
        libc::SYS_fork => (libc::SIGCHLD, 0),
        libc::SYS_vfork => (VFORK | libc::SIGCHLD, 0),
        libc::SYS_clone => (call.int(0), call.args[1]),
        _ => {
            let help: &str = "it would replace the host; see `Policy::allow_exec`, and fork first";
            return Err(refuse(call, "call execve outside a child process", help));
        }
    };
    let has_rule: bool = call.task.rules.as_ref().is_some_and(|rules| rules.starts_programs());
    if !has_rule || call.task.mode != Mode::Normal {
        let help: &str = match call.shared().hardened {
            true => "a hardened domain cannot; start the program from the host",
            false => "name the program with `Policy::allow_exec`, or start it from the host",
        };
        return Err(refuse(call, "start a process", help));
    }
    let shares_memory: bool = flags & VFORK == VFORK;
    if flags & !OPTIONAL & !(if shares_memory { VFORK } else { 0 }) != libc::SIGCHLD {
        let what: String = format!("call clone with the flags {flags:#x}");
        return Err(refuse(call, &what, "only threads, `fork` and `vfork` are allowed"));
    }
    call.shared().process().children.check_room()?;
    let rollback: Option<Arc<Rollback>> =
        (!shares_memory).then(|| copy_memory(call)).transpose()?;
    let child: Child = Child::begin(call.task, rollback);
    if flags & libc::CLONE_CHILD_SETTID != 0 {
        // The kernel too ignores a bad address.
        let _ = call.write(call.args[3], child.pid);
    }
    if stack != 0 {
        call.task.context[libc::REG_RSP] = stack;
    }
    call.task.state.child = Some(Box::new(child));
    Ok(0)
}

fn copy_memory(call: &Call<'_>) -> Result<Arc<Rollback>, Error> {
    if call.shared().has_threads() {
        // Undoing the child's writes would undo theirs too.
        return Err(Error::new(ErrorKind::Unsupported, "domain called fork while it has threads")
            .help("use `posix_spawn` or `vfork`, or a `Command` without `pre_exec`"));
    }
    // One that has left the domain may still have to clear its exit word.
    threads::join_threads(call.shared());
    Ok(Arc::new(call.shared().memory().prepare_rollback()))
}

/// A denial, or the errno that the policy gives for one.
fn refuse(call: &Call<'_>, what: &str, help: &'static str) -> Stop {
    let errno: Option<c_int> = call.task.rules.as_ref().and_then(|rules| rules.errno());
    errno.map_or_else(|| denied(what, help), Stop::Errno)
}
