//! Host or domain: finds the symbols of a library that only domains load.
//!
//! A symbol's first use loads the library if need be, so it works in any domain. The struct of
//! `#[library]` also loads it as a step of set-up, which puts it in the snapshot.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use sdrad_abi::in_domain;
use sdrad_base::{Error, ErrorKind};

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
        if !in_domain() {
            return Err(format!(
                "`{name}` is in `{file}`, which only domains load; use the method of the \
                 library's struct, or use it inside `Domain::call`"
            ));
        }
        // SAFETY: errno is always mapped.
        let errno = unsafe { *libc::__errno_location() };
        let address = search(open(file)?, name)
            .map_err(|reason| format!("`{file}` has no symbol `{name}`: {reason}"))?;
        // SAFETY: as above. The caller may have cleared it for the function that it calls next.
        unsafe { *libc::__errno_location() = errno };
        Ok(self.address.get_or_init(|| Address(address)))
    }
}

fn open(file: &str) -> Result<NonNull<c_void>, String> {
    // SAFETY: the name is a C string, and the domain contains the constructors.
    let open = |name: CString| checked(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) });
    c_string(file).and_then(open).map_err(|reason| format!("cannot load `{file}`: {reason}"))
}

/// `name` may end in `@` and a version.
fn search(library: NonNull<c_void>, name: &str) -> Result<NonNull<c_void>, String> {
    let (name, version) = name.split_once('@').map_or((name, None), |(a, b)| (a, Some(b)));
    let version = version.map(|it| c_string(it.trim_start_matches('@'))).transpose()?;
    let name = c_string(name)?;
    // SAFETY: `open` has made the handle, and the names are C strings.
    checked(unsafe {
        match &version {
            Some(version) => libc::dlvsym(library.as_ptr(), name.as_ptr(), version.as_ptr()),
            None => libc::dlsym(library.as_ptr(), name.as_ptr()),
        }
    })
}

/// To `dlopen`, an empty name means the program itself.
fn c_string(name: &str) -> Result<CString, String> {
    let name = CString::new(name).ok().filter(|name| !name.is_empty());
    name.ok_or_else(|| "the name is empty, or holds a NUL".into())
}

/// What the loader has just returned, or its reason for returning null.
fn checked(address: *mut c_void) -> Result<NonNull<c_void>, String> {
    NonNull::new(address).ok_or_else(|| {
        // SAFETY: the loader gives null, or a C string that lasts until this thread's next request.
        let reason = unsafe { NonNull::new(libc::dlerror()).map(|it| CStr::from_ptr(it.as_ptr())) };
        reason.map_or("its address is null".into(), |it| it.to_string_lossy().into_owned())
    })
}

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
pub fn load(file: &str) {
    let _ = open(file);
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
