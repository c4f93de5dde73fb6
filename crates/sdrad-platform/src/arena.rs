//! Host: an instance's address range, and the only code that maps into it.
//!
//! ```text
//! | guard | stack | program, heap -> | mappings -> | mailbox | inbox | buffers | snapshot store |
//!         '------------------ usable --------------'
//! ```
//!
//! The range never has a hole, or the kernel could place host memory there. Nothing in it that the
//! domain can write lies below its stack, so no `alloca` is large enough to land in it. A domain that
//! needs more gets *extents*, which are as usable.

#![allow(unsafe_code)]

mod extents;

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem;
use std::ops::{Deref, Range};
use std::os::fd::RawFd;

use nix::sys::sysinfo::{SysInfo, sysinfo};
use sdrad_base::os::{self, Errno, Key, WRITABLE, page_size};
use sdrad_base::{Error, Place, reserved};

use extents::Extents;

/// Wide enough that an oversized frame lands in it.
const GUARD: usize = 16 << 20;
const MIN_SIZE: usize = 64 << 20;
/// Free addresses are not accounted, so that any of them can serve for `MAP_NORESERVE`.
const FREE: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
const MREMAP_TO: usize = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize;

/// The addresses stay reserved until the arena is dropped. No Rust reference points into them.
#[non_exhaustive]
pub struct Arena {
    reservation: OwnedPages,
    pub whole: Range<usize>,
    /// What the domain may map, unmap and protect from the start. See [`Arena::is_usable`].
    pub usable: Range<usize>,
    pub inbox: Range<usize>,
    pub buffers: Range<usize>,
    /// The snapshot's copies, which only the monitor can reach.
    pub store: Range<usize>,
    /// Whether `RLIMIT_AS` has made the arena smaller than was asked.
    pub is_cramped: bool,
    pub extents: Extents,
}

impl Arena {
    /// Reserves `size` bytes for the domain, as many for its snapshot, a quarter each for input and
    /// for buffers, and an `annex` for the platform.
    pub fn reserve(size: usize, stack_size: usize, annex: usize) -> Result<Arena, Error> {
        let least = (MIN_SIZE + GUARD).saturating_add(stack_size.saturating_mul(2));
        let most = os::page_down((size.max(least) / 4).saturating_mul(10));
        let length = os::fair_size(most, least.saturating_mul(2), 6);
        // The annex may be writable, so it too must lie above the stack.
        let reservation = OwnedPages::reserve(length.saturating_add(annex)).map_err(|errno| {
            match stack_size > size {
                true => Error::no_mapping(errno).help("lower `Builder::stack_size`"),
                false => Error::no_mapping(errno),
            }
        })?;
        reserved::add(&reservation, Place::OtherDomain);
        let (whole, tenth) = (os::span(reservation.start, length), os::page_down(length / 10));
        // Only a checkpoint can need a large store, so the store shrinks first.
        let is_cramped = length < most;
        let usable = whole.start + GUARD..whole.start + if is_cramped { 6 } else { 4 } * tenth;
        let buffers = os::span(usable.end + tenth, tenth);
        let (inbox, store) = (usable.end + 3 * page_size()..buffers.start, buffers.end..whole.end);
        let extents = Extents::default();
        Ok(Arena { reservation, whole, usable, inbox, buffers, store, is_cramped, extents })
    }

    #[inline]
    pub fn mailbox(&self) -> Range<usize> {
        os::span(self.usable.end + page_size(), page_size())
    }

    pub fn stack_guard(&self) -> Range<usize> {
        self.whole.start..self.usable.start
    }

    pub(crate) fn annex(&self) -> Range<usize> {
        self.whole.end..self.reservation.end
    }

    /// The addresses that are the domain's from the start. See [`Arena::owns`].
    #[inline]
    pub fn own(&self) -> Range<usize> {
        self.whole.start..self.buffers.end
    }

    /// Whether all of `range` is the domain's. That stays true until the next reset.
    #[inline]
    pub fn owns(&self, range: &Range<usize>) -> bool {
        os::encloses(&self.own(), range) || self.extents.enclose(range)
    }

    /// Whether the domain may map, unmap and protect all of `range`.
    #[inline]
    pub fn is_usable(&self, range: &Range<usize>) -> bool {
        os::encloses(&self.usable, range) || self.extents.enclose(range)
    }

    /// Each range for which [`Arena::is_usable`] holds.
    pub fn all_usable(&self) -> impl Iterator<Item = Range<usize>> {
        [self.usable.clone()].into_iter().chain(self.extents.iter())
    }

    /// Each range that can hold pages of the instance.
    pub(crate) fn all_pages(&self) -> impl Iterator<Item = Pages<'_>> {
        [self.whole.clone()].into_iter().chain(self.extents.iter()).map(|range| self.pages(&range))
    }

    /// Fails if the kernel would not promise `length` bytes of private memory in one piece.
    pub fn check_commitment(length: usize) -> Result<(), Errno> {
        // It refuses no less than the machine has, unless it is strict and does the counting itself.
        let is_excessive = |it: SysInfo| length as u64 > it.ram_total() + it.swap_total();
        match length >= MIN_SIZE && sysinfo().is_ok_and(is_excessive) {
            true => OwnedPages::new(length, WRITABLE).map(drop),
            false => Ok(()),
        }
    }

    /// The one check between a monitor bug and the host's memory.
    #[inline]
    pub fn pages(&self, range: &Range<usize>) -> Pages<'_> {
        // `whole` is a public field, so only `reservation` proves that the pages are ours.
        let is_inside = os::encloses(&self.whole, range) && os::encloses(&self.reservation, range);
        assert!(is_inside || self.extents.enclose(range), "{range:x?} is outside the instance");
        Pages(range.clone(), PhantomData)
    }

    /// Pages of the annex, which only the platform may change.
    pub(crate) fn annex_pages(&self, range: &Range<usize>) -> Pages<'_> {
        assert!(os::encloses(&self.annex(), range) && os::encloses(&self.reservation, range));
        Pages(range.clone(), PhantomData)
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        reserved::remove(&self.reservation);
    }
}

/// A range within an arena, whose mapping in the host can therefore be changed at will.
pub struct Pages<'a>(Range<usize>, PhantomData<&'a Arena>);

impl Deref for Pages<'_> {
    type Target = Range<usize>;

    #[inline]
    fn deref(&self) -> &Range<usize> {
        &self.0
    }
}

impl Pages<'_> {
    pub fn protect(&self, protection: c_int, key: Option<Key>) -> Result<(), Errno> {
        // SAFETY: no reference points into an arena.
        unsafe { os::protect(self, protection, key) }
    }

    pub fn advise(&self, advice: c_int) -> Result<(), Errno> {
        // SAFETY: as in `protect`.
        unsafe { os::advise(self, advice) }
    }

    /// Turns the pages back into inaccessible zero pages.
    pub fn clear(&self) -> Result<(), Errno> {
        let flags = (FREE | libc::MAP_FIXED) as usize;
        // SAFETY: as in `protect`.
        unsafe { os::syscall(libc::SYS_mmap, &[self.start, self.len(), 0, flags, usize::MAX]) }
            .map(drop)
    }

    pub fn map(
        &self,
        source: &Source<'_>,
        protection: c_int,
        key: Option<Key>,
    ) -> Result<(), Errno> {
        let staged = OwnedPages::stage(self, source, protection, key)?;
        // SAFETY: as in `protect`.
        unsafe { staged.move_to(self.start) }
    }

    /// Maps the shared pages that start at `from` over these as well.
    pub fn alias(&self, from: &Pages<'_>) -> Result<(), Errno> {
        // SAFETY: as in `protect`.
        unsafe { from.duplicate(self.len())?.move_to(self.start) }
    }

    /// Moves the private mapping of a file at `from` over these pages, which may be more and then
    /// show more of the file. `from` is left with the file's own bytes.
    pub(crate) fn move_from(&self, from: &Pages<'_>) -> Result<(), Errno> {
        let mut taken = from.take()?;
        if let Err(errno) = taken.resize(self.len()) {
            // SAFETY: as in `protect`, and the length is still that of `from`.
            return unsafe { taken.move_to(from.start) }.and(Err(errno));
        }
        self.replace(taken)
    }

    /// Puts `pages`, which are as many, in the place of these.
    pub(crate) fn replace(&self, pages: OwnedPages) -> Result<(), Errno> {
        assert_eq!(pages.len(), self.len());
        // SAFETY: as in `protect`.
        unsafe { pages.move_to(self.start) }
    }

    /// Maps `length` bytes of the shared pages that start here a second time, outside the arena.
    pub(crate) fn duplicate(&self, length: usize) -> Result<OwnedPages, Errno> {
        // SAFETY: an old length of zero moves nothing, and the new mapping is ours.
        let start = unsafe {
            os::syscall(libc::SYS_mremap, &[self.start, 0, length, libc::MREMAP_MAYMOVE as usize])
        }?;
        Ok(OwnedPages(os::span(start, length)))
    }

    /// Moves private pages out of the arena, and leaves zeros, since the arena may have no hole.
    pub(crate) fn take(&self) -> Result<OwnedPages, Errno> {
        // SAFETY: as in `protect`.
        unsafe { take(self) }
    }
}

/// Moves the pages of `range` to a new mapping, and leaves the old one empty.
///
/// # Safety
/// The caller owns `range`, and no reference points into it.
unsafe fn take(range: &Range<usize>) -> Result<OwnedPages, Errno> {
    let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP) as usize;
    // SAFETY: passed on to the caller, and the new mapping is ours.
    let start =
        unsafe { os::syscall(libc::SYS_mremap, &[range.start, range.len(), range.len(), flags]) }?;
    Ok(OwnedPages(os::span(start, range.len())))
}

/// A mapping of the host's, which is unmapped when this is dropped.
pub struct OwnedPages(Range<usize>);

impl Deref for OwnedPages {
    type Target = Range<usize>;

    #[inline]
    fn deref(&self) -> &Range<usize> {
        &self.0
    }
}

impl OwnedPages {
    pub(crate) fn new(length: usize, protection: c_int) -> Result<OwnedPages, Errno> {
        os::map_anonymous(length, protection).map(OwnedPages)
    }

    /// Takes addresses, and no memory.
    fn reserve(length: usize) -> Result<OwnedPages, Errno> {
        // SAFETY: without MAP_FIXED the kernel replaces nothing.
        unsafe { os::syscall(libc::SYS_mmap, &[0, length, 0, FREE as usize, usize::MAX]) }
            .map(|start| OwnedPages(os::span(start, length)))
    }

    /// Maps `part` of the file that these pages map privately, counted from their start.
    pub(crate) fn map_again(&mut self, part: &Range<usize>) -> Result<OwnedPages, Errno> {
        // SAFETY: the pages are this value's, and any view borrows it.
        let mut pages = unsafe { take(self) }?;
        pages.resize(part.end)?;
        let cut = pages.start + part.start;
        if part.start != 0 {
            drop(OwnedPages(mem::replace(&mut pages.0.start, cut)..cut));
        }
        Ok(pages)
    }

    fn resize(&mut self, length: usize) -> Result<(), Errno> {
        let arguments: [usize; 4] = [self.start, self.len(), length, libc::MREMAP_MAYMOVE as usize];
        // SAFETY: the pages are this value's, and any view borrows it.
        let start = unsafe { os::syscall(libc::SYS_mremap, &arguments) }?;
        self.0 = os::span(start, length);
        Ok(())
    }

    /// Maps `source` wherever there is room, as it is to be at `range`. A fixed `mmap` that fails
    /// can leave a hole, so each mapping is made elsewhere and moved in.
    pub(crate) fn stage(
        range: &Range<usize>,
        source: &Source<'_>,
        protection: c_int,
        key: Option<Key>,
    ) -> Result<OwnedPages, Errno> {
        let rights = if source.patches.is_empty() { 0 } else { WRITABLE as usize };
        let flags = (source.flags & !libc::MAP_FIXED) as usize;
        // SAFETY: without MAP_FIXED the kernel replaces nothing.
        let start = unsafe {
            os::syscall(
                libc::SYS_mmap,
                &[0, range.len(), rights, flags, source.fd as usize, source.offset],
            )
        }?;
        let mut staged = OwnedPages(os::span(start, range.len()));
        let patched = source.patches.iter().all(|(address, bytes)| {
            let (from, length) = (os::address_of(*bytes), bytes.len());
            // SAFETY: it runs only for a target within the new mapping. The runtime has started.
            let copy = || unsafe { os::copy(start + (address - range.start), from, length) };
            os::encloses(range, &os::span(*address, length)) && copy()
        });
        patched.then_some(()).ok_or(Errno(libc::EIO))?;
        staged.protect(protection, key).map(|()| staged)
    }

    pub(crate) fn protect(&mut self, protection: c_int, key: Option<Key>) -> Result<(), Errno> {
        // SAFETY: the pages are this value's, and any view borrows it.
        unsafe { os::protect(self, protection, key) }
    }

    /// Moves the pages to `address`.
    ///
    /// # Safety
    /// The caller owns as many pages at `address`, and no reference points into them.
    pub(crate) unsafe fn move_to(self, address: usize) -> Result<(), Errno> {
        // SAFETY: passed on to the caller.
        unsafe {
            os::syscall(libc::SYS_mremap, &[self.start, self.len(), self.len(), MREMAP_TO, address])
        }?;
        mem::forget(self);
        Ok(())
    }
}

impl Drop for OwnedPages {
    fn drop(&mut self) {
        // SAFETY: the pages are this value's, and any view borrows it.
        unsafe { os::unmap(self) }
    }
}

/// What to map: the file arguments of `mmap`, and bytes to write before the domain sees it.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub flags: c_int,
    pub fd: RawFd,
    pub offset: usize,
    /// Each patch's final address, and its bytes.
    pub patches: &'a [(usize, &'a [u8])],
    /// Whether the domain has mapped the file as data, and so may want more of it later.
    pub may_grow: bool,
}

impl<'a> Source<'a> {
    pub const SHARED_ZEROS: Source<'a> =
        Source::file(libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1, 0);

    pub const fn file(flags: c_int, fd: RawFd, offset: usize) -> Source<'a> {
        Source { flags, fd, offset, patches: &[], may_grow: false }
    }

    /// New private pages.
    pub fn holding(patches: &'a [(usize, &'a [u8])]) -> Source<'a> {
        Source { patches, ..Source::file(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0) }
    }
}
