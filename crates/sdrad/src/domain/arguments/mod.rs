//! Host or parent domain: a call with any mix of copies, handles, buffers and streams.

#![allow(unsafe_code)]

mod copies;
mod streams;
mod tuples;

use sdrad_abi::protocol::Request;
use sdrad_abi::transfer::{self, Invalid, Reader, RoundTrip, Transfer, Writer};
use sdrad_base::{Error, ErrorKind};

use super::core::Core;
use crate::domain::Domain;
use crate::native::read;
#[cfg(feature = "macros")]
pub use copies::Moved;
pub use streams::{HostStream, Stream};

/// What [`Domain::call_using`] and [`Domain::create_using`] hand to their closure: one of these, or
/// a tuple of up to twelve. Tuples may nest.
///
/// | The caller passes | The closure gets | How it crosses |
/// |---|---|---|
/// | `&T` | `&T` | It is copied in, by [`Transfer`]. |
/// | `&mut T` | `&mut T` | It is copied in, and written back if the call succeeds. |
/// | [`&Handle<T>`](crate::Handle) | `&mut T` | The object is in the domain already. |
/// | [`&mut Buffer`](crate::Buffer) | `&mut [u8]` | Both sides map the same bytes. |
/// | [`Stream`] or `&mut Stream` | [`HostStream`] | Each read, write or seek runs in the host. |
///
/// No other crate can implement it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an argument that a domain can be handed",
    note = "pass `&value` or `&mut value` of a type that implements `Transfer`, `&handle`, \
            `&mut buffer`, a `Stream`, or a tuple of those",
    note = "to read a value of any type in place, capture it in the closure"
)]
pub trait Arguments: Sized + for<'a> Lend<'a> {
    /// Whether anything goes on the wire.
    #[doc(hidden)]
    const COPIES: bool = false;
    #[doc(hidden)]
    const WRITES_BACK: bool = false;
    #[doc(hidden)]
    const HANDLES: usize = 0;
    #[doc(hidden)]
    const STREAMS: bool = false;

    /// The addresses of the handles' objects and of the buffers.
    #[doc(hidden)]
    type Places: Copy;
    /// What the domain builds from the wire.
    #[doc(hidden)]
    type Copies;
    /// What the domain sends back beside the result.
    #[doc(hidden)]
    type Changes: Transfer;

    /// Fails if a handle or a buffer is stale, or another domain's.
    #[doc(hidden)]
    fn locate(&self, core: &mut Core) -> Result<Self::Places, Error>;

    /// Gives the serial number of each handle.
    #[doc(hidden)]
    #[inline]
    fn visit_handles(&self, _visit: &mut impl FnMut(u64)) {}

    /// Runs `call` once, while the domain can reach its streams.
    #[doc(hidden)]
    fn surround(&self, call: &mut dyn FnMut()) {
        call()
    }

    #[doc(hidden)]
    #[inline]
    fn encode(&self, _writer: &mut Writer) -> Result<(), Invalid> {
        Ok(())
    }

    /// `reader` is `None` if there is no wire.
    #[doc(hidden)]
    fn decode(reader: Option<&mut Reader<'_>>) -> Result<Self::Copies, Invalid>;

    /// # Safety
    /// It runs once, in the domain, during the call that `places` were located for. No two of the
    /// handles are the same.
    #[doc(hidden)]
    unsafe fn lend<'a>(places: Self::Places, copies: &'a mut Self::Copies) -> Inside<'a, Self>;

    #[doc(hidden)]
    fn changes(copies: Self::Copies) -> Self::Changes;

    /// Fails if [`Arguments::write_back`] would.
    #[doc(hidden)]
    #[inline]
    fn check(&self, _changes: &Self::Changes) -> Result<(), Invalid> {
        Ok(())
    }

    #[doc(hidden)]
    #[inline]
    fn write_back(self, _changes: Self::Changes) -> Result<(), Invalid> {
        Ok(())
    }
}

/// Gives [`Inside`] its meaning.
///
/// `Outlives` implies `Self: 'a`. A generic associated type would have to state that bound, and a
/// closure for every `'a` would then need `Self: 'static`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an argument that a domain can be handed",
    note = "pass `&value` or `&mut value` of a type that implements `Transfer`, `&handle`, \
            `&mut buffer`, a `Stream`, or a tuple of those",
    note = "to read a value of any type in place, capture it in the closure"
)]
pub trait Lend<'a, Outlives = &'a Self> {
    type Inside;
}

/// What a closure gets for the [`Arguments`] `A`. Only a function that is generic over them needs
/// to name it.
///
/// ```
/// use sdrad::{Arguments, Domain, Error, Inside};
///
/// fn once<A: Arguments>(arguments: A, f: impl Fn(Inside<'_, A>) -> u8) -> Result<u8, Error> {
///     Domain::new().call_using(arguments, f)
/// }
/// assert_eq!(once((&6, &7), |(a, b)| a * b)?, 42);
/// # Ok::<(), Error>(())
/// ```
pub type Inside<'a, A> = <A as Lend<'a>>::Inside;

impl Domain {
    /// Runs `f` in the domain on any mix of copies, handles, buffers and streams. See [`Arguments`].
    ///
    /// ```
    /// let mut domain = sdrad::Domain::new();
    /// let seen = domain.create(Vec::<u8>::new)?;
    /// let (mut output, mut total) = (domain.buffer(3)?, 0_usize);
    ///
    /// let arguments = (&seen, "abc", &mut output, &mut total);
    /// domain.call_using(arguments, |(seen, text, output, total)| {
    ///     seen.extend(text.bytes());
    ///     output.copy_from_slice(text.to_uppercase().as_bytes());
    ///     *total += seen.len();
    /// })?;
    /// assert_eq!((domain.view(&output)?, total), (&b"ABC"[..], 3));
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Domain::call`]. After an error no `&mut T` has changed, since all are validated
    /// before any is written back.
    ///
    /// [`Stale`](ErrorKind::Stale) for a handle or buffer that is gone or is another domain's, and
    /// [`InvalidValue`](ErrorKind::InvalidValue) for one handle that is given twice. Then `f` does
    /// not run, and the domain is not reset.
    #[inline]
    pub fn call_using<A: Arguments, R: Transfer>(
        &mut self,
        arguments: A,
        f: impl Fn(Inside<'_, A>) -> R,
    ) -> Result<R, Error> {
        self.core_for(&f).call_using(arguments, f)
    }
}

impl Core {
    /// Each condition on `A` is a constant, so a call pays only for the kinds that it has.
    #[inline(always)]
    pub(super) fn call_using<A: Arguments, R: Transfer>(
        &mut self,
        arguments: A,
        f: impl Fn(Inside<'_, A>) -> R,
    ) -> Result<R, Error> {
        let places = arguments.locate(self)?;
        if A::HANDLES > 1 {
            check_distinct(&arguments)?;
        }
        // SAFETY: only the domain runs this, once, in the call below. The handles are distinct.
        let run = move |copies: &mut A::Copies| f(unsafe { A::lend(places, copies) });
        if !A::COPIES {
            let run = move || run(&mut A::decode(None).expect("nothing is copied"));
            return with_streams(&arguments, || self.call(run));
        }
        if !A::WRITES_BACK {
            let run = move |mut copies| run(&mut copies);
            return with_streams(&arguments, || self.send_in(&arguments, run));
        }
        let run = move |mut copies| (run(&mut copies), A::changes(copies));
        let (result, changes) = with_streams(&arguments, || self.send_in(&arguments, run))?;
        match arguments.check(&changes).and_then(|()| arguments.write_back(changes)) {
            Ok(()) => Ok(result),
            Err(invalid) => Err(self.engine.rewind(invalid.into())),
        }
    }

    /// Runs `f` in the domain on its copies of `arguments`.
    fn send_in<A: Arguments, R: Transfer>(
        &mut self,
        arguments: &A,
        f: impl Fn(A::Copies) -> R,
    ) -> Result<R, Error> {
        let copies = self.engine.start()?;
        let _round_trip = RoundTrip::begin();
        let encode = |writer: &mut Writer| arguments.encode(writer);
        transfer::with_wiped_wire(!copies, encode, |wire| {
            let request =
                if copies { Request::in_inbox(wire.len()) } else { Request::in_place(&wire) };
            // SAFETY: the wire stays in place, or in the inbox, for all of the call.
            let closure = move || f(unsafe { read(&request, |reader| A::decode(Some(reader))) });
            self.invoke(&closure, &wire)
        })
        .map_err(Error::invalid_input)?
    }
}

#[inline(always)]
fn with_streams<A: Arguments, T>(arguments: &A, call: impl FnOnce() -> T) -> T {
    if !A::STREAMS {
        return call();
    }
    let (mut call, mut result) = (Some(call), None);
    arguments.surround(&mut || result = call.take().map(|call| call()));
    result.expect("the arguments run the call")
}

/// It compares serial numbers, since objects of no size share an address.
#[inline]
fn check_distinct<A: Arguments>(arguments: &A) -> Result<(), Error> {
    let mut equal_pairs = 0;
    arguments.visit_handles(&mut |one| {
        arguments.visit_handles(&mut |other| equal_pairs += usize::from(one == other));
    });
    if equal_pairs == A::HANDLES {
        return Ok(());
    }
    Err(Error::new(ErrorKind::InvalidValue, "one handle is given twice in a call's arguments")
        .help("the closure would get two `&mut` to one object; pass the handle once"))
}
