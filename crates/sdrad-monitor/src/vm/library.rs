//! Host: maps a program or library into an instance, with its sites fixed.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use libc::PROT_WRITE;
use rangemap::RangeSet;
use sdrad_base::os::{self, Errno, page_size};
use sdrad_platform::code::scan_cache::{self, Known};
use sdrad_platform::{CodePolicy, Source};

use super::code::Scan;
use super::{Memory, Refusal};

/// An ELF file that is about to be mapped as code.
pub struct Library {
    known: Arc<Known>,
    /// For a hardened domain, a copy of its code that cannot change.
    sealed: Option<OwnedFd>,
}

impl Library {
    pub fn of(file: &File, policy: CodePolicy) -> Result<Option<Library>, Errno> {
        let library = |known: Arc<Known>| -> Result<Library, Errno> {
            Ok(Library {
                sealed: policy
                    .is_hardened()
                    .then(|| scan_cache::sealed_copy(file, &known))
                    .transpose()?,
                known,
            })
        };
        scan_cache::of(file).map(library).transpose()
    }
}

impl Memory<'_> {
    /// Maps a file as [`Memory::map`] does, and fixes the sites that its scan lists.
    pub fn map_library(
        &mut self,
        range: &Range<usize>,
        protection: i32,
        source: &Source<'_>,
        library: &Library,
    ) -> Result<(), Refusal> {
        let scan = &library.known.scan;
        let in_file = os::span(source.offset, range.len());
        let whole = scan.segments.iter().find_map(|(pages, address)| {
            // Beyond the end of the file a page holds zeros. Other partial pages are unknown.
            let end = library.known.whole_pages(pages.end);
            let is_aligned = (pages.start | end | address).is_multiple_of(page_size() as u64);
            let pages = pages.start as usize..end as usize;
            (is_aligned && !pages.is_empty() && os::encloses(&in_file, &pages))
                .then_some((pages, *address as usize))
        });
        let Some((pages, address)) = whole.filter(|_| protection & PROT_WRITE == 0) else {
            return self.map(range, protection, Some(source));
        };
        let code = os::span(range.start + pages.start - in_file.start, pages.len());
        let bias = code.start.wrapping_sub(address);
        let addresses = address as u64..address.saturating_add(pages.len()) as u64;

        let mut size = library.known.room();
        let (detours, rewrite) = loop {
            let at = self.find_room_near(code.start, size, &RangeSet::from([range.clone()]))?.start;
            let rewrite = library.known.rewrite((
                addresses.clone(),
                at.wrapping_sub(bias) as u64,
                // A patched system call runs host code with the domain's registers, which a handler
                // could see.
                self.space.features.has_gate && self.space.isolation.secrecy.discloses(),
            ));
            if rewrite.detours.len() <= size {
                break (at, rewrite);
            }
            size = os::page_up(rewrite.detours.len());
        };
        let place = |address: u64| -> usize { bias.wrapping_add(address as usize) };
        let patches: Vec<(usize, &[u8])> =
            rewrite.patches.iter().map(|patch| (place(patch.address), &*patch.bytes)).collect();
        let non_executable =
            rewrite.non_executable.iter().map(|page| os::span(place(*page), page_size()));
        let non_executable: RangeSet<usize> = non_executable.collect();
        let inside =
            |(at, bytes): &(usize, &[u8])| os::encloses(&code, &os::span(*at, bytes.len()));
        if !patches.iter().all(inside) || !non_executable.iter().all(|run| os::encloses(&code, run))
        {
            // A site spans two segments.
            return self.map(range, protection, Some(source));
        }

        let patched = Source { patches: &patches, ..*source };
        if let Some(sealed) = &library.sealed {
            self.map_unscanned(range, protection, Some(source))?;
            let copy = Source { fd: sealed.as_raw_fd(), offset: pages.start, ..patched };
            self.map_unscanned(&code, protection, Some(&copy))?;
        } else {
            self.map_unscanned(range, protection, Some(&patched))?;
        }
        if !rewrite.detours.is_empty() {
            self.add_detours(&code, detours, &rewrite, Vec::new())?;
        }
        // A hostile file could have misled the scan, or changed since.
        if library.sealed.is_some() {
            self.scan_in_place(&code)?
        } else {
            self.grant(&code, non_executable, Scan::Passed)?
        }
        Ok(self.admit(range)?)
    }
}
