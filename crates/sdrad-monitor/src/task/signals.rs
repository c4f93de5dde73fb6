//! Host: one thread's signal mask, alternate stack and running handlers.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sdrad_platform::arch::{HandlerCall, SignalFrame};
use sdrad_platform::{Fault, MemoryGuard, interrupt};

use crate::signals::{Action, Info, UNBLOCKABLE, bit};
use crate::task::Task;
use crate::vm::Refusal;

/// A handler that jumps out never returns, so only so many are remembered.
const MAX_FRAMES: usize = 32;

#[derive(Clone, Default)]
pub struct Delivery {
    pub stack: Range<usize>,
    /// The mask to go back to after a call that waits with another one.
    pub saved_mask: Option<u64>,
    pub frames: Vec<Frame>,
}

/// A handler that has not returned yet.
#[derive(Clone)]
pub struct Frame {
    pub saved: SignalFrame,
    /// Where the handler returns.
    pub restorer: usize,
    /// The mask from before the handler, and the one that it started with.
    masks: [u64; 2],
    /// The crash that it handles, and the number of the call in which that happened.
    pub crash: Option<(Fault, Option<u64>)>,
}

impl Delivery {
    /// A handler that sets the mask from before it is leaving by `siglongjmp`, and has dealt with its
    /// crash. Not so if it only goes back to its own mask, as `raise` does in an old glibc.
    pub fn note_mask(&mut self, old: u64, new: u64) {
        let leaves =
            |frame: &&mut Frame| frame.masks[0] == new && (frame.masks[1] != new || old == new);
        self.frames.iter_mut().filter(leaves).for_each(|frame| frame.crash = None);
    }
}

impl Task {
    pub fn action_for(&self, signal: c_int) -> Action {
        self.instance.process().actions.get(signal)
    }

    pub fn set_mask(&self, mask: u64) {
        let changed = self.thread.blocked.swap(mask & !UNBLOCKABLE, SeqCst) ^ mask;
        if changed & self.instance.shared_signals() != 0 {
            self.instance.reroute_signals(&self.thread);
        }
    }

    /// Sends the thread a standard signal, as the kernel does for some failed calls.
    pub fn raise(&self, info: Info) {
        if !self.is_forked() {
            let _ = self.instance.send_signal(info, Some(&self.thread), Some(&self.thread), None);
        }
    }

    #[inline]
    pub fn deliverable(&self) -> u64 {
        self.thread.pending.load(SeqCst) & !self.thread.blocked.load(Relaxed)
    }

    /// The signals that the thread has blocked, and for which the host has a handler.
    pub fn blocked_in_host(&self) -> u64 {
        // A forked process blocks everything only to leave its parent's signals alone.
        let blocked = if self.state.fork.is_some() { 0 } else { self.thread.blocked.load(Relaxed) };
        blocked & interrupt::signals_of_host()
    }

    pub fn next_signal(&self) -> Option<c_int> {
        Some(self.deliverable())
            .filter(|&signals| signals != 0)
            .map(|signals| signals.trailing_zeros() as c_int + 1)
    }

    /// Whether a handler is about to run that makes a system call fail with `EINTR`.
    pub fn interrupts(&self) -> bool {
        self.next_signal()
            .map(|signal| self.action_for(signal))
            .is_some_and(|a| a.is_function() && !a.has(libc::SA_RESTART))
    }

    /// The alternate stack, as a `stack_t`.
    pub fn describe_stack(&self) -> [usize; 3] {
        let stack = &self.state.signals.stack;
        let flags = match stack.contains(&self.cpu.registers.sp()) {
            true => libc::SS_ONSTACK,
            false if stack.is_empty() => libc::SS_DISABLE,
            false => 0,
        };
        [stack.start, flags as usize, stack.len()]
    }

    /// Makes the thread go on in the handler of `action`.
    pub fn start_handler(
        &mut self,
        guard: &MemoryGuard,
        action: Action,
        info: Info,
        crash: Option<Fault>,
    ) -> Result<(), Refusal> {
        self.state.touched = true;
        let (signal, crash) = (info.signal(), crash.map(|it| (it, self.cpu.control().call())));
        let (stack, blocked) = (self.describe_stack(), self.thread.blocked.load(Relaxed));
        let own = if action.has(libc::SA_NODEFER) { 0 } else { bit(signal) };
        let mask = (blocked | action.mask | own) & !UNBLOCKABLE;
        self.state.forget_times_left();
        let delivery = &mut self.state.signals;
        let shift = self.instance.space().shift;
        let call = HandlerCall {
            handler: action.handler,
            restorer: SignalFrame::restorer(action.flags, action.restorer, shift),
            info: info.0,
            top: (action.has(libc::SA_ONSTACK) && stack[1] == 0).then_some(delivery.stack.end),
            stack,
            mask: delivery.saved_mask.take().unwrap_or(blocked),
        };
        let write =
            |address: usize, bytes: &[u8]| self.instance.vm.memory(guard).write(address, bytes);
        let frame = SignalFrame::write(&self.cpu.registers, &call, write)?;
        frame.enter(&mut self.cpu.registers, &call);
        delivery.frames.retain(|older| older.saved.address != frame.address);
        delivery.frames.push(Frame {
            saved: frame,
            restorer: call.restorer,
            masks: [call.mask, mask],
            crash,
        });
        delivery.frames.drain(..delivery.frames.len().saturating_sub(MAX_FRAMES));
        self.set_mask(mask);
        if action.has(libc::SA_RESETHAND) {
            self.instance
                .process()
                .actions
                .swap(signal, Some(Action { handler: libc::SIG_DFL, ..action }));
        }
        Ok(())
    }
}
