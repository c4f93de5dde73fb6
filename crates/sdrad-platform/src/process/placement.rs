//! Host: maps a file that refuses to be told its address, as an `io_uring` does.
//!
//! The child's other addresses are filled for a moment, so that the kernel has no choice. The host's
//! view shows zeros there.

use std::ffi::c_int;
use std::ops::Range;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, SYS_mmap, SYS_munmap};
use rangemap::RangeSet;
use sdrad_base::arch::address_end;
use sdrad_base::os::{self, Errno};

use super::servant::{Order, order};
use super::space::ChildSpace;
use crate::arena::Source;

/// No `vm.mmap_min_addr` is higher.
const LOWEST: usize = 1 << 20;

impl ChildSpace {
    pub(super) fn map_without_address(
        &self,
        range: &Range<usize>,
        source: &Source<'_>,
        protection: c_int,
    ) -> Result<(), Errno> {
        let (child, arena) = (&self.child, &self.parts.arena);
        let pages = &mut os::lock(&self.host_pages);
        self.drop_pages(pages)?;
        let kept = self.kept.iter().filter(|it| **it != arena.whole).cloned();
        let mapped: RangeSet<usize> =
            kept.chain([arena.own()]).chain(arena.extents.iter()).collect();
        let gaps: Vec<Range<usize>> = mapped.gaps(&(LOWEST..address_end())).collect();
        let flags = (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED) as usize;
        let fill =
            |gap: &Range<usize>| order(SYS_mmap, &[gap.start, gap.len(), 0, flags, usize::MAX]);
        let mut calls: Vec<Order> = gaps.iter().map(fill).collect();
        calls.push(order(SYS_munmap, &[range.start, range.len()]));
        let (flags, fd) = ((source.flags & !MAP_FIXED) as usize, source.fd as usize);
        calls.push(order(
            SYS_mmap,
            &[0, range.len(), protection as usize, flags, fd, source.offset],
        ));
        let placed = child.carry_out(&child.mapper, &calls, &[]);
        let stray = placed.ok().filter(|it| *it != range.start).map(|it| os::span(it, range.len()));
        child.unmap(gaps.into_iter().chain(stray)).inspect_err(|_| child.end())?;
        if placed == Ok(range.start) {
            return Ok(());
        }
        // The arena never has a hole.
        self.rebase(range, libc::PROT_NONE).and(placed).and(Err(Errno(libc::ENOMEM)))
    }
}
