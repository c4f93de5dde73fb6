//! Host or domain: further stacks, for when the thread's own runs low.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use sdrad_base::arch;
use sdrad_base::os::{self, page_size};

use super::{Invalid, SPARE, TOO_DEEP};

/// What is assumed of a coroutine's stack, and of a domain's.
const UNKNOWN: usize = 256 << 10;
const UNKNOWN_IN_DOMAIN: usize = 2 << 20;
/// The room of a segment, beyond what its first level asks for.
const SEGMENT: usize = 2 << 20;
const ALL_SEGMENTS: usize = 96 << 20;

/// The stacks of one reader or writer.
#[derive(Default)]
pub struct Stack {
    /// The lowest address of the stack in use, or 0 until it is needed.
    floor: usize,
    /// The segment after the one in use. It is kept, or each of many siblings would map its own.
    next: Option<Box<Segment>>,
    /// The size of the segments in use.
    mapped: usize,
}

struct Segment {
    pages: Range<usize>,
    next: Option<Box<Segment>>,
}

impl Segment {
    fn map(size: usize) -> Result<Box<Segment>, Invalid> {
        const NO_MEMORY: Invalid = Invalid("there is no memory for a stack as deep as the value");
        let pages = os::map_anonymous(size, libc::PROT_NONE).map_err(|_| NO_MEMORY)?;
        let usable = pages.start + page_size()..pages.end;
        let segment = Box::new(Segment { pages, next: None });
        // SAFETY: the pages are new, and the segment's.
        unsafe { os::protect(&usable, libc::PROT_READ | libc::PROT_WRITE, None) }
            .map_or(Err(NO_MEMORY), |_| Ok(segment))
    }

    fn run(&mut self, body: &mut dyn FnMut()) -> std::thread::Result<()> {
        extern "C" fn start(step: usize) {
            // SAFETY: `run` passes its `step`, which outlives this call.
            unsafe { (*ptr::with_exposed_provenance_mut::<&mut dyn FnMut()>(step))() }
        }

        let mut outcome = Ok(());
        let mut step: &mut dyn FnMut() =
            &mut || outcome = panic::catch_unwind(AssertUnwindSafe(&mut *body));
        // SAFETY: nothing else runs on the segment, and no panic unwinds out of `step`.
        unsafe {
            sdrad_sys::sdrad_call_on_stack(os::address_of_mut(&mut step), start, self.pages.end)
        };
        outcome
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: `run` borrows a segment for as long as code runs on it.
        unsafe { os::unmap(&self.pages) };
    }
}

impl Stack {
    /// One that never goes on to a segment, but overflows.
    #[cfg(feature = "serde")]
    pub fn endless() -> Stack {
        Stack { floor: 1, ..Stack::default() }
    }

    /// The bytes that are left, beside the spare ones.
    pub(super) fn room(&mut self) -> usize {
        let here = arch::stack_pointer();
        if self.floor == 0 {
            self.floor = match (!crate::in_domain()).then(os::own_stack) {
                Some(own) if own.contains(&here) => own.start,
                Some(_) => here.saturating_sub(UNKNOWN),
                None => here.saturating_sub(UNKNOWN_IN_DOMAIN),
            };
        }
        here.saturating_sub(self.floor).saturating_sub(SPARE)
    }
}

/// Runs `body` with at least `need` bytes of stack.
#[inline]
pub fn with_room<C: AsMut<Stack>, T>(
    context: &mut C,
    need: usize,
    body: impl FnOnce(&mut C) -> Result<T, Invalid>,
) -> Result<T, Invalid> {
    if context.as_mut().room() > need {
        return body(context);
    }
    let (mut body, mut result) = (Some(body), Err(TOO_DEEP));
    on_segment(context, need, &mut |context| {
        if let Some(body) = body.take() {
            result = body(context);
        }
    })?;
    result
}

#[cold]
fn on_segment<C: AsMut<Stack>>(
    context: &mut C,
    need: usize,
    body: &mut dyn FnMut(&mut C),
) -> Result<(), Invalid> {
    let stack = context.as_mut();
    let size = (need.min(ALL_SEGMENTS) + SEGMENT).next_multiple_of(page_size());
    let mut segment = match stack.next.take().filter(|it| it.pages.len() >= size - SEGMENT / 2) {
        Some(kept) => kept,
        None if stack.mapped + size > ALL_SEGMENTS => return Err(TOO_DEEP),
        None => Segment::map(size)?,
    };
    let outer = std::mem::replace(
        stack,
        Stack {
            floor: segment.pages.start + page_size(),
            next: segment.next.take(),
            mapped: stack.mapped + segment.pages.len(),
        },
    );
    let outcome = segment.run(&mut || body(context));
    segment.next = context.as_mut().next.take();
    *context.as_mut() = Stack { next: Some(segment), ..outer };
    outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
    Ok(())
}

/// Drops `value` on a stack of `size` bytes. If that is too small, it overflows.
#[cfg(feature = "serde")]
pub fn drop_within<T>(size: usize, value: Box<T>) -> Result<(), Invalid> {
    let (mut segment, mut value) =
        (Segment::map(size.next_multiple_of(page_size()) + page_size())?, Some(value));
    segment.run(&mut || value = None).unwrap_or_else(|payload| panic::resume_unwind(payload));
    Ok(())
}
