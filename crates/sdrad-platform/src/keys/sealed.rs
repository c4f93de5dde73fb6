//! Host or parent domain: the keys that the host's threads keep closed, which guard secrets and
//! private domains.
//!
//! A key that some thread has open can never be made private again, so the sealed keys are
//! separate from the keys of ordinary domains. They are allocated at first use, and need no
//! runtime.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Release;

use sdrad_base::os::{ForkLock, Rank};
use sdrad_base::{Error, ErrorKind};

use super::cache::KeyCache;
use super::machine;
use crate::arch::pkru::Pkru;
use crate::keys::OwnedKey;
use crate::program::peers;
use crate::worker::Worker;

/// The most keys to lease. If allocated before any domain starts, they leave six for ordinary
/// domains.
const MAX_KEYS: usize = 6;

static CACHE: OnceLock<KeyCache> = OnceLock::new();
static STARTING: ForkLock<()> = ForkLock::new(Rank::SealedKeysStart, ());

pub fn get() -> Result<&'static KeyCache, Error> {
    CACHE.get().map_or_else(start, Ok)
}

pub fn if_started() -> Option<&'static KeyCache> {
    CACHE.get()
}

#[cold]
fn start() -> Result<&'static KeyCache, Error> {
    // These calls take a lock of libc's, under which a `fork` or a constructor may want ours.
    let threads_start_sealed = peers::watch_threads()?;
    if !threads_start_sealed {
        // That is also the answer when no thread can start.
        Worker::spawn(c"sdrad-start", || {})?.join();
    }
    let _starting = STARTING.lock();
    if let Some(cache) = CACHE.get() {
        return Ok(cache);
    }
    machine::check_for_pku()?;
    if !threads_start_sealed {
        let what = "new threads would inherit open keys: `pthread_create` is not sdrad's";
        return Err(Error::new(ErrorKind::Unsupported, what)
            .help("link no other definition of it, such as a sanitizer's"));
    }
    const HELP: &str = "secrets and private domains need two; make the first before other users";
    let parked = OwnedKey::require(HELP)?;
    let mut lent = vec![OwnedKey::require(HELP)?];
    lent.extend((1..MAX_KEYS).map_while(|_| OwnedKey::allocate().ok()));
    let cache = KeyCache::new(Rank::SealedKeys, parked, lent);
    sdrad_sys::sdrad_sealed_keys.store(cache.bits(), Release);
    sdrad_sys::sdrad_peers_seal(cache.bits());
    Ok(CACHE.get_or_init(|| cache))
}

/// Runs code of the user's, such as a `tracing` subscriber, with the sealed keys closed.
pub fn while_closed<T>(body: impl FnOnce() -> T) -> T {
    let _window = if_started().map(|cache| cache.seal.set(!0, Pkru(!0)));
    body()
}
