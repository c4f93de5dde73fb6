//! Host: the memory that holds a thread's saved registers.
//!
//! Every domain can read the host's heap, so those of a private one lie under a sealed key.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{self, NonNull};
use std::sync::{Mutex, Weak};

use sdrad_sys::Context;

use crate::memory::WRITABLE;
use crate::os::{self, Errno};
use crate::runtime::pool::Pool;
use crate::runtime::sealed::Window;
use crate::runtime::{arenas, machine};

const XSAVE_ALIGNMENT: usize = 64;
const XSAVE_AT: usize = size_of::<Context>().next_multiple_of(XSAVE_ALIGNMENT);

/// A context, followed by its XSAVE area. A sealed one is used only within a window.
pub struct Block {
    start: NonNull<Context>,
    pub sealed: Option<&'static Pool>,
}

// SAFETY: the block owns the memory, and the context's pointer leads only into it.
unsafe impl Send for Block {}

fn layout() -> Layout {
    let size: usize = XSAVE_AT + machine::xsave_size().next_multiple_of(XSAVE_ALIGNMENT);
    Layout::from_size_align(size, XSAVE_ALIGNMENT).expect("an XSAVE area is small")
}

/// Sealed blocks are wiped and used again. Unmapping them one by one could use up the mappings.
pub static SPARE: Mutex<Vec<usize>> = Mutex::new(Vec::new());

fn map_sealed(pool: &Pool) -> Result<*mut u8, Errno> {
    if let Some(start) = os::lock(&SPARE).pop() {
        return Ok(ptr::with_exposed_provenance_mut(start));
    }
    let pages: Range<usize> = os::map_anonymous(os::page_up(layout().size()), libc::PROT_NONE)?;
    // SAFETY: the pages are new and ours.
    unsafe {
        os::advise(&pages, libc::MADV_DONTDUMP)
            .and_then(|()| os::protect(&pages, WRITABLE, pool.parked()))
            .inspect_err(|_| os::unmap(&pages))?;
    }
    arenas::add(&pages, Weak::new());
    Ok(ptr::with_exposed_provenance_mut(pages.start))
}

impl Block {
    /// Zeros, but for the place and size of the XSAVE area. It fails as `Box::new` does.
    pub fn new(sealed: Option<&'static Pool>) -> Block {
        let start: *mut u8 = match sealed {
            Some(pool) => map_sealed(pool).unwrap_or_default(),
            // SAFETY: the layout is not empty.
            None => unsafe { alloc::alloc_zeroed(layout()) },
        };
        let Some(context) = NonNull::new(start.cast::<Context>()) else {
            alloc::handle_alloc_error(layout())
        };
        let mut block: Block = Block { start: context, sealed };
        (block.xsave, block.xsave_size) =
            (start.wrapping_add(XSAVE_AT).cast(), layout().size() - XSAVE_AT);
        block
    }
}

impl Deref for Block {
    type Target = Context;

    #[inline(always)]
    fn deref(&self) -> &Context {
        // SAFETY: the block owns it, and zeros are a valid context.
        unsafe { self.start.as_ref() }
    }
}

impl DerefMut for Block {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Context {
        // SAFETY: as in `deref`.
        unsafe { self.start.as_mut() }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let start: *mut u8 = self.start.as_ptr().cast();
        let Some(pool) = self.sealed else {
            // SAFETY: `new` allocated it with this layout.
            return unsafe { alloc::dealloc(start, layout()) };
        };
        let _window: Window = Window::new(pool.bits(), 0);
        // SAFETY: `new` mapped the pages, and their key is open.
        unsafe { libc::explicit_bzero(start.cast(), layout().size()) };
        os::lock(&SPARE).push(start.expose_provenance());
    }
}
