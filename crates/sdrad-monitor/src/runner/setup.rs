//! Host: brings an instance up to date with the set-up that it needs, and runs its exit handlers.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use sdrad_abi::protocol::{Input, Request};
use sdrad_abi::transfer::{self, Transfer};
use sdrad_base::{Error, ErrorKind};
use sdrad_guest::life::{self, Changes};
use sdrad_guest::logs::{self, protocol::Filter};
use sdrad_guest::setup::{self, Step};
use sdrad_platform::{MemoryGuard, thread};
use sdrad_policy::Rules;

use super::Purpose;
use crate::audit::hooks::Libraries;
use crate::audit::statics;
use crate::loader::StartUp;
use crate::log;
use crate::runner::Runner;
use crate::runner::surroundings::Surroundings;

/// How long the threads of the set-up get to find the places where they wait for work.
const SETTLING: Duration = Duration::from_millis(100);

/// How much of its set-up an instance has had.
#[derive(Clone, Default)]
struct Progress {
    surroundings: Arc<Surroundings>,
    /// Steps from `configure`, and from `Builder::init`.
    configured: usize,
    initialised: usize,
    /// The last filter of the host's logger that it was given, once it forwards logs.
    filter: Option<Filter>,
}

pub struct Setup {
    /// The host's surroundings at the boot, and as last read.
    booted: Arc<Surroundings>,
    wanted: Arc<Surroundings>,
    /// Whether `wanted` has been read since the last reset.
    is_fresh: bool,
    live: Progress,
    in_snapshot: Progress,
    /// Set once a step from `configure` has made a system call, whose result may depend on the
    /// policy. The inner `None` is the standard policy.
    made_under: Option<Option<Weak<Rules>>>,
    /// Set by a reset to a snapshot that holds a seed.
    must_boot: bool,
    /// Whether its exit handlers have run since the last reset.
    has_exited: bool,
    libraries: Libraries,
}

impl Setup {
    pub fn new(surroundings: Arc<Surroundings>) -> Setup {
        Setup {
            booted: Arc::clone(&surroundings),
            wanted: surroundings,
            is_fresh: true,
            live: Progress::default(),
            in_snapshot: Progress::default(),
            made_under: None,
            must_boot: false,
            has_exited: false,
            libraries: Libraries::default(),
        }
    }

    pub fn note_boot(&mut self, start_up: &StartUp) {
        let surroundings = Arc::new(Surroundings::at_start(start_up.environment.clone()));
        self.live = Progress { surroundings, ..Progress::default() };
        (self.in_snapshot, self.must_boot) = (self.live.clone(), false);
    }

    pub fn note_snapshot(&mut self) {
        self.in_snapshot = self.live.clone();
    }

    #[inline]
    pub fn note_reset(&mut self, is_seeded: bool) {
        let (live, kept) = (&mut self.live, &self.in_snapshot);
        if !Arc::ptr_eq(&live.surroundings, &kept.surroundings) {
            live.surroundings = Arc::clone(&kept.surroundings);
        }
        (live.configured, live.initialised) = (kept.configured, kept.initialised);
        live.filter = kept.filter;
        (self.is_fresh, self.has_exited, self.must_boot) = (false, false, is_seeded);
    }

    /// Whether the set-up steps ran under another environment or locale than the host has now.
    #[inline]
    fn has_outdated_steps(&self) -> bool {
        let live = &self.live;
        !Arc::ptr_eq(&live.surroundings, &self.wanted)
            && live.configured + live.initialised > 0
            && self.wanted.changes_from(&live.surroundings).is_some()
    }

    /// Whether another domain may have the instance.
    pub fn is_general(&self) -> bool {
        self.in_snapshot.initialised == 0 && !self.must_boot
    }

    pub fn suits(&self, rules: Option<&Arc<Rules>>) -> bool {
        self.made_under
            .as_ref()
            .is_none_or(|own| own.as_ref().map(Weak::as_ptr) == rules.map(Arc::as_ptr))
    }

    /// Reads the host's surroundings. Returns whether the instance booted with the same variables.
    #[inline]
    pub fn refresh(&mut self) -> bool {
        if !self.wanted.is_current()
            && let Ok(guard) = MemoryGuard::host()
        {
            self.wanted = Arc::new(Surroundings::now(&guard));
        }
        self.is_fresh = true;
        Arc::ptr_eq(&self.wanted, &self.booted) || self.wanted.variables == self.booted.variables
    }
}

impl Runner {
    /// Changes whenever instances may have to catch up. It is never `usize::MAX`.
    #[inline(always)]
    pub fn set_up_stamp() -> usize {
        setup::changes() + log::levels()
    }

    /// Applies the host's surroundings, and runs the missing steps of `configure` and `init`. An
    /// error needs a reset.
    pub fn catch_up(&mut self, init: &[Step]) -> Result<(), Error> {
        thread::armed()?;
        if self.space().is_orphaned() {
            return Err(Error::orphaned());
        }
        if !self.setup.is_fresh {
            self.setup.refresh();
        }
        let lacks_steps =
            |it: &Progress| (it.configured, it.initialised) != (setup::count(), init.len());
        // A step may install a logger, and none can take the place of the one that forwards.
        let live = &self.setup.live;
        let blocks_steps = live.filter.is_some() && lacks_steps(live) && !self.is_used();
        if self.setup.must_boot
            || ((self.setup.has_outdated_steps() || blocks_steps) && !self.has_checkpoint)
        {
            self.boot_again()?;
        }
        let live = &self.setup.live;
        let is_behind = !Arc::ptr_eq(&live.surroundings, &self.setup.wanted)
            || lacks_steps(live)
            || self.new_filter().is_some();
        let is_new = !self.is_used();
        if is_behind {
            self.task.thread.is_from_setup.store(true, Relaxed);
            let ran = self.run_steps(init);
            if ran.is_ok() && is_new {
                self.task.await_idle_threads(SETTLING);
            }
            self.task.thread.is_from_setup.store(false, Relaxed);
            ran.map_err(Error::during_setup)?;
        }
        let instance = &self.task.instance;
        if (is_new || is_behind)
            && (instance.needs_audit.load(Relaxed) || !self.setup.libraries.is_empty())
        {
            let guard = instance.space().open()?;
            instance.needs_audit.store(false, Relaxed);
            self.setup
                .libraries
                .rearm(instance.subject(&guard))
                .map_err(|errno| self.explain(Error::no_mapping(errno)))?;
        }
        Ok(())
    }

    #[cold]
    fn run_steps(&mut self, init: &[Step]) -> Result<(), Error> {
        // Only what starts from the snapshot can become part of it.
        let mut keeps = !self.is_used();
        let changes = self.setup.wanted.changes_from(&self.setup.live.surroundings);
        self.setup.live.surroundings = Arc::clone(&self.setup.wanted);
        match changes {
            Some(changes) => self.adopt(&changes).and_then(|()| self.keep(&mut keeps))?,
            None if keeps => self.setup.note_snapshot(),
            None => {}
        }
        for step in setup::steps_from(self.setup.live.configured) {
            self.run_step(&step)?;
            if self.task.state.touched {
                self.setup.made_under = Some(self.task.rules.as_ref().map(Arc::downgrade));
            }
            self.setup.live.configured += 1;
            self.keep(&mut keeps)?;
        }
        for step in &init[self.setup.live.initialised..] {
            self.watch_statics()?;
            self.run_step(step)?;
            self.audit_statics()?;
            self.setup.live.initialised += 1;
            self.keep(&mut keeps)?;
        }
        if let Some(filter) = self.new_filter() {
            self.call_runtime::<()>(logs::follow as *const (), &filter.0)?;
            self.setup.live.filter = Some(filter);
            self.keep(&mut keeps)?;
        }
        Ok(())
    }

    /// The filter of the host's logger, if the instance needs it and lacks it.
    #[inline]
    fn new_filter(&self) -> Option<Filter> {
        let filter = log::filter();
        let is_new = self.setup.live.filter.map_or(!filter.is_off(), |known| known != filter);
        (is_new && self.config.shape.forwards_logs).then_some(filter)
    }

    /// Makes the present state the snapshot, as long as each step has allowed that.
    fn keep(&mut self, keeps: &mut bool) -> Result<(), Error> {
        self.join_ended_threads();
        *keeps = *keeps
            && self.instance().threads.others().started.is_empty()
            && self.check_snapshot().is_ok();
        if *keeps { self.take_snapshot() } else { Ok(()) }
    }

    fn run_step(&mut self, step: &Step) -> Result<(), Error> {
        let function = std::ptr::with_exposed_provenance(step.function);
        if !self.reaches(function) {
            return Err(sdrad_platform::program::outside_executable());
        }
        let copies = if step.closure.is_some() {
            !self.config.shape.isolation.reads_host
        } else {
            self.copies_input
        };
        self.call_for_setup(copies, function, &step.input)
    }

    fn call_for_setup<R: Transfer>(
        &mut self,
        copies: bool,
        function: *const (),
        input: &Input,
    ) -> Result<R, Error> {
        let copies = std::mem::replace(&mut self.copies_input, copies);
        let result = self.call_for(Purpose::Setup, function, input);
        self.copies_input = copies;
        result
    }

    fn adopt(&mut self, changes: &Changes) -> Result<(), Error> {
        // A locale is read from files, as the boot reads libraries. But a checkpoint holds a user's
        // state, in which even the runtime's own code is not to be trusted.
        let is_pristine =
            !self.has_checkpoint && !self.is_used() && self.setup.live.initialised == 0;
        let rules = self.task.rules.take_if(|_| is_pristine);
        let taken = self.call_runtime(life::adopt as *const (), changes);
        self.task.rules = self.task.rules.take().or(rules);
        match taken? {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::Setup,
                "domain could not take on the host's locale or environment",
            )
            .help(
                "let its policy read the locale's files, or set the locale before the checkpoint",
            )),
        }
    }

    /// Calls a function of `sdrad_guest` that takes a `Request` for `input`.
    fn call_runtime<R: Transfer>(
        &mut self,
        function: *const (),
        input: &impl Transfer,
    ) -> Result<R, Error> {
        // A thread that woke now would keep a lifted policy, and could see half a change.
        let waking = std::mem::take(&mut self.task.state.waking);
        let copies = !self.config.shape.isolation.reads_host;
        let send = |wire: std::ops::Range<usize>| {
            let request = Request::whole(if copies { 0 } else { wire.start }, wire.len());
            self.call_for_setup(copies, function, &Input::of(&request).with_wire(&wire))
        };
        let taken = transfer::with_wire(false, |writer| input.encode(writer), send);
        self.task.state.waking = waking;
        self.task.leave();
        taken.map_err(Error::invalid_input)?
    }

    /// Call this before each call of the user's.
    #[inline]
    pub fn watch_statics(&self) -> Result<(), Error> {
        if statics::IS_ON
            && let Ok(guard) = self.space().open()
        {
            self.instance()
                .probes()
                .watch(self.instance().subject(&guard))
                .map_err(|error| self.explain(error))?;
        }
        Ok(())
    }

    fn audit_statics(&self) -> Result<(), Error> {
        self.instance().probes().audit(self.instance().subject(&self.space().open()?))
    }

    /// If the process back end's process was killed, that is the real cause of `error`.
    fn explain(&self, error: Error) -> Error {
        self.space().check().err().unwrap_or(error)
    }

    /// Fails if the call that has just ended could not write its output, or has missed set-up.
    #[cold]
    pub(super) fn audit(&mut self) -> Result<(), Error> {
        let instance = &self.task.instance;
        if let Some(error) = instance.process().unwritten.take() {
            return Err(error.orderly());
        }
        if matches!(self.purpose, Purpose::Setup | Purpose::Exit) {
            return Ok(());
        }
        let guard = instance.space().open()?;
        instance.needs_audit.store(false, Relaxed);
        let found = self
            .setup
            .libraries
            .audit(instance.subject(&guard))
            .and_then(|()| self.audit_statics());
        found.map_err(Error::orderly)
    }

    /// Whether `exit` would run anything of the user's. Its threads may have crashed, too.
    #[inline]
    pub fn needs_exit(&self) -> bool {
        let instance = self.instance();
        let flag = instance.relocate(&raw const sdrad_sys::sdrad_has_exit_handlers);
        self.space().open().is_ok_and(|guard| {
            instance.needs_audit.load(Relaxed)
                || instance.threads.is_stopping()
                || self.setup.libraries.have_exit_handlers()
                || guard.read::<u8>(flag).is_some_and(|it| it != 0)
        })
    }

    /// Runs its exit handlers. It needs a reset afterwards.
    pub fn exit(&mut self) -> Result<(), Error> {
        self.setup.has_exited = true;
        self.call_for(Purpose::Exit, life::exit as *const (), &Input::default())
    }

    pub fn has_exited(&self) -> bool {
        self.setup.has_exited
    }
}
