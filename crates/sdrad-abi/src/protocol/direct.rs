//! Host: the protocol of a call with no protection, whose two sides are one thread.
//!
//! Values go over the wire all the same, so that they mean what they do on the other back ends.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use sdrad_base::arch::thread_pointer;
use sdrad_base::{Error, os};

use super::callbacks::{self, Scopes};
use super::{Callee, Input, Lasting, Link, Mailbox, Request, answer_one, status};
use crate::transfer::{Invalid, Origin, Reader, Transfer, WireBuffer, Writer};

/// All of the process's memory.
pub struct Anywhere;

// SAFETY: `copy` fills its target.
unsafe impl Origin for Anywhere {
    fn holds(&self, range: &Range<usize>) -> bool {
        range.start != 0 && range.end != usize::MAX
    }

    fn size(&self) -> usize {
        usize::MAX
    }

    fn is_trusted(&self) -> bool {
        true
    }

    unsafe fn copy(&self, from: &Range<usize>, to: usize) -> bool {
        let (source, to) =
            (ptr::with_exposed_provenance(from.start), ptr::with_exposed_provenance_mut(to));
        // SAFETY: whoever chose the back end vouches for the source, and the caller for the target.
        unsafe { ptr::copy_nonoverlapping::<u8>(source, to, from.len()) };
        true
    }
}

/// Writes `value` as a domain does, and keeps the wire during `then`.
fn post<T: Transfer + ?Sized, R>(
    value: &T,
    then: impl FnOnce(Range<usize>) -> Result<R, Error>,
) -> Result<R, Error> {
    let mut room = WireBuffer::uninit();
    // SAFETY: `room` outlives the writer.
    let mut writer =
        unsafe { Writer::new(room.as_mut_ptr().cast(), size_of_val(&room), 1..usize::MAX) };
    value.encode(&mut writer)?;
    then(writer.wire())
}

/// The copy of `value` that its caller would get from a domain.
pub fn copy<T: Transfer + ?Sized, R>(
    value: &T,
    decode: impl FnOnce(&mut Reader<'_>) -> Result<R, Invalid>,
) -> Result<R, Error> {
    post(value, |wire| {
        let start = ptr::with_exposed_provenance(wire.start);
        // SAFETY: the wire outlives the reader.
        Ok(unsafe { Reader::new(start, wire.len(), Some(&Anywhere)) }.read_all(decode)?)
    })
}

/// The callbacks of a call in progress. One thread at a time runs them.
struct Offer {
    /// The thread that has made the call.
    caller: usize,
    /// Each with whether it was idle then. If not, the call is nested in it.
    ids: Vec<(usize, bool)>,
    /// `None` once the call has ended.
    scopes: Mutex<Option<Scopes>>,
    /// Why one has failed on a thread of the library's.
    failure: Mutex<Option<Error>>,
}

/// Oldest first.
static OFFERS: Mutex<Vec<Arc<Offer>>> = Mutex::new(Vec::new());
static LASTING: Mutex<BTreeMap<usize, Arc<Lasting>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq)]
enum Side {
    /// The host, or a thread of a library's.
    Unknown,
    Call,
    Callback,
}

thread_local! {
    static SIDE: Cell<Side> = const { Cell::new(Side::Unknown) };
}

/// What unwinds from a callback that has failed, to the start of the call.
struct Ended;

/// Whether this thread runs the closure of a call with no protection.
pub fn is_in_call() -> bool {
    SIDE.get() == Side::Call
}

/// Runs `f` as a call, whose code reaches this thread's callbacks by [`call_host`]. An error may
/// carry a panic of the host's.
pub fn run<R>(f: &mut dyn FnMut() -> R) -> Result<R, Error> {
    // SAFETY: there are none, and the thread gets its own back below.
    let scopes = unsafe { Scopes::NONE.enter() };
    // SAFETY: they were this thread's.
    let ids = unsafe { scopes.hold() };
    let offer = (!ids.is_empty()).then(|| {
        let (caller, failure) = (thread_pointer(), Mutex::new(None));
        Arc::new(Offer { caller, ids, scopes: Some(scopes).into(), failure })
    });
    offer.iter().for_each(|offer| os::lock(&OFFERS).push(Arc::clone(offer)));
    let (side, outer) = (SIDE.replace(Side::Call), take_failure());
    let outcome = panic::catch_unwind(AssertUnwindSafe(f));
    SIDE.set(side);
    let mut failure = take_failure();
    outer.into_iter().for_each(keep_failure);
    if let Some(offer) = offer {
        os::lock(&OFFERS).retain(|it| !Arc::ptr_eq(it, &offer));
        *os::lock(&offer.scopes) = None;
        failure = failure.or(os::lock(&offer.failure).take());
    }
    // SAFETY: they are this thread's own, and no other has them any more.
    unsafe {
        scopes.release();
        scopes.enter();
    }
    failure.map_or(Ok(()), Err)?;
    outcome.map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        Error::panicked(text.map(|text| format!("\0{text}")))
    })
}

thread_local! {
    /// Why this thread's call must fail, even if its code catches the unwinding. It has no
    /// destructor, so that a thread may make a call while it ends.
    static FAILURE: ManuallyDrop<RefCell<Option<Error>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

fn take_failure() -> Option<Error> {
    FAILURE.with(|failure| failure.take())
}

fn keep_failure(error: Error) {
    FAILURE.with(|failure| _ = failure.borrow_mut().get_or_insert(error));
}

/// Ends the call in progress with `error`.
#[cold]
pub fn fail(error: Error) -> ! {
    assert!(is_in_call(), "{error}");
    keep_failure(error);
    panic::resume_unwind(Box::new(Ended))
}

/// Keeps a lasting callback within reach of [`call_host`].
pub struct Registered(usize);

impl Registered {
    pub fn new(callback: Lasting) -> Registered {
        let id = callback.id;
        os::lock(&LASTING).insert(id, Arc::new(callback));
        Registered(id)
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // Its destructor is the user's code, which must not run under the lock.
        let callback = os::lock(&LASTING).remove(&self.0);
        drop(callback);
    }
}

/// Runs the callback `id` on a copy of `argument`, and gives the wire of its result to `decode`.
///
/// # Panics
/// Outside a call, unless one in progress or a handle has that callback.
#[cold]
pub fn call_host<A: Transfer, R>(
    id: usize,
    argument: &A,
    decode: impl FnOnce(&mut Reader<'_>) -> Result<R, Invalid>,
) -> R {
    let lasting = os::lock(&LASTING).get(&id).cloned();
    let side = SIDE.get();
    let mut offer = offer_of(id, side);
    let is_known = lasting.is_some() || offer.is_some();
    assert!(
        side == Side::Call || side == Side::Unknown && is_known,
        "a callback can be called only from inside a domain"
    );
    let (mut decode, mut result) = (Some(decode), None);
    let mut read = |request: &Request| {
        SIDE.set(side);
        // SAFETY: the wire is that of the callback's result, and outlives this closure's call.
        result = decode.take().map(|decode| unsafe { request.decode(decode) });
        SIDE.set(Side::Callback);
    };
    let outcome = post(argument, |wire| {
        SIDE.set(Side::Callback);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            if let Some(lasting) = &lasting {
                return answer_lasting(lasting, wire, &mut read);
            }
            loop {
                let found = offer.clone().ok_or_else(callbacks::unknown)?;
                match *os::lock(&found.scopes) {
                    // SAFETY: the call does not end, and no other thread has them, while the lock is held.
                    Some(scopes) => return unsafe { answer_scoped(scopes, id, wire, &mut read) },
                    None => offer = offer_of(id, side),
                }
            }
        }));
        SIDE.set(side);
        outcome.unwrap_or_else(|payload| Err(Error::host_panic(payload)))
    });
    let result = outcome.and_then(|()| Ok(result.expect("the callback has answered")?));
    result.unwrap_or_else(|error| match offer.filter(|_| side != Side::Call) {
        None => fail(error),
        Some(offer) => {
            os::lock(&offer.failure).get_or_insert(error.in_thread());
            panic::resume_unwind(Box::new(Ended))
        }
    })
}

fn answer_lasting(
    lasting: &Lasting,
    wire: Range<usize>,
    read: &mut dyn FnMut(&Request),
) -> Result<(), Error> {
    static NEXT: AtomicI32 = AtomicI32::new(1);
    thread_local!(static THREAD: i32 = NEXT.fetch_add(1, Relaxed));
    let errand = [lasting.id, wire.start, wire.len()];
    let reply = lasting.answer(THREAD.with(|it| *it), &Anywhere, errand)?;
    read(&Request::whole(os::address_of(&*reply), reply.len()));
    Ok(())
}

/// A call reaches only its own callbacks. A library's thread waits for one that is running.
fn offer_of(id: usize, side: Side) -> Option<Arc<Offer>> {
    let is_within_reach = |offer: &&Arc<Offer>| match side {
        Side::Call => offer.caller == thread_pointer() && offer.ids.iter().any(|it| it.0 == id),
        _ => offer.ids.contains(&(id, true)),
    };
    os::lock(&OFFERS).iter().rev().find(is_within_reach).cloned()
}

/// # Safety
/// `scopes` stay live, and no other thread has them.
unsafe fn answer_scoped(
    scopes: Scopes,
    id: usize,
    wire: Range<usize>,
    read: &mut dyn FnMut(&Request),
) -> Result<(), Error> {
    /// Gives the thread its own scopes back, even at a panic.
    struct Own(Scopes);

    impl Drop for Own {
        fn drop(&mut self) {
            // SAFETY: they are this thread's own.
            unsafe { self.0.enter() };
        }
    }

    let mut mailbox = MaybeUninit::<Mailbox>::uninit();
    // SAFETY: the pointer is to a field of the local.
    unsafe { (&raw mut (*mailbox.as_mut_ptr()).wire).write(wire.start) };
    let mailbox = mailbox.as_ptr();
    let link = Link { mailbox, copies_input: false, opens_keys: false, has_callbacks: true };
    // SAFETY: passed on to the caller. Whoever chose the back end vouches that they may run here.
    let _own = Own(unsafe { scopes.enter() });
    let status = wire.len() << status::BITS | status::CALLBACK;
    answer_one(&mut Asker { link, read }, &link, id, status, &mut WireBuffer::uninit()).map(drop)
}

/// The code that waits for a callback's result.
struct Asker<'a> {
    link: Link,
    read: &'a mut dyn FnMut(&Request),
}

// SAFETY: as for `Anywhere`.
unsafe impl Origin for Asker<'_> {
    fn holds(&self, range: &Range<usize>) -> bool {
        Anywhere.holds(range)
    }

    fn size(&self) -> usize {
        Anywhere.size()
    }

    fn is_trusted(&self) -> bool {
        Anywhere.is_trusted()
    }

    unsafe fn copy(&self, from: &Range<usize>, to: usize) -> bool {
        // SAFETY: passed on to the caller.
        unsafe { Anywhere.copy(from, to) }
    }
}

// SAFETY: the mailbox names a wire elsewhere, so no other part of it is read.
unsafe impl Callee for Asker<'_> {
    fn link(&self) -> Link {
        self.link
    }

    fn proceed(&mut self, answer: &Input) -> Result<usize, Error> {
        let [start, end] = answer.wire;
        (self.read)(&Request::in_place(&(start..end)));
        Ok(status::DONE)
    }
}
