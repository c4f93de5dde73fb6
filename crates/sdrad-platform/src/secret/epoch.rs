//! Host: tells a secret that it is in the child of a `fork`, with no system call.
//!
//! The kernel wipes one page in each child, so this holds for a `fork` that runs no handlers.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use sdrad_base::Error;
use sdrad_base::os::{self, WRITABLE};

use super::pages::no_room;
use crate::keys::sealed;
use crate::machine;

struct Page {
    /// Differs from the number of every ancestor process. Zero until this process makes a secret.
    number: AtomicU64,
    /// The PKRU of the thread that came through the `fork`. Zero has every key open.
    survivor: AtomicU32,
}

/// Not a `OnceLock`, which a `fork` could leave locked.
static PAGE: AtomicPtr<Page> = AtomicPtr::new(ptr::null_mut());
static NEXT: AtomicU64 = AtomicU64::new(1);

/// Names the process that made a secret.
pub struct Epoch {
    page: &'static Page,
    number: u64,
}

impl Epoch {
    pub fn current() -> Result<Epoch, Error> {
        let page = page().map_or_else(map_page, Ok)?;
        if page.number.load(Acquire) == 0 {
            let _ = page.number.compare_exchange(0, NEXT.fetch_add(1, AcqRel), AcqRel, Acquire);
        }
        Ok(Epoch { page, number: page.number.load(Acquire) })
    }

    #[inline]
    pub fn is_current(&self) -> bool {
        self.page.number.load(Relaxed) == self.number
    }

    /// The rights of the only thread whose scopes outlived the latest `fork`.
    pub fn survivors_pkru(&self) -> u32 {
        self.page.survivor.load(Relaxed)
    }
}

fn page() -> Option<&'static Page> {
    // SAFETY: `map_page` stores only a page that is never unmapped, and zeros are a valid `Page`.
    unsafe { PAGE.load(Acquire).as_ref() }
}

#[cold]
fn map_page() -> Result<&'static Page, Error> {
    let range = os::map_anonymous(os::page_size(), WRITABLE).map_err(no_room)?;
    let new: *mut Page = ptr::with_exposed_provenance_mut(range.start);
    // SAFETY: the page is new and ours until it is published. The handler is a plain function.
    unsafe {
        if let Err(errno) = os::advise(&range, libc::MADV_WIPEONFORK) {
            os::unmap(&range);
            return Err(machine::kernel_lacks("MADV_WIPEONFORK", errno));
        }
        match PAGE.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire) {
            Ok(_) => {
                libc::pthread_atfork(None, None, Some(note_survivor));
                Ok(&*new)
            }
            Err(first) => {
                os::unmap(&range);
                Ok(&*first)
            }
        }
    }
}

extern "C" fn note_survivor() {
    if let Some((page, cache)) = page().zip(sealed::if_started()) {
        page.survivor.store(cache.seal.current().0, Relaxed);
    }
}
