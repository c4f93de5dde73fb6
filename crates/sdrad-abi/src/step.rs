//! Host or domain: a closure that sets a domain up.

use std::fmt;
use std::panic::{AssertUnwindSafe, RefUnwindSafe};
use std::sync::{Arc, Mutex};

use sdrad_base::os;

use crate::protocol::Input;

#[derive(Clone)]
pub struct Step {
    /// The address of the function that runs it in a domain.
    pub function: usize,
    pub input: Input,
    /// What `input` points to, or `None` if that is in the memory of the domain's parent.
    pub closure: Option<Arc<dyn Closure>>,
}

pub trait Closure: Send + Sync + RefUnwindSafe {
    /// Runs it on this side, unless it has done so to its end. Domains with no protection share
    /// their globals, so one run serves them all.
    fn run_once(&self);
}

struct Shared<F> {
    body: AssertUnwindSafe<F>,
    has_run: Mutex<bool>,
}

impl<F: Fn() + Send + Sync> Closure for Shared<F> {
    fn run_once(&self) {
        let mut has_run = os::lock(&self.has_run);
        if !*has_run {
            self.body.0();
            *has_run = true;
        }
    }
}

impl Step {
    /// `entry_for` gives the function that runs such a closure in a domain.
    pub fn new<F: Fn() + Send + Sync + 'static>(body: F, entry_for: fn(&F) -> *const ()) -> Step {
        let shared = Arc::new(Shared { body: AssertUnwindSafe(body), has_run: false.into() });
        let function = entry_for(&shared.body.0).expose_provenance();
        Step { function, input: Input::of(&shared.body.0), closure: Some(shared) }
    }
}

impl PartialEq for Step {
    fn eq(&self, other: &Step) -> bool {
        (self.function, self.input.address) == (other.function, other.input.address)
    }
}

impl Eq for Step {}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").finish_non_exhaustive()
    }
}
