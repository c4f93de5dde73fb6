//! Host: the state that the threads of an instance share.
//!
//! Lock order: a data domain's state, `timers`, `signals`, `threads`, `process`, `resources`, `probes`, `vm`, and then the
//! platform's.

mod callbacks;
mod clocks;
mod config;
mod entropy;
mod ids;
mod process;
mod resources;
mod signals;
mod threads;
mod timers;

use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use sdrad_abi::protocol::Mailbox;
use sdrad_base::os::{self, FileId};
use sdrad_platform::program::Program;
use sdrad_platform::{Arena, MemoryGuard, Owner, Plain, Space};

use crate::audit::Subject;
use crate::audit::statics::Probes;
use crate::data::Grantee;
use crate::log::Logs;
use crate::vm::{Mappings, Vm};
pub use callbacks::{Callbacks, Waiter};
pub use clocks::{Meter, PROCESS_TIME, thread_time};
pub use config::{Config, Family, Lineage, Shape};
pub use entropy::Entropy;
pub use ids::virtual_tid;
pub use process::{LastWords, Process};
pub use resources::{Resources, Settings};
pub use signals::MAX_QUEUED;
pub use threads::{Rest, Thread, Threads};
pub use timers::{Schedule, Timer, TimerId, Timers};

/// The longest text that is taken from the mailbox.
const MAX_MESSAGE: usize = 64 << 10;

#[repr(align(128))]
pub struct Instance {
    /// Set when a call that returns may fail all the same, as for missed set-up or unwritten
    /// output.
    pub needs_audit: AtomicBool,
    /// Set when the instance must give its memory back, because the machine is about to run out.
    pub starved: AtomicBool,
    /// Set once its directory or its limits may differ from the host's.
    pub has_own_state: AtomicBool,
    /// Set once a write may need a signal or meet a limit, so that the gate must make none.
    pub watches_writes: AtomicBool,
    pub system_calls: AtomicU64,
    pub program: &'static Program,
    /// The stack of the calling thread.
    pub stack: Range<usize>,
    /// Where the frames of a call begin, once the instance has booted.
    pub stack_top: OnceLock<usize>,
    pub vm: Arc<Vm>,
    pub threads: Threads,
    pub grantee: Arc<Grantee>,
    pub family: Family,
    pub logs: Logs,
    pub callbacks: Callbacks,
    process: Mutex<Process>,
    resources: Mutex<Resources>,
    signals: signals::Signals,
    timers: Timers,
    probes: Mutex<Probes>,
}

impl Instance {
    pub fn new(
        space: Arc<Space>,
        shape: Shape,
        program: &'static Program,
        stack: Range<usize>,
    ) -> Arc<Instance> {
        let (threads, vm) = (Threads::new(Arc::clone(&space.caller)), Arc::new(Vm::new(space)));
        let grantee = Arc::new(Grantee::new(Arc::clone(&vm), threads.caller.tid.load(Relaxed)));
        let (needs_audit, starved, system_calls, stack_top, process, probes) = Default::default();
        let (has_own_state, watches_writes, resources, signals, timers) = Default::default();
        let family = Family::new(shape);
        let instance = Arc::new(Instance {
            needs_audit,
            starved,
            has_own_state,
            watches_writes,
            system_calls,
            program,
            stack,
            stack_top,
            vm,
            threads,
            grantee,
            family,
            logs: Logs::new(shape.forwards_logs),
            callbacks: Callbacks::default(),
            process,
            resources,
            signals,
            timers,
            probes,
        });
        instance.space().set_owner(Arc::<Instance>::downgrade(&instance));
        instance
    }

    #[inline(always)]
    pub fn space(&self) -> &Arc<Space> {
        &self.vm.space
    }

    #[inline]
    pub fn arena(&self) -> &Arena {
        &self.vm.space.arena
    }

    #[inline]
    pub fn mappings(&self) -> MutexGuard<'_, Mappings> {
        self.vm.mappings()
    }

    #[inline]
    pub fn process(&self) -> MutexGuard<'_, Process> {
        os::lock(&self.process)
    }

    #[inline]
    pub fn resources(&self) -> MutexGuard<'_, Resources> {
        os::lock(&self.resources)
    }

    pub fn note_own_state(&self) {
        self.has_own_state.store(true, Relaxed);
    }

    pub fn probes(&self) -> MutexGuard<'_, Probes> {
        os::lock(&self.probes)
    }

    #[inline]
    pub fn subject<'a>(&'a self, guard: &'a MemoryGuard) -> Subject<'a> {
        Subject { vm: &self.vm, guard, program: self.program }
    }

    /// Whether its contents may be copied to where the rest of the program can read them.
    #[inline]
    pub fn discloses(&self) -> bool {
        self.space().isolation.secrecy.discloses()
    }

    /// The instance's address for one in the host's executable.
    #[inline]
    pub fn relocate<T>(&self, address: *const T) -> usize {
        address.addr().wrapping_add(self.space().shift)
    }

    /// A field of its mailbox.
    pub fn mailbox_field<T: Plain>(&self, guard: &MemoryGuard, offset: usize) -> T {
        guard.read(self.arena().mailbox().start + offset).unwrap_or(T::zeroed())
    }

    /// The text that the instance last left in its mailbox. `None` for a private one.
    pub fn message(&self, guard: &MemoryGuard) -> Option<String> {
        let [address, length]: [usize; 2] =
            self.discloses().then(|| self.mailbox_field(guard, offset_of!(Mailbox, message)))?;
        let mut text = vec![0_u8; length.min(MAX_MESSAGE)];
        let is_valid = self.arena().owns(&os::span(address, text.len()))
            && guard.read_into(address, &mut text);
        is_valid.then(|| String::from_utf8_lossy(&text).into_owned())
    }

    /// Whether all of `range` is readable memory of the instance.
    pub fn holds(&self, range: &Range<usize>) -> bool {
        os::encloses(&self.arena().mailbox(), range) || self.mappings().is_readable(range)
    }
}

impl Owner for Instance {
    /// A forked host would lack the instance's threads and locks, and share its buffers and grants.
    /// So the instance must have none of those, and no relative that might.
    fn survives_fork(&self) -> bool {
        self.family.is_alone()
            && self.threads.forget_if_ended()
            && self.process.try_lock().is_ok_and(|it| it.carriers.is_empty())
            && self.resources.try_lock().is_ok_and(|it| !it.descriptors.is_captured())
            && self.timers.are_off()
            && self.vm.has_no_buffers()
    }

    fn has_loaded(&self, file: FileId) -> bool {
        self.mappings().objects().iter().any(|object| object.file == Some(file))
    }
}
