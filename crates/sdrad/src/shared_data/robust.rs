//! Host: releases the robust `pthread` mutexes that a domain's thread held in data domains, as the
//! kernel does when a thread dies. The list is the domain's, so nothing in it is trusted.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use libc::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};

use super::region::{Region, State};
use crate::instance::Shared;
use crate::memory::arena;
use crate::os;

/// The kernel's bound, which ends a list that has a cycle.
const MOST_ENTRIES: usize = 2048;

/// The data domain that the instance has, or had, the right to write at `range`, and the offset.
fn find<'a>(grants: &'a [(u64, Arc<Region>)], range: &Range<usize>) -> Option<(&'a Region, usize)> {
    grants.iter().find_map(|(id, region)| {
        let state = region.state().ok()?;
        let entry =
            state.grants.get(id).filter(|it| it.could_write && os::encloses(&it.range, range))?;
        Some((&**region, range.start - entry.range.start))
    })
}

pub fn release(shared: &Shared, grants: &[(u64, Arc<Region>)], tid: u32, head: usize) {
    // Its own mapping of a data domain may be closed by now.
    let word = |address: usize| -> Option<usize> {
        let (range, mut bytes): (Range<usize>, [u8; 8]) = (os::span(address, 8), [0; 8]);
        let granted =
            shared.arena.buffers.contains(&address).then(|| find(grants, &range)).flatten();
        let readable: usize = granted.map_or(address, |(region, at)| region.extent.address() + at);
        (shared.arena.owns(&range) && arena::read(readable, &mut bytes))
            .then(|| usize::from_ne_bytes(bytes))
    };
    let (Some(to_futex), Some(pending)) = (word(head.wrapping_add(8)), word(head.wrapping_add(16)))
    else {
        return;
    };
    // The lowest bit marks priority inheritance.
    let next = |entry: &usize| word(*entry).map(|next| next & !1).filter(|next| *next != head);
    let held = std::iter::successors(next(&head), next).take(MOST_ENTRIES);
    for entry in held.chain([pending & !1]).collect::<Vec<usize>>() {
        let futex: usize = entry.wrapping_add(to_futex);
        if futex.is_multiple_of(4)
            && shared.arena.buffers.contains(&futex)
            && let Some((region, offset)) = find(grants, &os::span(futex, 4))
            && let Ok(mut state) = region.state()
        {
            state.orphans.push((offset, tid));
            region.release_orphans(&mut state);
        }
    }
}

impl Region {
    /// Marks the owner of each orphaned mutex as dead, unless the host holds a view.
    pub(super) fn release_orphans(&self, state: &mut State) {
        if state.views > 0 {
            state.orphans.sort_unstable();
            return state.orphans.dedup();
        }
        for (offset, tid) in std::mem::take(&mut state.orphans) {
            let address: usize = self.extent.address() + offset;
            // SAFETY: `release` has checked that the word is aligned and within the extent, to
            // which no reference exists. Taking the state has opened its key.
            let futex: &AtomicU32 =
                unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(address)) };
            let mark = |old: u32| {
                (old & FUTEX_TID_MASK == tid).then_some(old & FUTEX_WAITERS | FUTEX_OWNER_DIED)
            };
            state.suspect |= futex.fetch_update(SeqCst, SeqCst, mark).is_ok();
            // Even if it had let go, it may have died before it woke the next.
            // SAFETY: waking has no effect on memory.
            let _ =
                unsafe { os::syscall(libc::SYS_futex, &[address, libc::FUTEX_WAKE as usize, 1]) };
        }
    }
}
