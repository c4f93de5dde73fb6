//! Host or domain: the steps of set-up that each domain made on this side must repeat.

use std::cell::Cell;
use std::convert::Infallible;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub use sdrad_abi::step::Step;
use sdrad_base::os::{ForkLock, Rank};

pub fn step(closure: impl Fn() + Send + Sync + 'static) -> Step {
    Step::new(closure, crate::call::entry_for)
}

struct Registry {
    steps: Vec<Step>,
    /// The names given to [`allow_difference`].
    allowed: Vec<String>,
}

static REGISTRY: ForkLock<Registry> =
    ForkLock::new(Rank::SetUp, Registry { steps: Vec::new(), allowed: Vec::new() });

static COUNT: AtomicUsize = AtomicUsize::new(0);
/// Each call reads it, so one word stands for all that this crate and the monitor can change.
static CHANGES: AtomicUsize = AtomicUsize::new(0);

/// Says that instances may have to catch up with something.
pub fn note_change() {
    CHANGES.fetch_add(1 << 6, Release);
}

/// It differs after each [`note_change`]. Its low six bits are free.
#[inline(always)]
pub fn changes() -> usize {
    CHANGES.load(Acquire)
}

/// See `sdrad::configure`.
pub fn configure(set_up: impl Fn() + Send + Sync + 'static) {
    let Ok(()) = configure_after(|| {
        set_up();
        Ok::<_, Infallible>([step(set_up)])
    });
}

/// Runs `here`, and then makes each domain take the steps that it returns.
pub fn configure_after<S: IntoIterator<Item = Step>, E>(
    here: impl FnOnce() -> Result<S, E>,
) -> Result<(), E> {
    thread_local!(static IS_RUNNING: Cell<bool> = const { Cell::new(false) });
    // The outer step runs this one wherever it runs.
    if IS_RUNNING.replace(true) {
        return here().map(drop);
    }
    let outcome = panic::catch_unwind(AssertUnwindSafe(here));
    IS_RUNNING.set(false);
    let new = outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))?;
    let steps = &mut REGISTRY.lock().steps;
    steps.extend(new);
    COUNT.store(steps.len(), Relaxed);
    note_change();
    Ok(())
}

/// See `sdrad::allow_difference`.
pub fn allow_difference(name: &str) {
    REGISTRY.lock().allowed.push(name.to_owned());
}

/// How many steps [`configure`] has been given.
#[inline]
pub fn count() -> usize {
    COUNT.load(Relaxed)
}

/// Those steps, from number `first` on.
pub fn steps_from(first: usize) -> Vec<Step> {
    if first == count() { Vec::new() } else { REGISTRY.lock().steps[first..].to_vec() }
}

/// `name` is a file's name or a static's path.
pub fn is_allowed(name: &str) -> bool {
    REGISTRY.lock().allowed.iter().any(|allowed| {
        name.strip_prefix(allowed)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '.']))
            || name.strip_suffix(allowed).is_some_and(|rest| rest.ends_with("::"))
    })
}
