//! Host: fills the syscall cache, with which the gate makes a call without the monitor.
//!
//! Leaving the gate and taking the monitor's locks costs as much as a fast call itself. But
//! until a domain with one thread makes some other call, its descriptors and its writable pages
//! stay as they are. Every policy allows these calls on a descriptor that the domain holds.
//!
//! Among several threads only the caller has a cache, and the others *revoke* it at any call that
//! might change those. They also kick the caller, which would cut a waiting transfer short. So the
//! cache then takes only descriptors that never wait.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sdrad_abi::arch::numbers;
use sdrad_abi::syscalls::{CACHED, IDLE};
use sdrad_base::os;
use sdrad_platform::profiler;

use crate::files::Descriptor;
use crate::task::{Call, Phase, Reply, Task};
use crate::vm::Backing;

/// What the monitor knows of the descriptors in a thread's cache.
#[derive(Default)]
pub struct Approvals {
    /// Whether the cache may hold a descriptor.
    has_descriptors: bool,
    /// The descriptor, if the cache held just one at the last entry, and `cached_calls` at that
    /// time.
    last: Option<(c_int, u64)>,
    /// Whether the monitor has added a descriptor since that entry.
    is_new: bool,
    /// How many calls the monitor has answered beside other threads since the cache was emptied.
    streak: u32,
}

impl Approvals {
    /// Whether to spend system calls on finding out if a descriptor may wait.
    fn is_worth_asking(&mut self) -> bool {
        self.streak = self.streak.wrapping_add(1);
        matches!(self.streak, 4 | 8 | 16) || self.streak.is_multiple_of(32)
    }
}

impl Task {
    /// Call this when the host has run, since it may have closed any descriptor in the cache.
    #[inline(always)]
    pub fn recheck_descriptors(&mut self) {
        if self.approvals.has_descriptors {
            self.withdraw_descriptors();
        }
    }

    /// Drops the cached descriptors, so that the monitor checks each at its next use. But a client
    /// uses one socket in call after call, so that one is checked now and kept.
    #[cold]
    fn withdraw_descriptors(&mut self) {
        let (cached_calls, stretch) =
            (self.cpu.control().cached_calls.load(Relaxed), self.cpu.control().stretch());
        let Some(mut cache) = self.cpu.syscall_cache() else { return };
        let mut all = cache.descriptors();
        let only = all.next().filter(|_| all.next().is_none());
        let Approvals { last, is_new, streak, .. } = self.approvals;
        let is_steady =
            |fd: &c_int| last.is_some_and(|it| it.0 == *fd && (is_new || it.1 != cached_calls));
        let has_descriptors = only.filter(is_steady).is_some_and(|fd| {
            let descriptors = &self.instance.resources().descriptors;
            // The host cannot close a duplicate in the domain's own table.
            match self.instance.space().own_table {
                Some(_) => descriptors.duplicates.has(fd),
                None => descriptors.get(fd).is_some_and(|it| it.descriptor.check(stretch).is_ok()),
            }
        });
        if !has_descriptors {
            cache.clear_descriptors();
        }
        let last = only.map(|fd| (fd, cached_calls));
        self.approvals = Approvals { has_descriptors, last, is_new: false, streak };
    }

    #[inline]
    pub fn clear_cache(&mut self) {
        self.approvals.streak = 0;
        if let Some(mut cache) = self.cpu.syscall_cache() {
            cache.clear();
        }
    }

    /// Call this after a change to the instance's memory or state, on any of its threads.
    #[inline]
    pub fn outdate_cache(&mut self) {
        if self.is_caller() {
            self.clear_cache()
        } else {
            self.instance.space().caller.revoke_cache()
        }
    }

    /// Call this between taking `descriptor` out of the table and closing it, since the host may get its number.
    pub fn withdraw_from_cache(&self, descriptor: &Descriptor) {
        if !self.is_caller() {
            let caller = &self.instance.space().caller;
            caller.revoke_cache();
            if descriptor.was_cached.load(SeqCst) {
                caller.await_cached_call();
            }
        }
    }
}

impl Call<'_> {
    /// Runs `answer`. If all that is in the cache stays true across the call, adds what the call
    /// has been allowed to use. Otherwise it empties the cache first.
    #[inline]
    pub fn with_cache(&mut self, answer: impl FnOnce(&mut Self) -> Reply) -> Reply {
        if !self.task.is_caller() {
            let changes_nothing = self.row.has(CACHED) || self.row.has(IDLE);
            let reply = answer(self);
            (!changes_nothing).then(|| self.task.outdate_cache());
            return reply;
        }
        if self.task.cpu.control().take_revocation() {
            self.task.clear_cache();
        }
        let task = &self.task;
        let is_cacheable = (self.row.has(CACHED) || self.is_own_sleep())
            && task.phase == Phase::Normal
            && task.state.fork.is_none()
            && task.blocked_in_host() == 0
            && !task.instance.watches_writes.load(Relaxed)
            // The gate would start a wait again that one of the domain's signals should end.
            && !task.instance.has_timers()
            && task.instance.process().children.is_empty()
            && !(task.instance.space().own_table.is_some() && profiler::is_on());
        let has_threads = is_cacheable && task.instance.threads.any_live();
        if !is_cacheable || has_threads && self.space().own_table.is_some() {
            self.task.clear_cache();
            return answer(self);
        }
        let reply = answer(self);
        // The gate would repeat all of a call that has a remainder.
        match self.task.state.remainders.is_empty() {
            true => self.remember(has_threads),
            false => self.task.clear_cache(),
        }
        reply
    }

    /// Whether it is a sleep that the domain's process can repeat, and so save two switches.
    #[inline]
    fn is_own_sleep(&self) -> bool {
        self.number() == libc::SYS_clock_nanosleep && self.space().own_table.is_some()
    }

    fn remember(&mut self, has_threads: bool) {
        let polls = self.number() == numbers::SYS_poll;
        if has_threads && polls {
            return;
        }
        let may_add = !has_threads || self.task.approvals.is_worth_asking();
        let is_sleep = self.is_own_sleep();
        let target = self.last_target.get();
        let target = target[0]..target[1];
        let is_private = || {
            let pages = os::page_down(target.start)..os::page_up(target.end);
            let region = self.instance().mappings().whole_region(&pages);
            region.is_some_and(|it| it.backing == Backing::Anonymous && it.is_writable())
        };
        let is_entry = polls && target.len() == size_of::<libc::pollfd>() && is_private();
        let Some(mut cache) = self.task.cpu.syscall_cache() else { return };
        // The monitor must see each write to a standard stream, to keep last words and refuse
        // `pwrite`. The gate gives the kernel the domain's own number.
        let is_plain = |(fd, it): &&(c_int, Arc<Descriptor>)| {
            *fd == it.number()
                && *fd > 2
                && !it.description.stream
                && !it.description.may_lead_to_signals()
                && it.description.view.is_none()
        };
        let (instance, guard) = (&self.task.instance, self.guard);
        let is_there = |(fd, it): &&(c_int, Arc<Descriptor>)| {
            let Some(table) = &instance.space().own_table else { return true };
            // A hostile thread could go on reading after the loan.
            let is_loan = it.is_loan() && instance.space().isolation.code.is_hardened();
            !is_loan
                && instance
                    .resources()
                    .descriptors
                    .duplicates
                    .note_use(*fd, || table.grant(guard, *fd, *fd))
        };
        let suits =
            |(_, it): &&(c_int, Arc<Descriptor>)| may_add && (!has_threads || it.never_waits());
        for (_, descriptor) in self.held.iter().filter(is_plain).filter(suits).filter(is_there) {
            has_threads.then(|| descriptor.was_cached.store(true, SeqCst));
            cache.add_descriptor(descriptor.number());
            (self.task.approvals.has_descriptors, self.task.approvals.is_new) = (true, true);
        }
        if is_sleep {
            cache.allow_sleeps();
        }
        if is_entry {
            // SAFETY: it is private memory of a domain with one thread, and any call that could
            // change either empties the cache.
            unsafe { cache.add_poll_entry(target.start) };
        } else if !target.is_empty() {
            cache.add_target(&target);
        }
    }
}
