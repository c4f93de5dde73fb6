//! Host: the platform that runs an instance in the host's own process, behind an MPK key.

mod context;
mod group;
mod rights;
mod space;
mod tags;
mod touched;

use std::sync::Arc;

use sdrad_abi::mode::Backend;
use sdrad_abi::weakness::Weakness;
use sdrad_base::Error;

use crate::code::host;
use crate::keys::cache::KeyCache;
use crate::keys::{Keys, sealed};
use crate::pku::space::KeySpace;
use crate::program::peers;
use crate::runtime;
use crate::seam::{AddressSpace, Isolation, Parts, Platform, Strength};

pub struct Pku;

impl Platform for Pku {
    fn backend(&self) -> Backend {
        Backend::Pku
    }

    fn create(&self, parts: Parts) -> Result<Arc<dyn AddressSpace>, Error> {
        let keys = runtime::get()?.keys()?;
        Ok(Arc::new(KeySpace::new(parts.clone(), keys, cache_for(keys, &parts.isolation))))
    }

    fn strength(&self, isolation: &Isolation) -> Strength {
        let Some(keys) = runtime::if_started().and_then(|it| it.keys.as_ref().ok()) else {
            return Strength::default();
        };
        let (size, mut weaknesses) = (cache_for(keys, isolation).size(), Vec::new());
        if !keys.guard_signal_stacks() {
            weaknesses.push(Weakness::WritableSignalStacks);
        }
        if keys.is_short() {
            weaknesses.push(Weakness::FewKeys { keys: size });
        }
        if !peers::see_all_handlers() {
            weaknesses.push(Weakness::UnseenSignalHandlers);
        }
        if isolation.code.is_hardened() {
            weaknesses.extend(host::open_ends());
        }
        Strength { keys: size, private_signal_stacks: keys.guard_signal_stacks(), weaknesses }
    }
}

/// The cache that leases keys to such an instance.
fn cache_for(keys: &'static Keys, isolation: &Isolation) -> &'static KeyCache {
    isolation.secrecy.seal().and(sealed::if_started()).unwrap_or(&keys.cache)
}

pub fn platform() -> Result<&'static dyn Platform, Error> {
    Ok(&Pku)
}
