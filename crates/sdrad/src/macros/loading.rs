//! Host or domain: finds the symbols of a library that only domains load.
//!
//! A symbol's first use loads the library if need be, so it works in any domain. The struct of
//! `#[library]` also loads it as a step of set-up, which puts it in the snapshot.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, OnceLock};

use sdrad_abi::in_domain;
use sdrad_abi::protocol::direct;
use sdrad_base::{Error, ErrorKind, os};

use super::loader;

#[repr(transparent)]
struct Address(NonNull<c_void>);

// SAFETY: the library is never closed, so every thread may use the address.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

/// A function or a variable of a library. Each domain has its own copy of such a static.
pub struct Symbol {
    file: &'static str,
    name: &'static str,
    address: OnceLock<Address>,
}

impl Symbol {
    /// `name` is as `#[link_name]` takes it.
    pub const fn new(file: &'static str, name: &'static str) -> Symbol {
        Symbol { file, name, address: OnceLock::new() }
    }

    /// The address, or why there is none.
    #[inline]
    pub fn find(&self) -> Result<*mut c_void, String> {
        self.resolve().map(|address| address.0.as_ptr())
    }

    /// The address, for a caller that cannot return an error.
    ///
    /// # Panics
    /// In the host, and if the library or the symbol is missing.
    #[inline]
    pub fn get(&self) -> *mut c_void {
        self.require().0.as_ptr()
    }

    #[inline]
    fn require(&self) -> &Address {
        self.resolve().unwrap_or_else(|reason| panic!("{reason}"))
    }

    #[inline]
    fn resolve(&self) -> Result<&Address, String> {
        self.address.get().map_or_else(|| self.look_up(), Ok)
    }

    #[cold]
    fn look_up(&self) -> Result<&Address, String> {
        // bindgen puts this byte before a name that the compiler must not decorate.
        let (file, name) = (self.file, self.name.trim_start_matches('\u{1}'));
        if in_domain() {
            let address = loader::find(file, name)?;
            return Ok(self.address.get_or_init(|| Address(address)));
        }
        let found = os::lock(&UNPROTECTED).get(file).map(|all| all.get(name).copied());
        match found {
            Some(Some(address)) => Ok(address),
            None if !direct::is_in_call() => Err(format!(
                "`{name}` is in `{file}`, which only domains load; use the method of the \
                 library's struct, or use it inside `Domain::call`"
            )),
            _ => {
                let address = Box::leak(Box::new(Address(loader::find(file, name)?)));
                Ok(os::lock(&UNPROTECTED).entry(file).or_default().entry(name).or_insert(address))
            }
        }
    }
}

/// The libraries that domains with no protection have loaded into the host, with their symbols so far.
/// A `Symbol` stays as it is, or protected domains would differ from the host in it.
static UNPROTECTED: Mutex<BTreeMap<&str, BTreeMap<&str, &Address>>> = Mutex::new(BTreeMap::new());

/// Stands for a variadic function, which Rust cannot define. A call goes through `Deref`.
pub struct Variadic<F>(Symbol, PhantomData<F>);

impl<F> Variadic<F> {
    /// # Safety
    /// `F` is an `unsafe` function pointer.
    pub const unsafe fn new(symbol: Symbol) -> Variadic<F> {
        Variadic(symbol, PhantomData)
    }
}

impl<F> Deref for Variadic<F> {
    type Target = F;

    #[inline]
    fn deref(&self) -> &F {
        // SAFETY: the caller of `new` vouches that an `F` is one address, and this one is not null.
        unsafe { &*ptr::from_ref(self.0.require()).cast() }
    }
}

/// Stands for a `static` of a library.
pub struct Variable<T>(&'static Symbol, PhantomData<fn(T) -> T>);

impl<T> Variable<T> {
    /// The variable that `symbol` names.
    pub const fn new(symbol: &'static Symbol) -> Variable<T> {
        Variable(symbol, PhantomData)
    }

    /// Its address in this domain.
    ///
    /// # Panics
    /// In the host, and if the library or the symbol is missing.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.0.get().cast()
    }
}

/// Inside a domain, loads the library. A failure is left for the first use of a symbol to report.
pub fn load(file: &'static str) {
    if loader::open(file).is_ok() && !in_domain() {
        os::lock(&UNPROTECTED).entry(file).or_default();
    }
}

/// The result of a method. The inner error comes from [`Symbol::find`].
#[inline]
pub fn flatten<R>(outcome: Result<Result<R, String>, Error>) -> Result<R, Error> {
    outcome.map_err(explain_denial)?.map_err(missing)
}

#[cold]
fn missing(reason: String) -> Error {
    Error::new(ErrorKind::Unsupported, reason).help(
        "install a version of the library that has the function, or give its path in `load`; a \
         narrow policy must let the domain read it and the libraries that it needs",
    )
}

#[cold]
fn explain_denial(error: Error) -> Error {
    if error.kind() != ErrorKind::SyscallDenied {
        return error;
    }
    error.with_setup_help(
        "`load` and the library's constructors run under the policy, which must allow the \
         loader's search and the files that it reads; `Policy::learning` lists them, and a path \
         in `load` needs no search",
    )
}
