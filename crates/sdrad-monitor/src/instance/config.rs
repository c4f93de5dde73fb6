//! Host: a domain's resolved options, and what a child domain inherits from its ancestors.

use std::mem;
use std::num::NonZero;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use sdrad_base::{Error, ErrorKind, os};
use sdrad_platform::{Isolation, Space};
use sdrad_policy::{Limits, Rules};

use crate::files::Streams;
use crate::instance::Instance;
use crate::vm::Meter;

/// What is fixed when an instance boots.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub isolation: Isolation,
    pub stack_size: usize,
    /// The addresses to reserve for the domain's memory.
    pub address_space: usize,
    pub forwards_logs: bool,
}

#[derive(Clone)]
pub struct Config {
    pub shape: Shape,
    pub limits: Limits,
    /// `None` means the standard policy.
    pub rules: Option<Arc<Rules>>,
    /// `None` for a domain of the host's.
    pub lineage: Option<Arc<Lineage>>,
    pub streams: Streams,
    pub key_group: Option<NonZero<u64>>,
}

impl Config {
    /// The configuration of a spare instance.
    #[inline]
    pub fn bare(shape: Shape) -> Config {
        Config {
            shape,
            limits: Limits::NONE,
            rules: None,
            lineage: None,
            streams: Streams::default(),
            key_group: None,
        }
    }

    #[inline]
    pub fn is_bare(&self) -> bool {
        self.limits == Limits::NONE
            && self.rules.is_none()
            && self.lineage.is_none()
            && self.streams.are_hosts()
            && self.key_group.is_none()
    }
}

/// What a child domain inherits. It is fixed when the child is made.
pub struct Lineage {
    pub parent: Arc<Instance>,
    /// The parent's lineage, if the parent is a child too.
    pub outer: Option<Arc<Lineage>>,
    /// The ancestors whose memory the child can read, nearest first.
    pub visible: Vec<Arc<Space>>,
    pub rules: Option<Arc<Rules>>,
    pub meters: Vec<Arc<Meter>>,
    pub address_space: usize,
    /// A clone of the root domain's `Family::census`.
    pub census: Arc<()>,
}

impl Lineage {
    /// Nearest first.
    pub fn ancestors(&self) -> impl Iterator<Item = &Instance> {
        std::iter::successors(Some(self), |it| it.outer.as_deref()).map(|it| &*it.parent)
    }

    pub fn sees_parent(&self) -> bool {
        self.visible.first().is_some_and(|it| Arc::ptr_eq(it, self.parent.space()))
    }

    /// A child reads its ancestors, so its crashes can probe them.
    pub fn count_rewind(&self) {
        for ancestor in self.ancestors() {
            let _ = ancestor
                .family
                .rewinds_below
                .fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1));
        }
    }

    /// Fails if the child may run no more code.
    pub fn check_rewinds(&self) -> Result<(), Error> {
        if self.ancestors().all(|it| it.family.rewinds_below.load(SeqCst) > 0) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Disabled, "an ancestor's children have failed too often")
            .help("see `Builder::rewind_limit`"))
    }
}

/// What an instance's relatives need of it.
pub struct Family {
    /// The configuration of the domain that has the instance now.
    config: Mutex<Config>,
    /// How many more times its descendants may fail.
    pub rewinds_below: AtomicU64,
    pub census: Arc<()>,
}

impl Family {
    pub fn new(shape: Shape) -> Family {
        Family {
            config: Mutex::new(Config::bare(shape)),
            rewinds_below: 0.into(),
            census: Arc::new(()),
        }
    }

    pub fn config(&self) -> Config {
        os::lock(&self.config).clone()
    }

    pub fn set_config(&self, config: Config) {
        let old = mem::replace(&mut *os::lock(&self.config), config);
        drop(old);
    }

    pub fn parent(&self) -> Option<Arc<Instance>> {
        Some(Arc::clone(&os::lock(&self.config).lineage.as_ref()?.parent))
    }

    /// Whether the instance has no parent and no child. It gives `false` rather than wait for a
    /// lock.
    pub fn is_alone(&self) -> bool {
        Arc::strong_count(&self.census) == 1
            && self.config.try_lock().is_ok_and(|it| it.lineage.is_none())
    }
}
