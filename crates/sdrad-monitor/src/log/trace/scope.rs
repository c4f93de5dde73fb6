//! Host: a thread's subscriber and span, for use on another thread.

use tracing::{Dispatch, Span, dispatcher};

use crate::log::user;

/// `None` if the subscriber has panicked.
pub struct Scope(Option<(Dispatch, Span)>);

impl Scope {
    pub fn current() -> Scope {
        Scope(user::run(|| (Dispatch::default(), Span::current())).ok())
    }

    /// A span that this thread is in already is one of the domain's, and comes first.
    pub fn run<T>(&self, body: impl FnOnce() -> T) -> T {
        let Some((dispatch, span)) = &self.0 else { return body() };
        dispatcher::with_default(dispatch, || match dispatch.current_span().id() {
            Some(_) => body(),
            None => span.in_scope(body),
        })
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        let _ = user::run(|| self.0 = None);
    }
}
