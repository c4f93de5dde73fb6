//! Host: gives the user's logger and subscriber what domains log, and the runtime's own events.
//!
//! Both are the user's code. So they run with the sealed keys closed and with no lock of the
//! monitor's held, and a panic of theirs never unwinds through the monitor.

mod context;
#[cfg(any(feature = "log", feature = "tracing"))]
mod reader;
#[cfg(feature = "log")]
mod records;
#[cfg_attr(not(feature = "tracing"), path = "untraced.rs")]
mod trace;
mod user;

use std::cell::Cell;
use std::sync::Arc;

use sdrad_base::Error;
use sdrad_guest::logs::protocol::{Filter, Verdict};

pub use context::{Lender, print};
pub use trace::{Entered, record_is_full, rewind};

/// What the host's logger and subscriber let through now.
#[inline]
pub fn filter() -> Filter {
    Filter::new(record_level(), trace::level(), trace::epoch())
}

/// Both of their levels, as a number below 64. Neither crate says when its level changes.
#[inline(always)]
pub fn levels() -> usize {
    // `tracing` counts its levels the other way round, so this compiles to less.
    record_level() + 8 * (5 - trace::level())
}

#[inline(always)]
fn record_level() -> usize {
    #[cfg(feature = "log")]
    let level = ::log::max_level() as usize;
    #[cfg(not(feature = "log"))]
    let level = 0;
    level
}

/// The state that the threads of an instance share.
pub struct Logs {
    pub is_forwarded: bool,
    pub lender: Arc<Lender>,
    spans: trace::Spans,
}

impl Logs {
    pub fn new(is_forwarded: bool) -> Logs {
        Logs { is_forwarded, lender: Arc::default(), spans: trace::Spans::default() }
    }

    /// Carries out a message from the thread that is in the spans `entered`. Gives `None` if the
    /// message is malformed, and an error if the user's code panics.
    pub fn answer(&self, entered: &mut Entered, message: &[u8]) -> Result<Option<Verdict>, Error> {
        thread_local!(static IS_ANSWERING: Cell<bool> = const { Cell::new(false) });
        // A logger that calls a domain which logs would never end. A refusal would be remembered.
        if IS_ANSWERING.replace(true) {
            return Ok(Some(Verdict::Sometimes));
        }
        entered.resume();
        let verdict = user::run(|| self.carry_out(entered, message));
        IS_ANSWERING.set(false);
        verdict
    }

    #[cfg(any(feature = "log", feature = "tracing"))]
    #[cfg_attr(not(feature = "tracing"), allow(unused_variables))]
    fn carry_out(&self, entered: &mut Entered, message: &[u8]) -> Option<Verdict> {
        use sdrad_guest::logs::protocol::Operation::{self, *};
        let reader = &mut reader::Reader::new(message);
        match Operation::from_number(reader.count()?)? {
            #[cfg(feature = "log")]
            operation @ (WantsRecord | Record | Flush) => {
                context::as_caller(|| records::answer(operation, reader))
            }
            #[cfg(feature = "tracing")]
            operation @ (Register | WantsSite | Event | Open) => {
                context::as_caller(|| trace::at_site(operation, reader, &self.spans, entered))
            }
            #[cfg(feature = "tracing")]
            operation @ (Amend | Follow | Enter | Exit | Close) => {
                trace::on_span(operation, reader, &self.spans, entered)
            }
            #[cfg(not(all(feature = "log", feature = "tracing")))]
            _ => None,
        }
    }

    #[cfg(not(any(feature = "log", feature = "tracing")))]
    fn carry_out(&self, _: &mut Entered, _: &[u8]) -> Option<Verdict> {
        None
    }

    /// Closes the spans that the domain has left open.
    pub fn close_spans(&self) {
        self.spans.clear();
    }
}
