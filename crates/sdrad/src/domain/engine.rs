//! Host or parent domain: what runs a domain's calls. The host holds a sandbox itself, and a parent
//! domain asks the monitor to hold one for it.

use std::ffi::c_int;
use std::hint;
use std::time::Instant;

use sdrad_abi::in_domain;
use sdrad_abi::nesting::Counters;
use sdrad_abi::objects::{Object, Objects};
use sdrad_abi::protocol::Input;
use sdrad_abi::transfer::{Origin, Transfer};
use sdrad_base::{Error, ErrorKind};
use sdrad_guest::Child;
use sdrad_guest::setup::Step;
use sdrad_monitor::Sandbox;
use sdrad_policy::Options;

pub enum Engine {
    Host(Sandbox),
    Parent(Child),
}

/// Defines methods that both kinds of engine have.
macro_rules! forward {
    ($(fn $name:ident(&$($mut:ident)?; $($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[inline]
        pub fn $name(self: &$($mut)? Self, $($argument: $type),*) -> $result {
            match self {
                Engine::Host(sandbox) => sandbox.$name($($argument),*),
                Engine::Parent(child) => child.$name($($argument),*),
            }
        }
    )*};
}

impl Engine {
    #[inline]
    pub fn new(options: Options, init: Vec<Step>) -> Engine {
        match in_domain() {
            true => Engine::Parent(Child::new(options, init)),
            false => Engine::Host(Sandbox::new(options, init)),
        }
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

    #[inline(always)]
    pub fn call<R: Transfer>(&mut self, function: *const (), input: Input) -> Result<R, Error> {
        match self {
            Engine::Host(sandbox) => sandbox.call(function, input),
            Engine::Parent(child) => {
                hint::cold_path();
                child.call(function, input.address, input.size, input.wire[0]..input.wire[1])
            }
        }
    }

    /// `None` for a child.
    #[inline]
    pub fn sandbox(&mut self) -> Option<&mut Sandbox> {
        match self {
            Engine::Host(sandbox) => Some(sandbox),
            Engine::Parent(_) => None,
        }
    }

    /// The sandbox, for an action that a parent cannot take on its child.
    #[inline]
    pub fn in_host(&mut self, action: &str, help: &'static str) -> Result<&mut Sandbox, Error> {
        self.sandbox().ok_or_else(|| unsupported(action, help))
    }

    /// The sandbox, to attach a buffer or a data domain to.
    pub fn for_sharing(&mut self) -> Result<&mut Sandbox, Error> {
        self.in_host("share memory with a child in this way", "use `Grant::pass_on`")
    }

    /// `None` in the host.
    pub fn child(&mut self) -> Option<&mut Child> {
        match self {
            Engine::Host(_) => None,
            Engine::Parent(child) => Some(child),
        }
    }
}

#[cold]
fn unsupported(action: &str, help: &'static str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("a domain cannot {action}")).help(help)
}

pub fn only_in_host(action: &str, help: &'static str) -> Result<(), Error> {
    if in_domain() { Err(unsupported(action, help)) } else { Ok(()) }
}
