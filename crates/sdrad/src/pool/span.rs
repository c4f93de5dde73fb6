//! Host or parent domain: carries the caller's `tracing` span and dispatcher to a worker.

#[cfg(feature = "tracing")]
use tracing::{Dispatch, Span, dispatcher, subscriber::NoSubscriber};

pub struct Surroundings {
    #[cfg(feature = "tracing")]
    span: Span,
    #[cfg(feature = "tracing")]
    dispatch: Dispatch,
}

#[cfg(feature = "tracing")]
impl Surroundings {
    pub fn current() -> Surroundings {
        Surroundings { span: Span::current(), dispatch: dispatcher::get_default(Dispatch::clone) }
    }

    /// Takes this thread's instead, unless those say less. A future may get its span where it is
    /// made, or where it is polled.
    pub fn refresh(&mut self) {
        let now = Surroundings::current();
        if !now.span.is_none() || self.span.is_none() && !now.dispatch.is::<NoSubscriber>() {
            *self = now;
        }
    }

    pub fn enter<T>(self, body: impl FnOnce() -> T) -> T {
        // Setting any dispatcher would stop `tracing` from falling back to `log`, for good.
        let is_none = |dispatch: &Dispatch| dispatch.is::<NoSubscriber>();
        let is_unused = is_none(&self.dispatch) && dispatcher::get_default(is_none);
        let _dispatch = (!is_unused).then(|| dispatcher::set_default(&self.dispatch));
        let _span = self.span.entered();
        body()
    }
}

#[cfg(not(feature = "tracing"))]
impl Surroundings {
    pub fn current() -> Surroundings {
        Surroundings {}
    }

    pub fn refresh(&mut self) {}

    pub fn enter<T>(self, body: impl FnOnce() -> T) -> T {
        body()
    }
}
