//! Host or parent domain: the orderly end of a domain's state, at a reset, a drop or the program's exit.

#![allow(unsafe_code)]

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Weak;

use sdrad_base::Error;
use sdrad_base::os::{ForkLock, Rank};

use super::core::Core;
use crate::domain::Biased;
use crate::domain::engine::Engine;
use crate::native::on_any_thread;

/// Each domain that has been used, oldest first, and some that are gone. `None` before the first.
static LIVE: ForkLock<Option<Vec<Weak<Biased<Core>>>>> = ForkLock::new(Rank::LiveDomains, None);

/// Data may have been lost, and there is no caller to tell.
#[inline]
pub(super) fn complain(when: &str, result: Result<(), Error>) {
    if let Err(error) = result {
        let _ = writeln!(io::stderr(), "sdrad: {when}: {error}");
    }
}

extern "C" fn at_exit() {
    let live = LIVE.lock().clone().unwrap_or_default();
    for domain in live.iter().rev().filter_map(Weak::upgrade) {
        // A destructor may use a callback, which may panic.
        let _ = panic::catch_unwind(AssertUnwindSafe(|| {
            domain.visit(|core| {
                complain("at exit", on_any_thread(|| core.end_at_exit()));
            })
        }));
    }
}

impl Core {
    /// Sees to it that the program's exit ends the domain.
    pub(super) fn enlist(&mut self) {
        if std::mem::replace(&mut self.is_enlisted, true) {
            return;
        }
        let mut guard = LIVE.lock();
        let is_first = guard.is_none();
        let live = guard.get_or_insert_default();
        live.pop_if(|last| last.strong_count() == 0);
        if live.len() == live.capacity() {
            live.retain(|domain| domain.strong_count() > 0);
            live.reserve(live.len());
        }
        live.push(self.lock.clone());
        drop(guard);
        if is_first {
            // SAFETY: the handler is a plain function that lives as long as the program.
            unsafe { libc::atexit(at_exit) };
        }
    }

    /// Runs the destructors of dropped handles, and then `end`. A failure of the first comes first.
    fn end_with(&mut self, end: fn(&mut Engine) -> Result<(), Error>) -> Result<(), Error> {
        self.release_dropped();
        let earlier = self.unreported.take().map_or(Ok(()), Err);
        earlier.and(end(&mut self.engine))
    }

    pub(super) fn reset(&mut self) -> Result<(), Error> {
        self.thaw_buffers()?;
        self.end_with(Engine::reset)
    }

    /// Ends the domain, and gives up its instance. It does nothing the second time.
    pub(super) fn close(&mut self) -> Result<(), Error> {
        let ended = self.thaw_buffers().and(self.end_with(Engine::close));
        self.drops = None;
        ended
    }

    /// Other threads and later exit handlers may go on using the domain, so it is only reset.
    fn end_at_exit(&mut self) -> Result<(), Error> {
        if self.engine.is_inherited() {
            return Ok(());
        }
        self.freeze_viewed_buffers()?;
        self.end_with(Engine::end_at_exit)
    }
}
