//! Host: the loop that runs a thread of an instance, and answers each of its exits.

pub mod thread;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sdrad_abi::protocol::status;
use sdrad_base::{Error, ErrorKind};
use sdrad_platform::interrupt::Expiry;
use sdrad_platform::runtime::thread::Armed;
use sdrad_platform::seam::Start;
use sdrad_platform::{Exit, MemoryGuard, profiler, watchdog};

use crate::task::{Halt, Phase, Task, Waking};
use crate::vm::Refusal;
use crate::{faults, pressure, syscalls};

impl Task {
    /// The fast path of a call: it opens no [`MemoryGuard`] unless the thread stops. Returns the
    /// gate's status.
    #[inline(always)]
    pub fn enter_directly(&mut self, thread: Armed, start: Start<'_>) -> Result<usize, Error> {
        self.recheck_descriptors();
        self.cpu.enter_directly(thread, start).or_else(|exit| self.open_and_finish(exit, start))
    }

    /// As [`Task::enter_directly`], for any instance.
    #[inline]
    pub fn enter(&mut self, guard: &MemoryGuard, start: Start<'_>) -> Result<usize, Error> {
        self.recheck_descriptors();
        self.cpu
            .enter_directly(guard.thread(), start)
            .or_else(|exit| self.finish(guard, exit, start))
    }

    #[cold]
    fn open_and_finish(&mut self, exit: Exit, start: Start<'_>) -> Result<usize, Error> {
        let guard = self.instance.space().open().inspect_err(|_| self.cpu.leave())?;
        self.finish(&guard, exit, start)
    }

    #[inline(never)]
    fn finish(
        &mut self,
        guard: &MemoryGuard,
        exit: Exit,
        start: Start<'_>,
    ) -> Result<usize, Error> {
        self.resume_logging();
        let outcome = self.start(guard, exit, start).and_then(|exit| self.serve(guard, exit));
        self.settle_logging(&outcome);
        self.leave();
        match outcome {
            Err(Halt::Failed(error)) => Err(error),
            // A thread that crashed fails the call, even one that got to its end.
            _ if self.instance.threads.is_stopping() => {
                let failure = self.instance.threads.stop();
                Err(failure.unwrap_or_else(|| {
                    Error::new(ErrorKind::Abort, "a thread of the domain failed")
                }))
            }
            Err(Halt::Finished | Halt::Parked) => {
                Err(Error::new(ErrorKind::Exit, "domain ended its calling thread"))
            }
            Ok(_) if self.phase == Phase::Normal && self.state.fork.is_some() => {
                Err(Error::new(ErrorKind::Unsupported, "a child process returned to the host")
                    .help("end it with `exec` or `_exit`, and use no callback in it"))
            }
            Ok(status) => self.instance.space().isolation.code.check_host().map(|()| status),
        }
    }

    /// Tries until the function has started, and returns its first exit.
    #[inline]
    fn start(
        &mut self,
        guard: &MemoryGuard,
        mut exit: Exit,
        start: Start<'_>,
    ) -> Result<Exit, Halt> {
        // With no function, the call goes on after a yield, and its frames are in use.
        let mut takes_signals = start.function != 0 && self.phase == Phase::Normal;
        while let Exit::Declined = exit {
            self.cpu.handle_interrupt()?;
            self.check_requests()?;
            if self.state.waking == Waking::AtEntry && self.phase == Phase::Normal {
                self.wake_threads(guard)?;
            }
            if self.instance.threads.is_attended.load(Relaxed) && !self.attend() {
                let call = |task: &mut Task, guard: &MemoryGuard| {
                    task.start(guard, Exit::Declined, start).and_then(|it| task.serve(guard, it))
                };
                return self.on_stand_in(call).map(Exit::Returned);
            }
            exit = match takes_signals && self.deliverable() != 0 {
                true => self.take_signals(guard, start).map(|has_run| {
                    takes_signals = !has_run;
                    Exit::Declined
                })?,
                false => self.cpu.enter(guard, start)?,
            };
        }
        Ok(exit)
    }

    /// Runs the handlers of the signals that have come between calls. Returns whether it could.
    #[cold]
    fn take_signals(&mut self, guard: &MemoryGuard, start: Start<'_>) -> Result<bool, Halt> {
        let function = self.instance.relocate(sdrad_guest::take_signals as *const ());
        match self.cpu.enter(guard, Start { function, argument: 0, ..start })? {
            Exit::Declined => Ok(false),
            exit => {
                self.is_taking_signals = true;
                let outcome = self.serve(guard, exit);
                self.is_taking_signals = false;
                outcome.map(|_| true)
            }
        }
    }

    /// The status with which the caller is to leave for another thread's callback, if it may now.
    #[cold]
    fn take_errand(&mut self) -> Option<usize> {
        let is_free = self.phase == Phase::Normal && !self.is_taking_signals && !self.is_forked();
        (is_free && self.is_caller()).then_some(())?;
        let waiter = self.errand.insert(self.instance.callbacks.next_waiter()?);
        Some(waiter.errand << status::BITS | status::ERRAND)
    }

    /// Goes on from where the caller left for an errand.
    pub fn go_on(&mut self, guard: &MemoryGuard, start: Start<'_>) -> Result<usize, Error> {
        self.recheck_descriptors();
        self.note_attendance();
        self.finish(guard, Exit::Interrupted, start)
    }

    /// Answers `exit` and each one after it, until the thread leaves through the gate or for an errand.
    pub fn serve(&mut self, guard: &MemoryGuard, mut exit: Exit) -> Result<usize, Halt> {
        loop {
            if let Exit::Returned(status) = exit {
                return Ok(status);
            }
            if profiler::is_on() {
                self.cpu.handle_interrupt()?;
                faults::take_sample(self, guard);
            }
            self.cpu.handle_interrupt()?;
            self.answer(guard, exit).map_err(|halt| self.locate(guard, halt))?;
            if self.instance.callbacks.has_waiters()
                && let Some(status) = self.take_errand()
            {
                return Ok(status);
            }
            if self.thread.is_changed.load(Relaxed) && !self.attend() {
                return self.on_stand_in(|task, guard| task.serve(guard, Exit::Interrupted));
            }
            let store = |address: usize, bytes: &[u8]| {
                self.instance.vm.memory(guard).write(address, bytes).map_err(
                    |refusal| match refusal {
                        Refusal::Kernel(_) => {
                            Error::new(ErrorKind::StackOverflow, "domain has no stack left")
                                .help("bound the recursion, or raise `Builder::stack_size`")
                        }
                        _ => refusal.into(),
                    },
                )
            };
            exit = self.cpu.resume(guard, &store)?;
        }
    }

    #[inline]
    fn answer(&mut self, guard: &MemoryGuard, exit: Exit) -> Result<(), Halt> {
        self.check_requests()?;
        let parks = self.instance.threads.are_parking.load(SeqCst);
        match exit {
            Exit::Syscall if parks => self.cpu.registers.restart_syscall(),
            Exit::Syscall => {
                if self.cpu.registers.has_trapped() {
                    self.note_trap(guard);
                }
                syscalls::answer(self, guard)?
            }
            Exit::Fault(fault) => {
                faults::answer(self, guard, &fault)?;
                self.outdate_cache();
            }
            Exit::Violation(error) => return Err(error.into()),
            Exit::Returned(_) | Exit::Interrupted | Exit::Declined => {}
        }
        faults::deliver_signals(self, guard)?;
        if parks { Err(Halt::Parked) } else { Ok(()) }
    }

    /// Finds a failure's first cause, and adds the thread's location and backtrace.
    fn locate(&mut self, guard: &MemoryGuard, halt: Halt) -> Halt {
        match halt {
            Halt::Failed(error)
                if !self.instance.space().is_orphaned() && !error.is_from_child() =>
            {
                let error = faults::first_crash(self, guard, error);
                Halt::Failed(faults::locate(self, guard, error))
            }
            other => other,
        }
    }

    /// Fails if another thread wants this one to end.
    #[inline]
    fn check_requests(&self) -> Result<(), Halt> {
        let (instance, space) = (&self.instance, self.instance.space());
        if space.is_orphaned() {
            return Err(Error::orphaned().into());
        }
        if instance.threads.is_stopping() {
            return Err(Halt::Finished);
        }
        space.isolation.code.check_host()?;
        if instance.starved.load(Relaxed) {
            return Err(pressure::exhausted().into());
        }
        if self.cpu.control().has_expired() { self.time_out() } else { Ok(()) }
    }

    #[cold]
    fn time_out(&self) -> Result<(), Halt> {
        let (control, limits) = (self.cpu.control(), self.instance.family.config().limits);
        if control.is_graced() && control.expiry() == Expiry::Timeout {
            let what = format!(
                "a destructor, the exit handlers or a flush of output took longer than {:?}",
                watchdog::GRACE
            );
            let help = "do slow work in a call of your own, or allow more with `Builder::timeout`";
            return Err(Error::new(ErrorKind::Timeout, what).help(help).into());
        }
        let timeout =
            |what: String, help: &'static str| Error::new(ErrorKind::Timeout, what).help(help);
        Err(Halt::Failed(match control.expiry() {
            Expiry::Parent => timeout(
                "the call of the domain's parent has ended".into(),
                "see the parent's error",
            ),
            Expiry::Timeout => {
                let limit = limits.timeout.unwrap_or(watchdog::GRACE);
                timeout(format!("domain ran for longer than {limit:?}"), "see `Builder::timeout`")
            }
            Expiry::CpuTime => {
                let limit = limits.cpu_time.unwrap_or_default();
                timeout(
                    format!("domain used more than {limit:?} of CPU time"),
                    "see `Builder::cpu_limit`",
                )
            }
            Expiry::Deadline => past_deadline(),
            Expiry::Cancelled => Error::cancelled(),
        }))
    }
}

pub fn past_deadline() -> Error {
    Error::new(ErrorKind::Timeout, "the call's deadline has passed").help("see `Domain::deadline`")
}
