//! Host: binds the host to the runtime's wrappers of libc, when the runtime is in a shared library.
//!
//! An executable's definitions come before libc's, but a library's do not. So libc's own symbols are
//! made to lead to them, which serves all that is bound later. Then the words that are bound already
//! are changed. No code is.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::offset_of;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::ptr;

use sdrad_base::os::Errno;
use sdrad_base::os::objects::{self, HostObject};
use sdrad_base::{Error, ErrorKind};

use super::dynamic::Tables;

struct Interposer {
    name: &'static CStr,
    own: usize,
    /// What the name leads to now.
    found: usize,
    /// Whether that is this copy's interposer or a peer's, either of which serves all.
    is_served: bool,
}

pub fn is_interposer(function: usize) -> bool {
    // No `fork` comes during a visit.
    objects::visit(|_| ControlFlow::Break(sdrad_sys::sdrad_is_interposer(function))) == Some(true)
}

/// Each caller does all of the work that is left, so it need not wait for another.
pub fn bind_host(wanted: &[sdrad_sys::Interposer]) -> Result<(), Error> {
    let look_up = |it: &sdrad_sys::Interposer| {
        // SAFETY: the names are string literals.
        let (name, found) =
            unsafe { (CStr::from_ptr(it.name), libc::dlsym(libc::RTLD_DEFAULT, it.name).addr()) };
        Interposer { name, own: it.function, found, is_served: is_interposer(found) }
    };
    let all: Vec<_> = wanted.iter().map(look_up).collect();
    let unserved = || all.iter().filter(|it| !it.is_served);
    for_each_object(|object| unserved().try_for_each(|it| it.check(object)))?;
    // Before glibc 2.34 libpthread has definitions too.
    let mut libcs = Vec::new();
    for_each_object(|object| {
        libcs.extend(is_libc(object).then(|| object.range()));
        unserved().try_for_each(|it| it.replace_definitions(object))
    })?;
    // This waits for any `dlopen` that has seen the old definitions.
    // SAFETY: null names the program, which is never unloaded.
    unsafe { libc::dlclose(libc::dlopen(ptr::null(), libc::RTLD_LAZY)) };
    for_each_object(|object| rebind(object, &all, &libcs).map_err(refused))
}

fn for_each_object(
    mut work: impl FnMut(&HostObject<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let step =
        |it: &HostObject<'_>| work(it).map_or_else(ControlFlow::Break, ControlFlow::Continue);
    objects::visit(step).map_or(Ok(()), Err)
}

fn is_libc(object: &HostObject<'_>) -> bool {
    let name = object.name.file_name().unwrap_or_default();
    ["libc.so.6", "libpthread.so.0"].iter().any(|it| name == *it)
}

fn refused(errno: Errno) -> Error {
    let what = format!("cannot bind the host to sdrad's wrappers: {errno}");
    Error::new(ErrorKind::Unsupported, what).help("let the process use `mprotect` on its libraries")
}

impl Interposer {
    /// Fails if `object` has a wrapper of its own, which the runtime would not see.
    fn check(&self, object: &HostObject<'_>) -> Result<(), Error> {
        let is_wrapper = !is_libc(object) && object.has_page(self.found);
        // An executable that is not position-independent may only have the address for it.
        let is_imported = || Tables(object).imports().any(|(_, it)| it.name == self.name);
        if !is_wrapper || object.base == 0 && is_imported() {
            return Ok(());
        }
        let (path, name): (PathBuf, _) = (object.to_object().path, self.name.to_string_lossy());
        let what = format!("{} has taken the place of libc's `{name}`", path.display());
        Err(Error::new(ErrorKind::Unsupported, what).help(
            "in a shared library sdrad must be its only wrapper; do without the other, or upgrade it \
             if it is an older sdrad",
        ))
    }

    fn replace_definitions(&self, object: &HostObject<'_>) -> Result<(), Error> {
        let definitions = is_libc(object).then(|| Tables(object).definitions(self.name));
        for symbol in definitions.unwrap_or_default() {
            let old = symbol.entry.st_value as usize;
            let target = object.base.wrapping_add(old);
            // Of two copies that start at once, one gets here second and finds the other's.
            if !object.has_page(target) {
                continue;
            }
            let word = symbol.address + offset_of!(libc::Elf64_Sym, st_value);
            // SAFETY: the interposer does what libc's function does, and its library is never unloaded.
            unsafe { Tables(object).replace(word, old, self.own.wrapping_sub(object.base)) }
                .map_err(refused)?;
        }
        Ok(())
    }
}

fn rebind(
    object: &HostObject<'_>,
    all: &[Interposer],
    libcs: &[Range<usize>],
) -> Result<(), Errno> {
    for (word, symbol) in Tables(object).references() {
        let Some(interposer) = all.iter().find(|it| it.name == symbol.name) else { continue };
        let old = Tables(object).word(word);
        if libcs.iter().any(|it| it.contains(&old)) && !is_libc(object) {
            // SAFETY: as in `replace_definitions`. An object that is still being loaded has no such word.
            unsafe { Tables(object).replace(word, old, interposer.own) }?;
        }
    }
    Ok(())
}
