//! Host or parent domain: the guards through which a borrower holds a pool's domain.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::member::{NOBODY, thread_number};
use super::shared::Shared;
use super::state::Place;
use crate::domain::Domain;

const OCCUPIED: &str = "a guard has its domain";

/// A [`Domain`] on loan from a [`Pool`](crate::Pool). It goes back when the guard is dropped.
///
/// The objects of the handles made through it are destroyed then, so keep the guard for as long as
/// the handles. A guard that is leaked keeps its place in the pool for good.
pub struct PoolGuard<'a> {
    /// `None` only while it is dropped.
    place: Option<Place>,
    shared: &'a Arc<Shared>,
}

/// As [`PoolGuard`], with no lifetime, from [`Pool::get_owned`](crate::Pool::get_owned).
///
/// It can go to another thread or into a struct, and may outlive its pool.
pub struct OwnedPoolGuard {
    /// `None` only while it is dropped.
    place: Option<Place>,
    shared: Arc<Shared>,
}

impl<'a> PoolGuard<'a> {
    pub(super) fn new(shared: &'a Arc<Shared>, place: Place) -> PoolGuard<'a> {
        let mut guard = PoolGuard { place: None, shared };
        shared.occupy(guard.place.insert(place), Self::holder());
        guard
    }

    fn holder() -> usize {
        thread_number()
    }
}

impl OwnedPoolGuard {
    pub(super) fn new(shared: &Arc<Shared>, place: Place) -> OwnedPoolGuard {
        let mut guard = OwnedPoolGuard { place: None, shared: Arc::clone(shared) };
        shared.occupy(guard.place.insert(place), Self::holder());
        guard
    }

    /// It is made to be moved, so the thread that last used it says nothing about who will drop it.
    fn holder() -> usize {
        NOBODY
    }
}

macro_rules! guard {
    ($name:literal, $guard:ty) => {
        impl Deref for $guard {
            type Target = Domain;

            fn deref(&self) -> &Domain {
                let member = self.place.as_ref().and_then(|it| it.member.as_ref()).expect(OCCUPIED);
                member.holder.store(Self::holder(), Relaxed);
                &member.domain
            }
        }

        impl DerefMut for $guard {
            fn deref_mut(&mut self) -> &mut Domain {
                let member = self.place.as_mut().and_then(|it| it.member.as_mut()).expect(OCCUPIED);
                member.holder.store(Self::holder(), Relaxed);
                &mut member.domain
            }
        }

        impl Drop for $guard {
            fn drop(&mut self) {
                if let Some(mut place) = self.place.take() {
                    self.shared.notice_fork_as_caller();
                    self.shared.vacate(&mut place);
                    self.shared.release(place, None);
                }
            }
        }

        impl fmt::Debug for $guard {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple($name).field(&**self).finish()
            }
        }
    };
}

guard!("PoolGuard", PoolGuard<'_>);
guard!("OwnedPoolGuard", OwnedPoolGuard);
