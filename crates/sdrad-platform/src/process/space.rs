//! Host: makes each change to an instance's mappings in both processes.
//!
//! Whatever either process may write must be in the shared file, which is the *base*. A file that
//! the instance maps privately lies over the base until it is made writable, and is copied then.
//! The host's view has the same rights as the child's, but is never executable.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_SHARED, PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use rangemap::{RangeMap, RangeSet};
use sdrad_base::Error;
use sdrad_base::kept::{self, Kept};
use sdrad_base::os::{self, Errno, Key, page_size};

use crate::arch::{Registers, features};
use crate::arena::{OwnedPages, Pages, Source};
use crate::guard::MemoryGuard;
use crate::interrupt::{State, ThreadControl};
use crate::process::child::Child;
use crate::process::context::ChildContext;
use crate::process::host_pages::HostPages;
use crate::process::launch;
use crate::runtime::{self, thread};
use crate::seam::{AddressSpace, Context, Features, Life, OwnTable, Parts};
use crate::watchdog::{self, Patrolled};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Overlay {
    Private,
    /// A private mapping of a file that has become part of the base.
    Copied,
    Shared,
}

/// One inaccessible page of a file, through which more of it can be mapped after it is closed.
struct Anchor {
    page: OwnedPages,
    /// The instance's pages that came from the file, and their distance from `page` in it.
    copy: Range<usize>,
    offset: usize,
}

/// Each anchor costs a mapping that no budget counts.
const MAX_ANCHORS: usize = 64;

pub struct ChildSpace {
    pub parts: Parts,
    pub child: Child,
    /// Holds the instance's memory and the annex, each page at its address.
    memory: Kept,
    /// The key of the host's view, which keeps domains in the host's own process out.
    key: Option<Key>,
    /// What the child has mapped for good, where no host page can go.
    pub kept: Vec<Range<usize>>,
    overlays: Mutex<RangeMap<usize, Overlay>>,
    /// For writable private mappings of files, which the base has replaced.
    anchors: Mutex<Vec<Anchor>>,
    pub host_pages: Mutex<HostPages>,
    /// How many of the domain's threads run, or are about to. Each counts before it looks at those.
    pub running: AtomicUsize,
}

/// Makes a call that is subject to `RLIMIT_FSIZE`, which the host may have lowered since the
/// start. Made as a domain's calls are, it gives `EFBIG` and no fatal signal.
///
/// # Safety
/// As for the system call.
unsafe fn grow(number: c_long, [a, b, c, d]: [usize; 4]) -> Result<usize, Errno> {
    let thread = thread::armed().map_err(|_| Errno(libc::EAGAIN))?;
    // SAFETY: passed on to the caller.
    os::check(unsafe { thread.syscall_to_the_end(&[number as usize, a, b, c, d, 0, 0]) })
}

impl ChildSpace {
    /// Starts a child, and backs the arena, which is still empty, with memory that it shares.
    pub fn start(parts: Parts) -> Result<ChildSpace, Error> {
        let (runtime, memory) = (runtime::get()?, launch::memory_file()?);
        let key = runtime.host_key();
        let child =
            Child::start(&MemoryGuard::host()?, &parts.arena, &memory, key, parts.isolation)?;
        let mut kept = launch::strip(runtime, &child)?;
        kept.push(parts.arena.whole.clone());
        let (memory, (overlays, anchors, host_pages, running)) =
            (Kept::new(memory.into()), Default::default());
        let space =
            ChildSpace { parts, child, memory, key, kept, overlays, anchors, host_pages, running };
        space.rebase(&space.parts.arena.own(), PROT_NONE).map_err(Error::no_mapping)?;
        launch::confine(&space.child).map(|()| space)
    }

    /// Frees the base's pages, which then hold zeros.
    pub(super) fn punch(&self, range: &Range<usize>) -> Result<(), Errno> {
        let mode = (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE) as usize;
        // SAFETY: the call takes no pointer, and the file is ours.
        unsafe { os::syscall(libc::SYS_fallocate, &[self.fd()?, mode, range.start, range.len()]) }
            .map(drop)
    }

    /// Copies the host's view of `from` into the base at `to`. Returns how much was readable.
    pub(super) fn copy_to_base(&self, from: &Range<usize>, to: usize) -> Result<usize, Errno> {
        let mut done: usize = 0;
        while done < from.len() {
            let arguments: [usize; 4] =
                [self.fd()?, from.start + done, from.len() - done, to + done];
            // SAFETY: the kernel only reads the range, and stops where it cannot.
            match unsafe { grow(libc::SYS_pwrite64, arguments) } {
                Ok(0) | Err(Errno(libc::EFAULT)) => break,
                Err(Errno(libc::EINTR)) => {}
                length => done += length?,
            }
        }
        Ok(done)
    }

    fn fd(&self) -> Result<usize, Errno> {
        self.memory.get().map(|file| file.as_raw_fd() as usize).ok_or(Errno(libc::EBADF))
    }

    pub(super) fn map_in_child(
        &self,
        range: &Range<usize>,
        source: &Source<'_>,
        protection: c_int,
    ) -> Result<(), Errno> {
        let flags = (source.flags | MAP_FIXED) as usize;
        let arguments: [usize; 6] = [
            range.start,
            range.len(),
            protection as usize,
            flags,
            source.fd as usize,
            source.offset,
        ];
        self.child.call(libc::SYS_mmap, &arguments).map(drop)
    }

    pub(super) fn base(&self, address: usize) -> Result<Source<'static>, Errno> {
        Ok(Source::file(MAP_SHARED, self.fd()? as c_int, address))
    }

    fn map_in_both(
        &self,
        range: &Range<usize>,
        source: &Source<'_>,
        protection: c_int,
    ) -> Result<(), Errno> {
        // Free addresses get no key, so that the kernel merges them.
        let key = self.key.filter(|_| protection != PROT_NONE);
        self.parts.arena.pages(range).map(source, protection & !PROT_EXEC, key)?;
        // If the two views differ, the instance cannot go on.
        self.map_in_child(range, source, protection).inspect_err(|_| self.child.end())
    }

    pub(super) fn rebase(&self, range: &Range<usize>, protection: c_int) -> Result<(), Errno> {
        self.map_in_both(range, &self.base(range.start)?, protection)
    }

    /// The runs of `range` at which the base has no hole.
    fn data_in(&self, range: &Range<usize>) -> Option<Vec<Range<usize>>> {
        let fd = self.fd().ok()?;
        // SAFETY: the call takes no pointer, and nothing uses the file's offset.
        let seek = |from: usize, what: c_int| unsafe {
            os::syscall(libc::SYS_lseek, &[fd, from, what as usize])
        };
        let (mut runs, mut next) = (Vec::new(), range.start);
        loop {
            let start = match seek(next, libc::SEEK_DATA) {
                Err(Errno(libc::ENXIO)) => return Some(runs),
                start => start.ok()?,
            };
            if start >= range.end {
                return Some(runs);
            }
            next = seek(start, libc::SEEK_HOLE).ok()?.clamp(start + page_size(), range.end);
            runs.push(start..next);
        }
    }

    fn overlays_in(&self, range: &Range<usize>) -> Vec<(Range<usize>, Overlay)> {
        let overlays = os::lock(&self.overlays);
        overlays
            .overlapping(range)
            .map(|(piece, kind)| (os::overlap(piece, range), *kind))
            .collect()
    }

    /// Makes the private overlays within `range` part of the base.
    fn absorb(&self, range: &Range<usize>, protection: c_int) -> Result<(), Errno> {
        for (piece, kind) in self.overlays_in(range) {
            if kind == Overlay::Private {
                self.parts.arena.pages(&piece).protect(PROT_READ, self.key)?;
                self.copy_to_base(&piece, piece.start)?;
                self.rebase(&piece, protection)?;
                os::lock(&self.overlays).insert(piece, Overlay::Copied);
            }
        }
        Ok(())
    }

    /// Without an anchor the mapping only cannot grow, so no failure is reported.
    fn add_anchor(&self, copy: &Range<usize>, source: &Source<'_>) {
        let mut anchors = os::lock(&self.anchors);
        if anchors.len() < MAX_ANCHORS
            && let Ok(page) = OwnedPages::stage(&(0..page_size()), source, PROT_NONE, None)
        {
            anchors.push(Anchor { page, copy: copy.clone(), offset: 0 });
        }
    }

    /// Call this when `range` gets other pages. An anchor keeps the first part that is left.
    fn cut_anchors(&self, range: &Range<usize>) {
        os::lock(&self.anchors).retain_mut(|Anchor { copy, offset, .. }| {
            if range.contains(&copy.start) {
                *offset += range.end - copy.start;
                copy.start = range.end;
            } else if copy.contains(&range.start) {
                copy.end = range.start;
            }
            copy.start < copy.end
        });
    }

    /// As [`AddressSpace::move_file`], for a mapping that has become part of the base.
    fn move_copy(&self, from: &Pages<'_>, to: &Pages<'_>) -> Result<(), Errno> {
        let mut anchors = os::lock(&self.anchors);
        let anchor = anchors.iter_mut().find(|anchor| os::encloses(&anchor.copy, from));
        let anchor = anchor.ok_or(Errno(libc::ENOTSUP))?;
        let offset = anchor.offset + (from.start - anchor.copy.start);
        to.replace(anchor.page.map_again(&os::span(offset, to.len()))?)?;
        to.protect(PROT_READ, self.key)?;
        let tail = to.start + from.len()..to.end;
        self.copy_to_base(from, to.start)?;
        self.copy_to_base(&tail, tail.start)?;
        self.rebase(to, PROT_NONE)?;
        os::lock(&self.overlays).insert(Range::clone(to), Overlay::Copied);
        (anchor.copy, anchor.offset) = (Range::clone(to), offset);
        Ok(())
    }
}

// SAFETY: the child has nothing of the host's mapped but copies, and its filter traps its system
// calls, but for those on its own memory and the descriptors that it is granted.
unsafe impl AddressSpace for ChildSpace {
    fn protect(&self, range: &Pages<'_>, protection: c_int) -> Result<(), Errno> {
        if protection & PROT_WRITE != 0 {
            self.absorb(range, protection)?;
        }
        range.protect(protection & !PROT_EXEC, self.key)?;
        if protection & PROT_EXEC != 0 {
            // The host may have written the base through its own view, of which the kernel knows nothing.
            features::publish_code(|| self.data_in(range).unwrap_or_default());
        }
        let arguments: [usize; 3] = [range.start, range.len(), protection as usize];
        self.child.call(libc::SYS_mprotect, &arguments).map(drop)
    }

    fn advise(&self, range: &Pages<'_>, advice: c_int) -> Result<(), Errno> {
        match advice {
            libc::MADV_DONTNEED => {}
            // The child never dumps core, but the host's view of its pages could.
            libc::MADV_DONTDUMP | libc::MADV_DODUMP => return range.advise(advice),
            _ => return Ok(()),
        }
        // A file's pages that have been copied cannot go back.
        if self.overlays_in(range).iter().any(|(_, kind)| *kind == Overlay::Copied) {
            return Err(Errno(libc::EINVAL));
        }
        let anonymous: Vec<Range<usize>> = os::lock(&self.overlays).gaps(range).collect();
        anonymous.iter().try_for_each(|piece| self.punch(piece))
    }

    fn clear(&self, range: &Pages<'_>) -> Result<(), Errno> {
        self.rebase(range, PROT_NONE)?;
        os::lock(&self.overlays).remove(Range::clone(range));
        self.cut_anchors(range);
        self.punch(range)
    }

    fn map(&self, range: &Pages<'_>, source: &Source<'_>, protection: c_int) -> Result<(), Errno> {
        let plain = Source { patches: &[], ..*source };
        let kind = if source.flags & MAP_SHARED != 0 { Overlay::Shared } else { Overlay::Private };
        let rights = if kind == Overlay::Shared { protection } else { protection & !PROT_WRITE };
        if source.flags & MAP_ANONYMOUS == 0 {
            match self.map_in_both(range, &plain, rights) {
                Err(Errno(libc::EINVAL))
                    if kind == Overlay::Shared && self.parts.isolation.reaches_kernel =>
                {
                    self.map_without_address(range, &plain, rights)
                }
                mapped => mapped,
            }?;
            os::lock(&self.overlays).insert(Range::clone(range), kind);
            self.cut_anchors(range);
            if source.may_grow && rights != protection {
                self.add_anchor(range, &plain);
            }
            self.punch(range)?;
        } else if kind == Overlay::Shared {
            let file = os::memory_file(c"sdrad-shared")?;
            // SAFETY: the call takes no pointer, and the file is ours.
            unsafe { grow(libc::SYS_ftruncate, [file.as_raw_fd() as usize, range.len(), 0, 0]) }?;
            return self.map(range, &Source::file(MAP_SHARED, file.as_raw_fd(), 0), protection);
        } else {
            self.clear(range)?;
        }

        let pages =
            |(at, bytes): &(usize, &[u8])| os::page_down(*at)..os::page_up(at + bytes.len());
        for run in source.patches.iter().map(pages).collect::<RangeSet<usize>>() {
            os::encloses(range, &run).then_some(()).ok_or(Errno(libc::EIO))?;
            self.absorb(&run, rights)?;
        }
        for (address, bytes) in source.patches {
            self.copy_to_base(&os::span(os::address_of(*bytes), bytes.len()), *address)?;
        }
        match rights != protection || source.flags & MAP_ANONYMOUS != 0 {
            true => self.protect(range, protection),
            false => Ok(()),
        }
    }

    fn alias(&self, from: &Pages<'_>, to: &Pages<'_>) -> Result<(), Errno> {
        to.alias(from)?;
        os::lock(&self.overlays).insert(Range::clone(to), Overlay::Shared);
        self.cut_anchors(to);
        let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize;
        (self.child.call(libc::SYS_mremap, &[from.start, 0, to.len(), flags, to.start]))
            .inspect_err(|_| self.child.end())
            .map(drop)
    }

    fn move_file(&self, from: &Pages<'_>, to: &Pages<'_>) -> Result<(), Errno> {
        if self.overlays_in(from) != [(Range::clone(from), Overlay::Private)] {
            return self.move_copy(from, to);
        }
        to.move_from(from)?;
        os::lock(&self.overlays).insert(Range::clone(to), Overlay::Private);
        let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize;
        (self.child.call(libc::SYS_mremap, &[from.start, from.len(), to.len(), flags, to.start]))
            .inspect_err(|_| self.child.end())
            .map(drop)
    }

    fn add_extent(&self, extent: &Pages<'_>) -> Result<(), Errno> {
        self.claim(extent).inspect_err(|_| self.child.end())
    }

    fn remove_extent(&self, extent: &Pages<'_>) -> Result<(), Errno> {
        self.clear(extent)?;
        self.child.call(libc::SYS_munmap, &[extent.start, extent.len()]).map(drop)
    }

    fn touched(&self, range: &Pages<'_>) -> Option<Vec<Range<usize>>> {
        self.overlays_in(range).is_empty().then(|| self.data_in(range))?
    }

    fn new_context(
        self: Arc<Self>,
        control: &Arc<ThreadControl>,
        _: &mut Registers,
    ) -> Box<dyn Context> {
        Box::new(ChildContext::new(self, control))
    }

    fn features(&self) -> Features {
        let may_run_on = self.child.has_crew_apart();
        Features { has_gate: true, may_run_on, ..Features::default() }
    }

    fn own_table(self: Arc<Self>) -> Option<Box<dyn OwnTable>> {
        Some(Box::new(self))
    }

    fn halt(&self) {
        // Nothing that its threads have left in their slots may reach the next crew.
        let slots = self.child.steward.reply.address()..self.child.slots.end;
        if self.child.dismiss_crew() && self.punch(&slots).is_err() {
            self.child.end();
        }
    }

    fn show(&self, range: &Range<usize>) -> Result<(), Errno> {
        self.running.fetch_add(1, SeqCst);
        let shown = self.show_pages(range);
        self.running.fetch_sub(1, SeqCst);
        shown
    }

    fn outdate_copies(&self) {
        if self.hide_from_running_threads().is_err() {
            self.child.end();
        }
    }

    fn life(&self) -> Life {
        self.child.life()
    }

    fn check(&self) -> Result<(), Error> {
        self.memory.get().ok_or_else(|| kept::closed_by_host("a domain's process"))?;
        self.child.receipt.iter().try_for_each(|it| {
            it.get().map(drop).ok_or_else(|| kept::closed_by_host("a domain's process"))
        })?;
        self.child.check()
    }

    fn abandon(&self) {
        self.parts.arena.all_pages().for_each(|pages| _ = pages.clear());
    }

    fn close(&self) {
        watchdog::end_patrol(&self.parts.caller);
        self.child.end();
    }
}

/// A caller that waits in the monitor has no other way to learn of the child's fate.
impl Patrolled for ChildSpace {
    fn inspect(&self, caller: &ThreadControl) {
        if self.child.reap_if_ended() {
            if caller.call().is_some() {
                caller.request_interrupt(State::InMonitor);
            }
        } else if caller.has_expired() {
            // A child that somebody has stopped would not take the kick.
            self.child.resume();
        }
    }
}
