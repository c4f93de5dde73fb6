//! Host: one thread of an instance as the monitor sees it, whatever the platform.

#![allow(unsafe_code)]

mod syscall_cache;

use std::ffi::c_long;
use std::ops::Range;
use std::sync::Arc;

use sdrad_base::Error;
use sdrad_base::os::{self, Errno};

use crate::arch::{Registers, gate};
use crate::exit::Exit;
use crate::guard::MemoryGuard;
use crate::interrupt::{State, ThreadControl};
use crate::keys::cache::Lease;
use crate::runtime::thread;
use crate::runtime::thread::Armed;
use crate::seam::{Context, Features, Parts, Pointers, Start, Store};
pub use syscall_cache::SyscallCache;

pub struct Cpu {
    pub registers: Registers,
    control: Arc<ThreadControl>,
    /// Always empty if [`Cpu::enter_directly`] cannot enter the instance.
    lease: Arc<Lease>,
    is_hardened: bool,
    context: Box<dyn Context>,
    /// The instance's memory, if the gate can repeat its system calls.
    cacheable: Option<Range<usize>>,
}

/// How a forwarded system call has ended.
pub enum Forwarded {
    Returned(Result<usize, Errno>),
    /// A kick came before the kernel got the call.
    NotStarted,
    /// A signal ended the call's wait before it had any effect.
    Interrupted,
}

impl Forwarded {
    #[inline]
    fn new(result: isize) -> Forwarded {
        match result {
            sdrad_sys::SYSCALL_RESTART => Forwarded::NotStarted,
            sdrad_sys::SYSCALL_INTERRUPTED => Forwarded::Interrupted,
            _ => Forwarded::Returned(os::check(result)),
        }
    }
}

impl Cpu {
    pub(crate) fn new(
        parts: &Parts,
        features: Features,
        registers: Registers,
        control: Arc<ThreadControl>,
        context: Box<dyn Context>,
    ) -> Cpu {
        let (lease, is_hardened) =
            (context.lease().unwrap_or_default(), parts.isolation.code.guards_host_code());
        let cacheable = features.has_gate.then(|| parts.arena.own());
        Cpu { registers, control, lease, is_hardened, context, cacheable }
    }

    #[inline(always)]
    pub fn control(&self) -> &Arc<ThreadControl> {
        &self.control
    }

    /// Arms the calling thread of the host as this instance needs.
    #[inline]
    pub fn arm(&self) -> Result<Armed, Error> {
        thread::armed_for(self.is_hardened)
    }

    /// The calling thread of the host, if it is so armed already.
    #[inline(always)]
    pub fn if_armed(&self) -> Option<Armed> {
        thread::if_armed_for(self.is_hardened)
    }

    /// The fast path of [`Cpu::enter`]: it needs no guard, and leaves the keys open. Returns the
    /// gate's status after a plain return. After an `Err`, the caller must use [`Cpu::leave`].
    #[inline(always)]
    pub fn enter_directly(&mut self, thread: Armed, start: Start<'_>) -> Result<usize, Exit> {
        let control = &*self.control;
        let rights = self.lease.claim(control);
        let Some(pkru) =
            rights.filter(|_| thread.suits(self.is_hardened) && !control.is_interrupted())
        else {
            return Err(Exit::Declined);
        };
        let raw = &mut *self.registers.raw;
        // SAFETY: the thread is armed, and its state keeps the key from being evicted.
        let status =
            unsafe { gate::enter(raw, pkru.0, start.entry, start.function, start.argument) };
        control.set_state(State::Away);
        if raw.signal != 0 || control.is_interrupted() {
            return Err(self.exit(status));
        }
        Ok(status)
    }

    #[cold]
    fn exit(&mut self, status: usize) -> Exit {
        self.context.exit(&mut self.registers, status)
    }

    /// Call this after each stop. It arms the thread again, since a handler of the host's may have
    /// changed the signal stack or forked, and acknowledges any interrupt.
    #[inline]
    pub fn handle_interrupt(&self) -> Result<(), Error> {
        self.control.set_state(State::InMonitor);
        let thread = self.arm()?;
        if self.control.is_interrupted() {
            self.control.ack_interrupt();
        }
        thread.absorb_kick();
        Ok(())
    }

    /// Hands the thread back to the host, with no kick on its way.
    #[inline]
    pub fn leave(&self) {
        self.control.set_state(State::Away);
        if self.control.is_interrupted() {
            self.control.ack_interrupt();
        }
    }

    /// Calls a function in the instance, and returns at the thread's next stop.
    #[inline]
    pub fn enter(&mut self, guard: &MemoryGuard, start: Start<'_>) -> Result<Exit, Error> {
        if !guard.thread().suits(self.is_hardened) {
            return Ok(Exit::Declined);
        }
        self.context.enter(guard, &mut self.registers, start)
    }

    /// Continues from the saved registers.
    #[inline]
    pub fn resume(&mut self, guard: &MemoryGuard, store: Store<'_>) -> Result<Exit, Error> {
        if !guard.thread().suits(self.is_hardened) {
            return Ok(Exit::Declined);
        }
        self.context.resume(guard, &mut self.registers, store)
    }

    /// Gives the kernel a system call of this thread's, in a way that no interrupt can miss.
    ///
    /// # Safety
    /// The call changes nothing of the host's, given `pointers`.
    #[inline]
    pub unsafe fn forward(
        &mut self,
        guard: &MemoryGuard,
        number: c_long,
        [a, b, c, d, e, f]: [usize; 6],
        pointers: Pointers,
    ) -> Result<Forwarded, Error> {
        // SAFETY: passed on to the caller.
        let result =
            unsafe { self.context.forward(guard, [number as usize, a, b, c, d, e, f], pointers) };
        self.control.set_state(State::InMonitor);
        result.map(Forwarded::new)
    }

    /// See [`Context::pass_through`].
    pub fn pass_through(
        &mut self,
        guard: &MemoryGuard,
        number: c_long,
        [a, b, c, d, e, f]: [usize; 6],
    ) -> Result<Forwarded, Error> {
        self.context.pass_through(guard, [number as usize, a, b, c, d, e, f]).map(Forwarded::new)
    }

    /// As [`Cpu::forward`] with checked pointers, for a brief step of a call that is too far on to
    /// restart.
    ///
    /// # Safety
    /// The call changes nothing of the host's.
    pub unsafe fn finish(
        &self,
        guard: &MemoryGuard,
        number: c_long,
        [a, b, c, d, e, f]: [usize; 6],
    ) -> Result<usize, Errno> {
        // SAFETY: passed on to the caller.
        os::check(unsafe {
            guard.thread().syscall_to_the_end(&[number as usize, a, b, c, d, e, f])
        })
    }

    /// `None` if every system call comes to the monitor.
    #[inline]
    pub fn syscall_cache(&mut self) -> Option<SyscallCache<'_>> {
        Some(SyscallCache::new(
            &mut self.registers.raw.cache,
            &self.control,
            self.cacheable.as_ref()?,
        ))
    }

    /// Whether the thread is in the gate, on its way to a system call.
    pub fn is_in_gate_call(&self) -> bool {
        sdrad_sys::patched_call_range().contains(&self.registers.ip())
    }
}
