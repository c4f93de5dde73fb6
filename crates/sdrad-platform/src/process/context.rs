//! Host: runs one thread of an instance in its child process. It stands in for the gate.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sdrad_base::os::{self, Errno};
use sdrad_base::{Access, Error, ErrorKind, reserved};
use sdrad_sys::{INTERRUPTED, child as sys};

use super::child::CHECK;
use super::host_pages::RENEWAL;
use super::threads::Idle;
use crate::arch::Registers;
use crate::exit::{Cause, Exit, Fault};
use crate::guard::MemoryGuard;
use crate::interrupt::{State, ThreadControl};
use crate::process::channel::Channel;
use crate::process::polling::Polling;
use crate::process::space::ChildSpace;
use crate::profiler::{Tick, Timer};
use crate::runtime;
use crate::seam::{AddressSpace, Context, Pointers, Start, Store};

const SYS_SECCOMP: c_int = 1;
/// A thread that ignores a kick for this long is stopped, or has damaged its channel.
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct ChildContext {
    space: Arc<ChildSpace>,
    control: Arc<ThreadControl>,
    /// The thread in the child. `None` until the first run.
    thread: Option<Idle>,
    polling: Polling,
    profiling: Timer,
}

impl Context for ChildContext {
    fn enter(
        &mut self,
        guard: &MemoryGuard,
        registers: &mut Registers,
        start: Start<'_>,
    ) -> Result<Exit, Error> {
        registers.prepare_call(
            (sys::sdrad_child_enter as *const ()).addr(),
            start.entry,
            [start.function, start.argument],
        );
        self.space.renew().map_err(|errno| self.explain(errno))?;
        self.run(guard, registers, true)
    }

    fn resume(
        &mut self,
        guard: &MemoryGuard,
        registers: &mut Registers,
        _: Store<'_>,
    ) -> Result<Exit, Error> {
        self.space.renew_if_due().map_err(|errno| self.explain(errno))?;
        self.run(guard, registers, false)
    }

    unsafe fn forward(
        &mut self,
        _: &MemoryGuard,
        mut call: [usize; 7],
        pointers: Pointers,
    ) -> Result<isize, Error> {
        if let Pointers::Unchecked(pointers) = pointers {
            self.space.parts.visibility.hide_forbidden(&mut call[1..], pointers);
        }
        // SAFETY: the guard shows that the thread is armed, and the rest is passed on to the
        // caller.
        Ok(unsafe { sdrad_sys::sdrad_syscall(&call, 0) })
    }
}

impl ChildContext {
    pub fn new(space: Arc<ChildSpace>, control: &Arc<ThreadControl>) -> ChildContext {
        let (control, profiling) = (Arc::clone(control), Timer::default());
        ChildContext { space, control, thread: None, polling: Polling::default(), profiling }
    }

    /// With `fresh`, the thread starts with initial floating-point state.
    fn run(
        &mut self,
        guard: &MemoryGuard,
        registers: &mut Registers,
        fresh: bool,
    ) -> Result<Exit, Error> {
        self.control.set_state(State::Running);
        if self.control.is_interrupted() {
            return Ok(Exit::Declined);
        }
        // A callback of the user's may have closed the key of the channel.
        guard.thread().open_keys();
        let mut thread = self.thread.take().map_or_else(|| self.take_thread(guard), Ok)?;
        if self.control.take_move() {
            thread = self.follow_move(guard, thread)?;
        }
        thread.channel.store(registers, fresh);
        let exit = self.take_turn(&thread).and_then(|()| self.exit_of(&thread.channel, registers));
        self.polling.note_return();
        self.thread = Some(thread);
        exit
    }

    #[cold]
    fn take_thread(&self, guard: &MemoryGuard) -> Result<Idle, Error> {
        let thread = self.space.child.take_thread(guard)?;
        self.control.elsewhere().switch(self.space.child.pid().map(|pid| [pid, thread.tid]));
        Ok(thread)
    }

    /// Returns a thread that is scheduled as the calling one is. All that the domain knows of a
    /// thread is in its registers, so another can take its place.
    #[cold]
    fn follow_move(&self, guard: &MemoryGuard, mut thread: Idle) -> Result<Idle, Error> {
        let (child, wanted) = (&self.space.child, os::Scheduling::get());
        if !child.schedule(&mut thread, &wanted) {
            self.control.elsewhere().switch(None);
            child.give_thread(thread);
            thread = self.take_thread(guard)?;
            child.schedule(&mut thread, &wanted);
        }
        Ok(thread)
    }

    fn exit_of(&self, channel: &Channel, registers: &mut Registers) -> Result<Exit, Error> {
        channel.load(registers);
        if registers.raw.signal == 0 {
            // The thread has not stopped, so only the end of the process stops it for sure.
            self.space.child.end();
            return Err(Error::new(ErrorKind::Killed, "domain overwrote its channel to the host"));
        }
        if registers.ip() == (sys::sdrad_child_return as *const ()).addr() {
            registers.raw.signal = 0;
            self.space.trim().map_err(|errno| self.explain(errno))?;
            return Ok(Exit::Returned(registers.result()));
        }
        channel.load_floats(registers);
        match (registers.raw.signal, registers.raw.code) {
            (libc::SIGSYS, SYS_SECCOMP)
            | (libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE | libc::SIGTRAP, 1..) => {
            }
            // Some process has sent the signal.
            _ => registers.raw.signal = INTERRUPTED,
        }
        let arena = &self.space.parts.arena;
        match registers.take_exit(SYS_SECCOMP, self.space.parts.shift) {
            Exit::Fault(fault @ Fault { signal: libc::SIGSEGV, access: Some(access), .. })
                if !arena.whole.contains(&fault.address)
                    && !arena.owns(&os::span(fault.address, 1)) =>
            {
                self.fault_outside(fault, access).map_err(|errno| self.explain(errno))
            }
            exit => Ok(exit),
        }
    }

    /// The child has none of the host's memory until it asks for it.
    fn fault_outside(&self, fault: Fault, access: Access) -> Result<Exit, Errno> {
        if access != Access::Write && self.space.fetch(fault.address, access == Access::Execute)? {
            return Ok(Exit::Interrupted);
        }
        let is_foreign =
            reserved::touches(&os::span(fault.address, 1)) || os::is_mapped(fault.address);
        Ok(Exit::Fault(if is_foreign { Fault { cause: Cause::Foreign, ..fault } } else { fault }))
    }

    /// Lets the thread run until it stops. On return the thread has stopped, or is dead.
    fn take_turn(&mut self, thread: &Idle) -> Result<(), Error> {
        let (channel, child) = (&thread.channel, &self.space.child);
        if self.polling.give(channel, &self.space.parts.caller) {
            return Ok(());
        }
        let (mut pause, mut kicked) = (RENEWAL, None::<Instant>);
        let mut tick = None::<Tick>;
        loop {
            if let Some(due) = tick.take_if(|it| it.left().is_zero())
                && self.profiling.expires(&due, &self.control)
            {
                sdrad_sys::sdrad_sample_request();
                child.kick(thread.tid);
            }
            tick = tick.or_else(Tick::next);
            if kicked.is_none() && self.control.is_interrupted() {
                child.kick(thread.tid);
                kicked = Some(Instant::now());
            }
            // A kick that is not for this wait must not cut each later one short.
            channel.sleep(
                tick.as_ref().map_or(pause, |it| pause.min(it.left())),
                runtime::thread::if_armed().filter(|it| kicked.is_none() && it.is_calm()),
            );
            if channel.is_back() {
                return Ok(());
            }
            if kicked.is_some_and(|at| at.elapsed() > TIMEOUT) || self.space.renew_if_due().is_err()
            {
                child.end();
            }
            child.check().or_else(|_| self.space.check())?;
            channel.wake();
            pause = CHECK.min(pause * 2);
        }
    }

    fn explain(&self, errno: Errno) -> Error {
        let error = self.space.check().err().unwrap_or_else(|| Error::no_mapping(errno));
        // The child may hold pages of the host's that are out of date.
        self.space.child.end();
        error
    }
}

impl Drop for ChildContext {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take().filter(|_| self.space.child.is_ours()) {
            self.space.child.give_thread(thread);
        }
    }
}
