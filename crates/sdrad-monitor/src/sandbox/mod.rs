//! Host: an untyped domain. It starts an instance when it needs one, calls functions in it by their
//! addresses, and rewinds it when a call fails.

mod brake;
mod callbacks;
mod child;
mod end;
mod lineage;
mod memory;
mod pooling;
mod terms;
mod tree;

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{hint, mem, ptr};

use sdrad_abi::mode::Mode;
use sdrad_abi::nesting::Counters;
use sdrad_abi::objects::{Object, Objects};
use sdrad_abi::protocol::Input;
use sdrad_abi::transfer::Transfer;
use sdrad_abi::weakness::Weakness;
use sdrad_base::{Error, ErrorKind};
use sdrad_guest::setup::Step;
use sdrad_platform::seam::Strength;
use sdrad_platform::{Needs, Selection, program, thread};
use sdrad_policy::{Options, Policy, Rules, Stdio};

use crate::instance::{Config, Lineage, Shape};
use crate::log;
use crate::runner::Runner;
use crate::sandbox::terms::Terms;
use crate::sandbox::tree::Tree;
pub use brake::Brake;
pub use pooling::MemoryGauge;

/// The addresses that a domain gets, unless its memory limit needs more.
const ADDRESS_SPACE: usize = 16 << 30;
/// In `ready_for`: set-up may be due before the next call.
const NOT_READY: usize = usize::MAX;

pub struct Sandbox {
    /// `None` before the first call, and after a reset that failed.
    runner: Option<Box<Runner>>,
    /// `Runner::set_up_stamp` when the instance was last set up, or `NOT_READY`.
    ready_for: usize,
    options: Options,
    init: Vec<Step>,
    /// `None` for a domain of the host's.
    lineage: Option<Arc<Lineage>>,
    objects: Objects,
    /// The totals, apart from what the present instance has counted.
    counters: Counters,
    /// Whether it has lost a checkpoint with its instance, and has yet to say so.
    lost_checkpoint: bool,
    terms: Option<Box<Terms>>,
}

/// What a sandbox enforces on this machine.
pub struct Protection {
    pub selection: Selection,
    pub strength: Strength,
    pub mode: Mode,
    pub unfixed_code: Vec<String>,
}

#[inline]
fn needs_of(rules: Option<&Rules>) -> Needs {
    let needs = |it: &Rules| Needs {
        frees_programs: it.frees_programs(),
        starts_programs: it.starts_programs(),
        reaches_kernel: it.reaches_kernel(),
    };
    rules.map(needs).unwrap_or_default()
}

impl Sandbox {
    /// `init` runs in it before its first call.
    #[inline]
    pub fn new(options: Options, init: Vec<Step>) -> Sandbox {
        let (objects, counters) = Default::default();
        Sandbox {
            runner: None,
            ready_for: NOT_READY,
            options,
            init,
            lineage: None,
            objects,
            counters,
            lost_checkpoint: false,
            terms: None,
        }
    }

    /// Runs `function(input)`, which is one of `sdrad_guest`'s and sends an `R`. If that fails, the
    /// sandbox has been rewound.
    #[inline(always)]
    pub fn call<R: Transfer>(&mut self, function: *const (), input: Input) -> Result<R, Error> {
        self.get_ready()?;
        if let Some(runner) = &mut self.runner
            && let Some(thread) = runner.cpu().if_armed()
            && runner.reaches_directly(function)
        {
            return runner
                .call_directly(thread, function, input.address)
                .map_err(|error| self.rewind(error));
        }
        self.call_indirectly(function, input.address, input.size, input.wire[0]..input.wire[1])
    }

    /// The slow path. It takes the fields of `Input` apart, or the fast path would store them too.
    #[inline(never)]
    fn call_indirectly<R: Transfer>(
        &mut self,
        function: *const (),
        address: usize,
        size: usize,
        wire: Range<usize>,
    ) -> Result<R, Error> {
        let input = Input { address, size, wire: [wire.start, wire.end] };
        self.runner_for(function)?.call(function, &input).map_err(|error| self.rewind(error))
    }

    /// Call this before each call of the user's.
    #[inline(always)]
    fn get_ready(&mut self) -> Result<(), Error> {
        if self.ready_for != Runner::set_up_stamp() {
            hint::cold_path();
            self.cancellably(Sandbox::set_up)?;
        }
        let watched = self.runner.as_ref().map_or(Ok(()), |runner| runner.watch_statics());
        watched.map_err(|error| self.rewind(error))
    }

    #[inline(never)]
    fn set_up(&mut self) -> Result<(), Error> {
        let count = Runner::set_up_stamp();
        self.runner()?.cpu().arm()?;
        self.watch_deadline()?;
        let caught_up = self.runner.as_mut().map_or(Ok(()), |runner| runner.catch_up(&self.init));
        caught_up.map_err(|error| self.rewind(error))?;
        if self.terms.as_ref().is_some_and(|terms| terms.need_each_call()) {
            return self.watch_deadline().and_then(|()| self.apply_loans());
        }
        self.ready_for = count;
        Ok(())
    }

    /// An error here has not touched the instance, and needs no rewind.
    #[inline]
    fn runner_for(&mut self, function: *const ()) -> Result<&mut Runner, Error> {
        let runner = self.runner()?;
        runner.cpu().arm()?;
        if runner.reaches(function) { Ok(runner) } else { Err(program::outside_executable()) }
    }

    #[inline]
    fn runner(&mut self) -> Result<&mut Runner, Error> {
        match self.runner {
            Some(ref mut runner) => Ok(runner),
            None => self.obtain(),
        }
    }

    /// Starts the instance if need be. Returns whether it cannot read its caller's memory.
    #[inline]
    pub fn start(&mut self) -> Result<bool, Error> {
        Ok(self.runner()?.copies_input)
    }

    #[inline(never)]
    fn obtain(&mut self) -> Result<&mut Runner, Error> {
        self.cancellably(Sandbox::find_runner)?;
        Ok(self.runner.as_mut().expect("it has just got one"))
    }

    #[inline]
    fn find_runner(&mut self) -> Result<(), Error> {
        if self.is_disabled() {
            let what = format!(
                "domain is disabled: its count of failed calls is {}",
                self.counters.rewinds
            );
            return Err(Error::new(ErrorKind::Disabled, what).help("see `Builder::rewind_limit`"));
        }
        if mem::take(&mut self.lost_checkpoint) {
            return Err(Error::stale("domain could not return to its checkpoint")
                .help("it starts afresh with the next call, so do its set-up again")
                .after_reset());
        }
        if self.options.streams != [Stdio::Inherit; 2] {
            self.terms.get_or_insert_default().streams.open(self.options.streams)?;
        }
        let runner = Runner::obtain(&self.resolve()?, Tree::supervisor)?;
        runner
            .instance()
            .family
            .rewinds_below
            .store(self.options.rewind_limit.unwrap_or(u64::MAX), Relaxed);
        self.runner = Some(runner);
        self.attach_terms();
        Ok(())
    }

    #[inline]
    fn rules(&self) -> Result<Option<Arc<Rules>>, Error> {
        match &self.lineage {
            Some(lineage) => Ok(lineage.rules.clone()),
            None => self.options.policy.as_ref().map(Policy::compile).transpose(),
        }
    }

    /// Turns the options into parts. Nothing below looks at the options.
    #[inline]
    fn resolve(&self) -> Result<Config, Error> {
        let (Options { mode, stack_size, limits, .. }, rules) = (&self.options, self.rules()?);
        let (mode, stack_size, limits) = (*mode, *stack_size, *limits);
        let address_space = match &self.lineage {
            Some(lineage) => lineage.address_space,
            // Twice the limit leaves room for gaps, up to what a process can reserve.
            None => limits.memory.unwrap_or(0).saturating_mul(2).clamp(ADDRESS_SPACE, 4 << 40),
        };
        if self.options.key_group.is_some() && (mode.hardened || mode.private) {
            let what = "a hardened or private domain cannot share its key";
            return Err(
                Error::new(ErrorKind::Unsupported, what).help("do without `Builder::share_key`")
            );
        }
        let isolation = sdrad_platform::resolve(mode, needs_of(rules.as_deref()))?.isolation;
        let forwards_logs = self.options.forwards_logs.unwrap_or(!mode.private);
        Ok(Config {
            shape: Shape { isolation, stack_size, address_space, forwards_logs },
            limits,
            rules,
            lineage: self.lineage.clone(),
            key_group: self.options.key_group,
            streams: self.terms.as_ref().map(|it| it.streams.clone()).unwrap_or_default(),
        })
    }

    /// Resets the instance after a failed call, and gives `error` back.
    #[cold]
    pub fn rewind(&mut self, error: Error) -> Error {
        if error.is_orderly() {
            self.salvage();
        }
        self.lineage.as_ref().inspect(|lineage| lineage.count_rewind());
        self.runner.as_ref().inspect(|runner| runner.instance().grantee.taint_data());
        self.note_reset();
        self.counters.rewinds += 1;
        self.counters.resets += 1;
        // An instance that has been probed is not left for the next domain.
        if self.is_disabled() || self.runner.as_mut().is_some_and(|runner| runner.reset().is_err())
        {
            self.discard();
        }
        log::rewind(&error, self.counters.rewinds);
        error.after_reset().or_resume_panic()
    }

    #[inline]
    fn note_reset(&mut self) {
        self.objects.reset();
        self.untie_callbacks();
        self.ready_for = NOT_READY;
    }

    /// Drops its instance.
    fn discard(&mut self) {
        (self.counters, self.lost_checkpoint) = (self.counters(), self.has_checkpoint());
        self.counters.discards += 1;
        self.detach_terms();
        self.objects.clear();
        self.untie_callbacks();
        (self.runner, self.ready_for) = (None, NOT_READY);
    }

    pub fn checkpoint(&mut self) -> Result<(), Error> {
        // An empty call reports a thread's crash or a `fork`, and flushes what threads have
        // written.
        self.call::<()>(sdrad_guest::flush as *const (), Input::default())?;
        let taken = self.runner()?.take_checkpoint();
        taken.inspect_err(|_| self.discard()).map_err(Error::after_reset)??;
        self.objects.checkpoint();
        Ok(())
    }

    /// Runs a destructor. It may crash, which rewinds the sandbox as any call does.
    pub fn destroy(&mut self, object: Object) -> Result<(), Error> {
        let runner = self.runner_for(ptr::with_exposed_provenance(object.destructor))?;
        let destroyed = end::destroy_in(runner, object);
        if let Some(instance) = self.with_callbacks() {
            instance.callbacks.untie(object.serial..=object.serial, |_| true);
        }
        destroyed.map_err(|error| self.rewind(error.during_end()))
    }

    pub fn protection(&self) -> Result<Protection, Error> {
        let instance =
            self.runner.as_ref().map(|it| it.instance()).filter(|it| !it.space().is_orphaned());
        let unfixed_code = instance.map(|it| it.mappings().unfixed_code()).unwrap_or_default();
        let (mode, needs) = (self.options.mode, needs_of(self.rules()?.as_deref()));
        let selection = sdrad_platform::resolve(mode, needs)?;
        let mut strength = selection.isolation.platform.strength(&selection.isolation);
        strength.weaknesses.extend(
            self.options.key_group.filter(|_| strength.keys > 0).map(|_| Weakness::SharedKey),
        );
        Ok(Protection { strength, selection, mode, unfixed_code })
    }

    /// Adds to its set-up, as of the next call.
    pub fn add_step(&mut self, step: Step) {
        self.init.push(step);
        self.ready_for = NOT_READY;
    }

    pub fn is_made_from(&self, options: &Options, init: &[Step]) -> bool {
        self.options == *options && self.init == init
    }

    #[inline]
    pub fn objects(&mut self) -> &mut Objects {
        &mut self.objects
    }

    /// How often it has lost its instance, and with that its buffers and grants.
    #[inline]
    pub fn discards(&self) -> u64 {
        self.counters.discards
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.counters;
        self.runner.as_ref().inspect(|runner| runner.count(&mut counters));
        counters
    }

    pub fn errno(&self) -> c_int {
        self.runner.as_ref().map_or(0, |runner| runner.errno())
    }

    pub fn has_checkpoint(&self) -> bool {
        self.lost_checkpoint || self.runner.as_ref().is_some_and(|runner| runner.has_checkpoint)
    }

    #[inline]
    pub fn is_disabled(&self) -> bool {
        self.options.rewind_limit.is_some_and(|limit| self.counters.rewinds >= limit)
    }

    /// Whether its instance stayed with the parent of a `fork`.
    #[inline]
    pub fn is_orphaned(&self) -> bool {
        // Arming the thread finds that out.
        self.runner.as_ref().is_some_and(|it| thread::armed().is_ok() && it.space().is_orphaned())
    }
}
