//! Host: changes code that other threads of the host may be running.
//!
//! Each change is made to a copy of the page, which then takes the page's place in one
//! step. A patch replaces one whole instruction, so no thread is ever in the middle of one.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::{ptr, slice};

use libc::{PROT_EXEC, PROT_READ};
use rangemap::RangeSet;
use sdrad_base::os::objects::{self, Mapping};
use sdrad_base::os::{self, Errno, Key, WRITABLE, page_size};
use sdrad_scan::{Fix, LONGEST, Role, Source};

use super::HostCode;
use crate::code::scan_cache;
use crate::runtime::thread;

/// Well within the reach of a 32-bit displacement.
const NEAR: usize = 1 << 30;
const NO_ROOM: &str = "there are no free addresses near it";
const READ_ONLY: &str = "the kernel refuses to replace its page";

pub(super) struct Outcome {
    pub non_executable: RangeSet<usize>,
    pub traps: bool,
}

/// # Safety
/// `range` stays mapped and unchanged for `'a`.
pub(super) unsafe fn bytes<'a>(range: &Range<usize>) -> &'a [u8] {
    // SAFETY: passed on to the caller.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(range.start), range.len()) }
}

/// The patterns in `pages` that are not the gate's, and those at a page boundary with other code.
///
/// # Safety
/// The loader keeps `pages` mapped and readable meanwhile.
pub(super) unsafe fn sites(pages: &Range<usize>) -> Vec<usize> {
    // SAFETY: passed on to the caller.
    let inner = sdrad_scan::find(unsafe { bytes(pages) })
        .into_iter()
        .map(|hit| pages.start + hit.range.start);
    let boundaries = [pages.start, pages.end].into_iter().flat_map(|boundary| {
        let mut around: [u8; 2 * LONGEST] = [0; 2 * LONGEST];
        let _ = os::read_own_memory(boundary - LONGEST, &mut around);
        let hits = sdrad_scan::find(&around).into_iter().map(|hit| hit.range);
        hits.filter(|hit| hit.start < LONGEST && LONGEST < hit.end)
            .map(move |hit| boundary - LONGEST + hit.start)
            .filter(move |_| {
                is_executable(if boundary == pages.start { boundary - 1 } else { boundary })
            })
    });
    inner.chain(boundaries).filter(|site| !scan_cache::is_gate(*site)).collect()
}

fn is_executable(address: usize) -> bool {
    let holds = |mapping: &Mapping| mapping.executable && mapping.range.contains(&address);
    objects::mappings().map_or(true, |all| all.iter().any(holds))
}

/// Whether a pattern may still start at `address`, which may be unmapped by now.
pub(super) fn is_pattern(address: usize) -> bool {
    let mut code: [u8; LONGEST] = [0; LONGEST];
    match os::read_own_memory(address, &mut code) {
        Ok(()) => !sdrad_scan::find(&code).is_empty(),
        Err(_) => is_executable(address),
    }
}

/// Where a thread continues after `SIGILL` at `ip`, if the host's instruction there has moved.
///
/// # Safety
/// The CPU has just fetched the instruction at `ip`, so it is mapped.
pub unsafe fn redirect(ip: usize) -> Option<usize> {
    // SAFETY: passed on to the caller.
    Some(unsafe { sdrad_sys::sdrad_redirect(ip) }).filter(|target| *target != 0)
}

/// Reserves `length` bytes near `address`, away from where the heap and the stack grow.
pub(super) fn reserve_near(address: usize, length: usize) -> Option<Range<usize>> {
    let mappings = objects::mappings().ok()?;
    let gaps = mappings.windows(2).map(|pair| pair[0].range.end..pair[1].range.start);
    let mut starts: Vec<usize> = (gaps.filter(|gap| gap.len() >= length))
        .map(|gap| if gap.start <= address { gap.end - length } else { gap.start })
        .filter(|start| start.abs_diff(address) < NEAR)
        .collect();
    starts.sort_by_key(|start| (*start > address, start.abs_diff(address)));
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    starts.into_iter().find_map(|start| {
        // SAFETY: MAP_FIXED_NOREPLACE replaces nothing.
        unsafe { os::syscall(libc::SYS_mmap, &[start, length, 0, flags as usize, usize::MAX]) }
            .map(|start| os::span(start, length))
            .ok()
    })
}

/// Puts new pages that start with `content` in the place of those at `address`.
///
/// # Safety
/// The pages are ours, or `content` does what the code in them does.
pub(super) unsafe fn replace(address: usize, content: &[u8], rights: i32) -> Result<(), Errno> {
    let length = os::page_up(content.len());
    let staged = os::map_anonymous(length, WRITABLE)?;
    let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize;
    // SAFETY: `staged` is new and long enough. The move is passed on to the caller.
    unsafe {
        ptr::copy(content.as_ptr(), ptr::with_exposed_provenance_mut(staged.start), content.len());
        os::protect(&staged, rights, Some(Key::DEFAULT))
            .and_then(|()| {
                os::syscall(libc::SYS_mremap, &[staged.start, length, length, flags, address])
            })
            .inspect_err(|_| os::unmap(&staged))
            .map(drop)
    }
}

impl HostCode {
    /// Applies `patches` to the code around them, which then has `rights`.
    ///
    /// # Safety
    /// The loader keeps that code mapped and readable meanwhile. The patches keep its meaning.
    pub(super) unsafe fn apply(
        &mut self,
        patches: &[(usize, &[u8])],
        rights: i32,
    ) -> Result<(), Errno> {
        let pages = |(at, new): &(usize, &[u8])| os::page_down(*at)..os::page_up(at + new.len());
        for run in patches.iter().map(pages).collect::<RangeSet<usize>>() {
            // SAFETY: passed on to the caller.
            let mut copy = unsafe { bytes(&run) }.to_vec();
            for (at, new) in patches.iter().filter(|(at, _)| run.contains(at)) {
                copy[at - run.start..][..new.len()].copy_from_slice(new);
            }
            // SAFETY: passed on to the caller.
            unsafe { replace(run.start, &copy, rights) }?;
            self.written.insert(run);
        }
        Ok(())
    }

    /// Fixes the sites in `pages` that `file` explains.
    ///
    /// # Safety
    /// The loader keeps `pages` mapped and readable meanwhile.
    pub(super) unsafe fn rewrite(
        &mut self,
        pages: &Range<usize>,
        base: usize,
        file: &File,
        rights: i32,
    ) -> Result<Outcome, &'static str> {
        let place = |address: u64| -> usize { base.wrapping_add(address as usize) };
        let mut sites =
            sdrad_scan::scan_file(Source::File(file)).map_err(|_| "its file is malformed")?.sites;
        sites.retain(|site| {
            let start = place(site.pattern.start);
            pages.contains(&start) && !scan_cache::is_gate(start)
        });
        for site in &mut sites {
            // A debugger, or the hook in the loader, may have changed bytes nearby.
            let start = place(site.window.address);
            let window = os::span(start, site.window.bytes.len());
            let held = os::overlap(&window, pages);
            let old = site.window.bytes.clone();
            // SAFETY: `held` is within `pages`.
            site.window.bytes[held.start - start..held.end - start]
                .copy_from_slice(unsafe { bytes(&held) });
            let is_same = |range: &Range<u64>| -> bool {
                let part =
                    place(range.start).wrapping_sub(start)..place(range.end).wrapping_sub(start);
                old.get(part.clone()) == site.window.bytes.get(part)
            };
            if !site.instructions.iter().chain([&site.pattern]).all(is_same) {
                return Err("its file is not the version that the host runs");
            }
            let padding = site.padding.iter().filter(|range| is_same(range)).cloned();
            site.padding =
                padding.filter(|r| os::encloses(pages, &(place(r.start)..place(r.end)))).collect();
        }

        self.drop_detours_within(pages);
        let mut size = page_size();
        let (room, rewrite) = loop {
            let room = reserve_near(pages.start, size).ok_or(NO_ROOM)?;
            let rewrite = sdrad_scan::rewrite(
                &sites,
                room.start.wrapping_sub(base) as u64,
                Role::Host(thread::gate_page_bit()),
            );
            if rewrite.detours.len() <= size {
                break (room, rewrite);
            }
            // SAFETY: the reservation is ours, and unused.
            unsafe { os::unmap(&room) };
            size = os::page_up(rewrite.detours.len());
        };
        self.detours.push((pages.clone(), room.clone()));
        if !rewrite.detours.is_empty() {
            // SAFETY: the reservation is ours.
            unsafe { replace(room.start, &rewrite.detours, PROT_READ | PROT_EXEC) }
                .map_err(|_| READ_ONLY)?;
            self.written.insert(room);
        }
        // SAFETY: `&mut self` proves that `HOST_CODE` is locked, which excludes other writers.
        let add = |&(from, to)| unsafe { sdrad_sys::sdrad_redirect_add(place(from), place(to)) };
        if !rewrite.traps.iter().all(add) {
            return Err("too many instructions have no room for a jump");
        }
        let patches: Vec<(usize, &[u8])> =
            rewrite.patches.iter().map(|patch| (place(patch.address), &*patch.bytes)).collect();
        if !patches.iter().all(|(at, new)| os::encloses(pages, &os::span(*at, new.len()))) {
            return Err("it spans two segments");
        }
        // SAFETY: the patches are within `pages`, and the rewriter keeps the meaning of the code.
        unsafe { self.apply(&patches, rights) }.map_err(|_| READ_ONLY)?;

        // The host's code is never translated, so a page that may hold code stays as it is.
        let data = sites.iter().zip(&rewrite.fixes).filter(|(_, fix)| **fix == Fix::NoExecute);
        let data = data.filter_map(|(site, _)| Some(os::span(place(site.data_page?), page_size())));
        let non_executable: RangeSet<usize> =
            data.filter(|page| os::encloses(pages, page)).collect();
        for run in non_executable.iter() {
            // SAFETY: the pages hold no code, and stay readable.
            unsafe { os::protect(run, PROT_READ, Some(Key::DEFAULT)) }.map_err(|_| READ_ONLY)?;
        }
        Ok(Outcome { non_executable, traps: !rewrite.traps.is_empty() })
    }

    /// Unmaps the detours of libraries that were where `pages` are now.
    fn drop_detours_within(&mut self, pages: &Range<usize>) {
        let is_gone = |(code, _): &mut (Range<usize>, _)| !os::overlap(code, pages).is_empty();
        for (_, room) in self.detours.extract_if(.., is_gone) {
            // SAFETY: the pages are ours, and the code that led to them is unloaded.
            unsafe { os::unmap(&room) };
            self.written.remove(room);
            super::interrupt_hardened_domains();
        }
    }
}
