//! Host or domain: finds the instance's counterpart of one of the host's functions, and the way back.

use std::any::TypeId;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::{self, ManuallyDrop};
use std::sync::Mutex;

use sdrad_base::os;

use crate::transfer::{Invalid, Reader, Transfer, Writer};
use crate::{hypercall, instance};

/// A function pointer of up to twelve arguments, for [`translate`].
///
/// Rust cannot cover pointers whose signatures have lifetimes, such as `fn(&str)`.
/// Pass their addresses as `*const ()`.
pub trait FunctionPointer: Copy + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! function_pointers {
    (@each $($type:ty),* ; $generics:tt) => {$(function_pointers!(@one $type ; $generics);)*};
    (@one $type:ty ; [$($generic:ident)*]) => {
        impl<R, $($generic),*> sealed::Sealed for $type {}
        impl<R, $($generic),*> FunctionPointer for $type {}

        // SAFETY: the host gets only a pointer of this type that it has sent, and the domain its counterpart.
        unsafe impl<R, $($generic),*> Transfer for Option<$type> {
            const LEAST_WIRE: usize = size_of::<usize>();
            crate::__transfer_sized!();

            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                encode_function(typeid::of::<$type>(), self.map_or(0, |it| it as usize), writer)
            }

            fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
                decode_function(reader)
            }
        }
    };
    (@arity $($name:ident)*) => {
        function_pointers!(@each fn($($name),*) -> R, unsafe fn($($name),*) -> R,
            extern "C" fn($($name),*) -> R, unsafe extern "C" fn($($name),*) -> R,
            extern "C-unwind" fn($($name),*) -> R, unsafe extern "C-unwind" fn($($name),*) -> R ; [$($name)*]);
    };
    () => { function_pointers!(@arity); };
    ($first:ident $($rest:ident)*) => {
        function_pointers!(@arity $first $($rest)*);
        function_pointers!($($rest)*);
    };
}
function_pointers!(A B C D E F G H I J K L);

impl sealed::Sealed for *const () {}
impl FunctionPointer for *const () {}

/// Inside a domain, turns a pointer to one of the host's functions into a pointer
/// to the domain's own copy of it.
///
/// A captured function pointer or `&dyn Trait` leads to the *host's* code, which uses
/// the host's globals and allocator, and so faults when it writes them. For a trait object, use
/// [`translate_dyn`](super::translate_dyn).
///
/// Returns `None` if the domain has no copy, because the host loaded the function's
/// library with `dlopen`. In the host, and for a pointer that is the domain's
/// already, it returns its argument.
///
/// ```
/// fn table() -> Vec<u8> {
///     vec![1; 1 << 20]
/// }
///
/// let chosen: fn() -> Vec<u8> = table;
/// let length = sdrad::Domain::new().call(|| sdrad::translate(chosen).map(|f| f().len()))?;
/// assert_eq!(length, Some(1 << 20));
/// # Ok::<(), sdrad::Error>(())
/// ```
pub fn translate<F: FunctionPointer>(function: F) -> Option<F> {
    // SAFETY: every `FunctionPointer` is one address.
    let address: usize = unsafe { mem::transmute_copy(&function) };
    if !crate::in_domain() || instance::bounds().contains(&address) {
        return Some(function);
    }
    let relocated = hypercall::relocate(address)?;
    // SAFETY: the counterpart is the same function, in another mapping of the same file.
    Some(unsafe { mem::transmute_copy(&relocated) })
}

/// Function pointers, each with its type.
type Sent = Vec<(TypeId, usize)>;

thread_local! {
    /// In the caller: what the call in progress has copied in.
    static SENT: ManuallyDrop<Cell<Option<Sent>>> = const { ManuallyDrop::new(Cell::new(None)) };
}

/// In a domain: the caller's address for each counterpart that was copied in.
static ORIGINALS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// While it lives, a function pointer that this thread sends to a domain may come back.
pub struct RoundTrip {
    outer: Option<Sent>,
}

impl RoundTrip {
    #[inline]
    pub fn begin() -> RoundTrip {
        RoundTrip { outer: SENT.with(|sent| sent.replace(Some(Vec::new()))) }
    }
}

impl Drop for RoundTrip {
    #[inline]
    fn drop(&mut self) {
        SENT.with(|sent| sent.set(self.outer.take()));
    }
}

fn with_sent<T>(body: impl FnOnce(&mut Sent) -> T) -> Option<T> {
    let mut list = SENT.with(|sent| sent.take())?;
    let result = body(&mut list);
    SENT.with(|sent| sent.set(Some(list)));
    Some(result)
}

fn encode_function(kind: TypeId, address: usize, writer: &mut Writer) -> Result<(), Invalid> {
    if !writer.is_inbound() {
        return os::lock(&ORIGINALS).get(&address).unwrap_or(&address).encode(writer);
    }
    with_sent(|sent| sent.extend((!sent.contains(&(kind, address))).then_some((kind, address))));
    address.encode(writer)
}

fn decode_function<F: FunctionPointer>(reader: &mut Reader<'_>) -> Result<Option<F>, Invalid> {
    let address = usize::decode(reader)?;
    if address == 0 {
        return Ok(None);
    }
    let was_sent = || with_sent(|sent| sent.contains(&(typeid::of::<F>(), address))) == Some(true);
    if !reader.is_inbound() && !was_sent() {
        return Err(Invalid(
            "it holds a function pointer that was not copied in, which the caller must never call; \
             keep such a value in a handle, or return the address as `*const ()`",
        ));
    }
    // SAFETY: the caller of the domain wrote this address from an `F`.
    let function = unsafe { mem::transmute_copy::<usize, F>(&address) };
    if !reader.is_inbound() {
        return Ok(Some(function));
    }
    let relocated = translate(function)
        .ok_or(Invalid("a function pointer leads to a library that the domain has not loaded"))?;
    // SAFETY: every `FunctionPointer` is one address.
    os::lock(&ORIGINALS).insert(unsafe { mem::transmute_copy(&relocated) }, address);
    Ok(Some(relocated))
}
