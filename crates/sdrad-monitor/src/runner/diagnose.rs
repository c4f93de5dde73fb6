//! Host: refines the error of a failed call with what the instance can still tell.

use std::mem::offset_of;

use sdrad_abi::protocol::Mailbox;
use sdrad_base::{Error, ErrorKind};
use sdrad_platform::seam::{Life, Start};
use sdrad_platform::{Entry, MemoryGuard, arch};

use crate::audit::statics;
use crate::runner::Runner;
use crate::task::Phase;

impl Runner {
    #[cold]
    pub(super) fn diagnose(&mut self, mut error: Error) -> Error {
        let Ok(guard) = &self.space().open() else { return error };
        if self.space().life() == Life::Dismissed {
            return error;
        }
        if let Err(killed) = self.space().check()
            && !matches!(
                error.kind(),
                ErrorKind::Timeout | ErrorKind::Cancelled | ErrorKind::Stale | ErrorKind::Killed
            )
        {
            return killed;
        }
        let instance = self.instance();
        if statics::IS_ON
            && error.kind() == ErrorKind::Panic
            && let Err(missed) = instance.probes().audit(instance.subject(guard))
        {
            error = error.hinted_by(&missed);
        }
        if error.is_orderly() {
            // Its threads go on, since a destructor may need them.
            error = error.with_last_words(instance.process().last_words.take());
        } else if self.task.state.touched {
            let in_thread = self.stop_threads().is_some() || error.is_from_thread();
            let mut process = instance.process();
            // Whatever a destructor has done since, the panic is the cause.
            if let Some(panic) = process.panic.take().filter(|_| !in_thread) {
                error = panic;
            }
            error = error.with_last_words(process.last_words.take());
            if in_thread {
                return error;
            }
        }
        let is_set = |offset: usize| instance.mailbox_field::<usize>(guard, offset) != 0;
        match error.kind() {
            _ if error.is_from_child() => error,
            ErrorKind::Timeout
            | ErrorKind::Cancelled
            | ErrorKind::InvalidValue
            | ErrorKind::Stale => error,
            ErrorKind::OutOfMemory if self.config.limits.memory.is_some() => error,
            _ if is_set(offset_of!(Mailbox, encoding)) => {
                error.reword(Error::invalid("reading or freeing it crashed"))
            }
            ErrorKind::Abort if is_set(offset_of!(Mailbox, message)) => {
                let message = instance.message(guard);
                if self.is_panicking(guard) {
                    error.reword(Error::panicked(message))
                } else {
                    error
                }
            }
            _ => error,
        }
    }

    /// A panic that may not unwind ends in `abort`. So does C code that runs after
    /// a panic was caught. Only the instance's `std` knows which this was.
    fn is_panicking(&mut self, guard: &MemoryGuard) -> bool {
        let stack = self.task.cpu.registers.sp().wrapping_sub(2 * arch::RED_ZONE)
            & !(arch::STACK_ALIGNMENT - 1);
        let (entry, function) =
            (&Entry { stack, ..self.entry }, self.relocate(sdrad_guest::is_panicking as *const ()));
        let task = &mut self.task;
        task.phase = Phase::Epilogue;
        task.cpu.control().begin_call(guard.thread().tid());
        let answer = task
            .limit_to_grace()
            .and_then(|()| task.enter(guard, Start { entry, function, argument: 0 }));
        task.cpu.control().end_call();
        task.phase = Phase::Normal;
        answer.is_ok_and(|answer| answer == 1)
    }
}
