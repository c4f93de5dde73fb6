//! Host: another thread's right to a secret, and its revocation.

#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use sdrad_base::arch::thread_pointer as this_thread;
use sdrad_base::{Error, ErrorKind};

use super::Secret;
use crate::native::{Mode, Vault};

/// In [`Grant::state`], whose other bits count the open scopes.
const REVOKED: usize = 1 << (usize::BITS - 1);

/// The right to open scopes of a [`Secret`], for the thread that it is passed to.
///
/// [`Secret::share`] and [`Secret::share_mut`] make one. It ends when it is revoked, or the
/// secret is dropped. It cannot be copied or shared, so one thread has it at a time.
///
/// ```
/// use sdrad::{ErrorKind, Secret};
///
/// let secret = Secret::new(*b"open sesame")?;
/// let (capability, revoker) = secret.share()?;
///
/// let reader = std::thread::spawn(move || {
///     assert!(capability.with(|words| words.starts_with(b"open")).unwrap());
///     capability
/// });
/// let capability = reader.join().unwrap();
///
/// revoker.revoke()?;
/// assert_eq!(capability.with(|_| ()).unwrap_err().kind(), ErrorKind::Stale);
/// # Ok::<(), sdrad::Error>(())
/// ```
///
/// The scopes of one secret exclude each other as those of a [`RwLock`](std::sync::RwLock) do.
/// So threads that nest the scopes of several secrets must do so in the same order.
pub struct Capability<T: ?Sized> {
    grant: Arc<Grant>,
    most: Mode,
    /// As in [`Secret`].
    value: *mut T,
}

// SAFETY: the vault lets threads in as a `RwLock` would, whose bounds these are.
unsafe impl<T: ?Sized + Send + Sync> Send for Capability<T> {}

/// Ends one [`Capability`]. Dropping it leaves the capability in force.
pub struct Revoker(Arc<Grant>);

#[repr(align(128))]
struct Grant {
    vault: Arc<Vault>,
    state: AtomicUsize,
    /// The thread that opened the latest scope.
    user: AtomicUsize,
}

/// An open scope, as [`Revoker::revoke`] counts it.
struct Use<'a>(&'a Grant);

impl Grant {
    fn check(state: usize) -> Result<(), Error> {
        if state & REVOKED == 0 {
            return Ok(());
        }
        Err(Error::stale("the capability has been revoked").help("ask the owner for a new one"))
    }

    /// A thread that still waits for the vault is not counted, or the revoker could be waiting
    /// for a scope of its own.
    fn run<R>(&self, mode: Mode, f: impl FnOnce() -> R) -> Result<R, Error> {
        Grant::check(self.state.load(Acquire))?;
        let scope = self.vault.enter(mode)?;
        self.user.store(this_thread(), Relaxed);
        let before = self.state.fetch_add(1, AcqRel);
        let _counted = Use(self);
        Grant::check(before)?;
        Ok(scope.unlocked(f))
    }
}

impl Drop for Use<'_> {
    fn drop(&mut self) {
        if self.0.state.fetch_sub(1, AcqRel) & REVOKED != 0 {
            self.0.vault.wake();
        }
    }
}

impl<T: ?Sized> Capability<T> {
    pub(super) fn new(secret: &Secret<T>, most: Mode) -> Result<(Capability<T>, Revoker), Error> {
        secret.vault.check_place()?;
        let (state, user) = Default::default();
        let grant = Arc::new(Grant { vault: Arc::clone(&secret.vault), state, user });
        Ok((Capability { grant: Arc::clone(&grant), most, value: secret.value }, Revoker(grant)))
    }

    /// As [`Secret::with`]. The protection key forbids writing, to C code too.
    ///
    /// # Errors
    ///
    /// Also [`Stale`](ErrorKind::Stale) once the capability has ended.
    pub fn with<R>(&self, f: impl FnOnce(&T) -> R) -> Result<R, Error> {
        // SAFETY: `run` keeps the value mapped, and writers out.
        self.grant.run(Mode::Read, || f(unsafe { &*self.value }))
    }

    /// As [`Secret::with_mut`].
    ///
    /// # Errors
    ///
    /// Also [`Stale`](ErrorKind::Stale) once the capability has ended, and
    /// [`AccessViolation`](ErrorKind::AccessViolation) if it is read-only.
    pub fn with_mut<R>(&mut self, f: impl FnOnce(&mut T) -> R) -> Result<R, Error> {
        if self.most == Mode::Read {
            return Err(Error::new(ErrorKind::AccessViolation, "the capability is read-only")
                .help("make it with `Secret::share_mut`"));
        }
        // SAFETY: `run` keeps the value mapped, and all others out.
        self.grant.run(Mode::Write, || f(unsafe { &mut *self.value }))
    }
}

impl Revoker {
    /// Ends the capability, and waits for its open scopes. Other capabilities are not affected.
    ///
    /// # Errors
    ///
    /// [`Busy`](ErrorKind::Busy) from within a scope of that capability. It is
    /// revoked all the same, and that scope runs on. Otherwise as for [`Secret::share`].
    pub fn revoke(&self) -> Result<(), Error> {
        let grant = &self.0;
        grant.vault.check_place()?;
        let is_open = grant.state.fetch_or(REVOKED, AcqRel) & !REVOKED != 0;
        if is_open && grant.user.load(Relaxed) == this_thread() {
            let what = "the capability is revoked, but this thread has a scope of it open";
            return Err(Error::new(ErrorKind::Busy, what)
                .help("call `revoke` outside the scope, since it cannot wait for its own caller"));
        }
        grant.vault.wait_until(|| grant.state.load(Acquire) == REVOKED);
        Ok(())
    }
}

/// Never shows the value.
impl<T: ?Sized> fmt::Debug for Capability<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capability").field("access", &self.most).finish_non_exhaustive()
    }
}

impl fmt::Debug for Revoker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Revoker").finish_non_exhaustive()
    }
}
