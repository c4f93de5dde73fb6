//! Host: which memory an instance may read.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use sdrad_base::os::{self, page_size};
use sdrad_base::{arch, reserved};

use crate::arena::Arena;

pub struct Visibility {
    own: Arc<Arena>,
    reads_host: bool,
    /// The memory of the visible ancestors, nearest first.
    ancestors: Mutex<Vec<Arc<Arena>>>,
    has_ancestors: AtomicBool,
}

impl Visibility {
    pub(crate) fn new(own: Arc<Arena>, reads_host: bool) -> Visibility {
        Visibility { own, reads_host, ancestors: Mutex::default(), has_ancestors: false.into() }
    }

    pub(crate) fn set_ancestors(&self, ancestors: Vec<Arc<Arena>>) {
        self.has_ancestors.store(!ancestors.is_empty(), Relaxed);
        *os::lock(&self.ancestors) = ancestors;
    }

    #[inline]
    pub(crate) fn has_ancestors(&self) -> bool {
        self.has_ancestors.load(Relaxed)
    }

    /// The index of the visible ancestor that owns all of `range`.
    pub fn ancestor_at(&self, range: &Range<usize>) -> Option<usize> {
        self.has_ancestors()
            .then(|| os::lock(&self.ancestors).iter().position(|it| it.owns(range)))?
    }

    /// Whether the instance may read all of `range`, which is not its own.
    pub fn may_read(&self, range: &Range<usize>) -> bool {
        // If the host has asked for that, the kernel ignores a tag, which no check here would.
        if arch::untagged(range.start) != range.start {
            return false;
        }
        if reserved::touches(range) { self.ancestor_at(range).is_some() } else { self.reads_host }
    }

    /// Turns each of the arguments with a bit in `pointers` that leads to forbidden memory into an
    /// address of the kernel's. Only a high bit changes, so an `int` keeps its value. With
    /// `hides_host`, that includes the host's.
    pub(crate) fn hide_forbidden(&self, arguments: &mut [usize], pointers: u8, hides_host: bool) {
        let may_read = |byte: &Range<usize>| match hides_host {
            true => self.ancestor_at(byte).is_some(),
            false => self.may_read(byte),
        };
        for (_, value) in
            arguments.iter_mut().enumerate().filter(|(index, _)| pointers >> index & 1 != 0)
        {
            let byte = os::span(arch::untagged(*value), 1);
            // A small value is as a rule a size, and hardly ever a mapped address.
            let is_forbidden = *value >= page_size()
                && !self.own.owns(&byte)
                && !may_read(&byte)
                && (*value >> 32 != 0 || os::is_mapped(*value));
            *value |= usize::from(is_forbidden) * arch::KERNEL_BIT;
        }
    }
}
