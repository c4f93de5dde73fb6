//! Host: says whose the pages are that a memory call names.

use std::ops::Range;

use sdrad_base::arch::{address_end, untagged};
use sdrad_base::os::{self, objects, page_size};

use crate::task::{Call, INVALID, Stop, denied};

pub const NO_MEMORY: Stop = Stop::Errno(libc::ENOMEM);
/// Null pointers and stray integers lie below this, and as a rule no mapping does.
const LOW: usize = 1 << 32;
/// Up to this size, asking about each page is faster than reading the list of mappings.
const FEW: usize = 1 << 20;

/// The pages that a call names. `wraps` is the kernel's answer if they have no end.
pub fn pages(address: usize, length: usize, wraps: Stop) -> Result<Range<usize>, Stop> {
    let address = untagged(address);
    if !address.is_multiple_of(page_size()) {
        return Err(INVALID);
    }
    let end = length.checked_next_multiple_of(page_size()).and_then(|it| address.checked_add(it));
    end.map(|end| address..end).ok_or(wraps)
}

/// Returns `true` if the domain may change `range`, and `false` if nobody has anything there. The
/// kernel must not get the call then, because the host may map something at any moment.
pub fn is_own(call: &Call<'_>, name: &str, range: &Range<usize>) -> Result<bool, Stop> {
    if call.instance().arena().is_usable(range) {
        return Ok(true);
    }
    if is_vacant(call, range) {
        return Ok(false);
    }
    let what = format!("{name} {} bytes at {:#x}, which are not its own", range.len(), range.start);
    Err(denied(what, "a domain must not free, resize or protect the host's memory"))
}

/// Whether the process has no mapping within `range`, as far as the domain may know.
pub fn is_vacant(call: &Call<'_>, range: &Range<usize>) -> bool {
    let range = os::overlap(range, &(0..address_end()));
    let isolation = &call.space().isolation;
    // The answer would help to find the host's memory, at no risk of a rewind.
    let is_secret = !isolation.reads_host || isolation.code.is_hardened();
    if !range.is_empty() && range.end > LOW && is_secret {
        return false;
    }
    if range.len() <= FEW {
        return !range.step_by(page_size()).any(os::is_mapped);
    }
    let is_apart = |mapping: &objects::Mapping| os::overlap(&mapping.range, &range).is_empty();
    objects::mappings().is_ok_and(|all| !all.is_empty() && all.iter().all(is_apart))
}
