//! Inside a domain: the way for its other threads to cancel a child's calls.

use std::sync::Mutex;

use sdrad_base::os;

use super::proxy;

#[derive(Default)]
pub struct Brake(Mutex<State>);

#[derive(Default)]
struct State {
    /// The child's number, while this is its brake.
    child: Option<usize>,
    is_stuck: bool,
}

impl Brake {
    /// Ends the call in progress, if any, and with `for_good` all later ones too.
    pub fn cancel(&self, for_good: bool) {
        let state = &mut *os::lock(&self.0);
        state.is_stuck |= for_good;
        state.child.inspect(|child| proxy::cancel(*child, for_good));
    }

    /// Returns whether all calls have been cancelled.
    pub(super) fn attach(&self, child: Option<usize>) -> bool {
        let state = &mut *os::lock(&self.0);
        state.child = child;
        state.is_stuck
    }
}
