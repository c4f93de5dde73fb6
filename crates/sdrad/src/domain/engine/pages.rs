//! Host: whole pages that the host owns, for a buffer or an output.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr;

use sdrad_base::os::page_size;
use sdrad_base::{Error, ErrorKind};

pub enum Pages {
    #[cfg(has_back_end)]
    Mapped(sdrad_platform::OwnedPages),
    Allocated(Block),
}

pub struct Block {
    start: usize,
    layout: Layout,
}

impl Pages {
    /// At least `length` zeros, from the heap.
    pub fn allocate(length: usize) -> Result<Pages, Error> {
        let no_room =
            || Error::new(ErrorKind::ResourceLimit, format!("cannot allocate {length} bytes"));
        let layout = Layout::from_size_align(length.max(1), page_size()).map_err(|_| no_room())?;
        // SAFETY: the layout is not empty.
        match unsafe { alloc::alloc_zeroed(layout) }.expose_provenance() {
            0 => Err(no_room()),
            start => Ok(Pages::Allocated(Block { start, layout })),
        }
    }

    #[inline]
    pub fn start(&self) -> usize {
        match self {
            #[cfg(has_back_end)]
            Pages::Mapped(pages) => pages.start,
            Pages::Allocated(block) => block.start,
        }
    }
}

#[cfg(has_back_end)]
impl From<sdrad_platform::OwnedPages> for Pages {
    fn from(pages: sdrad_platform::OwnedPages) -> Pages {
        Pages::Mapped(pages)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `allocate` has got the block with this layout.
        unsafe { alloc::dealloc(ptr::with_exposed_provenance_mut(self.start), self.layout) };
    }
}
