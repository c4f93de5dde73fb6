//! Host: the runtime's protection keys, and the rights that an instance runs with.
//!
//! An ordinary instance that is parked carries the monitor's key, which no domain's PKRU opens.

#![allow(unsafe_code)]

pub mod cache;
mod queue;
pub mod sealed;

use sdrad_base::os::{self, Errno, Key, Rank};
use sdrad_base::{Error, ErrorKind};

use super::machine;
use crate::arch::pkru::{Pkru, bits, read_bit};
use crate::keys::cache::KeyCache;

/// The runtime's share of the 15 keys.
const SHARE: usize = 11;
const PKEY_DISABLE_ACCESS: usize = 1;
const HELP: &str = "leave at least three of the 15 keys free until the first domain starts";

pub struct OwnedKey(pub Key);

impl OwnedKey {
    pub fn allocate() -> Result<OwnedKey, Errno> {
        // SAFETY: the call takes no pointer.
        unsafe { os::syscall(libc::SYS_pkey_alloc, &[0, PKEY_DISABLE_ACCESS]) }
            .map(|key| OwnedKey(Key(key as u32)))
    }

    /// As [`OwnedKey::allocate`], for an essential key. `help` is shown if all keys are taken.
    pub fn require(help: &'static str) -> Result<OwnedKey, Error> {
        OwnedKey::allocate().map_err(|errno| match errno {
            Errno(libc::ENOSPC) => taken(help),
            _ => machine::kernel_lacks("pkey_alloc", errno),
        })
    }

    pub fn bits(&self) -> u32 {
        bits(self.0)
    }
}

impl Drop for OwnedKey {
    fn drop(&mut self) {
        // SAFETY: a key is dropped only by a start that failed before it tagged a page.
        let _ = unsafe { os::syscall(libc::SYS_pkey_free, &[self.0.0 as usize]) };
    }
}

/// The error for too few free keys.
pub fn taken(help: &'static str) -> Error {
    Error::new(ErrorKind::ResourceLimit, "other code has taken the protection keys").help(help)
}

pub struct Keys {
    /// The keys of ordinary domains, which are parked under the monitor's key.
    pub cache: KeyCache,
    /// Guards the signal stacks on kernels where domains must be able to write them.
    signal: Option<OwnedKey>,
    /// Guards what the gate reads with a domain's rights, which need not include key 0.
    gate: Option<OwnedKey>,
}

impl Keys {
    /// The inner error says why this process cannot use keys. The outer one is a shortage that
    /// may pass.
    pub fn allocate() -> Result<Result<Keys, Error>, Error> {
        let monitor = match machine::check_for_keys() {
            Err(shortage) if shortage.kind() == ErrorKind::ResourceLimit => return Err(shortage),
            checked => checked.and_then(|()| OwnedKey::require(HELP)),
        };
        match monitor {
            Ok(monitor) => machine::signal_frames_ignore_keys(monitor.0)
                .map(|frames_ignore_keys| Keys::beside(monitor, frames_ignore_keys)),
            Err(error) => Ok(Err(error)),
        }
    }

    fn beside(monitor: OwnedKey, frames_ignore_keys: bool) -> Result<Keys, Error> {
        let signal = (!frames_ignore_keys).then(|| OwnedKey::require(HELP)).transpose()?;
        let mut domain = vec![OwnedKey::require(HELP)?];
        let gate = OwnedKey::allocate().ok();
        let wanted = SHARE - 2 - usize::from(signal.is_some());
        domain.extend((1..wanted).map_while(|_| OwnedKey::allocate().ok()));
        if !sdrad_sys::sdrad_peers_add_gate() {
            let what = "another copy of sdrad in this process has hardened domains behind keys";
            return Err(Error::new(ErrorKind::Unsupported, what)
                .help("that rewrites this copy's gate; use `Backend::Process` in one of the two"));
        }
        Ok(Keys { cache: KeyCache::new(Rank::DomainKeys, monitor, domain), signal, gate })
    }

    pub fn monitor(&self) -> Key {
        self.cache.parked()
    }

    pub fn gate(&self) -> Option<Key> {
        self.gate.as_ref().map(|key| key.0)
    }

    pub fn signal_stacks(&self) -> Key {
        self.signal.as_ref().map_or(self.monitor(), |key| key.0)
    }

    /// Whether the signal stacks are out of every domain's reach.
    pub fn guard_signal_stacks(&self) -> bool {
        self.signal.is_none()
    }

    /// Whether other code has left the runtime fewer than [`SHARE`] keys, counting the sealed ones.
    pub fn is_short(&self) -> bool {
        let ours = !self.keep_mask() | sealed::if_started().map_or(0, KeyCache::bits);
        (ours.count_ones() as usize) < 2 * SHARE
    }

    /// The PKRU bits of keys that belong to other code.
    pub fn keep_mask(&self) -> u32 {
        !self.signal.iter().chain(&self.gate).fold(self.cache.bits(), |bits, key| bits | key.bits())
    }

    /// The rights of an instance that has `key`, and reads nothing of the host's.
    pub fn rights(&self, key: Key) -> Pkru {
        Pkru(
            !(bits(key)
                | self.signal.as_ref().map_or(0, OwnedKey::bits)
                | self.gate().map_or(0, read_bit)),
        )
    }
}
