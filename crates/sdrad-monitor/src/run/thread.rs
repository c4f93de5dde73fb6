//! Host: the life of a thread that a library has started. Each runs on a thread of the host's.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, Release};

use sdrad_base::{Error, os};
use sdrad_platform::interrupt::State;
use sdrad_platform::mailbox::Sender;
use sdrad_platform::{Exit, MemoryGuard, worker};

use crate::instance::virtual_tid;
use crate::task::{Halt, Task};

/// See `Supervisor::run_thread`.
pub fn run(mut task: Task, words: [usize; 2], started: &Sender<Result<c_int, Error>>) {
    let guard = &match task.instance.space().open() {
        Ok(guard) => guard,
        Err(error) => {
            task.thread.tid.store(-1, Release);
            return started.send(Err(error));
        }
    };
    let _loan = task.instance.logs.lender.borrow_here();
    let real = guard.thread().tid();
    task.cpu.control().begin_call(real);
    // A thread from a snapshot keeps its id, which the kernel may give out again.
    let tid = match task.thread.tid.load(Relaxed) {
        0 if task.instance.threads.find(real).is_some() => virtual_tid(),
        0 => real,
        kept => kept,
    };
    task.thread.time_from_start();
    task.thread.tid.store(tid, Release);
    inherit(&task);
    for word in words.into_iter().filter(|word| *word != 0) {
        let _ = task.instance.vm.memory(guard).write(word, &tid.to_ne_bytes());
    }
    started.send(Ok(tid));
    let outcome = task.serve(guard, Exit::Interrupted);
    task.cpu.control().set_state(State::Away);
    task.cpu.control().ack_interrupt();
    if matches!(outcome, Err(Halt::Parked)) {
        return task.park();
    }
    if !matches!(outcome, Err(Halt::Finished)) {
        task.instance.grantee.taint_data();
    }
    task.release_locks(guard);
    task.instance.threads.settle_time(&task.thread);
    task.thread.tid.store(-1, Release);
    task.instance.reroute_signals(&task.thread);
    let failure = match outcome {
        Err(Halt::Finished | Halt::Parked) => return announce_exit(&task, guard),
        Err(Halt::Failed(error)) => error,
        Ok(_) => Error::invalid("a thread left through the gate"),
    };
    task.instance.threads.others().failure.get_or_insert(failure.in_thread());
    task.instance.threads.interrupt_all();
}

/// Gives the real thread the name and the scheduling that the domain has set.
fn inherit(task: &Task) {
    let _ = task.thread.name().take().map(|name| nix::sys::prctl::set_name(&name));
    let scheduling = task.thread.scheduling().clone();
    if scheduling.is_set() {
        let _ = worker::note_rescheduling();
        scheduling.apply(0);
        task.cpu.control().note_move();
    }
}

/// Wakes whoever waits in `pthread_join`, as the kernel would.
fn announce_exit(task: &Task, guard: &MemoryGuard) {
    let (instance, word) = (&task.instance, task.state.exit_word);
    // The host may be viewing a buffer by now.
    let is_allowed =
        instance.arena().is_usable(&os::span(word, 4)) && !instance.threads.is_stopping();
    if is_allowed && instance.vm.memory(guard).write(word, &[0; 4]).is_ok() {
        os::wake_futex(word, 1);
    }
}
