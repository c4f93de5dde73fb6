//! Host: what holds for some of a sandbox's calls: cancellers, a deadline and lent descriptors.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Instant;

use sdrad_base::{Error, ErrorKind};
use sdrad_platform::interrupt::Expiry;
use sdrad_platform::watchdog::{self, Limit};

use crate::files::{Descriptor, Streams};
use crate::run;
use crate::sandbox::{Brake, NOT_READY, Sandbox};

/// Most sandboxes have none.
#[derive(Default)]
pub struct Terms {
    brake: Option<Arc<Brake>>,
    /// Whether the brake may stop all calls, so that each must ask it.
    has_stopper: bool,
    deadline: Option<Instant>,
    /// Whether the watchdog has the deadline.
    is_watched: bool,
    /// Each with its number in the host.
    loans: Vec<(RawFd, Arc<Descriptor>)>,
    pub streams: Streams,
}

impl Terms {
    /// Whether each call must put them in force.
    pub fn need_each_call(&self) -> bool {
        self.has_stopper || self.deadline.is_some() || !self.loans.is_empty()
    }
}

impl Sandbox {
    /// With `for_good` the brake may be used to cancel all calls.
    pub fn brake(&mut self, for_good: bool) -> Arc<Brake> {
        let (terms, runner) = (self.terms.get_or_insert_default(), self.runner.as_ref());
        if for_good {
            (terms.has_stopper, self.ready_for) = (true, NOT_READY);
        }
        let new = || {
            let brake = Brake::default();
            brake.attach(runner.map(|it| &it.space().caller));
            Arc::new(brake)
        };
        Arc::clone(terms.brake.get_or_insert_with(new))
    }

    pub fn release_brake(&mut self) {
        if let Some(terms) = &mut self.terms {
            terms.brake.take().inspect(|brake| brake.attach(None));
            terms.has_stopper = false;
        }
    }

    /// Disarms its cancellers, and drops its captured output and whatever a leaked guard has left.
    #[inline]
    pub fn clear_terms(&mut self) {
        let Some(terms) = &mut self.terms else { return };
        let _ = [0, 1].map(|index| terms.streams.take(index));
        self.release_brake();
        self.set_deadline(None);
        self.end_loans(0);
    }

    /// Runs a step that is part of a call, before the call's own code.
    #[inline]
    pub(super) fn cancellably(
        &mut self,
        step: fn(&mut Sandbox) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self.terms.as_ref().and_then(|it| it.brake.clone()) {
            Some(brake) => brake.around(|| step(self)),
            None => step(self),
        }
    }

    /// Call this when the sandbox has got an instance.
    #[inline]
    pub(super) fn attach_terms(&self) {
        if let Some(brake) = self.terms.as_ref().and_then(|it| it.brake.as_ref()) {
            brake.attach(self.runner.as_ref().map(|it| &it.space().caller));
        }
    }

    /// Call this before the sandbox gives its instance up.
    #[inline]
    pub(super) fn detach_terms(&mut self) {
        let Some(terms) = &self.terms else { return };
        terms.brake.as_ref().inspect(|brake| brake.attach(None));
        if let Some(runner) = self.runner.as_mut().filter(|it| !it.space().is_orphaned()) {
            terms.loans.iter().for_each(|(number, loan)| runner.end_loan(*number, loan));
        }
        self.unwatch_deadline();
    }

    /// Puts the deadline in force. An error needs no reset.
    #[inline]
    pub(super) fn watch_deadline(&mut self) -> Result<(), Error> {
        let (Some(terms), Some(runner)) = (&mut self.terms, &self.runner) else { return Ok(()) };
        if let Some(deadline) = terms.deadline {
            if deadline <= Instant::now() {
                return Err(run::past_deadline());
            }
            if !terms.is_watched {
                watchdog::watch(&runner.space().caller, Limit::Deadline(deadline))?;
                terms.is_watched = true;
            }
        }
        Ok(())
    }

    /// Puts the loans in force. An error needs no reset.
    pub(super) fn apply_loans(&mut self) -> Result<(), Error> {
        let (Some(terms), Some(runner)) = (&self.terms, &self.runner) else { return Ok(()) };
        let add = |(number, loan): &(RawFd, Arc<Descriptor>)| {
            runner.instance().resources().descriptors.add_loan(*number, loan)
        };
        terms.loans.iter().try_for_each(add)
    }

    fn unwatch_deadline(&mut self) {
        let is_watched = self.terms.as_mut().is_some_and(|it| std::mem::take(&mut it.is_watched));
        if let Some(runner) = self.runner.as_ref().filter(|_| is_watched) {
            watchdog::unwatch(&runner.space().caller, &[Expiry::Deadline]);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.terms.as_ref()?.deadline
    }

    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        if deadline != self.deadline() {
            self.unwatch_deadline();
            (self.terms.get_or_insert_default().deadline, self.ready_for) = (deadline, NOT_READY);
        }
    }

    /// Lends the host's descriptor `number`. Returns how many loans there were before.
    pub fn lend(&mut self, number: RawFd) -> Result<usize, Error> {
        let loan = Descriptor::loan(number).map_err(|errno| match errno.0 {
            libc::EMFILE | libc::ENFILE => Error::no_descriptor(),
            _ => Error::new(
                ErrorKind::InvalidValue,
                format!("cannot lend descriptor {number}: {errno}"),
            ),
        })?;
        let loans = &mut self.terms.get_or_insert_default().loans;
        loans.push((number, loan));
        self.ready_for = NOT_READY;
        Ok(loans.len() - 1)
    }

    /// Takes back all loans but the first `kept`.
    pub fn end_loans(&mut self, kept: usize) {
        while let Some((number, loan)) =
            self.terms.as_mut().filter(|it| it.loans.len() > kept).and_then(|it| it.loans.pop())
        {
            if !self.is_orphaned()
                && let Some(runner) = &mut self.runner
            {
                runner.end_loan(number, &loan);
            }
        }
    }

    /// What it has captured of standard output, for 0, or of standard error.
    pub fn take_output(&mut self, index: usize) -> Result<Vec<u8>, Error> {
        if self.options.streams[index] != sdrad_policy::Stdio::Capture {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the domain does not capture that stream",
            )
            .help("give `Stdio::Capture` to `Builder::stdout` or `Builder::stderr`"));
        }
        self.terms.as_ref().map_or(Ok(Vec::new()), |terms| terms.streams.take(index))
    }
}
