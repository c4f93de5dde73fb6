//! Host: the sandbox of a child domain, whose calls its parent drives step by step.

use std::ops::Range;
use std::sync::Arc;

use sdrad_abi::nesting::Status;
use sdrad_abi::protocol::{Input, status};
use sdrad_base::{Error, ErrorKind};
use sdrad_guest::setup::Step;

use crate::instance::Instance;
use crate::runner::Purpose;
use crate::sandbox::{NOT_READY, Sandbox};
use crate::task::Task;

const MAX_STEPS: usize = 4096;

pub struct Child {
    pub sandbox: Sandbox,
    /// Whether it has yielded, and waits for its parent.
    in_call: bool,
}

impl Child {
    pub fn new(sandbox: Sandbox) -> Child {
        Child { sandbox, in_call: false }
    }

    pub fn instance(&self) -> Option<&Arc<Instance>> {
        self.sandbox.runner.as_ref().map(|runner| runner.instance())
    }

    /// Runs `body` so that whatever ends the call of `parent` ends the child's too.
    pub fn under<T>(
        &mut self,
        parent: &Task,
        body: impl FnOnce(&mut Child) -> Result<T, Error>,
    ) -> Result<T, Error> {
        parent.instance.mappings().recount();
        parent.cpu.control().set_inner(self.instance().map(|it| Arc::clone(&it.space().caller)));
        let rewinds = self.sandbox.counters.rewinds;
        let result = match parent.instance.threads.is_stopping() {
            true => Err(Error::new(ErrorKind::Abort, "the parent is stopping")),
            false => body(self),
        };
        parent.cpu.control().set_inner(None);
        self.instance().inspect(|it| it.mappings().recount());
        // Its set-up and its exit handlers fail as a call does.
        let has_failed = self.sandbox.counters.rewinds != rewinds;
        let ancestors = if has_failed { self.sandbox.options.rewind_depth - 1 } else { 0 };
        result.map_err(|error| error.ending_at_least(ancestors))
    }

    /// As [`Child::under`], for a reset, a checkpoint or a close. Its exit handlers may wait.
    pub fn when_idle(
        &mut self,
        parent: &Task,
        body: fn(&mut Sandbox) -> Result<(), Error>,
    ) -> Result<usize, Error> {
        if self.in_call {
            return Err(Error::new(ErrorKind::Unsupported, "the child is in the middle of a call"));
        }
        self.under(parent, |child| body(&mut child.sandbox)).map(|()| 0)
    }

    /// Starts a call of `function`, or with `None` resumes after a yield. Returns the gate's
    /// status.
    pub fn step(
        &mut self,
        function: Option<(*const (), Purpose)>,
        input: &Input,
    ) -> Result<usize, Error> {
        if function.is_some() == self.in_call {
            return Err(self.fail(Error::invalid("its parent has lost track of its call")));
        }
        let sandbox = &mut self.sandbox;
        let stepped = match function {
            Some((function, purpose)) => {
                sandbox.lineage.as_ref().map_or(Ok(()), |it| it.check_rewinds())?;
                sandbox.runner_for(function)?;
                if purpose == Purpose::Call {
                    sandbox.get_ready()?;
                }
                let runner = sandbox.runner()?;
                runner.purpose = purpose;
                runner.space().open().and_then(|guard| runner.begin(&guard, function, input))
            }
            None => sandbox.runner()?.resume(input),
        };
        self.in_call = stepped.as_ref().is_ok_and(|status| status & status::MASK != status::DONE);
        let stepped = if self.in_call { stepped } else { sandbox.runner()?.end(stepped) };
        stepped.map_err(|error| self.fail(error))
    }

    /// Adds a closure of its parent's to its set-up. Returns `false` if it has too many.
    pub fn add_step(&mut self, function: usize, input: Input) -> bool {
        let has_room = self.sandbox.init.len() < MAX_STEPS;
        self.sandbox.init.extend(has_room.then_some(Step { function, input, closure: None }));
        self.sandbox.ready_for = NOT_READY;
        has_room
    }

    /// Rewinds the child, and notes in `error` how many of its ancestors must fail too.
    pub fn fail(&mut self, error: Error) -> Error {
        self.in_call = false;
        self.sandbox.rewind(error).ending_at_least(self.sandbox.options.rewind_depth - 1)
    }

    /// The instance, if its parent may copy `range`. Of a private child it gets only results.
    pub fn holder_of(&self, range: &Range<usize>) -> Option<&Arc<Instance>> {
        self.instance().filter(|it| (self.in_call || it.discloses()) && it.holds(range))
    }

    pub fn status(&self) -> Status {
        let sandbox = &self.sandbox;
        Status {
            counters: sandbox.counters(),
            has_checkpoint: sandbox.has_checkpoint(),
            has_stray_threads: sandbox.has_stray_threads(),
            errno: sandbox.errno(),
        }
    }
}

/// A child that its parent has not closed runs no destructor or exit handler, as after a crash.
impl Drop for Child {
    fn drop(&mut self) {
        if self.in_call {
            self.fail(Error::new(ErrorKind::Abort, "a child's parent ended during its call"));
        }
        self.sandbox.retire();
    }
}
