//! Host or parent domain: the closures that a domain may call.
//!
//! A callback leaves the domain through the gate, and runs as an ordinary call
//! from `Domain::call`. So no rewind ever crosses a frame of the caller's.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_base::Error;

use crate::instance;
use crate::protocol::{Answered, Callee, Link};
use crate::transfer::{Transfer, WireBuffer};

/// [`respond`](super::respond) with one closure, and without its types.
type Answer<'a> =
    &'a mut dyn FnMut(&mut dyn Callee, &Link, usize, &mut WireBuffer) -> Result<Answered, Error>;

/// A callback in scope. It lives in the frame of [`with_scope`].
struct Scope<'a> {
    id: usize,
    answer: RefCell<Answer<'a>>,
    outer: Next,
    /// How many calls with no protection hold a pointer to it.
    offers: AtomicUsize,
}

type Next = Cell<Option<NonNull<Scope<'static>>>>;

thread_local! {
    static INNERMOST: Next = const { Cell::new(None) };
}

/// Keeps a scope on its thread's list.
struct Listed<'a, 'b> {
    entry: &'a Scope<'b>,
}

impl Drop for Listed<'_, '_> {
    fn drop(&mut self) {
        // Stackful coroutines end their scopes in any order.
        let unlink = |innermost: &Next| -> Option<()> {
            let mut link = innermost;
            loop {
                // SAFETY: each scope on the list is live, since it takes itself off here.
                let next = unsafe { link.get()?.as_ref() };
                if std::ptr::addr_eq(next, self.entry) {
                    link.set(next.outer.get());
                    return Some(());
                }
                link = &next.outer;
            }
        };
        // Each would leave another stack with a pointer into this frame.
        if self.entry.offers.load(Relaxed) != 0
            || INNERMOST.with(unlink).is_none()
            || self.entry.answer.try_borrow_mut().is_err()
        {
            eprintln!("sdrad: `with_callback` ended on another thread, or while it was in use");
            std::process::abort();
        }
    }
}

/// The number of a callback. It is never given out again, so one that has expired stays so.
pub fn new_id() -> usize {
    static NEXT_ID: AtomicUsize = AtomicUsize::new(1);
    // A parent counts from its own address, so that no number of the host's passes for its own.
    instance::bounds().start + NEXT_ID.fetch_add(1, Relaxed)
}

/// During `scope`, lets the domains that this thread calls reach `closure` by `id`.
pub fn with_scope<A: Transfer, R: Transfer, T>(
    id: usize,
    mut closure: impl FnMut(A) -> R,
    scope: impl FnOnce() -> T,
) -> T {
    let answer: Answer<'_> = &mut |callee, link, status, buffer| {
        super::respond(callee, link, status, buffer, &mut closure)
    };
    let (outer, offers) = (Cell::new(INNERMOST.get()), AtomicUsize::new(0));
    let entry = Scope { id, answer: RefCell::new(answer), outer, offers };
    INNERMOST.set(Some(NonNull::from(&entry).cast()));
    let _listed = Listed { entry: &entry };
    scope()
}

/// The scopes that a thread had when it began a call with no protection.
#[derive(Clone, Copy)]
pub(super) struct Scopes(Option<NonNull<Scope<'static>>>);

// SAFETY: only `enter` gives a thread the use of them, and its caller vouches for that.
unsafe impl Send for Scopes {}

impl Scopes {
    pub const NONE: Scopes = Scopes(None);

    /// Makes them this thread's, and returns those that it had.
    ///
    /// # Safety
    /// They are live, no other thread has them, and their closures may run on this one. The thread gets
    /// the result back in the same way, before any of either has ended.
    pub unsafe fn enter(self) -> Scopes {
        Scopes(INNERMOST.replace(self.0))
    }

    /// Keeps them from ending until [`Scopes::release`]. Returns the number of each, and whether it is idle.
    ///
    /// # Safety
    /// They are live, and no other thread has them.
    pub unsafe fn hold(self) -> Vec<(usize, bool)> {
        // SAFETY: passed on to the caller.
        let held = unsafe { self.each() }.inspect(|it| _ = it.offers.fetch_add(1, Relaxed));
        held.map(|scope| (scope.id, scope.answer.try_borrow().is_ok())).collect()
    }

    /// # Safety
    /// As for [`Scopes::hold`].
    pub unsafe fn release(self) {
        // SAFETY: passed on to the caller.
        unsafe { self.each() }.for_each(|scope| _ = scope.offers.fetch_sub(1, Relaxed));
    }

    /// # Safety
    /// They stay live while the result does.
    unsafe fn each(self) -> impl Iterator<Item = &'static Scope<'static>> {
        // SAFETY: passed on to the caller.
        let follow = |link: Option<NonNull<Scope<'static>>>| link.map(|it| unsafe { it.as_ref() });
        std::iter::successors(follow(self.0), move |scope| follow(scope.outer.get()))
    }
}

/// Runs the callback that `callee` has asked for.
#[inline(always)]
pub(super) fn answer(
    callee: &mut dyn Callee,
    link: &Link,
    id: usize,
    status: usize,
    buffer: &mut WireBuffer,
) -> Result<Answered, Error> {
    let mut next = INNERMOST.get().filter(|_| link.has_callbacks);
    while let Some(scope) = next {
        // SAFETY: a scope is listed only while its frame is live, and does not end while it is borrowed.
        let scope = unsafe { scope.as_ref() };
        if scope.id == id {
            return match scope.answer.try_borrow_mut() {
                Ok(mut answer) => answer(callee, link, status, buffer),
                Err(_) => Err(Error::stale("domain called a callback that is already running")),
            };
        }
        next = scope.outer.get();
    }
    Err(unknown())
}

#[cold]
pub(super) fn unknown() -> Error {
    let help = match crate::in_domain() {
        true => "a child has only its parent's callbacks; relay the host's through one of those",
        false => {
            "make the call within `sdrad::with_callback` and on the same thread, pass it the \
             `Stream`, or see `Domain::register`"
        }
    };
    Error::stale("domain called a callback that has expired, or was never registered").help(help)
}
