//! Host or parent domain: what runs a domain's calls. The host holds a sandbox itself, and a parent
//! domain asks the monitor to hold one for it. With no protection, the calling thread runs them.

#![allow(unsafe_code)]

mod direct;
mod extras;
mod pages;
mod refusals;

use std::ffi::c_int;
use std::ops::Range;
use std::time::Instant;

use sdrad_abi::in_domain;
use sdrad_abi::nesting::Counters;
use sdrad_abi::objects::{Object, Objects};
#[cfg(has_back_end)]
use sdrad_abi::protocol::Input;
use sdrad_abi::step::Step;
use sdrad_abi::transfer::{Origin, Transfer};
use sdrad_base::{Error, ErrorKind};
use sdrad_policy::Options;

use crate::domain::Builder;
use direct::Direct;
pub use direct::Flag;
pub use pages::Pages;

pub enum Engine {
    #[cfg(has_back_end)]
    Host(sdrad_monitor::Sandbox),
    #[cfg(has_back_end)]
    Parent(sdrad_guest::Child),
    Direct(Direct),
}

/// Defines methods that every kind of engine has.
macro_rules! forward {
    ($(fn $name:ident(&$($mut:ident)?; $($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[inline]
        pub fn $name(self: &$($mut)? Self, $($argument: $type),*) -> $result {
            match self {
                #[cfg(has_back_end)]
                Engine::Host(sandbox) => sandbox.$name($($argument),*),
                #[cfg(has_back_end)]
                Engine::Parent(child) => child.$name($($argument),*),
                Engine::Direct(direct) => direct.$name($($argument),*),
            }
        }
    )*};
}

impl Engine {
    #[inline]
    pub fn new(builder: Builder) -> Engine {
        #[cfg(has_back_end)]
        if !builder.is_unprotected() {
            return match in_domain() {
                true => Engine::Parent(sdrad_guest::Child::new(builder.options, builder.init)),
                false => Engine::Host(sdrad_monitor::Sandbox::new(builder.options, builder.init)),
            };
        }
        Engine::Direct(Direct::new(builder))
    }

    forward! {
        fn start(&mut;) -> Result<bool, Error>;
        fn rewind(&mut; error: Error) -> Error;
        fn checkpoint(&mut;) -> Result<(), Error>;
        fn destroy(&mut; object: Object) -> Result<(), Error>;
        fn reset(&mut;) -> Result<(), Error>;
        fn close(&mut;) -> Result<(), Error>;
        fn end_at_exit(&mut;) -> Result<(), Error>;
        fn clear_terms(&mut;) -> ();
        fn deadline(&;) -> Option<Instant>;
        fn set_deadline(&mut; deadline: Option<Instant>) -> ();
        fn add_step(&mut; step: Step) -> ();
        fn objects(&mut;) -> &mut Objects;
        fn memory(&;) -> Result<Option<&dyn Origin>, Error>;
        fn discards(&;) -> u64;
        fn counters(&;) -> Counters;
        fn errno(&;) -> c_int;
        fn has_checkpoint(&;) -> bool;
        fn is_disabled(&;) -> bool;
        fn is_made_from(&; options: &Options, init: &[Step]) -> bool;
    }

    #[inline]
    pub fn is_direct(&self) -> bool {
        matches!(self, Engine::Direct(_))
    }

    /// Runs `f`, which reads `wire` if that is not empty.
    #[inline(always)]
    #[cfg_attr(not(has_back_end), expect(unused_variables, reason = "`f` reads it in place"))]
    pub fn call<R: Transfer, F: Fn() -> R>(
        &mut self,
        f: &F,
        wire: &Range<usize>,
    ) -> Result<R, Error> {
        #[cfg(has_back_end)]
        let (entry, input) = (sdrad_guest::entry_for(f), Input::of(f).with_wire(wire));
        match self {
            #[cfg(has_back_end)]
            Engine::Host(sandbox) => sandbox.call(entry, input),
            #[cfg(has_back_end)]
            Engine::Parent(child) => {
                std::hint::cold_path();
                child.call(entry, input.address, input.size, wire.clone())
            }
            Engine::Direct(direct) => direct.call(f),
        }
    }

    /// Copies values that C has left in the domain's memory.
    ///
    /// # Safety
    /// The slice is aligned, and lies in [`Engine::memory`].
    pub unsafe fn copy_slice<T: Transfer>(&mut self, slice: *const [T]) -> Result<Vec<T>, Error> {
        #[cfg(has_back_end)]
        let (entry, input) = (sdrad_guest::send_slice::<T> as *const (), Input::of(&slice));
        match self {
            #[cfg(has_back_end)]
            Engine::Host(sandbox) => sandbox.call(entry, input),
            #[cfg(has_back_end)]
            Engine::Parent(child) => child.call(entry, input.address, input.size, 0..0),
            // SAFETY: passed on to the caller. `encode` expects the values to be malformed.
            Engine::Direct(direct) => direct.copy_slice(unsafe { &*slice }),
        }
    }

    /// The address of the function that [`Engine::destroy`] needs for a boxed `T`.
    pub fn destructor<T>(&self) -> usize {
        let function = match self {
            #[cfg(has_back_end)]
            Engine::Host(_) | Engine::Parent(_) => sdrad_guest::destroy::<T> as *const (),
            Engine::Direct(_) => direct::destructor::<T>(),
        };
        function.expose_provenance()
    }
}

#[cold]
fn not_in_domain(action: &str, help: &'static str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("a domain cannot {action}")).help(help)
}

pub fn only_in_host(action: &str, help: &'static str) -> Result<(), Error> {
    if in_domain() { Err(not_in_domain(action, help)) } else { Ok(()) }
}
