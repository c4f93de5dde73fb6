//! Inside a domain: a logger and a subscriber that hand everything to the host's.
//!
//! Each record leaves at once, so a crash loses none. `log` and `tracing` accept one logger for
//! good, so these are installed after the user's set-up, and only once the host has its own.

#![allow(unsafe_code)]

#[cfg(any(feature = "log", feature = "tracing"))]
mod message;
pub mod protocol;
#[cfg(feature = "log")]
mod records;
#[cfg(feature = "tracing")]
mod subscriber;

use std::sync::Mutex;

use sdrad_abi::protocol::Request;
use sdrad_abi::transfer::Transfer;
use sdrad_base::os;

use crate::call;
use protocol::Filter;

struct Filters {
    /// The host's when the call began. The host says nothing while it has this one, so the levels
    /// here never go below it.
    base: Filter,
    applied: Filter,
}

static FILTERS: Mutex<Filters> = Mutex::new(Filters { base: Filter(0), applied: Filter(0) });

impl Filters {
    fn apply(&mut self, latest: Filter) {
        let (log, tracing) =
            (self.base.log().max(latest.log()), self.base.tracing().max(latest.tracing()));
        let filter = Filter::new(log, tracing, latest.epoch());
        if filter != self.applied {
            self.applied = filter;
            #[cfg(feature = "log")]
            records::set_level(log);
            #[cfg(feature = "tracing")]
            subscriber::set_level(tracing);
        }
    }
}

/// Takes on the host's filter, and installs what is missing for that.
///
/// # Safety
/// `request` is for the number of a [`Filter`].
pub unsafe extern "C-unwind" fn follow(request: &Request) -> usize {
    call::call(&|| {
        // SAFETY: passed on to the caller.
        let base = Filter(unsafe { call::read(request, usize::decode) });
        #[cfg(feature = "log")]
        if base.log() != 0 {
            records::install();
        }
        #[cfg(feature = "tracing")]
        if base.tracing() != 0 {
            subscriber::install();
        }
        let mut filters = os::lock(&FILTERS);
        (filters.base, filters.applied) = (base, Filter(usize::MAX));
        filters.apply(base);
    })
}

/// Each reply has the host's filter, so a long call follows it too.
#[cfg(any(feature = "log", feature = "tracing"))]
fn note_filter(latest: Filter) {
    if let Ok(mut filters) = FILTERS.try_lock() {
        filters.apply(latest);
    }
}
