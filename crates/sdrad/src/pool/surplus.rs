//! Host or parent domain: what a pool does when it has more domains than there are protection keys.
//!
//! They would take keys from each other at every wait, one at a time. So they share one if the user has
//! asked for that, and otherwise the surplus runs in processes.

use std::num::NonZero;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use sdrad_abi::in_domain;
use sdrad_abi::mode::{Backend, HostAccess};

use super::member::Member;
use crate::domain::{Builder, Domain};

/// Gives the domains of `builder` a key of their own to share, if it asks for that.
pub fn group(mut builder: Builder) -> Builder {
    static LAST: AtomicUsize = AtomicUsize::new(0);
    let next = || NonZero::new(LAST.fetch_add(1, Relaxed) as u64 + 1);
    builder.options.key_group = builder.pool.shares_key.then(next).flatten();
    builder
}

pub struct Surplus {
    /// It makes the domains that run in processes.
    pub builder: Builder,
    /// Each member that is no surplus holds a clone.
    keyed: Arc<()>,
    /// How many of those the pool has at most.
    keys: OnceLock<usize>,
}

impl Surplus {
    pub fn new(builder: &Builder) -> Surplus {
        let builder = builder.clone().backend(Backend::Process);
        Surplus { builder, keyed: Arc::default(), keys: OnceLock::new() }
    }

    pub fn new_member(&self, builder: &Builder) -> Member {
        let ticket = Arc::clone(&self.keyed);
        let others = Arc::strong_count(&ticket) - 2;
        if others > 0 && others >= self.keys(builder) {
            let member = Member::new(&self.builder, None);
            // Where no process can start, the domains take turns with the keys.
            if member.domain.core().engine.start().is_ok() {
                return member;
            }
        }
        Member::new(builder, Some(ticket))
    }

    fn keys(&self, builder: &Builder) -> usize {
        let (mode, is_shared) = (builder.options.mode, builder.pool.shares_key);
        if is_shared
            || mode.backend != Backend::Auto
            || mode.hardened
            || mode.private
            || mode.host_access != HostAccess::ReadOnly
            || in_domain()
        {
            return usize::MAX;
        }
        // A `fork` must not find the cell half set, so the question is asked outside it.
        self.keys.get().copied().unwrap_or_else(|| {
            let keys = Domain::unstarted(builder.clone()).core().engine.keys_of_choice();
            *self.keys.get_or_init(|| if keys == 0 { usize::MAX } else { keys })
        })
    }
}
