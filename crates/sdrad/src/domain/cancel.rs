//! Host or parent domain: ends a call from another thread.

use std::fmt;
use std::sync::Arc;

use crate::domain::Domain;
use crate::domain::engine::Flag;

/// Ends the calls of a [`Domain`] from any thread, from [`Domain::canceller`].
#[derive(Clone)]
pub struct Canceller {
    brake: Brake,
    /// Whether a cancel holds for later calls too.
    for_good: bool,
}

#[derive(Clone)]
pub enum Brake {
    #[cfg(has_back_end)]
    Host(Arc<sdrad_monitor::Brake>),
    #[cfg(has_back_end)]
    Parent(Arc<sdrad_guest::Brake>),
    Direct(Arc<Flag>),
}

impl Canceller {
    /// Makes the call in progress fail with [`Cancelled`](crate::ErrorKind::Cancelled), whether it
    /// is running or waiting. It does not wait for that.
    ///
    /// With no call in progress it does nothing, so a late cancel never hits the next call. A
    /// callback that is running in the host gets to finish first, and so does a call with
    /// [no protection](crate::Backend::unprotected).
    pub fn cancel(&self) {
        match &self.brake {
            #[cfg(has_back_end)]
            Brake::Host(brake) => brake.cancel(self.for_good),
            #[cfg(has_back_end)]
            Brake::Parent(brake) => brake.cancel(self.for_good),
            Brake::Direct(flag) => flag.cancel(self.for_good),
        }
    }
}

impl fmt::Debug for Canceller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Canceller").finish_non_exhaustive()
    }
}

impl Domain {
    /// A handle with which other threads can end this domain's calls. It serves for any number of
    /// calls, until the domain is dropped or goes back to its [`Pool`](crate::Pool).
    ///
    /// ```
    /// let mut domain = sdrad::Domain::new();
    /// let canceller = domain.canceller();
    /// let hung = std::thread::spawn(move || domain.call(|| unsafe { libc::pause() }));
    /// while !hung.is_finished() {
    ///     canceller.cancel();
    ///     std::thread::sleep(std::time::Duration::from_millis(10));
    /// }
    /// assert_eq!(hung.join().unwrap().unwrap_err().kind(), sdrad::ErrorKind::Cancelled);
    /// ```
    pub fn canceller(&self) -> Canceller {
        self.canceller_of(false)
    }

    /// As [`Domain::canceller`], but a cancel holds for all calls until [`Domain::end_loan`].
    pub(crate) fn stopper(&self) -> Canceller {
        self.canceller_of(true)
    }

    fn canceller_of(&self, for_good: bool) -> Canceller {
        Canceller { brake: self.core().engine.brake(for_good), for_good }
    }

    /// Disarms a borrower's cancellers, and drops its captured output.
    pub(crate) fn end_loan(&mut self) {
        self.core().engine.clear_terms();
    }
}
