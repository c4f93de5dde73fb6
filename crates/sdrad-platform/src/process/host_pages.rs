//! Host: demand-pages the host's memory into a child process.
//!
//! A page is copied when the child first faults on it, and is read-only there. The copies lie in a
//! *window* that the host has mapped for good. So a call costs what it reads, however large the host is.
//!
//! Other threads of the host may change what has been copied. So the copies are *renewed* wherever the
//! domain could have learnt of that: at each entry, after each system call and fault, and now and then
//! while it computes. While there are any, the child makes no system call by itself.

#![allow(unsafe_code)]

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use rangemap::RangeSet;
use sdrad_base::arch::USER_ADDRESSES;
use sdrad_base::os::{self, Errno, PAGE, objects};

use crate::process::child::WINDOW;
use crate::process::space::ChildSpace;

/// The most that one fault fetches. A short run grows by `GROWTH` times, and a long one doubles.
const MAX_AHEAD: usize = 4 << 20;
const GROWTH: usize = 16;
const LONG_RUN: usize = 256 << 10;
/// The most bytes that stay mapped between calls, and the part of the window that keeps its memory.
const MAX_KEPT: usize = 8 << 20;
const MAX_RUNS: usize = 4096;
/// What it costs to fetch a run again, and each of its pages, counted in copies of a page. Nobody knows
/// which are still in use, so all are dropped when their copies have cost some times that.
const FOR_RUN: usize = 600;
const FOR_PAGE: usize = 8;
/// A renewal compares this much at a time, and goes over all until nothing changes, or so many times.
const CHUNK: usize = 64 << 10;
const PASSES: usize = 4;
/// More than this is not renewed at each fault, or reading a large table would take quadratic time.
const MAX_AT_FAULT: usize = 256 << 10;
/// While the domain computes, the copies are renewed at most this often, or less if they are large.
const RENEWAL: Duration = Duration::from_millis(1);
const RENEWAL_FOR_PAGE: Duration = Duration::from_micros(10);

#[derive(Default)]
pub struct HostPages {
    mapped: RangeSet<usize>,
    /// What each fault has fetched. The copies lie in the window in this order.
    runs: Vec<Range<usize>>,
    /// How much of the window they fill.
    size: usize,
    /// The pages copied since `mapped` was last empty.
    paid: usize,
    due: Option<Instant>,
}

impl HostPages {
    fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }
}

/// Copies as many whole pages of `from` as can be read, and returns their size.
///
/// # Safety
/// `to` is in the window, with room for all of them.
unsafe fn copy_pages(from: &Range<usize>, to: usize) -> usize {
    // SAFETY: no reference points into the window, and a fault only ends the copy.
    let copy = |offset: usize, length: usize| unsafe {
        os::copy(to + offset, from.start + offset, length)
    };
    match copy(0, from.len()) {
        true => from.len(),
        false => {
            (0..from.len()).step_by(PAGE).take_while(|offset| copy(*offset, PAGE)).count() * PAGE
        }
    }
}

impl ChildSpace {
    /// Answers a fault at `address`. Returns whether the child may now read, or run, what is there.
    pub(super) fn fetch(&self, address: usize, executes: bool) -> Result<bool, Errno> {
        let page = os::span(os::page_down(address), PAGE);
        let is_open = |range: &Range<usize>| -> bool {
            range.end <= USER_ADDRESSES
                && self.parts.visibility.may_read(range)
                && self.kept.iter().all(|kept| os::overlap(kept, range).is_empty())
        };
        if page.is_empty() || !is_open(&page) || (executes && !is_hosts_code(address)) {
            return Ok(false);
        }
        let pages = &mut os::lock(&self.host_pages);
        // The addresses may have become an extent of the instance's own meanwhile.
        if !is_open(&page) {
            return Ok(false);
        }
        if pages.size + 2 * MAX_AHEAD > WINDOW || pages.runs.len() > MAX_RUNS {
            self.drop_pages(pages)?;
        }
        // A run that grows is a large input, so reach ahead of it.
        let behind = pages.mapped.get(&page.start.wrapping_sub(1)).map_or(0, Range::len);
        let ahead = match behind {
            0..=PAGE => 3 * behind,
            _ => (GROWTH * behind).min(LONG_RUN).max(behind),
        };
        let mut wide = os::span(page.start, ahead.clamp(PAGE, MAX_AHEAD));
        wide.end = pages
            .mapped
            .gaps(&wide)
            .next()
            .filter(|it| it.start == page.start)
            .map_or(page.end, |it| it.end);
        while wide.len() > PAGE && (executes || !is_open(&wide)) {
            wide.end = wide.start + os::page_up(wide.len() / 2);
        }
        let copy = self.child.window.start + pages.size;
        // SAFETY: the window has room for `MAX_AHEAD` more.
        let run = os::span(wide.start, unsafe { copy_pages(&wide, copy) });
        if run.is_empty() || !is_open(&wide) {
            return Ok(false);
        }
        let rights = libc::PROT_READ | if executes { libc::PROT_EXEC } else { 0 };
        let mut source = self.base(copy)?;
        source.flags |= libc::MAP_POPULATE;
        pages.mapped.insert(run.clone());
        pages.runs.push(run.clone());
        pages.size += run.len();
        pages.due.get_or_insert_with(|| Instant::now() + RENEWAL);
        self.map_in_child(&run, &source, rights).map(|()| true)
    }

    /// Call this when the host has run, or has made a system call, and before the child goes on. With
    /// `holds_up`, the copies keep the child from making its own calls. Returns whether any are left.
    pub(super) fn renew(&self, holds_up: bool) -> Result<bool, Errno> {
        let pages = &mut os::lock(&self.host_pages);
        if pages.size == 0 {
            return Ok(false);
        }
        pages.paid += pages.size / PAGE + if holds_up { FOR_RUN / 2 } else { 0 };
        if pages.paid > FOR_RUN * pages.runs.len().min(4) + FOR_PAGE * pages.size / PAGE {
            self.drop_pages(pages)?;
        } else {
            self.copy_again(pages)?;
        }
        Ok(pages.size != 0)
    }

    /// As [`ChildSpace::renew`], after a fault or a kick.
    pub(super) fn renew_after_stop(&self) -> Result<bool, Errno> {
        let pages = &mut os::lock(&self.host_pages);
        if (1..=MAX_AT_FAULT).contains(&pages.size) || pages.is_due() {
            self.copy_again(pages)?;
        }
        Ok(pages.size != 0)
    }

    /// Whether a call that spins on a flag in the host should be stopped, to see it change.
    pub(super) fn is_renewal_due(&self) -> bool {
        os::lock(&self.host_pages).is_due()
    }

    /// Call this when the child has left the domain.
    pub(super) fn trim(&self) -> Result<(), Errno> {
        let pages = &mut os::lock(&self.host_pages);
        if pages.size > MAX_KEPT { self.drop_pages(pages) } else { Ok(()) }
    }

    /// Backs a new extent with the base. The child may still hold copies of what the host had there.
    pub(super) fn claim(&self, extent: &Range<usize>) -> Result<(), Errno> {
        let pages = &mut os::lock(&self.host_pages);
        if pages.mapped.overlaps(extent) {
            self.drop_pages(pages)?;
        }
        self.punch(extent)?;
        self.rebase(extent, libc::PROT_NONE)
    }

    /// A pass can miss a write, and yet copy the flag that announces it. The next pass then has it.
    fn copy_again(&self, pages: &mut HostPages) -> Result<(), Errno> {
        for _ in 0..PASSES {
            match self.copy_changes(pages) {
                Some(true) => {}
                Some(false) => break,
                // The host has unmapped some of a run.
                None => return self.drop_pages(pages),
            }
        }
        let pause = RENEWAL.max(RENEWAL_FOR_PAGE * (pages.size / PAGE) as u32);
        pages.due = pages.due.map(|_| Instant::now() + pause);
        Ok(())
    }

    /// Returns whether anything had changed.
    fn copy_changes(&self, pages: &HostPages) -> Option<bool> {
        let may_read = |run: &Range<usize>| self.parts.visibility.may_read(run);
        // A hostile thread may be looking. So the check that follows a copy must come before it can.
        let is_watched = self.parts.isolation.code.is_hardened();
        let (mut copy, mut has_changed) = (self.child.window.start, false);
        let stage = copy + pages.size;
        for run in &pages.runs {
            may_read(run).then_some(())?;
            for chunk in run.clone().step_by(CHUNK).map(|at| os::overlap(run, &os::span(at, CHUNK)))
            {
                // SAFETY: `copy` is the chunk's place in the window, and `stage` has room for any chunk.
                // Only the holder of the lock writes either.
                unsafe {
                    os::copy(stage, chunk.start, chunk.len()).then_some(())?;
                    let [new, old] = [stage, copy].map(std::ptr::with_exposed_provenance);
                    if libc::memcmp(new, old, chunk.len()) != 0 {
                        ((!is_watched || may_read(run)) && os::copy(copy, stage, chunk.len()))
                            .then_some(())?;
                        has_changed = true;
                    }
                }
                copy += chunk.len();
            }
        }
        Some(has_changed)
    }

    pub(super) fn drop_pages(&self, pages: &mut HostPages) -> Result<(), Errno> {
        self.child.unmap(pages.mapped.iter().cloned())?;
        if pages.size > MAX_KEPT {
            self.punch(&(self.child.window.start + MAX_KEPT..self.child.window.end))?;
        }
        *pages = HostPages::default();
        Ok(())
    }
}

fn is_hosts_code(address: usize) -> bool {
    let found = objects::visit(|object| {
        let mut code = objects::segments(object.headers).filter(|it| it.p_flags & libc::PF_X != 0);
        let holds = |it: &libc::Elf64_Phdr| {
            os::span(object.base + it.p_vaddr as usize, it.p_memsz as usize).contains(&address)
        };
        if code.any(holds) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    found.is_some()
}
