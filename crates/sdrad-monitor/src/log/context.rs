//! Host: lends the calling thread's subscriber, span and captured output to the runtime's threads.
//!
//! Those are thread-locals. A library's thread and a stand-in run on other threads of the host's,
//! and so does each child domain that they call.

use std::cell::RefCell;
use std::ffi::c_int;
use std::mem::{self, ManuallyDrop};
use std::sync::{Arc, Mutex};

use sdrad_base::os;

use super::trace::{self, Scope};
use crate::host_output::capture::{self, Queue};

struct Context {
    #[cfg_attr(not(any(feature = "log", feature = "tracing")), expect(dead_code))]
    scope: Scope,
    /// `None` unless the test harness captures the caller's output.
    output: Option<Arc<Queue>>,
}

/// Holds the context of an instance's caller during a call.
#[derive(Default)]
pub struct Lender(Mutex<Option<Arc<Context>>>);

thread_local! {
    /// Set on the runtime's threads. Registering a destructor would take the loader's lock.
    static LENDER: ManuallyDrop<RefCell<Option<Arc<Lender>>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

/// While it lives, its thread acts for the caller.
pub struct Loan(());

impl Drop for Loan {
    fn drop(&mut self) {
        LENDER.with(|lender| lender.take());
    }
}

/// `None` on a thread of the user's, and the inner one between calls.
fn borrowed() -> Option<Option<Arc<Context>>> {
    LENDER.with(|lender| lender.borrow().as_ref().map(|it| os::lock(&it.0).clone()))
}

impl Lender {
    /// Whether a caller may have anything to lend.
    pub fn is_needed() -> bool {
        trace::level() != 0 || capture::has_been_seen()
    }

    /// Takes this thread's context. Returns whether there is any.
    pub fn lend(&self) -> bool {
        let context = borrowed().unwrap_or_else(|| {
            let output = capture::queue();
            Lender::is_needed().then(|| Arc::new(Context { scope: Scope::current(), output }))
        });
        let is_lent = context.is_some();
        self.replace(context);
        is_lent
    }

    /// Lets go of the caller's span, which could otherwise not close.
    pub fn end(&self) {
        self.replace(None);
    }

    fn replace(&self, context: Option<Arc<Context>>) {
        let old = mem::replace(&mut *os::lock(&self.0), context);
        drop(old);
    }

    /// Call this first on a thread of the runtime's.
    pub fn borrow_here(self: &Arc<Lender>) -> Loan {
        LENDER.with(|lender| lender.replace(Some(Arc::clone(self))));
        Loan(())
    }
}

/// Runs `body` under the caller's subscriber and in its span.
#[cfg(any(feature = "log", feature = "tracing"))]
pub fn as_caller<T>(body: impl FnOnce() -> T) -> T {
    match borrowed().flatten() {
        Some(context) => context.scope.run(body),
        None => body(),
    }
}

/// If the test harness captures the caller's output, gives it what `text` returns, as written to
/// the standard stream `fd`. Returns the length that it has taken.
pub fn print(fd: c_int, text: impl FnOnce() -> Option<String>) -> Option<usize> {
    match borrowed() {
        Some(context) => context?.output.as_ref()?.push(fd, text()?),
        None => capture::is_on().then(text)?.map(|text| capture::print(fd, &text)),
    }
}
