//! Host: no page of an instance runs before it has been scanned.
//!
//! A library is patched as it is mapped. Generated code is never changed, since its author may read
//! it back. A page that still holds an unsafe instruction (a *site*) stays non-executable, and the
//! code on it runs from a translated copy. W^X always holds: a page that the domain wants both
//! writable and executable is one or the other in turn, and faults switch it.

use std::ops::Range;

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use rangemap::RangeSet;
use sdrad_base::os::{self, Errno, page_size};
use sdrad_platform::{MemoryGuard, Source, arch};
use sdrad_scan::{HAS_SITES, LONGEST};

use super::{Backing, Memory, Refusal, Region};
use crate::vm::{Mappings, read_page};

/// How much is copied out for the scanner at a time.
const CHUNK: usize = 64 << 10;

/// More than this is not scanned at once, but page by page as it runs.
const MAX_EAGER: usize = 16 << 20;

/// What is known of pages that the domain wants to execute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    /// They may be writable, and are not executable.
    Pending,
    /// They hold a site, or are being scanned, and are only readable.
    NonExecutable,
    /// They are executable, and not writable.
    Passed,
    /// As `Passed`, and they hold an `XRSTOR` that a check follows.
    Checked,
}

impl Region {
    pub fn is_code(&self) -> bool {
        self.protection & PROT_EXEC != 0
    }

    /// What the kernel may grant of what the domain asked for.
    pub(super) fn rights(&self) -> i32 {
        match self.scan {
            _ if !self.is_code() => self.protection,
            Scan::Pending => self.protection & PROT_WRITE | PROT_READ,
            Scan::NonExecutable => PROT_READ,
            Scan::Passed | Scan::Checked => {
                PROT_READ | PROT_EXEC | self.protection & arch::CODE_FLAGS
            }
        }
    }
}

impl Mappings {
    pub(super) fn refuse_shared_code(&self, region: Region) -> Result<(), Refusal> {
        let refused =
            self.code_policy.is_hardened() && region.is_code() && region.backing == Backing::Shared;
        if refused { Err(Refusal::SharedCode) } else { Ok(()) }
    }

    /// Whether the pages of `region` go on counting towards the limit once they are read-only. A
    /// hostile domain could otherwise fill memory a piece at a time.
    pub(super) fn keeps_charge(&self, region: Region) -> bool {
        self.code_policy.is_hardened() && self.snapshot.free_regions > 0 && region.is_charged()
    }

    fn is_shared(&self, address: usize) -> bool {
        self.region(address).is_some_and(|region| region.backing == Backing::Shared)
    }

    /// Each piece of code that could not be scanned for good, or fixed in place.
    pub fn unfixed_code(&self) -> Vec<String> {
        let objects = self.objects();
        let describe = |(range, region): (&Range<usize>, &Region)| -> Option<String> {
            let object = objects.iter().find(|object| object.range.contains(&range.start));
            let place = match object {
                Some(o) => format!("{}+{:#x}", o.path.display(), range.start - o.range.start),
                None => format!("generated code at {:#x}", range.start),
            };
            match (region.backing, region.scan) {
                (Backing::Shared, _) => Some(format!(
                    "{place} is shared memory, so it can change after its scan; use a JIT that \
                     maps its code once"
                )),
                // A library's page of data only has to stay non-executable.
                (_, Scan::NonExecutable) if object.is_none() || self.is_translated(range) => {
                    Some(format!(
                        "{place} holds a site that cannot be rewritten, so it is not executable, and \
                     any code on it runs from a checked copy"
                    ))
                }
                _ => None,
            }
        };
        let code = self.layout.regions.iter().filter(|(_, region)| region.is_code());
        code.filter(|_| HAS_SITES).filter_map(describe).collect()
    }
}

impl Memory<'_> {
    /// Scans the pages of `range` that wait for it, unless they are writable too. For a
    /// hardened domain that takes a copy, so it is left to the first use of each page.
    pub(super) fn admit(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        let waits = |region: &Region| region.is_code() && region.scan == Scan::Pending;
        for (piece, region) in self.regions(range) {
            let is_cheap = !self.code_policy.is_hardened() && piece.len() <= MAX_EAGER;
            if waits(&region) && !region.is_writable() && (is_cheap || !HAS_SITES) {
                self.scan_in_place(&piece)?;
            }
        }
        Ok(())
    }

    /// Replaces `page` by a private copy, which no file or I/O in progress can change after the
    /// scan.
    fn detach_page(&mut self, page: &Range<usize>) -> Result<bool, Refusal> {
        self.set_scan(page, Scan::NonExecutable)?;
        let Some(bytes) = read_page(self.guard, page.start) else {
            return self.revoke(page).map(|()| false).map_err(Refusal::from);
        };
        let patches: [(usize, &[u8]); 1] = [(page.start, &bytes)];
        self.space.map(page, &Source::holding(&patches), PROT_READ).inspect_err(|_| {
            let _ = self.revoke(page);
        })?;
        self.count_apart(page);
        Ok(true)
    }

    pub(super) fn scan_in_place(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        if !HAS_SITES {
            return self.set_scan(range, Scan::Passed);
        }
        // No thread of the domain can write the pages from here on.
        self.set_scan(range, Scan::NonExecutable)?;
        let mut non_executable = RangeSet::new();
        let mut bytes = Vec::<u8>::new();
        for start in range.clone().step_by(CHUNK) {
            let chunk = os::overlap(range, &os::span(start, CHUNK + LONGEST));
            bytes.resize(chunk.len(), 0);
            if !self.guard.read_into(start, &mut bytes) {
                // It is beyond the end of its file, at least in part. Shared memory may change
                // anyway.
                non_executable
                    .extend((!self.is_shared(start)).then(|| start..os::page_up(chunk.end)));
            }
            let ends = sdrad_scan::find(&bytes).into_iter().map(|hit| start + hit.range.end - 1);
            non_executable.extend(ends.map(|last| os::span(os::page_down(last), page_size())));
        }
        self.grant(range, non_executable, Scan::Passed)
    }

    /// Makes scanned pages executable, but for `non_executable` and any that would complete a
    /// pattern with a neighbour.
    pub(super) fn grant(
        &mut self,
        range: &Range<usize>,
        mut non_executable: RangeSet<usize>,
        scan: Scan,
    ) -> Result<(), Errno> {
        let boundaries: [(usize, usize, usize); 2] = [
            (range.start, range.start - 1, range.start),
            (range.end, range.end, range.end - page_size()),
        ];
        for (boundary, neighbour, page) in boundaries {
            let runs = |region: Region| region.rights() & PROT_EXEC != 0;
            if self.region(neighbour).is_some_and(runs) && !is_clean_boundary(self.guard, boundary)
            {
                non_executable.insert(os::span(page, page_size()));
            }
        }
        non_executable.gaps(range).try_for_each(|run| self.set_scan(&run, scan))?;
        non_executable.iter().try_for_each(|run| self.set_scan(run, Scan::NonExecutable))
    }

    fn set_scan(&mut self, range: &Range<usize>, scan: Scan) -> Result<(), Errno> {
        for (piece, region) in self.regions(range) {
            if region.is_code() && region.scan != scan {
                self.diverge(&piece)?;
                let changed = Region { scan, ..region };
                if changed.rights() != region.rights() {
                    self.space.protect(&piece, changed.rights()).inspect_err(|_| {
                        let _ = self.apply(&piece);
                    })?;
                }
                self.layout.regions.insert(piece, changed);
            }
        }
        Ok(())
    }

    /// Call this before any change to `range`. The kernel may have preempted a thread between
    /// an `XRSTOR` and its check, and that thread must not wake up to other code.
    pub(super) fn disarm_checks(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        for (piece, region) in self.regions(range) {
            if region.scan == Scan::Checked {
                self.space.protect(&piece, PROT_READ)?;
                self.layout.regions.insert(piece, Region { scan: Scan::Pending, ..region });
                self.code_policy.flush_pipelines();
            }
        }
        Ok(())
    }

    /// Call this before the bytes of `range` change.
    pub(super) fn revoke(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        self.forget_translations(range);
        self.set_scan(range, Scan::Pending)
    }

    /// Lets the domain write those pages of `range` that are writable and executable in turn.
    pub(super) fn switch_to_writing(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        for (piece, region) in self.regions(range) {
            if region.is_writable() && region.scan != Scan::Pending {
                self.revoke(&piece)?;
            }
        }
        Ok(())
    }

    /// Answers a fault of the instruction at `ip` in fetching `address`. Returns where the thread
    /// goes on, or `None` if the domain has no right to execute there.
    pub fn execute_fault(&mut self, ip: usize, address: usize) -> Result<Option<usize>, Refusal> {
        let page = os::span(os::page_down(address), page_size());
        match self.region(address).filter(Region::is_code).map(|region| region.scan) {
            _ if address.wrapping_sub(ip) >= LONGEST => return Ok(None),
            None => return Ok(None),
            Some(Scan::Pending)
                if HAS_SITES && self.code_policy.is_hardened() && !self.detach_page(&page)? =>
            {
                return Ok(None);
            }
            Some(Scan::Pending) => self.scan_in_place(&page)?,
            // Another thread of the domain got there first.
            Some(Scan::Passed | Scan::Checked) => self.apply(&page)?,
            Some(Scan::NonExecutable) => {
                if self.is_shared(address) {
                    self.forget_translations(&page);
                }
                return self.translation(ip, &(ip.min(page.start)..page.end));
            }
        }
        self.account().map(|()| Some(ip))
    }

    /// Where a thread goes on whose instruction at `ip` wants to write `address`. One that
    /// writes its own page must run from elsewhere, or it would fault back and forth for ever.
    pub fn before_write(&mut self, ip: usize, address: usize) -> Result<usize, Refusal> {
        let is_near = os::page_down(address).abs_diff(os::page_down(ip)) <= page_size();
        let switches = |region: Region| region.is_writable() && region.scan == Scan::Passed;
        match is_near && self.region(address).is_some_and(switches) {
            true => Ok(self.translation(ip, &os::span(ip, 1))?.unwrap_or(ip)),
            false => Ok(ip),
        }
    }
}

fn is_clean_boundary(guard: &MemoryGuard, boundary: usize) -> bool {
    let mut bytes: [u8; 2 * LONGEST] = [0; 2 * LONGEST];
    let spans = |hit: &sdrad_scan::Hit| hit.range.start < LONGEST && LONGEST < hit.range.end;
    guard.read_into(boundary - LONGEST, &mut bytes) && !sdrad_scan::find(&bytes).iter().any(spans)
}
