//! Host: the part of a sandbox by which other threads cancel its calls.

use std::mem;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sdrad_base::{Error, os};
use sdrad_platform::interrupt::{Expiry, ThreadControl};
use sdrad_platform::watchdog::{self, Limit};

#[derive(Default)]
pub struct Brake(Mutex<State>);

#[derive(Default)]
struct State {
    /// The calling thread of the sandbox's instance.
    caller: Option<Arc<ThreadControl>>,
    /// Whether the sandbox is starting or setting up its instance, as part of a call.
    is_preparing: bool,
    /// Whether that call has been cancelled.
    is_pending: bool,
    /// Whether all calls have.
    is_stuck: bool,
    /// Whether the watchdog may have a cancel to repeat.
    is_watched: bool,
}

impl State {
    /// Ends the call in progress. Set-up is many calls, so a cancel of that holds for each.
    fn enforce(&mut self) {
        let Some(caller) = &self.caller else { return };
        let (call, holds) = (caller.call(), self.is_pending || self.is_stuck);
        call.inspect(|call| caller.expire(*call, Expiry::Cancelled));
        if call.is_some() || holds {
            watchdog::unwatch(caller, &[Expiry::Cancelled]);
            let limit = Limit::Cancelled(Instant::now(), call.filter(|_| !holds));
            self.is_watched = watchdog::watch(caller, limit).is_ok();
        }
    }

    fn unwatch(&mut self) {
        if let Some(caller) = self.caller.as_ref().filter(|_| mem::take(&mut self.is_watched)) {
            watchdog::unwatch(caller, &[Expiry::Cancelled]);
        }
    }
}

impl Brake {
    /// Ends the call in progress, if any, and with `for_good` all later ones too.
    pub fn cancel(&self, for_good: bool) {
        let state = &mut *os::lock(&self.0);
        (state.is_pending, state.is_stuck) = (state.is_preparing, state.is_stuck || for_good);
        state.enforce();
    }

    /// Aims it at another instance, or at none.
    pub(super) fn attach(&self, caller: Option<&Arc<ThreadControl>>) {
        let state = &mut *os::lock(&self.0);
        state.unwatch();
        state.caller = caller.cloned();
        if state.is_pending || state.is_stuck {
            state.enforce();
        }
    }

    /// Runs `prepare`, and fails if a cancel comes meanwhile.
    pub(super) fn around(&self, prepare: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        /// Ends the preparation even if a callback panics.
        struct Preparing<'a>(&'a Brake, bool);

        impl Drop for Preparing<'_> {
            fn drop(&mut self) {
                let state = &mut *os::lock(&self.0.0);
                state.is_preparing = self.1;
                if mem::take(&mut state.is_pending) && !state.is_stuck {
                    state.unwatch();
                }
            }
        }

        let _preparing = Preparing(self, mem::replace(&mut os::lock(&self.0).is_preparing, true));
        prepare()?;
        let state = os::lock(&self.0);
        if state.is_pending || state.is_stuck { Err(Error::cancelled()) } else { Ok(()) }
    }
}
