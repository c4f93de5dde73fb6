//! Host: a child domain, whose calls its parent takes step by step.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Status;
use crate::builder::Builder;
use crate::conversation::Callee;
use crate::domain::{Domain, Stats};
use crate::error::{Error, ErrorKind};
use crate::inside::status;
use crate::instance::input::Input;
use crate::instance::task::Task;
use crate::instance::{Instance, Shared};
use crate::runtime::sealed::Window;
use crate::transfer::Origin;

pub struct Child {
    pub domain: Domain,
    /// Whether it has yielded, and waits for its parent.
    in_call: bool,
}

impl Child {
    pub fn new(options: Builder) -> Child {
        Child { domain: Domain::unstarted(options), in_call: false }
    }

    /// Returns whether it copies its input.
    pub fn start(&mut self) -> Result<bool, Error> {
        Ok(self.domain.instance()?.copies_input)
    }

    pub fn shared(&self) -> Option<&Arc<Shared>> {
        self.domain.instance.as_ref().map(|instance| instance.shared())
    }

    /// Runs `body` so that whatever ends the call of `parent` ends the child's too.
    pub fn under<T>(
        &mut self,
        parent: &Task,
        body: impl FnOnce(&mut Child) -> Result<T, Error>,
    ) -> Result<T, Error> {
        parent.shared.memory().recount();
        parent.seat.set_inner(self.shared().map(|shared| Arc::clone(&shared.caller)));
        let result: Result<T, Error> = match parent.shared.stopping.load(SeqCst) {
            true => Err(Error::new(ErrorKind::Abort, "the parent is stopping")),
            false => body(self),
        };
        parent.seat.set_inner(None);
        self.shared().inspect(|shared| shared.memory().recount());
        result
    }

    /// Starts a call of `function`, or without one goes on after a yield. Returns the gate's status.
    pub fn step(&mut self, function: Option<*const ()>, input: &Input) -> Result<usize, Error> {
        if function.is_some() == self.in_call {
            return Err(self.fail(Error::invalid("its parent has lost track of its call")));
        }
        let stepped: Result<usize, Error> = match function {
            Some(_) if self.ancestors().any(|it| it.rewinds_below.load(SeqCst) == 0) => {
                return Err(Error::new(
                    ErrorKind::Disabled,
                    "an ancestor's children have failed too often",
                )
                .help("see `Builder::rewind_limit`"));
            }
            Some(function) => {
                let (thread, instance) = self.domain.prepare(function)?;
                step(instance, |instance| instance.begin(thread, function, input))
            }
            None => step(self.domain.instance()?, |instance| instance.proceed(input)),
        };
        self.in_call = stepped.as_ref().is_ok_and(|status| status & status::MASK != status::DONE);
        stepped.map_err(|error| self.fail(error))
    }

    /// Resets it, and notes in `error` how many of its ancestors must fail too.
    pub fn fail(&mut self, error: Error) -> Error {
        self.in_call = false;
        // A child reads its ancestors, so its crashes can probe them.
        for ancestor in self.ancestors() {
            let _ = ancestor.rewinds_below.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1));
        }
        self.domain.recover(error).ending_at_least(self.domain.options.rewind_depth - 1)
    }

    fn ancestors(&self) -> impl Iterator<Item = Arc<Shared>> {
        self.domain.options.settings.lineage.iter().flat_map(|lineage| lineage.ancestors())
    }

    /// Call this before a reset or checkpoint.
    pub fn check_idle(&self) -> Result<(), Error> {
        match self.in_call {
            true => Err(Error::new(ErrorKind::Unsupported, "the child is in the middle of a call")),
            false => Ok(()),
        }
    }

    /// The instance, if its parent may copy `range`. Of a private child it gets only results.
    pub fn holder_of(&self, range: &Range<usize>) -> Option<&Arc<Shared>> {
        self.shared().filter(|shared| (self.in_call || !shared.is_private()) && shared.holds(range))
    }

    pub fn status(&self) -> Status {
        let Stats { calls, rewinds, resets, system_calls, key_misses } = self.domain.stats();
        let counts: [u64; 5] = [calls, rewinds, resets, system_calls, key_misses];
        (counts, self.domain.discards, self.domain.has_checkpoint(), self.domain.errno())
    }
}

fn step(
    instance: &mut Instance,
    run: impl FnOnce(&mut Instance) -> Result<usize, Error>,
) -> Result<usize, Error> {
    let _window: Option<Window> = instance.shared().unseal();
    match run(instance) {
        Ok(status) if status & status::MASK != status::DONE => Ok(status),
        result => instance.end(result),
    }
}

/// One that its parent has not dropped loses its buffered output. Writing that could wait, for
/// each child in turn.
impl Drop for Child {
    fn drop(&mut self) {
        if self.in_call {
            self.fail(Error::new(ErrorKind::Abort, "a child's parent ended during its call"));
        } else if self.domain.instance.as_mut().is_some_and(|it| it.reset_if_used().is_err()) {
            self.domain.discard();
        }
    }
}
