//! Host or domain: set-up that each domain must repeat.

use crate::domain::Domain;
use crate::native;

/// Runs `set_up` now, and in every domain, old or new, before its next call.
///
/// A domain has its own globals, and `main` has not run there. So a limit, hook or option that
/// `main` has set is missing inside, unless it was set here. The effect outlasts every reset.
///
/// ```
/// static MAX_UPLOAD: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
///
/// let limit = 1 << 20;
/// sdrad::configure(move || MAX_UPLOAD.set(limit).unwrap());
///
/// let inside = sdrad::Domain::new().call(|| MAX_UPLOAD.get().copied())?;
/// assert_eq!((MAX_UPLOAD.get().copied(), inside), (Some(limit), Some(limit)));
/// # Ok::<(), sdrad::Error>(())
/// ```
///
/// In a domain `set_up` runs as a call does, under that domain's policy and limits. If it fails
/// there, that is the error of the call which needed it. Inside a domain, `configure` holds for
/// that domain and its children.
///
/// The result becomes part of the state that a reset returns to, so it is paid for once. But if
/// `set_up` seeds a secure random generator, or leaves a file open or a thread running, it runs
/// again after each reset.
pub fn configure(set_up: impl Fn() + Send + Sync + 'static) {
    native::configure(set_up);
}

/// Says that the host and its domains are meant to differ in `name`, so that no call fails with
/// [`Setup`](crate::ErrorKind::Setup) on its account.
///
/// `name` is as that error gives it: a shared library, such as `libxml2`, or the path of a static.
/// A static's last segment alone will do, and a module or crate stands for all that it holds.
///
/// ```
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
///
/// static REQUESTS: AtomicU32 = AtomicU32::new(0);
/// REQUESTS.store(3, Relaxed);
///
/// sdrad::allow_difference("REQUESTS");
/// assert_eq!(sdrad::Domain::new().call(|| REQUESTS.load(Relaxed))?, 0);
/// # Ok::<(), sdrad::Error>(())
/// ```
pub fn allow_difference(name: &str) {
    native::allow_difference(name);
}

/// Makes `step` a part of the domain's set-up.
#[cfg_attr(not(has_back_end), allow(dead_code, reason = "only the macros use it there"))]
pub fn add_step(domain: &mut Domain, step: impl Fn() + Send + Sync + 'static) {
    domain.core().engine.add_step(native::step(step));
}
