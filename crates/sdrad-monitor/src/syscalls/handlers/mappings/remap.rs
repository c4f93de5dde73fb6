//! Host: a domain's `mremap`.

use std::ops::Range;

use libc::{MREMAP_FIXED, MREMAP_MAYMOVE};
use sdrad_base::arch::address_end;
use sdrad_base::os::{self, page_size};

use super::ranges::{NO_MEMORY, is_own, pages};
use crate::pressure;
use crate::task::{Call, FAULT, INVALID, Reply};
use crate::vm::{Backing, Refusal};

pub fn remap_pages(call: &mut Call<'_>) -> Reply {
    let [address, old_length, new_length, _, target, _] = call.args;
    let (flags, length) = (call.int(3), os::page_up(new_length));
    let old = pages(address, old_length, INVALID)?;
    let fixed = (flags & MREMAP_FIXED != 0).then(|| pages(target, length, INVALID)).transpose()?;
    if !(page_size()..=address_end()).contains(&length)
        || ![0, MREMAP_MAYMOVE, MREMAP_MAYMOVE | MREMAP_FIXED].contains(&flags)
        || fixed
            .as_ref()
            .is_some_and(|new| new.end > address_end() || !os::overlap(new, &old).is_empty())
    {
        return Err(INVALID);
    }
    if !is_own(call, "mremap", &os::span(old.start, old.len().max(page_size())))? {
        return Err(FAULT);
    }
    if let Some(new) = &fixed
        && !is_own(call, "mremap to", new)?
    {
        return Err(NO_MEMORY);
    }

    let memory = &mut call.memory();
    if fixed.is_none() && length <= old.len() {
        memory.region(old.start).ok_or(FAULT)?;
        if length < old.len() {
            memory.unmap(&(old.start + length..old.end))?;
        }
        return Ok(old.start);
    }
    let kept = os::span(old.start, old.len().min(length));
    let region =
        memory.whole_region(&os::span(kept.start, kept.len().max(page_size()))).ok_or(FAULT)?;
    // An old length of zero asks for a second mapping of shared pages.
    let replaces_itself = fixed.as_ref().is_some_and(|new| new.contains(&old.start));
    if old.is_empty() && (region.backing != Backing::Shared || replaces_itself) {
        return Err(INVALID);
    }
    let tail = old.end..old.start + length;
    if fixed.is_none() && region.backing == Backing::Anonymous && memory.is_free(&tail) {
        memory.lengthen(&tail, region)?;
        return Ok(old.start);
    }
    let is_tied = memory.is_tied_to_file(&kept);
    let needs_file = region.backing == Backing::File && length > old.len();
    if flags & MREMAP_MAYMOVE == 0 || (needs_file && !is_tied) {
        return Err(NO_MEMORY);
    }

    let new = fixed
        .map_or_else(|| memory.make_room(length, region.protection, region.is_promised()), Ok)?;
    if region.backing == Backing::Shared {
        memory.alias(old.start, &new, region)?;
    } else {
        match is_tied.then(|| memory.move_file(&kept, &new, region)) {
            Some(Ok(())) => {}
            None | Some(Err(Refusal::Kernel(_))) if !needs_file => {
                pressure::check_room(memory.contents(&kept).iter().map(Range::len).sum())?;
                memory.copy_pages(&kept, &new, region)?;
            }
            Some(Err(refusal)) => return Err(refusal.into()),
            None => return Err(NO_MEMORY),
        }
    }
    if !old.is_empty() {
        memory.unmap(&old)?;
    }
    Ok(new.start)
}
