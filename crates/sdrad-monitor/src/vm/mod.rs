//! Host: an instance's virtual memory: the record of its mappings, and the lock on it.

mod buffers;
mod code;
mod detours;
mod extents;
mod gaps;
mod grain;
mod inbox;
mod library;
mod mappings;
mod memory;
mod meter;
mod moves;
mod raw_calls;
mod refusal;
mod regions;
pub mod rollback;
mod snapshot;
mod sparse;
mod watch;
mod wipe;

use std::ffi::c_int;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use libc::PROT_WRITE;
use rangemap::RangeMap;
use sdrad_base::Error;
use sdrad_base::os::objects::Object;
use sdrad_base::os::{self};
use sdrad_platform::{Arena, CodePolicy, MemoryGuard, Space};

use crate::budget::{Addresses, Share};
use buffers::Attached;
use code::Scan;
use detours::Detours;
pub use library::Library;
pub use meter::Meter;
use meter::Meters;
pub use refusal::Refusal;
use regions::{Regions, Sizes};
use snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Anonymous,
    File,
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// What the domain asked for. A page that is cold lacks the right to write.
    pub protection: c_int,
    pub backing: Backing,
    scan: Scan,
    /// In a hardened domain, pages that have been writable go on counting towards the limit.
    was_written: bool,
    /// Whether it was mapped with `MAP_NORESERVE`.
    is_unreserved: bool,
    /// Whether the monitor has put copies in the place of a file's pages.
    is_copy: bool,
    /// Whether a reset has put those copies in anonymous memory, so that no file lies behind them.
    is_refilled: bool,
    /// Tells apart neighbours that the kernel cannot merge, so that each is counted.
    serial: u32,
}

impl Region {
    fn new(protection: c_int, backing: Backing, is_unreserved: bool) -> Region {
        let (scan, serial, [was_written, is_copy, is_refilled]) = (Scan::Pending, 0, [false; 3]);
        Region {
            protection,
            backing,
            scan,
            was_written,
            is_unreserved,
            is_copy,
            is_refilled,
            serial,
        }
    }

    pub fn is_writable(&self) -> bool {
        self.protection & PROT_WRITE != 0
    }

    /// Whether it counts towards `RLIMIT_DATA`.
    pub fn is_data(&self) -> bool {
        self.is_writable() && self.backing != Backing::Shared
    }

    /// Whether the kernel would promise memory for it, once it is writable.
    pub fn is_promised(&self) -> bool {
        self.backing != Backing::Shared && !self.is_unreserved
    }

    fn is_charged(&self) -> bool {
        self.is_writable() || self.was_written
    }
}

/// What a snapshot records besides the bytes.
#[derive(Clone)]
struct Layout {
    regions: Regions,
    objects: Arc<Vec<Object>>,
    detours: Arc<Detours>,
    /// From the start of the heap to the program break.
    heap: Range<usize>,
}

impl Layout {
    fn new(arena: &Arena) -> Layout {
        // The first quarter is left for the heap.
        let zone = os::page_up(arena.usable.start + arena.usable.len() / 4)..arena.usable.end;
        let (objects, detours, heap) = Default::default();
        Layout { regions: Regions::new(zone), objects, detours, heap }
    }
}

/// An instance's memory, and the record of it.
pub struct Vm {
    pub space: Arc<Space>,
    mappings: Mutex<Mappings>,
}

/// The record of an instance's mappings and snapshot.
pub struct Mappings {
    arena: Arc<Arena>,
    pub code_policy: CodePolicy,
    layout: Layout,
    snapshot: Snapshot,
    /// The part of the inbox that is mapped.
    inbox: Range<usize>,
    buffers: RangeMap<usize, Attached>,
    last_attached: usize,
    share: Share,
    addresses: Addresses,
    serial: u32,
    /// The bytes made writable since [`Mappings::has_grown_by`] was last true.
    growth: usize,
    /// Whether the domain has ever asked for pages that are both writable and executable.
    mixes_rights: bool,
    limit: Option<usize>,
    pub meters: Meters,
    watch: watch::Watch,
}

/// The record under its lock, with the right to change the memory itself.
pub struct Memory<'a> {
    space: &'a Space,
    guard: &'a MemoryGuard,
    mappings: MutexGuard<'a, Mappings>,
}

impl std::ops::Deref for Memory<'_> {
    type Target = Mappings;

    #[inline]
    fn deref(&self) -> &Mappings {
        &self.mappings
    }
}

impl std::ops::DerefMut for Memory<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Mappings {
        &mut self.mappings
    }
}

impl Vm {
    pub fn new(space: Arc<Space>) -> Vm {
        let arena = Arc::clone(&space.arena);
        let mappings = Mappings {
            inbox: os::span(arena.inbox.start, 0),
            snapshot: Snapshot::new(&arena),
            layout: Layout::new(&arena),
            arena,
            code_policy: space.isolation.code,
            buffers: RangeMap::new(),
            last_attached: 0,
            meters: Meters::default(),
            share: Share::default(),
            addresses: Addresses::default(),
            serial: 0,
            growth: 0,
            mixes_rights: false,
            limit: None,
            watch: watch::Watch::default(),
        };
        Vm { space, mappings: Mutex::new(mappings) }
    }

    #[inline]
    pub fn mappings(&self) -> MutexGuard<'_, Mappings> {
        os::lock(&self.mappings)
    }

    #[inline]
    pub fn memory<'a>(&'a self, guard: &'a MemoryGuard) -> Memory<'a> {
        Memory { space: &self.space, guard, mappings: self.mappings() }
    }

    /// As [`Vm::memory`], for a caller that has no guard of this instance's.
    pub fn with_memory<T>(&self, body: impl FnOnce(&mut Memory<'_>) -> T) -> Result<T, Error> {
        self.space.open().map(|guard| body(&mut self.memory(&guard)))
    }

    /// Whether it is sure to share no memory with the host. It waits for no lock.
    pub fn has_no_buffers(&self) -> bool {
        self.mappings.try_lock().is_ok_and(|it| !it.has_buffers())
    }
}

/// The parts of `regions` that lie within `range`.
fn pieces<'a>(
    regions: &'a RangeMap<usize, Region>,
    range: &'a Range<usize>,
) -> impl Iterator<Item = (Range<usize>, Region)> + 'a {
    let parts =
        regions.overlapping(range).map(|(piece, region)| (os::overlap(piece, range), *region));
    parts.filter(|(piece, _)| !piece.is_empty())
}

/// The bytes of the page at `start`, or `None` if it cannot be read.
fn read_page(guard: &MemoryGuard, start: usize) -> Option<Vec<u8>> {
    let mut bytes = zeros().to_vec();
    guard.read_into(start, &mut bytes).then_some(bytes)
}

/// A page of them.
fn zeros() -> &'static [u8] {
    &[0; os::LARGEST_PAGE][..os::page_size()]
}
