//! Host: moves an instance's pages to the host.

#![allow(unsafe_code)]

use std::ops::Range;

use super::arena;
use super::{Backing, Memory, Refusal, WRITABLE};
use crate::os::{self, Errno, PAGE};

impl Memory {
    /// Gives the host new pages that hold `bytes` at the same offset in the first. With `moves`,
    /// the whole pages among them leave the instance, which finds zeros there.
    pub fn hand_over(
        &mut self,
        bytes: &Range<usize>,
        moves: bool,
    ) -> Result<Range<usize>, Refusal> {
        let pages: Range<usize> = os::page_down(bytes.start)..os::page_up(bytes.end);
        let whole: Range<usize> = os::page_up(bytes.start)..os::page_down(bytes.end);
        let mut movable: Vec<Range<usize>> = Vec::new();
        if moves && self.arena.remote.is_none() && !whole.is_empty() {
            // The snapshot must have what it will put back.
            self.warm(&whole)?;
            let plain = self.regions(&whole).into_iter().filter(|(_, region)| {
                region.backing == Backing::Anonymous && region.protection == WRITABLE
            });
            movable.extend(plain.map(|(piece, _)| piece));
        }
        let target: Range<usize> = os::map_anonymous(pages.len(), WRITABLE)?;
        let shift: usize = target.start.wrapping_sub(pages.start);
        let fill = || -> Result<(), Errno> {
            let mut next: usize = bytes.start;
            for piece in &movable {
                copy(&(next..piece.start), shift)?;
                move_pages(piece, shift)?;
                next = piece.end;
            }
            copy(&(next..bytes.end), shift)
        };
        // SAFETY: the target is new and ours.
        fill().inspect_err(|_| unsafe { os::unmap(&target) })?;
        Ok(target)
    }
}

fn copy(from: &Range<usize>, shift: usize) -> Result<(), Errno> {
    // SAFETY: `hand_over` has mapped the target for this, and the copy survives a fault.
    let copied: bool =
        unsafe { arena::copy(from.start.wrapping_add(shift), from.start, from.len()) };
    copied.then_some(()).ok_or(Errno(libc::EFAULT))
}

/// The source stays mapped, since the arena may have no hole. A fixed move that fails can leave
/// one in the target, so the first step, which may well fail, lets the kernel choose the place.
fn move_pages(from: &Range<usize>, shift: usize) -> Result<(), Errno> {
    let (start, length): (usize, usize) = (from.start, from.len());
    let keeping: usize = (libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP) as usize;
    // SAFETY: the source is the instance's, into which no reference points.
    let staged: Range<usize> =
        match unsafe { os::syscall(libc::SYS_mremap, &[start, length, length, keeping]) } {
            Ok(staged) => os::span(staged, length),
            // To the kernel it is more than one mapping.
            Err(Errno(libc::EFAULT)) if length > PAGE => {
                let middle: usize = start + os::page_down(length / 2);
                return move_pages(&(start..middle), shift)
                    .and_then(|()| move_pages(&(middle..from.end), shift));
            }
            Err(_) => return copy(from, shift),
        };
    let arguments: [usize; 5] =
        [staged.start, length, length, arena::MREMAP_TO, start.wrapping_add(shift)];
    // SAFETY: the staged pages and the target are ours.
    unsafe {
        os::protect(&staged, WRITABLE, 0)
            .and_then(|()| os::syscall(libc::SYS_mremap, &arguments))
            .inspect_err(|_| os::unmap(&staged))
            .map(drop)
    }
}
