//! Host: the spans that a domain has opened, and those that each of its threads is in.
//!
//! The subscriber keeps a span's fields, and its ancestors, for as long as the span lives. So each
//! is charged to the instance until its last descendant has closed.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use sdrad_base::os;
use tracing::Span;

use crate::log::user;

/// In bytes, for an instance.
const BUDGET: usize = 8 << 20;
/// What a span, and each addition to it, is taken to need apart from its fields.
const SPAN_SIZE: usize = 1024;
const ADDITION_SIZE: usize = 32;
/// Closing a span may close its parent, by recursion.
const MAX_DEPTH: usize = 128;

pub struct Open {
    span: Span,
    /// It is dropped after `span`.
    parent: Option<Arc<Open>>,
    size: AtomicUsize,
    /// The sum of the sizes of the instance's spans.
    total: Arc<AtomicUsize>,
}

impl Open {
    pub fn span(&self) -> &Span {
        &self.span
    }

    /// Charges the span for `size` more bytes. Returns `false` if they do not fit.
    pub fn grow(&self, size: usize) -> bool {
        let size = size + ADDITION_SIZE;
        let add = |total: usize| Some(total + size).filter(|total| *total <= BUDGET);
        let fits = self.total.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.size.fetch_add(if fits { size } else { 0 }, Relaxed);
        fits
    }

    fn depth(&self) -> usize {
        std::iter::successors(Some(self), |it| it.parent.as_deref()).count()
    }

    fn enter(&self) {
        let _ = user::run(|| self.span.with_subscriber(|(id, dispatch)| dispatch.enter(id)));
    }

    fn exit(&self) {
        let _ = user::run(|| self.span.with_subscriber(|(id, dispatch)| dispatch.exit(id)));
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.total.fetch_sub(*self.size.get_mut(), Relaxed);
        let span = mem::replace(&mut self.span, Span::none());
        let _ = user::run(|| drop(span));
    }
}

#[derive(Default)]
pub struct Spans {
    /// By the ids that the domain has chosen.
    open: Mutex<BTreeMap<u64, Arc<Open>>>,
    total: Arc<AtomicUsize>,
    /// The size of the sites that the instance has added.
    pub(super) sites_size: AtomicUsize,
}

impl Spans {
    pub(super) fn get(&self, id: u64) -> Option<Arc<Open>> {
        os::lock(&self.open).get(&id).cloned()
    }

    /// Keeps the span that `make` gives, whose fields take `size` bytes. Returns `false`, and makes
    /// none, if it does not fit.
    pub(super) fn open(
        &self,
        id: u64,
        size: usize,
        parent: Option<Arc<Open>>,
        make: impl FnOnce() -> Span,
    ) -> bool {
        let total = Arc::clone(&self.total);
        let mut open = Open { span: Span::none(), parent, size: 0.into(), total };
        if open.depth() > MAX_DEPTH || !open.grow(SPAN_SIZE + size) {
            return false;
        }
        open.span = make();
        let replaced = os::lock(&self.open).insert(id, Arc::new(open));
        drop(replaced);
        true
    }

    pub(super) fn close(&self, id: u64) {
        let closed = os::lock(&self.open).remove(&id);
        drop(closed);
    }

    pub fn clear(&self) {
        let closed = mem::take(&mut *os::lock(&self.open));
        drop(closed);
    }
}

/// The spans that a thread of a domain is in, outermost first. The real thread is in them too, but
/// only while it runs the domain.
#[derive(Default)]
pub struct Entered {
    spans: Vec<(u64, Arc<Open>)>,
    is_suspended: bool,
}

impl Entered {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub(super) fn innermost(&self) -> Option<Arc<Open>> {
        self.spans.last().map(|(_, open)| Arc::clone(open))
    }

    /// Returns `false` if the thread is in too many.
    pub(super) fn enter(&mut self, id: u64, open: Arc<Open>) -> bool {
        let fits = self.spans.len() < MAX_DEPTH;
        if fits {
            open.enter();
            self.spans.push((id, open));
        }
        fits
    }

    pub(super) fn exit(&mut self, id: u64) {
        if let Some(index) = self.spans.iter().rposition(|(other, _)| *other == id) {
            self.spans.remove(index).1.exit();
        }
    }

    pub fn resume(&mut self) {
        if mem::take(&mut self.is_suspended) {
            self.spans.iter().for_each(|(_, open)| open.enter());
        }
    }

    pub fn suspend(&mut self) {
        if !mem::replace(&mut self.is_suspended, true) {
            self.spans.iter().rev().for_each(|(_, open)| open.exit());
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.suspend();
    }
}
