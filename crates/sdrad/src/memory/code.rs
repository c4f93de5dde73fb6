//! Host: no page of an instance runs before it has been scanned.
//!
//! A library is patched as it is mapped. Generated code is never changed, since its
//! author may read it back. A page that still holds a site is *withheld*: it is not
//! executable, and the code on it runs from a translated copy. A page that the domain
//! wants both writable and executable is one or the other in turn, and faults switch it.

use std::ops::Range;
use std::sync::Arc;

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use rangemap::RangeSet;
use sdrad_scan::{LONGEST, Rewrite, Role, Survey};

use super::arena::{self, Source};
use super::{Backing, Memory, Refusal, Region};
use crate::os::{self, Errno, PAGE};

/// How much is copied out for the scanner at a time.
const CHUNK: usize = 16 * PAGE;

/// What is known of pages that the domain wants to execute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    /// They may be writable, and are not executable.
    Pending,
    /// They hold a site, or are being scanned, and are only readable.
    Withheld,
    /// They are executable, and not writable.
    Passed,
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
            Scan::Withheld => PROT_READ,
            Scan::Passed => PROT_READ | PROT_EXEC,
        }
    }
}

impl Memory {
    /// Maps a file as [`Memory::map`] does, and fixes the sites that `survey` lists.
    pub fn map_library(
        &mut self,
        range: &Range<usize>,
        protection: i32,
        source: &Source<'_>,
        survey: &Survey,
    ) -> Result<(), Refusal> {
        let in_file: Range<usize> = os::span(source.offset, range.len());
        let whole = survey.segments.iter().find_map(|(pages, address)| {
            let pages: Range<usize> = pages.start as usize..pages.end as usize;
            os::encloses(&in_file, &pages).then_some((pages, *address as usize))
        });
        let Some((pages, address)) = whole.filter(|_| protection & PROT_WRITE == 0) else {
            return self.map(range, protection, Some(source));
        };
        let code: Range<usize> = os::span(range.start + pages.start - in_file.start, pages.len());
        let bias: usize = code.start.wrapping_sub(address);
        let rank = |end: usize| survey.sites.partition_point(|s| (s.pattern.start as usize) < end);
        let sites = &survey.sites[rank(address)..rank(address.saturating_add(pages.len()))];

        let mut size: usize = PAGE;
        let (detours, rewrite): (usize, Rewrite) = loop {
            let at: usize = self.find_room_near(code.start, size, range)?.start;
            let rewrite: Rewrite =
                sdrad_scan::rewrite(sites, at.wrapping_sub(bias) as u64, Role::Domain);
            if rewrite.detours.len() <= size {
                break (at, rewrite);
            }
            size = os::page_up(rewrite.detours.len());
        };
        let place = |address: u64| -> usize { bias.wrapping_add(address as usize) };
        let patches: Vec<(usize, &[u8])> =
            rewrite.patches.iter().map(|patch| (place(patch.address), &*patch.bytes)).collect();
        let withheld = rewrite.withheld.iter().map(|page| os::span(place(*page), PAGE));
        let withheld: RangeSet<usize> = withheld.collect();
        let inside =
            |(at, bytes): &(usize, &[u8])| os::encloses(&code, &os::span(*at, bytes.len()));
        if !patches.iter().all(inside) || !withheld.iter().all(|run| os::encloses(&code, run)) {
            // A site spans two segments.
            return self.map(range, protection, Some(source));
        }

        self.map_unscanned(range, protection, Some(&Source { patches: &patches, ..*source }))?;
        if !rewrite.detours.is_empty() {
            self.add_detours(&code, detours, &rewrite.detours)?;
        }
        self.grant(&code, withheld)?;
        Ok(self.admit(range)?)
    }

    /// Scans the pages of `range` that wait for it, unless they are writable too.
    pub(super) fn admit(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        let waits = |region: &Region| region.is_code() && region.scan == Scan::Pending;
        for (piece, region) in self.regions(range) {
            if waits(&region) && !region.is_writable() {
                self.scan(&piece)?;
            }
        }
        Ok(())
    }

    pub(super) fn scan(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        // No thread of the domain can write the pages from here on.
        self.set_scan(range, Scan::Withheld)?;
        let mut withheld: RangeSet<usize> = RangeSet::new();
        let mut bytes: Vec<u8> = Vec::new();
        for start in range.clone().step_by(CHUNK) {
            let chunk: Range<usize> = os::overlap(range, &os::span(start, CHUNK + LONGEST));
            bytes.resize(chunk.len(), 0);
            if !arena::read(start, &mut bytes) {
                // It is beyond the end of its file, at least in part. Shared memory may change anyway.
                withheld.extend((!self.is_shared(start)).then(|| start..os::page_up(chunk.end)));
            }
            let ends = sdrad_scan::find(&bytes).into_iter().map(|hit| start + hit.range.end - 1);
            withheld.extend(ends.map(|last| os::span(os::page_down(last), PAGE)));
        }
        self.grant(range, withheld)
    }

    /// Makes scanned pages executable, but for `withheld` and any that would complete a
    /// pattern with a neighbour.
    pub(super) fn grant(
        &mut self,
        range: &Range<usize>,
        mut withheld: RangeSet<usize>,
    ) -> Result<(), Errno> {
        let seams: [(usize, usize, usize); 2] =
            [(range.start, range.start - 1, range.start), (range.end, range.end, range.end - PAGE)];
        for (seam, neighbour, page) in seams {
            let runs = |region: Region| region.is_code() && region.scan == Scan::Passed;
            if self.region(neighbour).is_some_and(runs) && !is_clean_seam(seam) {
                withheld.insert(os::span(page, PAGE));
            }
        }
        withheld.gaps(range).try_for_each(|run| self.set_scan(&run, Scan::Passed))?;
        withheld.iter().try_for_each(|run| self.set_scan(run, Scan::Withheld))
    }

    fn is_shared(&self, address: usize) -> bool {
        self.region(address).is_some_and(|region| region.backing == Backing::Shared)
    }

    fn set_scan(&mut self, range: &Range<usize>, scan: Scan) -> Result<(), Errno> {
        for (piece, region) in self.regions(range) {
            if region.is_code() && region.scan != scan {
                self.diverge(&piece)?;
                let changed: Region = Region { scan, ..region };
                if changed.rights() != region.rights() {
                    self.arena.protect(&piece, changed.rights(), self.key)?;
                }
                self.layout.regions.insert(piece, changed);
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

    /// Answers a fault of the instruction at `ip` in fetching `address`. Returns where the
    /// thread goes on, or nothing if the domain has no right to execute there.
    pub fn execute_fault(&mut self, ip: usize, address: usize) -> Result<Option<usize>, Refusal> {
        let page: Range<usize> = os::span(os::page_down(address), PAGE);
        match self.region(address).filter(Region::is_code).map(|region| region.scan) {
            None => return Ok(None),
            Some(Scan::Pending) => self.scan(&page)?,
            // Another thread of the domain got there first.
            Some(Scan::Passed) => self.apply(&page)?,
            Some(Scan::Withheld) => {
                if self.is_shared(address) {
                    self.forget_translations(&page);
                }
                return self.translation(ip, page.end);
            }
        }
        self.account().map(|()| Some(ip))
    }

    /// Where a thread goes on whose instruction at `ip` wants to write `address`. One that
    /// writes its own page must run from elsewhere, or it would fault back and forth for ever.
    pub fn before_write(&mut self, ip: usize, address: usize) -> Result<usize, Refusal> {
        let is_near: bool = os::page_down(address).abs_diff(os::page_down(ip)) <= PAGE;
        let switches = |region: Region| region.is_writable() && region.scan == Scan::Passed;
        match is_near && self.region(address).is_some_and(switches) {
            true => Ok(self.translate(ip, &os::span(ip, 1))?.unwrap_or(ip)),
            false => Ok(ip),
        }
    }

    /// Each piece of code that could not be scanned for good, or fixed in place.
    pub fn unfixed_code(&self) -> Vec<String> {
        let objects: &Arc<_> = self.objects();
        let describe = |(range, region): (&Range<usize>, &Region)| -> Option<String> {
            let object = objects.iter().find(|object| object.range.contains(&range.start));
            let place: String = match object {
                Some(o) => format!("{}+{:#x}", o.path.display(), range.start - o.range.start),
                None => format!("generated code at {:#x}", range.start),
            };
            match (region.backing, region.scan) {
                (Backing::Shared, _) => Some(format!(
                    "{place} is shared memory, so it can change after its scan; use a JIT that \
                     maps its code once"
                )),
                // A library's page of data needs no more than to be withheld.
                (_, Scan::Withheld) if object.is_none() || self.is_translated(range) => {
                    Some(format!(
                        "{place} holds a site that cannot be rewritten, so it is not executable, and \
                     any code on it runs from a checked copy"
                    ))
                }
                _ => None,
            }
        };
        let code = self.layout.regions.iter().filter(|(_, region)| region.is_code());
        code.filter_map(describe).collect()
    }
}

fn is_clean_seam(seam: usize) -> bool {
    let mut bytes: [u8; 2 * LONGEST] = [0; 2 * LONGEST];
    let spans = |hit: &sdrad_scan::Hit| hit.range.start < LONGEST && LONGEST < hit.range.end;
    arena::read(seam - LONGEST, &mut bytes) && !sdrad_scan::find(&bytes).iter().any(spans)
}
