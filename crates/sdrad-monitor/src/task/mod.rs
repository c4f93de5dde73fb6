//! Host: one thread of an instance, and the system call at which it has stopped.

mod arguments;
mod attend;
mod baseline;
pub mod cache;
mod call;
mod descriptors;
pub mod fork;
mod forward;
mod logs;
pub mod messages;
mod remainder;
mod rest;
mod signals;
mod stop;
mod threads;
mod traps;

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use sdrad_base::{Error, os};
use sdrad_platform::mailbox::Sender;
use sdrad_platform::{Cpu, MemoryGuard, watchdog};
use sdrad_policy::Rules;

use crate::data::RobustList;
use crate::instance::{Instance, Resources, Thread, Waiter};
use crate::task::fork::Fork;
use crate::task::signals::Delivery;
pub use arguments::Arguments;
pub use baseline::Baseline;
pub use call::Call;
pub use descriptors::BAD_DESCRIPTOR;
pub use signals::Frame;
pub use stop::{FAULT, Halt, INVALID, Reply, Stop, denied};
pub use threads::{PATIENCE, Parked, Waking};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The loader and the constructors run. They may have no effect outside.
    Boot,
    Normal,
    /// The runtime's own code runs after a crash. It must not wait for a lock.
    Epilogue,
}

/// What the kernel would keep for a thread.
#[derive(Clone, Default)]
pub struct ThreadState {
    pub signals: Delivery,
    /// Where the stack of a library's thread began.
    pub first_sp: usize,
    /// The last wait for a futex of the domain's, with no time limit, that was cut short.
    pub sleeps_at: Option<[usize; 2]>,
    /// Where a library's thread has waited during the set-up, or for a snapshot.
    pub resting_places: Vec<[usize; 2]>,
    /// Whether one of its waits since the set-up has ended before its time.
    pub was_woken: bool,
    pub remainders: Vec<remainder::Remainder>,
    /// For the caller: whether the threads of the snapshot have yet to start.
    pub waking: Waking,
    /// For the caller: how long it has waited for threads during the boot.
    pub waited: Duration,
    /// The word to clear and wake when the thread ends.
    pub exit_word: usize,
    pub robust_list: RobustList,
    /// The result of its last callback or request to a child domain, until it fetches that.
    pub answer: Vec<u8>,
    /// See `Probes::take_trap`.
    pub retried: usize,
    pub traps: traps::Traps,
    /// The last call in which the kernel refused it memory.
    pub starved_in: Option<u64>,
    /// Whether it has made a system call or run a handler since the last reset. Until the
    /// caller has, the domain has no thread, descriptor or other state in the monitor.
    pub touched: bool,
    /// Set while it acts as a new process, between `fork` and `execve`.
    pub fork: Option<Box<Fork>>,
    /// That process's copy of the domain's resources.
    pub forked: Option<Arc<Mutex<Resources>>>,
}

/// What a thread needs of `sandbox` and `run`. Those depend on this module, hence the trait.
pub trait Supervisor: Send + Sync {
    /// Answers a hypercall about a child domain.
    fn request(&self, call: &mut Call<'_>) -> Reply;

    fn has_children(&self) -> bool;

    /// Call this when the instance's threads have ended, and while its memory is still there.
    fn end_children(&self);

    /// Runs a library's new thread on this host thread, until it ends. Its id goes to each of
    /// `words` that is not null, and to `started`.
    fn run_thread(&self, task: Task, words: [usize; 2], started: &Sender<Result<c_int, Error>>);
}

pub struct Task {
    pub cpu: Cpu,
    pub instance: Arc<Instance>,
    pub thread: Arc<Thread>,
    pub supervisor: Arc<dyn Supervisor>,
    pub phase: Phase,
    pub timeout: Option<Duration>,
    /// `None` for the standard policy, and during the boot.
    pub rules: Option<Arc<Rules>>,
    pub state: ThreadState,
    pub logging: logs::Logging,
    /// For the caller: the thread whose callback it has left the domain for.
    pub errand: Option<Waiter>,
    /// For the caller: whether it runs handlers ahead of a call, which cannot wait for an errand.
    pub is_taking_signals: bool,
    approvals: cache::Approvals,
    /// Holds the host's thread to the caller's affinity, while the domain runs on it.
    binding: Option<os::Affinity>,
    /// Whether the caller is running on a thread of the runtime's.
    has_stand_in: bool,
    /// For the caller: the threads of the snapshot.
    parked: Vec<Parked>,
    lot: threads::Lot,
}

impl Task {
    pub fn new(
        guard: &MemoryGuard,
        instance: Arc<Instance>,
        thread: Arc<Thread>,
        supervisor: Arc<dyn Supervisor>,
    ) -> Task {
        let cpu = instance.space().new_cpu(guard, Arc::clone(&thread.control));
        let (timeout, rules, state, approvals, binding, parked, lot) = Default::default();
        Task {
            cpu,
            instance,
            thread,
            supervisor,
            phase: Phase::Normal,
            timeout,
            rules,
            state,
            logging: Default::default(),
            errand: None,
            is_taking_signals: false,
            approvals,
            binding,
            has_stand_in: false,
            parked,
            lot,
        }
    }

    #[inline]
    pub fn is_caller(&self) -> bool {
        Arc::ptr_eq(&self.thread, &self.instance.threads.caller)
    }

    pub fn is_forked(&self) -> bool {
        self.state.forked.is_some()
    }

    #[inline]
    pub fn resources(&self) -> MutexGuard<'_, Resources> {
        self.state.forked.as_deref().map_or_else(|| self.instance.resources(), os::lock)
    }

    /// Hands the thread back to the host. If the next entry has work to do first, it will not take
    /// the fast path.
    #[inline]
    pub fn leave(&mut self) {
        self.cpu.leave();
        self.suspend_logging();
        let is_attended = self.instance.threads.is_attended.load(Relaxed);
        if is_attended {
            self.stop_attending();
        }
        if is_attended || self.deliverable() != 0 || self.state.waking == Waking::AtEntry {
            self.cpu.control().flag();
        }
    }

    /// Whether the kernel has refused it memory during this call.
    pub fn is_starved(&self) -> bool {
        self.state.starved_in == self.cpu.control().call()
    }

    /// Bounds the call in progress, which is not one that the user made, unless a timeout does.
    pub fn limit_to_grace(&self) -> Result<(), Error> {
        if self.timeout.is_some() { Ok(()) } else { watchdog::limit_to_grace(self.cpu.control()) }
    }

    /// Releases its robust mutexes and data locks, when it has ended or is reset.
    #[inline]
    pub fn release_locks(&self, guard: &MemoryGuard) {
        self.instance.grantee.release_locks(
            guard,
            self.thread.tid.load(Relaxed),
            self.state.robust_list,
        );
    }
}
