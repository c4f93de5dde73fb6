//! Host: makes a call into an instance.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_abi::protocol::{self, Callee, Input, Link};
use sdrad_abi::transfer::{Origin, Transfer};
use sdrad_base::{Error, os};
use sdrad_platform::runtime::thread::Armed;
use sdrad_platform::seam::Start;
use sdrad_platform::{Entry, MemoryGuard, thread};

use crate::instance::Instance;
use crate::runner::{Purpose, Runner};

impl Runner {
    /// Whether the instance has a copy of `function`.
    #[inline]
    pub fn reaches(&self, function: *const ()) -> bool {
        function.addr().wrapping_sub(self.executable.host) < self.executable.size
    }

    /// Whether [`Runner::call_directly`] can run `function`.
    #[inline]
    pub fn reaches_directly(&self, function: *const ()) -> bool {
        function.addr().wrapping_sub(self.executable.host) < self.executable.direct_size
    }

    #[inline(always)]
    pub(super) fn relocate(&self, function: *const ()) -> usize {
        function.addr().wrapping_add(self.executable.shift)
    }

    #[inline]
    fn continuation(&self) -> Entry {
        Entry { call: self.relocate(sdrad_sys::sdrad_instance_continue as *const ()), ..self.entry }
    }

    /// Runs `function(argument)`, which sends an `R`. An error needs a reset.
    #[inline(always)]
    pub fn call_directly<R: Transfer>(
        &mut self,
        thread: Armed,
        function: *const (),
        argument: usize,
    ) -> Result<R, Error> {
        self.calls += 1;
        self.task.cpu.control().begin_call(thread.tid());
        let start = Start { entry: &self.entry, function: self.relocate(function), argument };
        let result = self
            .task
            .enter_directly(thread, start)
            .and_then(|status| protocol::receive(self, status));
        self.end(result)
    }

    /// As [`Runner::call_directly`], for any instance.
    pub fn call<R: Transfer>(&mut self, function: *const (), input: &Input) -> Result<R, Error> {
        let guard = &self.space().open()?;
        let result = self
            .begin(guard, function, input)
            .and_then(|status| protocol::receive(&mut Guarded { runner: self, guard }, status));
        self.end(result)
    }

    /// Makes a call that is not the user's own.
    pub fn call_for<R: Transfer>(
        &mut self,
        purpose: Purpose,
        function: *const (),
        input: &Input,
    ) -> Result<R, Error> {
        self.config.lineage.as_ref().map_or(Ok(()), |it| it.check_rewinds())?;
        self.purpose = purpose;
        let result = self.call(function, input);
        self.purpose = Purpose::Call;
        result
    }

    /// Starts a call, and returns the gate's first status.
    pub fn begin(
        &mut self,
        guard: &MemoryGuard,
        function: *const (),
        input: &Input,
    ) -> Result<usize, Error> {
        match self.purpose {
            Purpose::Call | Purpose::Destructor => self.calls += 1,
            Purpose::Setup | Purpose::Exit => self.is_dirty = true,
        }
        let is_ending = matches!(self.purpose, Purpose::Destructor | Purpose::Exit);
        if is_ending {
            self.task.cpu.control().shield_next_call();
        }
        self.task.cpu.control().begin_call(guard.thread().tid());
        if is_ending {
            self.task.limit_to_grace()?;
        }
        let argument = self.admit(guard, input)?;
        self.task.enter(
            guard,
            Start {
                entry: &self.entry,
                function: function.addr().wrapping_add(self.executable.shift),
                argument,
            },
        )
    }

    /// Goes on after a yield, and returns the gate's next status.
    pub fn resume(&mut self, answer: &Input) -> Result<usize, Error> {
        // A callback may have forked, and a parent domain may resume its child on another thread.
        let guard = &self.space().open()?;
        self.task.cpu.control().begin_call(guard.thread().tid());
        self.task.cpu.control().resume_call();
        if let Some(waiter) = self.task.errand.take() {
            // It has left if the instance's threads are ending.
            waiter.reply.send(self.copy_reply(guard, answer)?);
            return self.task.go_on(guard, Start { entry: &self.entry, function: 0, argument: 0 });
        }
        let argument =
            if self.copies_input { self.admit_reply(guard, answer)? } else { answer.address };
        self.task.enter(guard, Start { entry: &self.continuation(), function: 0, argument })
    }

    /// Ends the call that [`Runner::begin`] started.
    #[inline(always)]
    pub fn end<R>(&mut self, result: Result<R, Error>) -> Result<R, Error> {
        let needs_audit = self.task.instance.needs_audit.load(Relaxed);
        self.task.cpu.control().end_call();
        let value = result.map_err(|error| self.diagnose(error))?;
        if needs_audit {
            self.audit()?;
        }
        Ok(value)
    }
}

// SAFETY: `os::copy` copies all of the range, or fails.
unsafe impl Origin for Instance {
    fn holds(&self, range: &Range<usize>) -> bool {
        Instance::holds(self, range)
    }

    fn size(&self) -> usize {
        self.mappings().writable_size()
    }

    unsafe fn copy(&self, from: &Range<usize>, to: usize) -> bool {
        // SAFETY: the runtime has started, and the rest is passed on to the caller.
        self.space().open().is_ok_and(|_guard| unsafe { os::copy(to, from.start, from.len()) })
    }
}

/// The callee of a call that holds a guard, as any but a direct call does.
struct Guarded<'a> {
    runner: &'a mut Runner,
    guard: &'a MemoryGuard,
}

macro_rules! origin_is_instance {
    ($type:ty, $($field:ident).+) => {
        // SAFETY: as for the instance.
        unsafe impl Origin for $type {
            fn holds(&self, range: &Range<usize>) -> bool {
                self.$($field).+.holds(range)
            }

            fn size(&self) -> usize {
                self.$($field).+.size()
            }

            unsafe fn copy(&self, from: &Range<usize>, to: usize) -> bool {
                // SAFETY: passed on to the caller.
                unsafe { self.$($field).+.copy(from, to) }
            }
        }
    };
}

origin_is_instance!(Runner, task.instance);
origin_is_instance!(Guarded<'_>, runner.task.instance);

// SAFETY: the mailbox is always mapped. Only `call_directly` uses this, for an instance that is not
// private, and each way out of the gate opens the keys of those.
unsafe impl Callee for Runner {
    #[inline(always)]
    fn link(&self) -> Link {
        Link {
            mailbox: ptr::with_exposed_provenance(self.mailbox),
            copies_input: false,
            opens_keys: false,
            has_callbacks: true,
        }
    }

    #[inline(always)]
    fn proceed(&mut self, answer: &Input) -> Result<usize, Error> {
        if self.task.errand.is_some() {
            std::hint::cold_path();
            return self.resume(answer);
        }
        let thread = thread::armed()?;
        self.task.cpu.control().resume_call();
        let start = Start { entry: &self.continuation(), function: 0, argument: answer.address };
        self.task.enter_directly(thread, start)
    }
}

// SAFETY: the mailbox is always mapped, and the guard has opened its key.
unsafe impl Callee for Guarded<'_> {
    fn link(&self) -> Link {
        // The monitor calls a child domain only for set-up and exit, which get no host callbacks.
        let has_callbacks = self.runner.config.lineage.is_none();
        Link {
            copies_input: self.runner.copies_input,
            opens_keys: self.guard.opens_sealed_keys(),
            has_callbacks,
            ..self.runner.link()
        }
    }

    fn proceed(&mut self, answer: &Input) -> Result<usize, Error> {
        self.runner.resume(answer)
    }

    fn outside(&self, body: &mut dyn FnMut()) {
        self.guard.outside(body);
    }
}
