//! Host: patches a `syscall` instruction of a library that is running, so that it costs no signal.
//!
//! The patch is a change of mapping like any other: a reset undoes it, and a checkpoint keeps it.

use std::ops::Range;
use std::os::fd::AsRawFd;

use sdrad_base::os::{self, page_size};
use sdrad_platform::arch::gate;
use sdrad_platform::code::{loaded, scan_cache};
use sdrad_platform::{Source, runtime};
use sdrad_scan::{Rewrite, Role, SyscallSite};

use super::code::Scan;
use super::{Backing, Memory, Region};
use crate::files::{Description, Descriptor};

const CODE: i32 = libc::PROT_READ | libc::PROT_EXEC;
/// Each patch costs an instance some mappings.
const MAX_DETOURED: usize = 256;

impl Memory<'_> {
    /// Patches the `syscall` that ends at `end`. If it cannot, the instruction goes on trapping.
    pub fn patch_system_call(&mut self, end: usize) {
        if self.layout.detours.count() < MAX_DETOURED {
            _ = runtime::stack::with_room(|| self.try_to_patch(end));
        }
    }

    fn try_to_patch(&mut self, end: usize) -> Option<()> {
        let object = self.objects().iter().find(|it| it.range.contains(&end))?;
        // A plain `close` would drop the host's record locks on the file.
        let opened = Descriptor::new(loaded::reopen(object)?, Description::new(object.file, None));
        let (base, file) = (object.range.start, opened.file()?);
        let known = scan_cache::of(file)?;
        let ways = known.ways_to_patch(file, (end - base) as u64);
        let window = &ways.first()?.window;
        let window = os::span(base + window.address as usize, window.bytes.len());
        let pages = os::page_down(window.start)..os::page_up(window.end);
        let offset = known.offset_of(pages.start - base).filter(|_| self.is_plain_code(&pages))?;
        let mut bytes = vec![0_u8; pages.len()];
        self.guard.read_into(pages.start, &mut bytes).then_some(())?;

        // The library may be about to map again what it has just unmapped.
        let used = &self.snapshot.remapped;
        let detour =
            self.find_room_near(end, page_size(), used).ok().filter(|it| !used.overlaps(it))?.start;
        let live = &bytes[window.start - pages.start..][..window.len()];
        let rewrite = |way: &SyscallSite| rewrite(way.among(live)?, detour.wrapping_sub(base));
        let rewrite = ways.iter().find_map(rewrite)?;
        let mut jumps = Vec::new();
        for patch in &rewrite.patches {
            let jump = os::span(base + patch.address as usize, patch.bytes.len());
            bytes[jump.start - pages.start..][..jump.len()].copy_from_slice(&patch.bytes);
            jumps.push(jump);
        }

        // The last jump is in the place of an instruction, which the unwind tables cover.
        jumps.pop();
        self.add_detours(&pages, detour, &rewrite, jumps).ok()?;
        // Another thread sees the old pages or the new, and waits while those are scanned.
        let copy = Source::file(libc::MAP_PRIVATE, file.as_raw_fd(), offset);
        self.map(&pages, CODE, Some(&Source { patches: &[(pages.start, &bytes)], ..copy })).ok()?;
        self.account().ok()
    }

    /// Whether `pages` are all a file's code, which the domain cannot write.
    fn is_plain_code(&self, pages: &Range<usize>) -> bool {
        let is_plain = |it: Region| {
            (it.protection, it.backing, it.scan) == (CODE, Backing::File, Scan::Passed)
        };
        pages.clone().step_by(page_size()).all(|at| self.region(at).is_some_and(is_plain))
    }
}

/// `detour` is counted from the object's start, as the site's addresses are.
fn rewrite(site: SyscallSite, detour: usize) -> Option<Rewrite> {
    let (onward, detour) = (&gate::JUMP_TO_RAW_CALL, detour as u64);
    Some(sdrad_scan::rewrite_with_patched_calls(&[], &[site], onward, detour, Role::Domain))
        .filter(|it| !it.patches.is_empty() && it.detours.len() <= page_size())
}
