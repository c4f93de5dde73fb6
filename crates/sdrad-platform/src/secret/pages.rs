//! Host: the memory of one secret: its pages, with a guard page at each end.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::ops::Range;
use std::ptr::{self, NonNull};

use sdrad_base::os::{self, Errno, Key, WRITABLE, page_size};
use sdrad_base::{Error, ErrorKind, Place, reserved};

pub fn no_room(errno: Errno) -> Error {
    Error::new(ErrorKind::ResourceLimit, format!("cannot map memory for a secret: {errno}"))
        .help("use fewer or smaller secrets, or raise vm.max_map_count or RLIMIT_AS")
}

pub struct Pages {
    whole: Range<usize>,
}

impl Pages {
    /// Maps zeros under `key`. The value's place is at their end, so that running past it
    /// faults in a scope too.
    pub fn map(layout: Layout, key: Key) -> Result<(Pages, NonNull<u8>), Error> {
        let length = os::page_up(layout.size().max(1)) + 2 * page_size();
        let whole = os::map_anonymous(length, libc::PROT_NONE).map_err(no_room)?;
        let pages = Pages { whole };
        let inner = pages.inner();
        // SAFETY: the mapping is new and ours.
        let prepared = unsafe {
            os::advise(&inner, libc::MADV_DONTDUMP)
                .and_then(|()| os::advise(&inner, libc::MADV_WIPEONFORK))
                .and_then(|()| pages.tag(key))
                .inspect_err(|_| os::unmap(&pages.whole))
        };
        prepared.map_err(no_room)?;
        // A plain `mlock` would touch the pages, which this thread may not. Over the limit
        // it fails, and the secret is as safe from this process as before.
        let _ = os::lock_in_memory(&inner);
        reserved::add(&pages.whole, Place::Secret);
        let place = ptr::with_exposed_provenance_mut(inner.end - layout.size());
        Ok((pages, NonNull::new(place).expect("a guard page lies below it")))
    }

    fn inner(&self) -> Range<usize> {
        self.whole.start + page_size()..self.whole.end - page_size()
    }

    /// # Safety
    /// The pages are still mapped, and no scope is open.
    pub unsafe fn tag(&self, key: Key) -> Result<(), Errno> {
        // SAFETY: passed on to the caller.
        unsafe { os::protect(&self.inner(), WRITABLE, Some(key)) }
    }

    /// Wipes and unmaps the pages. The kernel clears a freed page only when it is used again.
    ///
    /// # Safety
    /// As for [`Pages::tag`]. The caller has also opened their key, and uses them no more.
    pub unsafe fn destroy(&self) {
        let inner = self.inner();
        // SAFETY: passed on to the caller.
        unsafe { libc::explicit_bzero(ptr::with_exposed_provenance_mut(inner.start), inner.len()) };
        // First, since the next mapping at this address may be listed too.
        reserved::remove(&self.whole);
        // SAFETY: passed on to the caller.
        unsafe { os::unmap(&self.whole) };
    }
}
