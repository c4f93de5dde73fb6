//! Host: the orderly end of a sandbox's state, at a reset, a close or the program's exit.

use std::ptr;

use sdrad_abi::objects::Object;
use sdrad_abi::protocol::Input;
use sdrad_base::Error;
use sdrad_platform::runtime::fork;

use crate::runner::{Purpose, Runner};
use crate::sandbox::Sandbox;

pub(super) fn destroy_in(runner: &mut Runner, object: Object) -> Result<(), Error> {
    runner.call_for(
        Purpose::Destructor,
        ptr::with_exposed_provenance(object.destructor),
        &Input::word(object.address),
    )
}

impl Sandbox {
    /// Runs the destructors of its objects, and then the exit handlers. With `for_good` that
    /// includes what the checkpoint holds. After an error in the domain it has been rewound.
    pub(super) fn run_destructors_and_exit(&mut self, for_good: bool) -> Result<(), Error> {
        while let Some(object) = self.objects.take_newest(for_good) {
            // In a forked host, an orphan's state is for the original process to end.
            if self.is_orphaned() {
                return Ok(());
            }
            self.destroy(object)?;
        }
        match &mut self.runner {
            Some(it) if (it.is_used() || for_good && it.has_checkpoint) && it.needs_exit() => {
                it.exit().map_err(|error| self.rewind(error.during_end()))
            }
            _ => Ok(()),
        }
    }

    /// Runs destructors and exit handlers after a failure that has done no damage, such as a panic.
    /// That failure is the one to report, and a reset must follow.
    pub(super) fn salvage(&mut self) {
        let Some(runner) = &mut self.runner else { return };
        while let Some(object) = self.objects.take_newest(false) {
            if destroy_in(runner, object).is_err_and(|error| !error.is_orderly()) {
                return;
            }
        }
        if !runner.has_exited() && runner.needs_exit() {
            let _ = runner.exit();
        }
    }

    /// Returns whether the instance is fit for more calls.
    fn restore(&mut self) -> bool {
        self.note_reset();
        let is_fit =
            self.runner.as_mut().is_none_or(|it| it.reset_if_used().is_ok()) && !self.is_orphaned();
        if !is_fit {
            self.discard();
        }
        is_fit
    }

    pub fn reset(&mut self) -> Result<(), Error> {
        let resets = self.counters.resets;
        let ended = self.run_destructors_and_exit(false);
        self.counters.resets = resets + 1;
        if !self.restore() {
            self.obtain().map_err(Error::after_reset)?;
        }
        ended.map_err(Error::after_reset)
    }

    /// Gives up its instance. It does nothing the second time.
    pub fn close(&mut self) -> Result<(), Error> {
        let ended = self.run_destructors_and_exit(true);
        self.retire();
        ended
    }

    pub(super) fn retire(&mut self) {
        self.objects.clear();
        self.untie_callbacks();
        self.detach_terms();
        self.runner.take().into_iter().for_each(Runner::retire);
    }

    /// Whether this is a forked host, and the state is for the original process to end.
    pub fn is_inherited(&self) -> bool {
        self.is_orphaned()
            || self.runner.as_ref().is_some_and(|it| it.space().caller.is_inherited())
    }

    /// Ends the state at the program's exit. Other threads and later exit handlers may go on using
    /// the sandbox, so it is only reset.
    pub fn end_at_exit(&mut self) -> Result<(), Error> {
        self.objects.forget_inherited(fork::generation());
        let ended = self.run_destructors_and_exit(true);
        self.restore();
        ended
    }
}
