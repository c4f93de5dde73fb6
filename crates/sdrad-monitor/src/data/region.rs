//! Host: the state of one data domain, and the mappings that its grants stand for.
//!
//! A region's lock is taken before an instance's.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use sdrad_abi::data::check_bounds;
use sdrad_abi::mode::Access;
use sdrad_base::os::{self, WRITABLE};
use sdrad_base::{Error, ErrorKind};
use sdrad_platform::MemoryGuard;

use super::heap::Heap;
use super::locks::Holder;
use super::zone::Extent;
use crate::budget::{self, Share};
use crate::data::Grantee;

pub struct Region {
    pub(super) extent: Extent,
    state: Mutex<State>,
    /// Counts up whenever a lock may have become free. Waiters sleep on it.
    pub(crate) turn: AtomicU32,
}

pub(crate) struct State {
    pub heap: Heap,
    pub suspect: bool,
    /// By id. A grant has a higher id than the one that it was passed on from.
    pub(super) grants: BTreeMap<u64, Entry>,
    /// How many references to its bytes the host holds, and whether one is mutable.
    pub(super) views: usize,
    stashed: bool,
    pub(super) locks: BTreeMap<usize, Holder>,
    pub(super) has_waiters: bool,
    /// The offset and owner of each robust mutex that must be released when no view is left.
    pub(super) orphans: Vec<(usize, u32)>,
}

pub(super) struct Entry {
    pub grantee: Arc<Grantee>,
    pub range: Range<usize>,
    access: Access,
    /// The grant that it was passed on from, which it never exceeds.
    from: Option<u64>,
    /// Whether it has allowed writing at any time since its domain's last reset.
    pub could_write: bool,
    _share: Share,
}

impl State {
    /// What a grant allows when the host holds no view.
    pub fn access(&self, id: u64) -> Access {
        self.grants.get(&id).map_or(Access::None, |entry| {
            entry.access.min(entry.from.map_or(Access::Write, |from| self.access(from)))
        })
    }

    /// Brings `could_write` up to date. For the grants in `forgets`, only the present access
    /// counts.
    pub(super) fn note_writers(&mut self, forgets: impl Fn(u64) -> bool) {
        let now: Vec<bool> =
            self.grants.keys().map(|id| self.access(*id) == Access::Write).collect();
        for ((id, entry), writes) in self.grants.iter_mut().zip(now) {
            entry.could_write = writes || (entry.could_write && !forgets(*id));
        }
    }

    /// Fails if a view forbids the host to read, or with `writes`, to write.
    pub(super) fn check_views(&self, writes: bool) -> Result<(), Error> {
        let (what, help) = match self.views {
            _ if self.stashed => ("the data domain is stashed", "use the `Stashed`, or drop it"),
            1.. if writes => ("the data domain is frozen", "drop each `Frozen` first"),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Busy, what).help(help))
    }

    fn protection(&self, id: u64) -> c_int {
        match self.access(id) {
            _ if self.stashed => libc::PROT_NONE,
            Access::Write if self.views == 0 => WRITABLE,
            Access::Read | Access::Write => libc::PROT_READ,
            _ => libc::PROT_NONE,
        }
    }

    /// Call this before the host's bytes can be read, since they may announce others in its own memory.
    fn publish(&self) {
        self.grants.values().for_each(|entry| entry.grantee.vm.space.outdate_copies());
    }

    /// Gives each mapping the rights that it should have. It goes on after a failure.
    fn apply(&mut self, ids: impl Fn(u64, &Entry) -> bool) -> Result<(), Error> {
        let mut result = Ok(());
        for (id, entry) in self.grants.iter().filter(|(id, entry)| ids(**id, entry)) {
            let changed = entry
                .grantee
                .vm
                .with_memory(|it| it.set_rights(&entry.range, self.protection(*id)));
            // A process that has ended has no rights.
            if entry.grantee.vm.space.check().is_ok() {
                result = result.and(changed.and_then(|it| it.map_err(Error::no_mapping)));
            }
        }
        result
    }
}

impl Region {
    pub fn new(size: usize) -> Result<Region, Error> {
        let extent = Extent::new(size)?;
        let state = State {
            heap: Heap::new(size),
            suspect: false,
            grants: BTreeMap::new(),
            views: 0,
            stashed: false,
            locks: BTreeMap::new(),
            has_waiters: false,
            orphans: Vec::new(),
        };
        Ok(Region { extent, state: Mutex::new(state), turn: AtomicU32::new(0) })
    }

    /// Locks the state, and opens the key of the host's mapping on this thread.
    pub(crate) fn state(&self) -> Result<MutexGuard<'_, State>, Error> {
        MemoryGuard::host()?;
        if !self.extent.is_ours() {
            return Err(Error::stale("the data domain stayed with the parent of a `fork`")
                .help("make a new one in the child"));
        }
        Ok(os::lock(&self.state))
    }

    pub fn size(&self) -> usize {
        self.extent.len()
    }

    /// Its address in the host. This opens the key, or a system call on it would fail.
    pub fn address(&self) -> usize {
        let _ = MemoryGuard::host();
        self.extent.address()
    }

    pub fn alloc(&self, size: usize) -> Result<Option<usize>, Error> {
        Ok(self.state()?.heap.alloc(size))
    }

    /// Returns whether a block started at `offset`.
    pub fn free(&self, offset: usize) -> Result<bool, Error> {
        Ok(self.state()?.heap.free(offset))
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        check_bounds(offset, bytes.len(), self.size())?;
        let state = self.state()?;
        state.check_views(false)?;
        MemoryGuard::host()?
            .read_into(self.extent.address() + offset, bytes)
            .then_some(())
            .ok_or_else(no_memory)
    }

    #[allow(unsafe_code)]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        check_bounds(offset, bytes.len(), self.size())?;
        let state = self.state()?;
        state.check_views(true)?;
        state.publish();
        // SAFETY: the range is ours, and the lock keeps any view from being made meanwhile.
        let copied =
            unsafe { os::copy(self.extent.address() + offset, os::address_of(bytes), bytes.len()) };
        copied.then_some(()).ok_or_else(no_memory)
    }

    pub fn is_suspect(&self) -> bool {
        self.state().map_or(true, |state| state.suspect)
    }

    pub fn clear_suspect(&self) {
        let _ = self.state().map(|mut state| state.suspect = false);
    }

    /// Returns the grant's number, and where `grantee` has the region. It never exceeds the grant
    /// `from`.
    pub fn grant(
        self: &Arc<Region>,
        grantee: &Arc<Grantee>,
        access: Access,
        from: Option<u64>,
    ) -> Result<(u64, Range<usize>), Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let state = &mut *self.state()?;
        if from.is_some_and(|from| !state.grants.contains_key(&from)) {
            return Err(gone());
        }
        let old = state.grants.iter().find(|(_, entry)| Arc::ptr_eq(&entry.grantee, grantee));
        let (id, range) = match old {
            Some((id, entry)) => (*id, entry.range.clone()),
            None => {
                // The host can make as many as it likes, but a domain only within the budget.
                let mut share = Share::default();
                if from.is_some() && !share.resize(1, grantee.grants().len()) {
                    return Err(budget::exhausted());
                }
                let source = self.extent.source()?;
                let mapped =
                    grantee.vm.with_memory(|it| it.attach_data(self.extent.len(), &source))?;
                let range = mapped.map_err(|errno| {
                    let what =
                        format!("cannot map a data domain of {} bytes: {errno}", self.extent.len());
                    Error::new(ErrorKind::ResourceLimit, what)
                        .help("a domain's grants and buffers can total about 4 GiB; or raise vm.max_map_count")
                })?;
                let id = NEXT_ID.fetch_add(1, Relaxed);
                let (grantee, copy) = (Arc::clone(grantee), range.clone());
                grantee.grants().insert(id, Arc::clone(self));
                grantee.has_grants.store(true, Relaxed);
                state.grants.insert(
                    id,
                    Entry { grantee, range: copy, access, from, could_write: false, _share: share },
                );
                (id, range)
            }
        };
        self.change(state, id, access).map(|()| (id, range))
    }

    pub fn set_access(&self, id: u64, access: Access) -> Result<(), Error> {
        self.change(&mut *self.state()?, id, access)
    }

    fn change(&self, state: &mut State, id: u64, access: Access) -> Result<(), Error> {
        state.grants.get_mut(&id).ok_or_else(gone)?.access = access;
        state.note_writers(|_| false);
        let applied = state.apply(|other, entry| other == id || entry.from.is_some());
        self.break_locks(state, |state, holder| {
            holder.grant.is_some_and(|id| state.access(id) == Access::None)
        });
        applied
    }

    /// Ends a grant for good, and takes its mapping away.
    pub(super) fn withdraw(self: &Arc<Region>, state: &mut State, id: u64) {
        let Some(entry) = state.grants.get(&id) else { return };
        let (grantee, range) = (Arc::clone(&entry.grantee), entry.range.clone());
        let _ = self.change(state, id, Access::None);
        if !grantee.vm.with_memory(|it| it.detach(&range)).unwrap_or(false) {
            // The pages must not become another data domain's.
            std::mem::forget(Arc::clone(self));
        }
        state.grants.remove(&id);
        grantee.grants().remove(&id);
    }

    pub fn close(self: &Arc<Region>) {
        if let Ok(mut state) = self.state() {
            for id in state.grants.keys().rev().copied().collect::<Vec<u64>>() {
                self.withdraw(&mut state, id);
            }
        }
    }

    pub fn open_view(&self, stashed: bool) -> Result<(), Error> {
        let mut state = self.state()?;
        state.check_views(stashed)?;
        (state.views, state.stashed) = (state.views + 1, stashed);
        let applied = state.apply(|_, _| true);
        drop(state);
        applied.inspect_err(|_| self.close_view())
    }

    pub fn close_view(&self) {
        let Ok(mut state) = self.state() else { return };
        state.views -= 1;
        if state.views == 0 {
            std::mem::take(&mut state.stashed).then(|| state.publish());
            self.release_orphans(&mut state);
            // A failure leaves a domain with fewer rights.
            let _ = state.apply(|_, _| true);
        }
    }
}

fn gone() -> Error {
    Error::stale("the grant is another data domain's, or its domain is gone")
        .help("get a new one from `DataDomain::grant`")
}

fn no_memory() -> Error {
    Error::new(ErrorKind::OutOfMemory, "the kernel has no memory for a page of a data domain")
}
