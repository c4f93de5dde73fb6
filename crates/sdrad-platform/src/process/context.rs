//! Host: runs one thread of an instance in its child process. It stands in for the gate.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use sdrad_base::os::{self, Errno};
use sdrad_base::{Access, Error, ErrorKind, reserved};
use sdrad_sys::layout::WAITED_RESTARTS;
use sdrad_sys::{INTERRUPTED, child as sys};

use super::child::{CHECK, PATIENCE};
use super::threads::Idle;
use crate::arch::Registers;
use crate::exit::{Cause, Exit, Fault};
use crate::guard::MemoryGuard;
use crate::interrupt::{State, ThreadControl};
use crate::process::channel::{Channel, field};
use crate::process::host_pages::RESTLESS;
use crate::process::polling::Polling;
use crate::process::space::ChildSpace;
use crate::profiler::{Tick, Timer};
use crate::runtime;
use crate::seam::{AddressSpace, Context, Parts, Pointers, Start, Store};

const SYS_SECCOMP: c_int = 1;

/// It is longer than a tick of the kernel's, so that a wait need not set the timer's hardware.
const FIRST_PAUSE: Duration = Duration::from_millis(12);
/// A thread misses a kick that comes just before it enters the domain.
const REPEAT: Duration = Duration::from_micros(500);

pub struct ChildContext {
    space: Arc<ChildSpace>,
    control: Arc<ThreadControl>,
    /// The thread in the child. `None` until the first run.
    thread: Option<Idle>,
    polling: Polling,
    profiling: Timer,
    /// Where the thread has last stopped, unless that was for a system call.
    stopped_at: Option<usize>,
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
        self.renew_and_run(guard, registers, true)
    }

    fn resume(
        &mut self,
        guard: &MemoryGuard,
        registers: &mut Registers,
        _: Store<'_>,
    ) -> Result<Exit, Error> {
        self.renew_and_run(guard, registers, false)
    }

    unsafe fn forward(
        &mut self,
        _: &MemoryGuard,
        mut call: [usize; 7],
        pointers: Pointers,
    ) -> Result<isize, Error> {
        if let Pointers::Unchecked(pointers) = pointers {
            let Parts { visibility, isolation, .. } = &self.space.parts;
            visibility.hide_forbidden(&mut call[1..], pointers, isolation.code.is_hardened());
        }
        // SAFETY: the guard shows that the thread is armed, and the rest is passed on to the
        // caller.
        Ok(unsafe { sdrad_sys::sdrad_syscall(&call, 0) })
    }

    fn pass_through(&mut self, guard: &MemoryGuard, call: [usize; 7]) -> Result<isize, Error> {
        assert!(self.space.parts.isolation.reaches_kernel);
        if !self.space.child.has_hosts_ids() {
            return Err(Error::stale(
                "the host has changed its user since the domain's process started",
            )
            .help("make the domain afterwards"));
        }
        // It is the thread that has trapped, since a ring belongs to the one that uses it.
        let thread = self.thread.take().map_or_else(|| self.take_thread(guard), Ok)?;
        thread.channel.ask(call);
        let turn = self.take_turn(&thread, true);
        self.polling.note_return();
        let result = thread.channel.result();
        self.thread = Some(thread);
        let is_ended =
            |ended: u8| result == sdrad_sys::SYSCALL_INTERRUPTED && ended & WAITED_RESTARTS != 0;
        turn.map(|ended| if is_ended(ended) { -libc::EINTR as isize } else { result })
    }
}

impl ChildContext {
    pub fn new(space: Arc<ChildSpace>, control: &Arc<ThreadControl>) -> ChildContext {
        let (control, profiling) = (Arc::clone(control), Timer::default());
        ChildContext {
            space,
            control,
            thread: None,
            polling: Polling::default(),
            profiling,
            stopped_at: None,
        }
    }

    /// With `fresh`, the thread starts with initial floating-point state.
    fn renew_and_run(
        &mut self,
        guard: &MemoryGuard,
        registers: &mut Registers,
        fresh: bool,
    ) -> Result<Exit, Error> {
        self.space.running.fetch_add(1, SeqCst);
        // A thread that goes on elsewhere is starting a signal's handler.
        let has_copies = match !fresh && self.stopped_at == Some(registers.ip()) {
            true => self.space.renew_if_due(),
            false => self.space.renew(!fresh && registers.raw.cache.control != 0),
        };
        let exit = match has_copies {
            Ok(has_copies) => self.run(guard, registers, fresh, has_copies),
            Err(errno) => Err(self.explain(errno)),
        };
        self.space.running.fetch_sub(1, SeqCst);
        self.stopped_at = (!matches!(exit, Ok(Exit::Syscall))).then(|| registers.ip());
        exit
    }

    fn run(
        &mut self,
        guard: &MemoryGuard,
        registers: &mut Registers,
        fresh: bool,
        has_copies: bool,
    ) -> Result<Exit, Error> {
        self.control.set_state(State::Running);
        if self.control.is_interrupted() {
            return Ok(Exit::Declined);
        }
        // A callback of the user's may have closed the key of the channel.
        guard.thread().open_keys();
        let kept = self.thread.take().filter(|it| !self.space.child.has_dismissed(it));
        let mut thread = kept.map_or_else(|| self.take_thread(guard), Ok)?;
        if self.control.take_move() {
            thread = self.follow_move(guard, thread)?;
        }
        let makes_calls = registers.raw.cache.control != 0 && !has_copies;
        thread.channel.store(registers, fresh, makes_calls);
        let turn = self.take_turn(&thread, makes_calls);
        let exit = turn.and_then(|ended| self.exit_of(&thread.channel, registers, ended));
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

    /// `ended` are the kinds of wait that the host's handlers would have ended meanwhile.
    fn exit_of(
        &self,
        channel: &Channel,
        registers: &mut Registers,
        ended: u8,
    ) -> Result<Exit, Error> {
        self.control.cached_calls.fetch_add(field!(channel, calls).min(u32::MAX.into()), Relaxed);
        if field!(channel, signal) == sys::CHILD_RETURNED {
            registers.raw.signal = 0;
            self.space.trim().map_err(|errno| self.explain(errno))?;
            return Ok(Exit::Returned(channel.result() as usize));
        }
        channel.load(registers);
        if registers.raw.signal == 0 {
            // The thread has not stopped, so only the end of the process stops it for sure.
            self.space.child.end();
            return Err(Error::new(ErrorKind::Killed, "domain overwrote its channel to the host"));
        }
        if field!(channel, waited) & ended != 0 {
            registers.skip_syscall(-libc::EINTR as usize);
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
    ///
    /// A thread that `makes_calls` may be waiting in one, which a handler of the host's must be able to
    /// end. Returns the kinds of wait that such handlers have ended.
    fn take_turn(&mut self, thread: &Idle, makes_calls: bool) -> Result<u8, Error> {
        sdrad_sys::sdrad_take_ended_waits();
        let (channel, child) = (&thread.channel, &self.space.child);
        if self.polling.give(channel, &self.space.parts.caller) {
            return Ok(0);
        }
        let (mut pause, mut kicked, mut ended) = (FIRST_PAUSE, None::<Instant>, 0);
        let mut tick = None::<Tick>;
        loop {
            if let Some(due) = tick.take_if(|it| it.left().is_zero())
                && self.profiling.expires(&due, &self.control)
            {
                sdrad_sys::sdrad_sample_request();
                child.kick(thread.tid);
            }
            tick = tick.or_else(Tick::next);
            ended |= if makes_calls { sdrad_sys::sdrad_take_ended_waits() } else { 0 };
            if kicked.is_none() && (ended != 0 || self.control.is_interrupted()) {
                (kicked, pause) = (Some(Instant::now()), REPEAT);
            }
            if kicked.is_some() {
                child.kick(thread.tid);
            }
            // A kick that is not for this wait must not cut each later one short.
            channel.sleep(
                tick.as_ref().map_or(pause, |it| pause.min(it.left())),
                runtime::thread::if_armed().filter(|it| kicked.is_none() && it.is_calm()),
            );
            if channel.is_back() {
                return Ok(ended);
            }
            if kicked.is_some_and(|at| at.elapsed() > PATIENCE) {
                child.end();
            }
            // The thread must not see half of a renewal.
            if !makes_calls && self.space.is_renewal_due() {
                child.kick(thread.tid);
            }
            child.check().or_else(|_| self.space.check())?;
            channel.wake();
            pause = CHECK.min(pause * 2);
        }
    }

    fn explain(&self, errno: Errno) -> Error {
        let error = self.space.check().err().unwrap_or_else(|| match errno {
            RESTLESS => Error::new(
                ErrorKind::ResourceLimit,
                "other threads never stop writing to the page of a captured value, so it cannot be copied",
            )
            .help("pass the value with `call_with`, or capture it with `move`"),
            _ => Error::no_mapping(errno),
        });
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
