//! Host or parent domain: what a [`Domain`](super::Domain) keeps behind its lock, and the way into a call.

use std::ops::Range;
use std::sync::{Arc, Weak};

use sdrad_abi::transfer::Transfer;
use sdrad_base::Error;

use crate::domain::drops::DropQueue;
use crate::domain::engine::Engine;
use crate::domain::{Biased, Builder};

pub struct Core {
    pub(crate) engine: Engine,
    /// Whether [`Core::catch_up`] must run before the next call.
    pub(super) has_chores: bool,
    /// Whether the host may hold a view of a buffer.
    pub(super) is_viewed: bool,
    /// Whether the domain's buffers are read-only to it, on account of a view.
    pub(super) has_frozen_buffers: bool,
    /// The lock that it lies behind.
    pub(super) lock: Weak<Biased<Core>>,
    /// Whether the program's exit will end it.
    pub(super) is_enlisted: bool,
    /// `None` until it has a handle or a buffer.
    pub(super) drops: Option<Arc<DropQueue>>,
    /// The failure of a dropped handle's destructor, until a call reports it.
    pub(super) unreported: Option<Error>,
}

impl Core {
    #[inline]
    pub(super) fn new(builder: Builder, lock: Weak<Biased<Core>>) -> Core {
        Core {
            engine: Engine::new(builder),
            has_chores: true,
            is_viewed: false,
            has_frozen_buffers: false,
            lock,
            is_enlisted: false,
            drops: None,
            unreported: None,
        }
    }

    #[inline(always)]
    pub(super) fn call<R: Transfer>(&mut self, f: impl Fn() -> R) -> Result<R, Error> {
        self.invoke(&f, &(0..0))
    }

    /// Runs `f`, which reads `wire` if that is not empty.
    #[inline(always)]
    pub(super) fn invoke<R: Transfer>(
        &mut self,
        f: &impl Fn() -> R,
        wire: &Range<usize>,
    ) -> Result<R, Error> {
        self.get_ready()?;
        self.engine.call(f, wire)
    }

    /// Call this before the owner runs the domain.
    #[inline(always)]
    pub(crate) fn get_ready(&mut self) -> Result<(), Error> {
        self.is_viewed = false;
        if self.has_chores { self.catch_up() } else { Ok(()) }
    }

    #[cold]
    fn catch_up(&mut self) -> Result<(), Error> {
        self.enlist();
        self.collect()?;
        self.has_chores = false;
        Ok(())
    }

    /// Whether a pool of domains from `builder` may lend it again.
    pub(crate) fn may_serve(&self, builder: &Builder) -> bool {
        let engine = &self.engine;
        !engine.is_disabled()
            && !engine.has_checkpoint()
            && engine.is_made_from(&builder.options, &builder.init)
    }
}
