//! Host: owns an instance and its calling thread, and boots, calls and resets the instance.

mod boot;
mod call;
mod coverage;
mod diagnose;
mod input;
mod setup;
mod snapshot;
mod spare;
mod surroundings;

use std::ffi::c_int;
use std::mem;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use sdrad_abi::nesting::Counters;
use sdrad_base::Error;
use sdrad_platform::interrupt::{Expiry, POLL, State};
use sdrad_platform::runtime::stack;
use sdrad_platform::watchdog::Limit;
use sdrad_platform::worker::Worker;
use sdrad_platform::{Cpu, Entry, Space, thread, watchdog};

use crate::files::Descriptor;
use crate::instance::{Config, Instance};
use crate::loader::StartUp;
use crate::task::{Baseline, PATIENCE, Supervisor, Task};

/// Why an instance runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The user has called it.
    Call,
    Setup,
    Destructor,
    Exit,
}

/// Each call writes this, so it is aligned to share no cache line.
#[repr(align(128))]
pub struct Runner {
    /// The thread that calls run on.
    task: Task,
    entry: Entry,
    executable: Executable,
    mailbox: usize,
    config: Config,
    /// The monitor's state at the snapshot.
    baseline: Baseline,
    /// The present domain's count of calls, and that count at the last reset.
    calls: u64,
    calls_at_reset: u64,
    /// The key misses of the domains that had it before.
    misses_before: u64,
    /// Whether set-up or exit handlers, which do not count as calls, have run since the last reset.
    is_dirty: bool,
    /// Set if taking a snapshot, or booting again, has failed half way.
    is_broken: bool,
    pub purpose: Purpose,
    setup: setup::Setup,
    start_up: StartUp,
    coverage: coverage::Coverage,
    /// Whether its snapshot holds a user's state, which no other domain may get.
    pub has_checkpoint: bool,
    /// The address of its `errno`.
    errno: usize,
    /// Whether the instance cannot read its caller's memory, and so gets its input in the inbox.
    pub copies_input: bool,
    reply_at: usize,
}

/// Where the host and the instance have the executable, in which every closure must lie.
struct Executable {
    host: usize,
    shift: usize,
    size: usize,
    /// `size` if calls can take the fast path, and otherwise 0, so that one comparison tests both.
    direct_size: usize,
}

impl Runner {
    /// Finds a clean instance, or boots one, which then gets its supervisor from `supervisor`.
    pub fn obtain(
        config: &Config,
        supervisor: fn() -> Arc<dyn Supervisor>,
    ) -> Result<Box<Runner>, Error> {
        // A spare may be an orphan, which arming the thread finds out.
        thread::armed()?;
        let mut spares = std::iter::from_fn(|| spare::take(config));
        let is_fit =
            |mut it: Box<Runner>| (it.setup.refresh() && it.space().check().is_ok()).then_some(it);
        let mut runner = match spares.find_map(is_fit) {
            Some(runner) => runner,
            None => stack::with_room(|| Runner::boot(config.shape, supervisor()))??,
        };
        let isolation = config.shape.isolation;
        isolation.code.check_host()?;
        runner.configure(config)?;
        // A process that needs none of the host's pages is faster.
        let reads_in_place = isolation.reads_host && runner.space().own_table.is_none();
        runner.copies_input =
            config.lineage.as_ref().map_or(!reads_in_place, |it| !it.sees_parent());
        let is_direct = reads_in_place && config.lineage.is_none() && isolation.secrecy.discloses();
        runner.executable.direct_size = if is_direct { runner.executable.size } else { 0 };
        (runner.calls, runner.calls_at_reset) = (0, 0);
        runner.instance().system_calls.store(0, Relaxed);
        runner.instance().starved.store(false, Relaxed);
        runner.task.cpu.control().cached_calls.store(0, Relaxed);
        runner.instance().threads.note_fresh_start();
        runner.misses_before = runner.space().key_misses();
        Ok(runner)
    }

    /// Resets the instance and leaves it for the next domain.
    pub fn retire(mut self: Box<Runner>) {
        let bare = Config::bare(self.config.shape);
        let is_clean = self.reset_if_used().and_then(|()| self.configure(&bare)).is_ok();
        let instance = self.instance();
        instance.grantee.end_grants();
        let is_detached = || {
            !instance.mappings().has_buffers()
                || instance.vm.with_memory(|it| it.detach_all()).unwrap_or(false)
        };
        if is_clean
            && !self.has_checkpoint
            && self.setup.is_general()
            && !self.space().is_orphaned()
            && is_detached()
        {
            spare::give(self);
        }
    }

    /// Applies the limits, the policy and the lineage of `config`. No thread of the instance may
    /// run.
    fn configure(&mut self, config: &Config) -> Result<(), Error> {
        if self.config.is_bare() && config.is_bare() {
            return Ok(());
        }
        let (instance, Config { limits, rules, lineage, .. }) = (&self.task.instance, config);
        let (space, guard) = (instance.space(), instance.space().open()?);
        self.unwatch();
        if self.config.key_group != config.key_group {
            space.share_key(config.key_group)?;
        }
        self.config = config.clone();
        limits.timeout.map(|it| watchdog::watch(&space.caller, Limit::Timeout(it))).transpose()?;
        if let Some(limit) = limits.cpu_time {
            watchdog::watch(&space.caller, Limit::CpuTime(limit, Box::new(instance.work_clock())))?;
        }
        instance.family.set_config(config.clone());
        space.set_ancestors(lineage.as_ref().map_or(&[], |it| &it.visible));
        let meters = lineage.as_ref().map_or(&[][..], |it| &it.meters);
        instance.vm.memory(&guard).set_limit(limits.memory, meters).map_err(Error::no_mapping)?;
        instance.threads.others().limit = limits.threads;
        let descriptors = &mut instance.resources().descriptors;
        descriptors.limit = limits.descriptors;
        descriptors.lend(rules.as_ref().map_or(&[], |rules| rules.lent()), &config.streams);
        (self.task.timeout, self.task.rules) = (limits.timeout, rules.clone());
        Ok(())
    }

    fn unwatch(&self) {
        if self.config.limits.timeout.or(self.config.limits.cpu_time).is_some() {
            watchdog::unwatch(&self.space().caller, &[Expiry::Timeout, Expiry::CpuTime]);
        }
    }

    /// Takes back a descriptor that was lent for a while, with all of the domain's duplicates.
    pub fn end_loan(&mut self, number: RawFd, loan: &Arc<Descriptor>) {
        self.task.clear_cache();
        self.instance().resources().descriptors.end_loan(number, loan);
        // A thread that waits in a `read` would take the host's next bytes. Its call now restarts.
        let threads = self.instance().threads.others().live().cloned().collect::<Vec<_>>();
        threads.iter().for_each(|it| _ = it.control.request_interrupt(State::InMonitor));
        // A reader that wakes up looks for bytes before it looks for a signal.
        let is_held = || Arc::strong_count(loan) > 1 || loan.description.users.load(SeqCst) > 1;
        let start = Instant::now();
        while !threads.is_empty() && is_held() && start.elapsed() < PATIENCE {
            std::thread::sleep(POLL);
        }
    }

    #[inline(always)]
    pub fn instance(&self) -> &Arc<Instance> {
        &self.task.instance
    }

    #[inline]
    pub fn space(&self) -> &Space {
        self.instance().space()
    }

    /// Adds the instance's counts for its present domain.
    pub fn count(&self, counters: &mut Counters) {
        counters.calls += self.calls;
        let cached_calls = self.task.cpu.control().cached_calls.load(Relaxed);
        counters.system_calls += self.instance().system_calls.load(Relaxed) + cached_calls;
        counters.cached_calls += cached_calls;
        counters.key_misses += self.space().key_misses() - self.misses_before;
    }

    #[inline(always)]
    pub fn cpu(&self) -> &Cpu {
        &self.task.cpu
    }

    pub fn errno(&self) -> c_int {
        self.space().open().ok().and_then(|guard| guard.read(self.errno)).unwrap_or(0)
    }

    /// Ends the instance's threads. Returns an unreported crash.
    #[inline]
    fn stop_threads(&self) -> Option<Error> {
        self.task.state.touched.then(|| self.instance().threads.stop()).flatten()
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let (instance, space) = (&self.task.instance, self.task.instance.space());
        // In a forked host, this finds out whether the instance is an orphan.
        let guard = space.open();
        self.unwatch();
        if space.is_orphaned() {
            // Its threads, child domains and locks belong to the process that forked.
            mem::forget(self.task.errand.take());
            return mem::forget((Arc::clone(instance), Arc::clone(&self.task.supervisor)));
        }
        // A child domain may be in the middle of a call, which the watchdog would watch for ever.
        if space.caller.call().is_some() {
            space.caller.end_call();
        }
        instance.threads.stop();
        space.halt();
        instance.clear_timers();
        self.task.supervisor.end_children();
        instance.family.set_config(Config::bare(self.config.shape));
        space.set_ancestors(&[]);
        if let Ok(guard) = &guard {
            if self.is_used() {
                self.coverage.collect(guard, false);
            }
            self.task.release_locks(guard);
        }
        instance.grantee.end_grants();
        instance.process().children.clear();
        match &guard {
            Ok(guard) => instance.vm.memory(guard).wipe_all(),
            Err(_) if instance.discloses() => {}
            // This thread cannot be armed, as when its stack is too small.
            Err(_) => {
                let wipe = || _ = instance.vm.with_memory(|memory| memory.wipe_all());
                let _ = Worker::run(c"sdrad-wipe", wipe);
            }
        }
        space.close();
    }
}
