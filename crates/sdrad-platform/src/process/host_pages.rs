//! Host: demand-pages the host's memory into a child process.
//!
//! A page is copied when the child first faults on it, and is read-only there. The copies lie in a
//! *window* that the host has mapped for good. So a call costs what it reads, however large the host is.
//!
//! Other threads of the host may change what has been copied. So all copies that the child has mapped
//! show one moment, and they are *renewed* together wherever the domain could have learnt of a later one:
//! at each entry, system call and signal, before it gets a new page, and now and then while it computes.
//! While it has any, the child makes no system call by itself.
//!
//! To renew everything for each new page would take quadratic time, so old copies are *hidden* in
//! time. If the child keeps coming back to those, all are shown again at once.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use rangemap::RangeSet;
use sdrad_abi::protocol::Mailbox;
use sdrad_base::arch::address_end;
use sdrad_base::os::{self, Errno, objects, page_size};

use crate::arch::features;
use crate::process::child::WINDOW;
use crate::process::renewal::{CHUNK, Failure, Piece, Renewal};
use crate::process::space::ChildSpace;

/// The most that one fault fetches. A short run grows by `GROWTH` times, and a long one doubles.
const MAX_AHEAD: usize = 4 << 20;
const GROWTH: usize = 16;
const LONG_RUN: usize = 256 << 10;
/// The most bytes that stay between calls, and the part of the window that keeps its memory.
const MAX_KEPT: usize = 8 << 20;
const MAX_RUNS: usize = 4096;
/// What it costs to fetch a run again, and each of its pages, counted in copies of a page. Nobody knows
/// which are still in use, so all go when their renewals have cost some times that.
const FOR_RUN: usize = 600;
const FOR_PAGE: usize = 8;
/// A fault costs about as much as showing this many hidden runs.
const FOR_RETURN: usize = 4;
/// While the domain computes, the copies are renewed at most this often, or less if they are large.
const RENEWAL: Duration = Duration::from_millis(1);
const RENEWAL_FOR_PAGE: Duration = Duration::from_micros(10);
/// How long a fault waits for other threads to leave its page alone.
const PATIENCE: Duration = Duration::from_secs(2);
/// What it gives if they do not.
pub const RESTLESS: Errno = Errno(libc::EDEADLK);

/// What one fault has fetched.
struct Run {
    piece: Piece,
    executes: bool,
    is_shown: bool,
}

#[derive(Default)]
pub struct HostPages {
    /// By their first address.
    runs: BTreeMap<usize, Run>,
    copied: RangeSet<usize>,
    /// How much of the window the runs fill.
    size: usize,
    /// The runs that are not hidden, and their pages.
    shown: Vec<Piece>,
    shown_pages: usize,
    /// The pages compared since `shown` was last empty.
    paid: usize,
    /// The faults on hidden runs since all were last shown.
    returns: usize,
    due: Option<Instant>,
}

impl HostPages {
    fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }

    fn is_paid_off(&self) -> bool {
        self.paid > FOR_RUN * self.shown.len().min(4) + FOR_PAGE * self.shown_pages
    }

    fn run_at(&self, address: usize) -> Option<&Run> {
        let (_, run) = self.runs.range(..=address).next_back()?;
        run.piece.range.contains(&address).then_some(run)
    }

    /// What to fetch for `page`. A run that grows is a large input, so this reaches ahead of it.
    fn reach(&self, page: &Range<usize>) -> Range<usize> {
        let behind = self.copied.get(&page.start.wrapping_sub(1)).map_or(0, Range::len);
        let ahead = match behind {
            _ if behind <= page_size() => 3 * behind,
            _ => (GROWTH * behind).min(LONG_RUN).max(behind),
        };
        let wide = os::span(page.start, ahead.clamp(page_size(), MAX_AHEAD));
        self.copied.gaps(&wide).next().unwrap_or(page.clone())
    }

    /// What to show for a fault on the hidden `piece`.
    fn come_back_to(&mut self, piece: Piece) -> Vec<Piece> {
        self.returns += 1;
        if self.returns * FOR_RETURN < self.runs.len() {
            return vec![piece];
        }
        self.returns = 0;
        self.runs.values().filter(|it| !it.is_shown).map(|it| it.piece.clone()).collect()
    }

    fn note_shown(&mut self, piece: &Piece) {
        if let Some(run) = self.runs.get_mut(&piece.range.start).filter(|it| !it.is_shown) {
            run.is_shown = true;
            self.shown.push(piece.clone());
            self.shown_pages += piece.range.len() / page_size();
        }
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
            (0..from.len())
                .step_by(page_size())
                .take_while(|offset| copy(*offset, page_size()))
                .count()
                * page_size()
        }
    }
}

impl ChildSpace {
    /// Answers a fault at `address`. Returns whether the child may now read, or run, what is there.
    pub(super) fn fetch(&self, address: usize, executes: bool) -> Result<bool, Errno> {
        if executes && !is_hosts_code(address) {
            return Ok(false);
        }
        let pages = &mut os::lock(&self.host_pages);
        if pages.is_paid_off() {
            self.hide_pages(pages)?;
        }
        self.reveal(pages, address, executes)
    }

    /// Lets the kernel read `range` for the child, as far as the domain may.
    pub(super) fn show_pages(&self, range: &Range<usize>) -> Result<(), Errno> {
        let pages = &mut os::lock(&self.host_pages);
        range
            .clone()
            .step_by(page_size())
            .try_for_each(|at| self.reveal(pages, at, false).map(drop))
    }

    fn is_open(&self, range: &Range<usize>) -> bool {
        !range.is_empty()
            && range.end <= address_end()
            && self.parts.visibility.may_read(range)
            && self.kept.iter().all(|kept| os::overlap(kept, range).is_empty())
    }

    fn reveal(&self, pages: &mut HostPages, address: usize, executes: bool) -> Result<bool, Errno> {
        let page = os::span(os::page_down(address), page_size());
        if !self.is_open(&page) {
            return Ok(false);
        }
        // A read that has come from the page before faults on the first byte.
        let before = pages.run_at(address.wrapping_sub(1));
        let may_straddle =
            address == page.start && !executes && before.is_some_and(|it| it.is_shown);
        let is_full = pages.size + MAX_AHEAD + CHUNK > WINDOW || pages.runs.len() > MAX_RUNS;
        if pages.run_at(address).map_or(is_full, |it| executes && !it.executes) {
            self.drop_pages(pages)?;
        }
        let pieces = match pages.run_at(address).map(|it| (it.piece.clone(), it.is_shown)) {
            Some((piece, true)) => vec![piece],
            Some((piece, false)) => pages.come_back_to(piece),
            None => {
                let mut wide = pages.reach(&page);
                while wide.len() > page_size() && (executes || !self.is_open(&wide)) {
                    wide.end = wide.start + os::page_up(wide.len() / 2);
                }
                let Some(piece) = self.copy_run(pages, &wide, executes) else { return Ok(false) };
                vec![piece]
            }
        };
        if self.show_runs(pages, &pieces)?.is_ok() {
            return Ok(true);
        }
        let both = page.start.wrapping_sub(page_size())..page.end;
        Ok(may_straddle && self.reveal_alone(pages, &both, false)?
            || self.reveal_alone(pages, &page, executes)?)
    }

    /// Shows no more than one instruction needs, since other pages are gone or keep changing.
    #[cold]
    fn reveal_alone(
        &self,
        pages: &mut HostPages,
        range: &Range<usize>,
        executes: bool,
    ) -> Result<bool, Errno> {
        let began = Instant::now();
        loop {
            self.drop_pages(pages)?;
            let piece = self.is_open(range).then(|| self.copy_run(pages, range, executes));
            let Some(piece) = piece.flatten().filter(|it| it.range == *range) else {
                return Ok(false);
            };
            match self.show_runs(pages, &[piece])? {
                Ok(()) => return Ok(true),
                Err(_) if began.elapsed() > PATIENCE => return Err(RESTLESS),
                Err(_) => std::thread::yield_now(),
            }
        }
    }

    /// Makes a hidden run of as much of `range` as can be read.
    fn copy_run(
        &self,
        pages: &mut HostPages,
        range: &Range<usize>,
        executes: bool,
    ) -> Option<Piece> {
        let end = self.child.window.start + pages.size;
        // The host cleans the instruction cache at the copy's address, and the cache may go by its low bits.
        pages.size += if executes { range.start.wrapping_sub(end) % os::LARGEST_PAGE } else { 0 };
        let copy = self.child.window.start + pages.size;
        // SAFETY: the window has room for `MAX_AHEAD` more, and code takes far less.
        let range = os::span(range.start, unsafe { copy_pages(range, copy) });
        // The addresses may have become a secret's, or an extent of the instance's own, meanwhile.
        let piece = self.is_open(&range).then_some(Piece { range, copy })?;
        pages.copied.insert(piece.range.clone());
        pages.size += piece.range.len();
        let run = Run { piece: piece.clone(), executes, is_shown: false };
        pages.runs.insert(piece.range.start, run);
        Some(piece)
    }

    /// Maps runs once they and the others show the same moment.
    fn show_runs(
        &self,
        pages: &mut HostPages,
        pieces: &[Piece],
    ) -> Result<Result<(), Failure>, Errno> {
        pieces.iter().for_each(|piece| pages.note_shown(piece));
        pages.paid += pages.shown_pages;
        let renewed = self.copy_again(pages)?;
        let mut ready = pieces.iter().filter(|_| renewed.is_ok());
        ready.try_for_each(|piece| self.map_run(pages, piece)).map(|()| renewed)
    }

    fn map_run(&self, pages: &HostPages, piece: &Piece) -> Result<(), Errno> {
        let executes = pages.run_at(piece.range.start).is_some_and(|it| it.executes);
        let rights = libc::PROT_READ | if executes { libc::PROT_EXEC } else { 0 };
        if executes {
            features::publish_code(|| vec![os::span(piece.copy, piece.range.len())]);
        }
        let mut source = self.base(piece.copy)?;
        source.flags |= libc::MAP_POPULATE;
        self.map_in_child(&piece.range, &source, rights)
    }

    /// Call this when the host has run, or has made a system call, and before the child goes on. With
    /// `holds_up`, the copies keep the child from making its own calls. Returns whether any are left.
    pub(super) fn renew(&self, holds_up: bool) -> Result<bool, Errno> {
        let pages = &mut os::lock(&self.host_pages);
        if pages.shown.is_empty() {
            return Ok(false);
        }
        pages.paid += pages.shown_pages + if holds_up { FOR_RUN / 2 } else { 0 };
        if pages.is_paid_off() {
            self.drop_pages(pages)?;
        } else {
            _ = self.copy_again(pages)?;
        }
        Ok(!pages.shown.is_empty())
    }

    /// As [`ChildSpace::renew`], after a stop at which the domain has learnt nothing.
    pub(super) fn renew_if_due(&self) -> Result<bool, Errno> {
        let pages = &mut os::lock(&self.host_pages);
        if pages.is_due() {
            _ = self.copy_again(pages)?;
        }
        Ok(!pages.shown.is_empty())
    }

    /// Whether a call that spins on a flag in the host should be stopped, to see it change.
    pub(super) fn is_renewal_due(&self) -> bool {
        os::lock(&self.host_pages).is_due()
    }

    /// Makes each thread fault at its next read of a copy. One that is not running renews them in any case.
    pub(super) fn hide_from_running_threads(&self) -> Result<(), Errno> {
        let pages = &mut os::lock(&self.host_pages);
        // A thread that has only been interrupted renews them if that is due.
        pages.due = pages.due.map(|_| Instant::now());
        let is_in_use = !pages.shown.is_empty() && self.running.load(SeqCst) > 0;
        if is_in_use { self.hide_pages(pages) } else { Ok(()) }
    }

    /// Call this when the child has left the domain.
    pub(super) fn trim(&self) -> Result<(), Errno> {
        let pages = &mut os::lock(&self.host_pages);
        if pages.size > MAX_KEPT { self.drop_pages(pages) } else { Ok(()) }
    }

    /// Backs a new extent with the base. The child may still hold copies of what the host had there.
    pub(super) fn claim(&self, extent: &Range<usize>) -> Result<(), Errno> {
        let pages = &mut os::lock(&self.host_pages);
        if pages.copied.overlaps(extent) {
            self.drop_pages(pages)?;
        }
        self.punch(extent)?;
        self.rebase(extent, libc::PROT_NONE)
    }

    fn with_renewal<T>(&self, pages: &HostPages, work: impl FnOnce(&Renewal<'_>) -> T) -> T {
        let may_read = |range: &Range<usize>| self.parts.visibility.may_read(range);
        // SAFETY: a chunk of the window is always left behind the runs, and only the holder of the lock
        // writes there.
        work(&unsafe { Renewal::new(self.child.window.start + pages.size, &may_read) })
    }

    /// Renews the shown runs, or drops all if it cannot.
    fn copy_again(&self, pages: &mut HostPages) -> Result<Result<(), Failure>, Errno> {
        self.announce_copies(true);
        let renew = || self.with_renewal(pages, |it| it.run(&pages.shown));
        // Another thread of the domain must not see half of a renewal.
        let renewed = if self.running.load(SeqCst) <= 1 {
            renew()
        } else if self.with_renewal(pages, |it| it.is_current(&pages.shown)) {
            Ok(())
        } else {
            self.unmap_shown(pages)?;
            let renewed = renew();
            let mut again = pages.shown.iter().filter(|_| renewed.is_ok());
            again.try_for_each(|piece| self.map_run(pages, piece))?;
            renewed
        };
        features::publish_code(|| {
            let code = pages.runs.values().filter(|run| run.executes && run.is_shown);
            code.map(|run| os::span(run.piece.copy, run.piece.range.len())).collect()
        });
        let pause = RENEWAL.max(RENEWAL_FOR_PAGE * pages.shown_pages as u32);
        pages.due = Some(Instant::now() + pause);
        renewed.map_or_else(|_| self.drop_pages(pages), Ok).map(|()| renewed)
    }

    /// Tells the domain whether what it reads in a data domain could be ahead of its copies.
    fn announce_copies(&self, are_shown: bool) {
        let word = self.parts.arena.mailbox().start + offset_of!(Mailbox, reads_copies);
        // SAFETY: no reference points into an arena, and a fault only ends the copy.
        unsafe { os::copy(word, os::address_of(&usize::from(are_shown)), size_of::<usize>()) };
        fence(SeqCst);
    }

    fn unmap_shown(&self, pages: &HostPages) -> Result<(), Errno> {
        let merged: RangeSet<usize> = pages.shown.iter().map(|it| it.range.clone()).collect();
        self.child.unmap(merged.into_iter())
    }

    fn hide_pages(&self, pages: &mut HostPages) -> Result<(), Errno> {
        self.unmap_shown(pages)?;
        for piece in pages.shown.drain(..) {
            pages.runs.entry(piece.range.start).and_modify(|it| it.is_shown = false);
        }
        (pages.shown_pages, pages.paid, pages.due) = (0, 0, None);
        self.announce_copies(false);
        Ok(())
    }

    pub(super) fn drop_pages(&self, pages: &mut HostPages) -> Result<(), Errno> {
        self.unmap_shown(pages)?;
        if pages.size > MAX_KEPT {
            self.punch(&(self.child.window.start + MAX_KEPT..self.child.window.end))?;
        }
        *pages = HostPages::default();
        self.announce_copies(false);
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
