//! Host: asks the kernel which anonymous pages of the process are in memory or in swap.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use nix::sys::sysinfo::sysinfo;
use rangemap::RangeSet;
use sdrad_base::os::{self, page_size};

use crate::worker;

/// The list of the first thread is empty once that has ended.
const PAGEMAP: &str = "/proc/thread-self/pagemap";
const PAGEMAP_SCAN: usize = 0xc060_6610;
/// `PAGE_IS_PRESENT` and `PAGE_IS_SWAPPED`, and the same two in an entry of the list.
const SCANNED_IN_USE: usize = 3 << 3;
const LISTED_IN_USE: u64 = 3 << 62;
/// How much one question covers, where the answer has an entry for each page.
const STEP: usize = 256 << 20;

/// The kernel's `struct pm_scan_arg`.
#[derive(Default)]
#[repr(C)]
struct Scan {
    size: usize,
    flags: usize,
    start: usize,
    end: usize,
    walk_end: usize,
    vec: usize,
    vec_len: usize,
    max_pages: usize,
    category_inverted: usize,
    category_mask: usize,
    category_anyof_mask: usize,
    return_mask: usize,
}

pub fn runs(range: &Range<usize>) -> Option<Vec<Range<usize>>> {
    let asked = range.clone();
    let found = worker::apart(move || {
        // A set-id program may not open its own list.
        let list = File::open(PAGEMAP).ok()?;
        scan(&list, &asked).or_else(|| read(&list, &asked))
    });
    let has_no_swap = || sysinfo().is_ok_and(|it| it.swap_total() == 0);
    found.or_else(|| has_no_swap().then(|| resident(range))).map(Vec::from_iter)
}

/// This skips empty page tables, but needs Linux 6.7.
fn scan(list: &File, range: &Range<usize>) -> Option<RangeSet<usize>> {
    let (mut runs, mut start) = (RangeSet::new(), range.start);
    let mut found: Vec<[usize; 3]> = vec![[0; 3]; 256];
    while start < range.end {
        let mut scan = Scan {
            size: size_of::<Scan>(),
            start,
            end: range.end,
            vec: os::address_of_mut(&mut *found),
            vec_len: found.len(),
            category_anyof_mask: SCANNED_IN_USE,
            ..Scan::default()
        };
        let arguments = [list.as_raw_fd() as usize, PAGEMAP_SCAN, os::address_of_mut(&mut scan)];
        // SAFETY: the kernel writes only `scan`, and at most `vec_len` entries of `found`.
        let count = unsafe { os::syscall(libc::SYS_ioctl, &arguments) }.ok()?;
        runs.extend(found.get(..count)?.iter().map(|[start, end, _]| *start..*end));
        start = Some(scan.walk_end).filter(|next| *next > start)?;
    }
    Some(runs)
}

fn steps(range: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(STEP).map(|start| os::overlap(range, &os::span(start, STEP)))
}

fn read(list: &File, range: &Range<usize>) -> Option<RangeSet<usize>> {
    let size = |range: &Range<usize>| range.len() / page_size() * size_of::<u64>();
    let (mut runs, mut buffer) = (RangeSet::new(), vec![0_u8; size(&(0..STEP))]);
    for step in steps(range) {
        let bytes = &mut buffer[..size(&step)];
        list.read_exact_at(bytes, size(&(0..step.start)) as u64).ok()?;
        // As a rule all entries are alike, and one comparison shows that.
        if bytes[size_of::<u64>()..] == bytes[..bytes.len() - size_of::<u64>()]
            && !is_in_use(bytes.first_chunk()?)
        {
            continue;
        }
        let entries = step.step_by(page_size()).zip(bytes.as_chunks().0);
        runs.extend(
            entries.filter(|(_, it)| is_in_use(it)).map(|(page, _)| os::span(page, page_size())),
        );
    }
    Some(runs)
}

fn is_in_use(entry: &[u8; 8]) -> bool {
    u64::from_ne_bytes(*entry) & LISTED_IN_USE != 0
}

fn resident(range: &Range<usize>) -> RangeSet<usize> {
    steps(range).flat_map(|step| os::resident(&step)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arena::OwnedPages;

    #[test]
    fn each_way_finds_the_written_pages_even_once_they_are_closed() {
        let mut pages = OwnedPages::new(2 * STEP + 3 * page_size(), os::WRITABLE).unwrap();
        // SAFETY: the pages are the test's.
        unsafe { os::advise(&pages, libc::MADV_NOHUGEPAGE) }.ok();
        let written = (0..600)
            .map(|index| pages.start + 2 * index * page_size())
            .chain([pages.end - page_size()]);
        let written: RangeSet<usize> = written.map(|page| os::span(page, page_size())).collect();
        for run in written.iter() {
            // SAFETY: as above.
            unsafe { std::ptr::with_exposed_provenance_mut::<u8>(run.start).write_volatile(1) };
        }
        pages.protect(libc::PROT_NONE, None).unwrap();
        assert_eq!(runs(&pages), Some(Vec::from_iter(written.clone())));
        assert_eq!(read(&File::open(PAGEMAP).unwrap(), &pages).as_ref(), Some(&written));
        assert_eq!(resident(&pages), written);
    }
}
