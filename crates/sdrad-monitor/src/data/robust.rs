//! Host: releases the robust `pthread` mutexes that a domain's thread held, as the kernel does when
//! a thread dies. The list is the domain's, so nothing in it is trusted.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use libc::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};
use sdrad_base::os;
use sdrad_platform::MemoryGuard;

use super::region::{Region, State};
use crate::vm::Vm;

/// The kernel's bound, which ends a list that has a cycle.
const MAX_ENTRIES: usize = 2048;

/// What a thread has given to `set_robust_list`.
#[derive(Clone, Copy, Default)]
pub struct RobustList {
    pub head: usize,
    /// Another id that the thread may have put in its futexes.
    pub alias: Option<u32>,
}

/// The data domain that the instance has, or had, the right to write at `range`, and the offset.
fn find<'a>(grants: &'a [(u64, Arc<Region>)], range: &Range<usize>) -> Option<(&'a Region, usize)> {
    grants.iter().find_map(|(id, region)| {
        let state = region.state().ok()?;
        let entry =
            state.grants.get(id).filter(|it| it.could_write && os::encloses(&it.range, range))?;
        Some((&**region, range.start - entry.range.start))
    })
}

pub fn release(
    vm: &Vm,
    guard: &MemoryGuard,
    grants: &[(u64, Arc<Region>)],
    tid: u32,
    list: RobustList,
) {
    let RobustList { head, alias } = list;
    // Its own mapping of a data domain may be closed by now.
    let word = |address: usize| -> Option<usize> {
        let range = os::span(address, 8);
        let granted =
            vm.space.arena.buffers.contains(&address).then(|| find(grants, &range)).flatten();
        let readable = granted.map_or(address, |(region, at)| region.extent.address() + at);
        // The check comes first: `guard` may have opened the keys of secrets.
        vm.space.arena.owns(&range).then(|| guard.read(readable))?
    };
    let (Some(to_futex), Some(pending)) = (word(head.wrapping_add(8)), word(head.wrapping_add(16)))
    else {
        return;
    };
    // The lowest bit marks priority inheritance.
    let next = |entry: &usize| word(*entry).map(|next| next & !1).filter(|next| *next != head);
    let held = std::iter::successors(next(&head), next).take(MAX_ENTRIES);
    // The alias is the id of the host's main thread too, for which this one may have been waiting.
    let owned = held.flat_map(|entry| [tid].into_iter().chain(alias).map(move |id| (entry, id)));
    for (entry, tid) in owned.chain([(pending & !1, tid)]).collect::<Vec<(usize, u32)>>() {
        let futex = entry.wrapping_add(to_futex);
        let range = os::span(futex, 4);
        if !futex.is_multiple_of(4) || !vm.space.arena.owns(&range) {
            continue;
        }
        if let Some((region, offset)) = find(grants, &range) {
            if let Ok(mut state) = region.state() {
                state.orphans.push((offset, tid));
                region.release_orphans(&mut state);
            }
        } else if !vm.mappings().is_data(futex) {
            mark_owner_dead(guard, futex, tid, |old, new| {
                vm.space.compare_exchange(guard, futex, old, new)
            });
        }
    }
}

/// Whether the list at `head` has an entry, or one on its way in or out.
#[inline]
pub fn holds_any(vm: &Vm, guard: &MemoryGuard, head: usize) -> bool {
    vm.space.arena.owns(&os::span(head, size_of::<[usize; 3]>()))
        && guard
            .read::<[usize; 3]>(head)
            .is_some_and(|[first, _, pending]| first != head || pending != 0)
}

/// Returns whether `tid` was the owner. `exchange` replaces the word at `futex`.
fn mark_owner_dead(
    guard: &MemoryGuard,
    futex: usize,
    tid: u32,
    exchange: impl Fn(u32, u32) -> bool,
) -> bool {
    // While `tid` is the owner, others only set the bit for waiters. So one retry is enough.
    let marked = (0..2).any(|_| {
        let old: u32 = guard.read(futex).unwrap_or(0);
        old & FUTEX_TID_MASK == tid && exchange(old, old & FUTEX_WAITERS | FUTEX_OWNER_DIED)
    });
    // Even if the thread had unlocked the mutex, it may have died before it woke a waiter.
    os::wake_futex(futex, 1);
    marked
}

impl Region {
    /// Marks the owner of each orphaned mutex as dead, unless the host holds a view.
    pub(super) fn release_orphans(&self, state: &mut State) {
        if state.views > 0 {
            state.orphans.sort_unstable();
            return state.orphans.dedup();
        }
        let Ok(guard) = &MemoryGuard::host() else { return };
        for (offset, tid) in std::mem::take(&mut state.orphans) {
            let futex = self.extent.address() + offset;
            // SAFETY: the host has no view, and the lock on the state keeps it from making one.
            let exchange =
                |old, new| unsafe { self.extent.view().compare_exchange(guard, futex, old, new) };
            state.suspect |= mark_owner_dead(guard, futex, tid, exchange);
        }
    }
}
