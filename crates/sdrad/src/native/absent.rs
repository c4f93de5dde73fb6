//! Host: stand-ins for the layers below, on a target that has no back end.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use sdrad_abi::mode::Access;
pub use sdrad_abi::protocol::direct::call_host;
use sdrad_abi::protocol::{Request, direct};
use sdrad_abi::step::Step;
use sdrad_abi::transfer::{Invalid, Reader};
use sdrad_base::Error;
use sdrad_base::os::Errno;

pub const POLL: Duration = Duration::from_micros(50);

pub fn configure(set_up: impl Fn()) {
    set_up();
}

pub fn step(closure: impl Fn() + Send + Sync + 'static) -> Step {
    Step::new(closure, |_| std::ptr::null())
}

/// # Safety
/// As for [`Request::decode`].
pub unsafe fn read<T>(
    request: &Request,
    decode: impl FnOnce(&mut Reader<'_>) -> Result<T, Invalid>,
) -> T {
    // SAFETY: passed on to the caller.
    unsafe { request.decode(decode) }.unwrap_or_else(|it| direct::fail(it.into()))
}

pub fn on_any_thread(body: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    body()
}

/// Defines functions that have nothing to do.
macro_rules! idle {
    ($($(#[$meta:meta])* fn $name:ident($($type:ty),*) -> $result:ty = $value:expr;)*) => {$(
        $(#[$meta])*
        pub fn $name($(_: $type),*) -> $result {
            $value
        }
    )*};
}

idle! {
    fn allow_difference(&str) -> () = {};
    fn note_caller(&str) -> () = {};
    fn catch_up() -> () = {};
    fn catch_up_if_started() -> Result<(), Error> = Ok(());
    #[cfg(feature = "serde")]
    fn cpu_time() -> Duration = Duration::ZERO;
    fn generation() -> u64 = 0;
    fn arm_thread() -> bool = false;
    fn has_barrier() -> bool = false;
    fn barrier() -> bool = false;
    fn no_room(Errno) -> Error = Error::no_back_end("keep a secret");
}

pub struct Worker;

impl Worker {
    pub fn spawn(name: &CStr, body: impl FnOnce() + Send + 'static) -> io::Result<Worker> {
        thread::Builder::new().name(name.to_string_lossy().into()).spawn(body).map(|_| Worker)
    }
}

#[derive(Clone, Default)]
pub struct MemoryGauge {}

impl MemoryGauge {
    pub fn read(&self) -> usize {
        0
    }
}

/// Defines a type with no value, and its methods.
macro_rules! never {
    ($name:ident { $(fn $method:ident($($type:ty),*) -> $result:ty;)* }) => {
        pub enum $name {}

        impl $name {$(
            pub fn $method(&self, $(_: $type),*) -> $result {
                match *self {}
            }
        )*}
    };
}

never!(Region {
    fn size() -> usize;
    fn address() -> usize;
    fn set_access(u64, Access) -> Result<(), Error>;
    fn alloc(usize) -> Result<Option<usize>, Error>;
    fn free(usize) -> Result<bool, Error>;
    fn read(usize, &mut [u8]) -> Result<(), Error>;
    fn write(usize, &[u8]) -> Result<(), Error>;
    fn open_view(bool) -> Result<(), Error>;
    fn close_view() -> ();
    fn lock(usize, bool) -> Result<(), Error>;
    fn unlock(usize, Option<u64>) -> ();
    fn is_suspect() -> bool;
    fn clear_suspect() -> ();
    fn close() -> ();
});

impl Region {
    pub fn new(_: usize) -> Result<Region, Error> {
        Err(Error::no_back_end("create a data domain"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Read,
    Write,
}

never!(Vault {
    fn enter(Mode) -> Result<Scope, Error>;
    fn check_place() -> Result<(), Error>;
    fn wait_until(impl Fn() -> bool) -> ();
    fn wake() -> ();
    fn abandon() -> ();
});

impl Vault {
    pub fn new(_: Layout, _: impl FnOnce(NonNull<u8>)) -> Result<(Arc<Vault>, NonNull<u8>), Error> {
        Err(Error::no_back_end("keep a secret"))
    }
}

pub enum Scope {}

impl Scope {
    pub fn unlocked<R>(self, _: impl FnOnce() -> R) -> R {
        match self {}
    }
}
