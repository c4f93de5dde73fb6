//! Host: the locks of a data domain. They are records of the host's, so no crash can damage one.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_abi::data::{MAX_LOCKS, check_bounds, held_already, taken, too_many};
use sdrad_abi::mode::Access;
use sdrad_base::{Error, os};
use sdrad_platform::{thread, worker};

use super::region::{Region, State};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Holder {
    /// `None` means the host.
    pub grant: Option<u64>,
    /// The thread as its domain knows it, and as the kernel does.
    pub tid: c_int,
    real_tid: c_int,
}

impl Holder {
    /// The calling thread.
    pub fn new(grant: Option<u64>, tid: c_int) -> Result<Holder, Error> {
        Ok(Holder { grant, tid, real_tid: thread::armed()?.tid() })
    }

    /// Whether this holder cannot run while `waiter`, the calling thread, waits, which is a deadlock. A domain that is
    /// not in a call can run, since any thread may call it next.
    fn is_stuck_behind(&self, waiter: &Holder, state: &State) -> bool {
        let waits = |tid: c_int| tid == waiter.real_tid || worker::stands_in_for(tid);
        let Some(entry) = self.grant.and_then(|id| state.grants.get(&id)) else {
            return waits(self.real_tid);
        };
        match entry.grantee.caller_tid == self.tid {
            true => entry.grantee.vm.space.caller.thread_in_call().is_some_and(waits),
            false => waits(self.real_tid),
        }
    }
}

impl Region {
    /// Takes the lock, or else returns the value of `turn` to wait on.
    pub(super) fn try_lock(&self, offset: usize, holder: Holder) -> Result<Option<u32>, Error> {
        let state = &mut *self.state()?;
        if holder.grant.is_some_and(|id| state.access(id) == Access::None) {
            // It has just been revoked. The next try says so.
            return Ok(Some(self.turn.load(Relaxed).wrapping_sub(1)));
        }
        match state.locks.get(&offset) {
            Some(other) if other.is_stuck_behind(&holder, state) => Err(held_already(offset)),
            Some(_) => {
                state.has_waiters = true;
                Ok(Some(self.turn.load(Relaxed)))
            }
            None if state.locks.len() >= MAX_LOCKS => Err(too_many()),
            None => Ok(state.locks.insert(offset, holder).and(None)),
        }
    }

    /// As `try_lock`, for thread `tid` of the domain with grant `id`.
    pub fn try_lock_for(&self, id: u64, tid: c_int, offset: usize) -> Result<Option<u32>, Error> {
        check_bounds(offset, 1, self.extent.len())?;
        self.try_lock(offset, Holder::new(Some(id), tid)?)
    }

    /// Takes the lock for the host. Without `waits`, it fails if anybody holds it.
    pub fn lock(&self, offset: usize, waits: bool) -> Result<(), Error> {
        check_bounds(offset, 1, self.size())?;
        while let Some(turn) = self.try_lock(offset, Holder::new(None, 0)?)? {
            waits.then(|| os::wait_on_futex(&self.turn, turn)).ok_or_else(|| taken(offset))?;
        }
        Ok(())
    }

    pub fn unlock(&self, offset: usize, grant: Option<u64>) {
        if let Ok(mut state) = self.state()
            && state.locks.get(&offset).is_some_and(|holder| holder.grant == grant)
        {
            state.locks.remove(&offset);
            self.wake(&mut state);
        }
    }

    fn wake(&self, state: &mut State) {
        self.turn.fetch_add(1, Relaxed);
        if std::mem::take(&mut state.has_waiters) {
            os::wake_futex(os::address_of(&self.turn), c_int::MAX);
        }
    }

    /// Releases locks whose holders cannot finish what they began.
    pub(super) fn break_locks(&self, state: &mut State, is_lost: impl Fn(&State, &Holder) -> bool) {
        let lost = state.locks.iter().filter(|(_, holder)| is_lost(state, holder));
        for (offset, grant) in lost.map(|(at, holder)| (*at, holder.grant)).collect::<Vec<_>>() {
            state.suspect |=
                grant.and_then(|id| state.grants.get(&id)).is_some_and(|it| it.could_write);
            state.locks.remove(&offset);
        }
        // A waiter may have lost its grant too.
        self.wake(state);
    }
}
