//! Inside a domain: finds the instance's twin of one of the host's functions.

#![allow(unsafe_code)]

use std::mem;

use crate::transfer::{Invalid, Reader, Transfer, Writer};
use crate::{inside, os};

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

        // SAFETY: the host never gets a pointer, and the domain gets its own twin.
        unsafe impl<R, $($generic),*> Transfer for Option<$type> {
            const LEAST_WIRE: usize = size_of::<usize>();
            crate::__transfer_sized!();

            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                self.map_or(0, |function| function as usize).encode(writer)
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
/// the host's globals and allocator, and so faults when it writes them.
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
    if !crate::in_domain() || inside::bounds().contains(&address) {
        return Some(function);
    }
    // SAFETY: the monitor answers this call itself, and changes nothing.
    let twin: usize = unsafe { os::syscall(inside::SYS_SDRAD_TWIN, &[address]) }.ok()?;
    // SAFETY: the twin is the same function, in another mapping of the same file.
    Some(unsafe { mem::transmute_copy(&twin) })
}

fn decode_function<F: FunctionPointer>(reader: &mut Reader<'_>) -> Result<Option<F>, Invalid> {
    let address: usize = usize::decode(reader)?;
    if address == 0 || !reader.is_inbound() {
        return Ok(None);
    }
    // SAFETY: the host wrote this address from an `F`.
    let twin: Option<F> = translate(unsafe { mem::transmute_copy::<usize, F>(&address) });
    twin.map(Some)
        .ok_or(Invalid("a function pointer leads to a library that the domain has not loaded"))
}
