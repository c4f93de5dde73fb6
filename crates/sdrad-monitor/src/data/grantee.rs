//! Host: the grants that one instance holds on data domains.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use sdrad_abi::mode::Access;
use sdrad_base::{Error, ErrorKind, os};
use sdrad_platform::MemoryGuard;

use crate::data::{Region, RobustList, robust};
use crate::vm::Vm;

pub struct Grantee {
    pub(super) vm: Arc<Vm>,
    /// The id that the instance's calling thread has inside the domain.
    pub(super) caller_tid: c_int,
    /// The data domain behind each grant, by the grant's id.
    grants: Mutex<BTreeMap<u64, Arc<Region>>>,
    /// Whether `grants` may list any.
    pub(crate) has_grants: AtomicBool,
}

impl Grantee {
    pub(crate) fn new(vm: Arc<Vm>, caller_tid: c_int) -> Grantee {
        Grantee { vm, caller_tid, grants: Mutex::default(), has_grants: false.into() }
    }

    pub(crate) fn grants(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<Region>>> {
        os::lock(&self.grants)
    }

    /// The data domain behind its grant `id`, if that allows `least`.
    pub(crate) fn region(&self, id: u64, least: Access) -> Result<Arc<Region>, Error> {
        let region = self.grants().get(&id).cloned();
        region.filter(|it| it.state().is_ok_and(|state| state.access(id) >= least)).ok_or_else(
            || {
                Error::new(
                    ErrorKind::AccessViolation,
                    "domain used a data domain without the right to",
                )
                .help(super::HELP)
            },
        )
    }

    pub(crate) fn holds_data_lock(&self) -> bool {
        self.list_grants().iter().any(|(id, region)| {
            region.state().is_ok_and(|state| state.locks.values().any(|it| it.grant == Some(*id)))
        })
    }

    /// Releases the data locks and robust mutexes of thread `tid`. Call this when the thread has
    /// ended, and before a reset.
    #[inline]
    pub(crate) fn release_locks(&self, guard: &MemoryGuard, tid: c_int, list: RobustList) {
        if self.has_grants.load(Relaxed) || robust::holds_any(&self.vm, guard, list.head) {
            self.release_all(guard, tid, list);
        }
    }

    fn release_all(&self, guard: &MemoryGuard, tid: c_int, list: RobustList) {
        let grants = self.list_grants();
        for (id, region) in &grants {
            if let Ok(mut state) = region.state() {
                region.break_locks(&mut state, |_, holder| {
                    (holder.grant, holder.tid) == (Some(*id), tid)
                });
            }
        }
        robust::release(&self.vm, guard, &grants, tid as u32, list);
        // The caller is the last, so nothing from before the reset is left to release.
        for (id, region) in grants.iter().filter(|_| tid == self.caller_tid) {
            let _ = region.state().map(|mut state| state.note_writers(|other| other == *id));
        }
    }

    /// Its grants as they are now.
    pub(crate) fn list_grants(&self) -> Vec<(u64, Arc<Region>)> {
        if !self.has_grants.load(Relaxed) || self.vm.space.is_orphaned() {
            return Vec::new();
        }
        self.grants().iter().map(|(id, region)| (*id, Arc::clone(region))).collect()
    }

    /// Marks as suspect each data domain that the instance may write.
    pub(crate) fn taint_data(&self) {
        for (id, region) in self.list_grants() {
            if let Ok(mut state) = region.state() {
                state.suspect |= state.access(id) == Access::Write;
            }
        }
    }

    /// Call this when the instance's threads have ended, and before it is unmapped or reused.
    pub(crate) fn end_grants(&self) {
        for (id, region) in self.list_grants() {
            if let Ok(mut state) = region.state() {
                region.withdraw(&mut state, id);
            }
        }
        self.has_grants.store(false, Relaxed);
    }
}
