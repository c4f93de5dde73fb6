//! Host: instances that share one key, and so are not kept apart from each other.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, Weak};

use sdrad_base::Error;
use sdrad_base::os::{self, ForkLock, Key, Rank};

use crate::keys::cache::KeyUser;
use crate::pku::space::KeySpace;

static GROUPS: ForkLock<BTreeMap<NonZero<u64>, Weak<Group>>> =
    ForkLock::new(Rank::KeyGroups, BTreeMap::new());

#[derive(Default)]
pub struct Group {
    /// It is locked only under the lock of the key cache.
    members: Mutex<Vec<Arc<KeySpace>>>,
    lent_at: AtomicU64,
}

impl Group {
    pub fn named(id: NonZero<u64>) -> Arc<Group> {
        let mut groups = GROUPS.lock();
        groups.retain(|_, it| it.strong_count() > 0);
        let group = groups.get(&id).and_then(Weak::upgrade).unwrap_or_default();
        groups.insert(id, Arc::downgrade(&group));
        group
    }

    pub fn add(&self, member: Arc<KeySpace>) {
        os::lock(&self.members).push(member);
    }

    /// Returns whether it has members left.
    pub fn remove(&self, member: &KeySpace) -> bool {
        let mut members = os::lock(&self.members);
        members.retain(|it| !std::ptr::eq(&**it, member));
        !members.is_empty()
    }
}

impl KeyUser for Group {
    fn lent_at(&self) -> &AtomicU64 {
        &self.lent_at
    }

    fn last_used(&self) -> u64 {
        os::lock(&self.members).iter().map(|it| it.last_used()).max().unwrap_or(0)
    }

    fn is_busy(&self) -> bool {
        os::lock(&self.members).iter().any(|it| it.is_busy())
    }

    fn is_interruptible(&self) -> bool {
        true
    }

    fn evict(&self, parked: Key) -> Result<bool, Error> {
        os::lock(&self.members).iter().try_for_each(|it| it.evict(parked).map(drop)).map(|()| true)
    }
}
