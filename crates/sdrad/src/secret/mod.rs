//! Host: values that are locked except inside a scope on one thread.

#![allow(unsafe_code)]

mod capability;

use std::alloc::Layout;
use std::fmt;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use sdrad_base::{Error, os};

use crate::native::{Mode, Vault, no_room};
pub use capability::{Capability, Revoker};

/// A value in pages of its own, which only a thread inside one of its scopes can reach.
///
/// Any other access, such as an over-read in a C library, ends the process with `SIGSEGV`. A
/// system call gives `EFAULT`, and a domain [`AccessViolation`](crate::ErrorKind::AccessViolation),
/// even if it is called from a scope.
///
/// ```
/// use std::io::Read;
///
/// // Made blank and filled in place, the key is never in ordinary memory.
/// let mut key = sdrad::Secret::new([0_u8; 32])?;
/// key.with_mut(|key| std::fs::File::open("/dev/urandom")?.read_exact(key))??;
///
/// let is_blank = key.with(|key| key.iter().all(|byte| *byte == 0))?;
/// assert!(!is_blank);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The pages lie between guard pages, are left out of core dumps, and are kept out of swap as
/// far as `RLIMIT_MEMLOCK` allows. The child of a `fork` gets zeros in their place. Dropping the
/// secret ends its capabilities and wipes the pages, at once or when the last open scope ends.
///
/// # What it holds
///
/// Only the value's own bytes are protected. So it must be `Copy`, which rules out a `Vec` or
/// `String`, whose contents lie elsewhere. For a length that is known only at run time, use
/// [`Secret::zeroed`]. What a scope copies out, to its stack too, is ordinary memory.
///
/// ```compile_fail,E0277
/// sdrad::Secret::new(String::from("on the heap"));
/// ```
///
/// # Threads
///
/// A secret can move to another thread, but cannot be shared: that takes a [`Capability`]. A
/// thread that starts inside a scope starts locked, and faults on a reference from that scope.
///
/// ```compile_fail,E0277
/// let secret = sdrad::Secret::new(7).unwrap();
/// std::thread::scope(|threads| drop(threads.spawn(|| secret.with(|value| *value))));
/// ```
///
/// A scope belongs to its thread, so a signal handler must not open one, and a coroutine must
/// not switch stacks inside one.
///
/// # Keys
///
/// Any number of secrets take turns with three to six protection keys, which private domains
/// use too. An open scope holds its secret's key. If all are held, a scope waits in line.
pub struct Secret<T: ?Sized> {
    vault: Arc<Vault>,
    /// In the vault's pages. `*mut` makes the type invariant, and not `Sync`.
    value: *mut T,
}

// SAFETY: the vault lets threads in as a `RwLock` would, whose bounds these are.
unsafe impl<T: ?Sized + Send + Sync> Send for Secret<T> {}

impl<T: Copy> Secret<T> {
    /// Copies `value` into a new secret.
    ///
    /// The caller's copies stay where they are. To have none, pass a blank value, and fill it in
    /// place with [`Secret::with_mut`].
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) without protection keys, inside a domain,
    /// or where `sdrad` cannot stand in front of `pthread_create`.
    /// [`ResourceLimit`](crate::ErrorKind::ResourceLimit) if keys or mappings have run out.
    pub fn new(value: T) -> Result<Secret<T>, Error> {
        const {
            assert!(
                align_of::<T>() <= os::SMALLEST_PAGE,
                "a secret is aligned to at most 4096 bytes"
            )
        };
        let mut value = MaybeUninit::new(value);
        let made = Vault::new(Layout::new::<T>(), |place: NonNull<u8>| {
            // SAFETY: the vault gives room for the layout, open and not yet shared.
            unsafe { ptr::copy_nonoverlapping(value.as_ptr(), place.cast().as_ptr(), 1) }
        });
        // SAFETY: `value` is ours, and is not read again.
        unsafe { os::wipe(value.as_mut_ptr().cast(), size_of::<T>()) };
        made.map(|(vault, place)| Secret { vault, value: place.cast().as_ptr() })
    }
}

impl Secret<[u8]> {
    /// Makes a secret of `length` zero bytes, to be filled with [`Secret::with_mut`].
    ///
    /// ```
    /// use std::io::Read;
    ///
    /// let mut file = std::fs::File::open("/etc/passwd")?;
    /// let mut contents = sdrad::Secret::zeroed(file.metadata()?.len() as usize)?;
    /// contents.with_mut(|bytes| file.read_exact(bytes))??;
    /// assert!(contents.with(|bytes| bytes.contains(&b':'))?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Secret::new`].
    pub fn zeroed(length: usize) -> Result<Secret<[u8]>, Error> {
        let layout = Layout::array::<u8>(length).map_err(|_| no_room(os::Errno(libc::ENOMEM)))?;
        let (vault, place) = Vault::new(layout, |_| ())?;
        Ok(Secret { vault, value: ptr::slice_from_raw_parts_mut(place.as_ptr(), length) })
    }
}

impl<T: ?Sized> Secret<T> {
    /// Runs `f` with the value readable on this thread, and locks it again, even at a panic.
    ///
    /// Scopes nest. This waits while a capability is writing.
    ///
    /// # Errors
    ///
    /// `f` has not run if there is one:
    ///
    /// - [`ResourceLimit`](crate::ErrorKind::ResourceLimit) if open scopes have held every key
    ///   for two seconds.
    /// - [`Stale`](crate::ErrorKind::Stale) in the child of a `fork`.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) inside a domain.
    /// - [`Busy`](crate::ErrorKind::Busy) if it would have to wait for a scope of this same thread.
    #[inline]
    pub fn with<R>(&self, f: impl FnOnce(&T) -> R) -> Result<R, Error> {
        let scope = self.vault.enter(Mode::Read)?;
        // SAFETY: the scope keeps the value mapped, and writers out. `Copy` rules out cells.
        Ok(scope.unlocked(|| f(unsafe { &*self.value })))
    }

    /// As [`Secret::with`], with the value writable. This waits for every other scope.
    #[inline]
    pub fn with_mut<R>(&mut self, f: impl FnOnce(&mut T) -> R) -> Result<R, Error> {
        let scope = self.vault.enter(Mode::Write)?;
        // SAFETY: the scope keeps the value mapped, and all others out.
        Ok(scope.unlocked(|| f(unsafe { &mut *self.value })))
    }

    /// Makes a read-only [`Capability`] for another thread, and the means to revoke it.
    ///
    /// # Errors
    ///
    /// [`Stale`](crate::ErrorKind::Stale) in the child of a `fork`, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) inside a domain.
    pub fn share(&self) -> Result<(Capability<T>, Revoker), Error> {
        Capability::new(self, Mode::Read)
    }

    /// As [`Secret::share`], but the capability may write too.
    pub fn share_mut(&mut self) -> Result<(Capability<T>, Revoker), Error> {
        Capability::new(self, Mode::Write)
    }
}

impl<T: ?Sized> Drop for Secret<T> {
    fn drop(&mut self) {
        self.vault.abandon();
    }
}

/// Never shows the value.
impl<T: ?Sized> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}
