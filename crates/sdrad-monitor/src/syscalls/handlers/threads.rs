//! Host: the calls that start, name and end a library's threads.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_base::{Error, ErrorKind, os};

use super::spawn;
use crate::task::{Call, Halt, Phase, Reply, Stop};

/// What `pthread_create` asks for. Anything else is a process, or close to one.
const THREAD: c_int =
    libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
const OPTIONAL: c_int = libc::CLONE_SYSVSEM
    | libc::CLONE_SETTLS
    | libc::CLONE_PARENT_SETTID
    | libc::CLONE_CHILD_SETTID
    | libc::CLONE_CHILD_CLEARTID
    | libc::CLONE_DETACHED;

pub fn identify(call: &mut Call<'_>) -> Reply {
    if call.number() == libc::SYS_set_tid_address {
        call.task.state.exit_word = call.args[0];
    } else if call.task.is_caller() {
        // That is how libraries know the main thread. glibc's mutexes use the other id.
        return Ok(os::pid() as usize);
    }
    Ok(call.task.thread.tid.load(Relaxed) as usize)
}

pub fn exit(call: &mut Call<'_>) -> Reply {
    // Only `pthread_exit` gets the caller out of the frames of its call.
    let sp = call.task.cpu.registers.sp();
    let is_outside = |top: &usize| (*top..call.instance().stack.end).contains(&sp);
    if call.task.is_caller() && call.instance().stack_top.get().is_some_and(is_outside) {
        let what = "domain ended its calling thread, with `pthread_exit` or by cancelling it";
        let help = "a call must return; run that function on a thread of its own";
        return Err(Error::new(ErrorKind::Exit, what).help(help).into());
    }
    if call.number() == libc::SYS_exit_group || call.task.is_caller() {
        return Err(Error::exited(call.int(0)).into());
    }
    Err(Stop::Halt(Halt::Finished))
}

pub fn clone(call: &mut Call<'_>) -> Reply {
    let [_, stack, parent_word, ..] = call.args;
    let [tls, child_word] = sdrad_abi::arch::CLONE_ARGUMENTS.map(|index| call.args[index]);
    let flags = call.int(0);
    if flags & !OPTIONAL != THREAD || stack == 0 {
        // A constructor may try to start a process, and go on without.
        return if call.booting() { Err(Stop::Errno(libc::EPERM)) } else { spawn::start(call) };
    }
    if call.task.phase == Phase::Epilogue {
        return Err(Stop::Errno(libc::EPERM));
    }
    call.task.lend_context();
    let (parent, mut task) = (&*call.task, call.task.sibling(call.guard));
    let real_name = || nix::sys::prctl::get_name().ok();
    *task.thread.name() =
        if parent.is_caller() { parent.thread.name().clone() } else { real_name() };
    task.state.first_sp = stack;
    *task.thread.scheduling() = parent.thread.scheduling().clone();
    task.thread.blocked.store(parent.thread.blocked.load(Relaxed), Relaxed);
    let registers = &mut task.cpu.registers;
    registers.copy_from(&parent.cpu.registers);
    registers.set_result(0);
    registers.set_sp(stack);
    if flags & libc::CLONE_SETTLS != 0 {
        registers.set_thread_pointer(tls)?;
    }
    if flags & libc::CLONE_CHILD_CLEARTID != 0 {
        task.state.exit_word = child_word;
    }
    let words: [usize; 2] =
        [(libc::CLONE_PARENT_SETTID, parent_word), (libc::CLONE_CHILD_SETTID, child_word)]
            .map(|(flag, word)| if flags & flag != 0 { word } else { 0 });

    let limit = call.instance().threads.others().limit;
    let share = task.enlist(limit)?.ok_or(Stop::Restart)?;
    Ok(task.spawn(share, words)? as usize)
}
