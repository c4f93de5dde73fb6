//! Host: how one thread interrupts another that runs a domain.
//!
//! The running thread uses only plain loads and stores. It writes its state and then reads the
//! request. The other thread writes the request, runs `membarrier`, and then reads the state. So at
//! least one of them sees the other.

mod revocation;
mod stall;

use std::ffi::c_int;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU64, compiler_fence};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use sdrad_base::os;
use sdrad_sys::layout;

use crate::elsewhere::Elsewhere;
use stall::Stalls;

/// How long a thread sleeps between two polls of another's state.
pub const POLL: Duration = Duration::from_micros(50);

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum State {
    /// In the user's host code, which a kick must not disturb.
    Away = layout::STATE_AWAY,
    /// In the monitor, or waiting in the kernel. The key may be evicted.
    InMonitor = layout::STATE_IN_MONITOR,
    /// Using the instance's key.
    Running = layout::STATE_RUNNING,
}

/// Why a call must end. Of two reasons the later one counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expiry {
    /// The call of its parent domain must.
    Parent,
    Timeout,
    CpuTime,
    Deadline,
    Cancelled,
}

impl Expiry {
    const BITS: u32 = 3;
    const ALL: [Expiry; 5] =
        [Expiry::Parent, Expiry::Timeout, Expiry::CpuTime, Expiry::Deadline, Expiry::Cancelled];
}

/// The shared side of one thread of an instance. The gate knows the first six fields.
#[derive(Default)]
#[repr(C, align(128))]
pub struct ThreadControl {
    state: AtomicU8,
    interrupt: AtomicBool,
    /// Set by the gate from before it reads `is_revoked` until its system call has returned.
    uses_cache: AtomicBool,
    /// Whether another thread has made this one's system call cache untrue.
    is_revoked: AtomicBool,
    host_tid: AtomicI32,
    /// The system calls that the gate has made by itself.
    pub cached_calls: AtomicU64,
    /// Counts up when a call starts and when it ends, so it is odd during one.
    call: AtomicU64,
    /// How often a call has gone on after a yield to the host.
    resumes: AtomicU64,
    /// The last call that had to end, above the bits of its [`Expiry`].
    expired: AtomicU64,
    /// The last call that was not the user's own, so that no cancel or deadline is meant for it.
    shielded: AtomicU64,
    /// The last call that was given `watchdog::GRACE` to end.
    pub(crate) graced: AtomicU64,
    /// What `call` was when this process was forked, if it was.
    call_at_fork: AtomicU64,
    /// Whether the watchdog looks at `graced`.
    pub(crate) is_on_grace_list: AtomicBool,
    /// For a caller: the nanoseconds that the instance's threads have spent polling for their turns.
    pub polled: AtomicU64,
    elsewhere: Mutex<Elsewhere>,
    /// Set when the thread there must take on the scheduling of the host's.
    has_moved: AtomicBool,
    /// Held from raising the interrupt flag until the kick is sent.
    kicking: Mutex<()>,
    /// The control block of the child domain that this thread is running.
    inner: Mutex<Option<Arc<ThreadControl>>>,
    pub(crate) stalls: Stalls,
}

const _: () = {
    assert!(offset_of!(ThreadControl, state) == layout::CONTROL_STATE);
    assert!(offset_of!(ThreadControl, interrupt) == layout::CONTROL_INTERRUPT);
    assert!(offset_of!(ThreadControl, uses_cache) == layout::CONTROL_USES_CACHE);
    assert!(offset_of!(ThreadControl, is_revoked) == layout::CONTROL_IS_REVOKED);
    assert!(offset_of!(ThreadControl, cached_calls) == layout::CONTROL_CALLS);
};

impl ThreadControl {
    #[inline]
    pub fn begin_call(&self, host_tid: c_int) {
        self.host_tid.store(host_tid, Relaxed);
        self.call.store(self.call.load(Relaxed) | 1, Release);
    }

    #[inline]
    pub fn end_call(&self) {
        self.call.store((self.call.load(Relaxed) | 1) + 1, Relaxed);
    }

    #[inline]
    pub fn resume_call(&self) {
        self.resumes.store(self.resumes.load(Relaxed) + 1, Relaxed);
    }

    /// Identifies the call in progress, and changes whenever the call has yielded to the host.
    #[inline]
    pub fn stretch(&self) -> Option<u64> {
        self.call().map(|call| call + self.resumes.load(Relaxed))
    }

    /// The number of the call in progress.
    #[inline]
    pub fn call(&self) -> Option<u64> {
        Some(self.call.load(Acquire)).filter(|call| call & 1 == 1)
    }

    pub fn note_fork(&self) {
        self.call_at_fork.store(self.call.load(Relaxed), Relaxed);
    }

    /// Whether all of this thread's calls were made before this process was forked.
    pub fn is_inherited(&self) -> bool {
        self.call_at_fork.load(Relaxed) == self.call.load(Relaxed)
    }

    /// The real thread that runs it, or last did.
    pub fn host_tid(&self) -> c_int {
        self.host_tid.load(Relaxed)
    }

    pub fn elsewhere(&self) -> MutexGuard<'_, Elsewhere> {
        os::lock(&self.elsewhere)
    }

    /// Call this when the host's thread has got another scheduling.
    pub fn note_move(&self) {
        self.has_moved.store(true, Release);
    }

    pub(crate) fn take_move(&self) -> bool {
        self.has_moved.load(Relaxed) && self.has_moved.swap(false, Acquire)
    }

    /// The real thread of the call in progress.
    pub fn thread_in_call(&self) -> Option<c_int> {
        self.call().map(|_| self.host_tid())
    }

    pub fn shield_next_call(&self) {
        self.shielded.store(self.call.load(Relaxed) | 1, Relaxed);
    }

    pub fn expire(&self, call: u64, why: Expiry) {
        if matches!(why, Expiry::Deadline | Expiry::Cancelled)
            && self.shielded.load(Relaxed) == call
        {
            return;
        }
        self.expired.fetch_max(call << Expiry::BITS | why as u64, Relaxed);
        self.request_interrupt(State::InMonitor);
        self.expire_inner_if(|| self.call() == Some(call));
    }

    pub fn set_inner(self: &Arc<Self>, inner: Option<Arc<ThreadControl>>) {
        let mut slot = os::lock(&self.inner);
        slot.as_ref().inspect(|old| old.stalls.set_outer(None));
        inner.as_ref().inspect(|new| new.stalls.set_outer(Some(self)));
        *slot = inner;
    }

    /// Ends the call of the child domain that this thread is running. It misses a call that is just
    /// starting, so callers repeat it until this thread has stopped.
    pub fn expire_inner(&self) {
        self.expire_inner_if(|| true);
    }

    fn expire_inner_if(&self, is_meant: impl FnOnce() -> bool) {
        // Under the lock, the child cannot pass to another domain, or to another call.
        if let Some(inner) = &*os::lock(&self.inner)
            && is_meant()
            && let Some(call) = inner.call()
        {
            inner.expire(call, Expiry::Parent);
        }
    }

    pub fn has_inner(&self) -> bool {
        os::lock(&self.inner).is_some()
    }

    /// Whether the call in progress has `watchdog::GRACE` as its limit.
    pub fn is_graced(&self) -> bool {
        self.call() == Some(self.graced.load(Relaxed))
    }

    #[inline]
    pub fn has_expired(&self) -> bool {
        self.call() == Some(self.expired.load(Relaxed) >> Expiry::BITS)
    }

    /// Why the last call that had to end did.
    pub fn expiry(&self) -> Expiry {
        Expiry::ALL[self.expired.load(Relaxed) as usize % (1 << Expiry::BITS)]
    }

    #[inline]
    pub fn set_state(&self, state: State) {
        self.state.store(state as u8, Release);
        compiler_fence(SeqCst);
    }

    pub fn is_running(&self) -> bool {
        self.state.load(Acquire) == State::Running as u8
    }

    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }

    /// Raises the interrupt flag of a thread that is known not to be running.
    pub fn flag(&self) {
        self.interrupt.store(true, SeqCst);
    }

    /// Raises the interrupt flag and runs `membarrier`. If the thread's state is then at least
    /// `least`, kicks the thread with a signal and returns `true`.
    pub fn request_interrupt(&self, least: State) -> bool {
        let _kicking = os::lock(&self.kicking);
        self.flag();
        barrier();
        let busy = self.state.load(Acquire) >= least as u8;
        if busy {
            sdrad_sys::sdrad_kick(self.host_tid.load(Relaxed));
        }
        busy
    }

    /// Lowers the interrupt flag, and absorbs any kick that is on its way, so that it
    /// cannot cut short a later system call of the domain or the host.
    pub fn ack_interrupt(&self) {
        let kicking = os::lock(&self.kicking);
        self.interrupt.store(false, SeqCst);
        drop(kicking);
        // Pending signals are delivered on the way back from any system call.
        os::tid();
    }
}

/// Afterwards each other thread has seen this one's stores, or this one sees that thread's state.
pub(crate) fn barrier() {
    if os::membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED).is_err() {
        // A filter installed since the start has taken the barrier away. A
        // store leaves the other CPU's buffer in far less time than this.
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The signals for which the host has a handler, except the runtime's and glibc's.
#[inline]
pub fn signals_of_host() -> u64 {
    sdrad_sys::sdrad_handled_signals()
}
