//! Host: the shared library that holds the runtime, and what it takes from its host.
//!
//! An instance loads that library in the place of the executable, so the host's own code is not there.
//! Only the C API, whose functions are the host's, has the executable loaded.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_void};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_base::os::objects::{self, HostObject};
use sdrad_base::{Error, ErrorKind};

use super::Image;
use super::dynamic::Tables;

const STT_TLS: u8 = 6;

/// A symbol that neither the library nor those that it needs define, such as one of Python's.
pub struct HostSymbol {
    pub name: CString,
    /// Where its entry lies in the library's table of symbols, counted from the library's start.
    pub entry: usize,
}

/// If the runtime is in a shared library, keeps that loaded for good and returns its handle.
pub(super) fn pin() -> Result<Option<NonNull<c_void>>, Error> {
    let own = |object: &HostObject<'_>| match object.has_page((pin as *const ()).addr()) {
        true => ControlFlow::Break(object.name.to_owned()),
        false => ControlFlow::Continue(()),
    };
    let first = objects::visit(|it| {
        ControlFlow::Break((own(it).is_break(), it.name.as_os_str().is_empty()))
    });
    // Only the first namespace starts with the executable, which has no name.
    if first.is_some_and(|(_, is_executable)| !is_executable) && !sdrad_abi::in_domain() {
        let what =
            "sdrad was loaded with `dlmopen`, where it cannot see the host's signal handlers";
        return Err(Error::new(ErrorKind::Unsupported, what).help("load it with `dlopen`"));
    }
    let Some(path) = objects::visit(own).filter(|_| first.is_some_and(|(is_own, _)| !is_own))
    else {
        return Ok(None);
    };
    let name = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: the name is a C string, and with these flags no code is loaded or run.
    NonNull::new(unsafe { libc::dlopen(name.as_ptr(), flags) }).map(Some).ok_or_else(|| {
        let what = format!("the loader does not know {} by that name", path.display());
        Error::new(ErrorKind::Unsupported, what).help("load it with `dlopen`")
    })
}

/// The symbols that only the host has. `library` is the handle of `image`.
pub(super) fn host_symbols(library: NonNull<c_void>, image: &Image) -> Vec<HostSymbol> {
    let list = |object: &HostObject<'_>| match object.base == image.range.start {
        true => ControlFlow::Break(imports(object)),
        false => ControlFlow::Continue(()),
    };
    // SAFETY: both are handles, and the name is a C string.
    let has = |scope, name: &CStr| !unsafe { libc::dlsym(scope, name.as_ptr()) }.is_null();
    let imports = objects::visit(list).unwrap_or_default().into_iter();
    let found =
        imports.filter(|(_, name)| !has(library.as_ptr(), name) && has(libc::RTLD_DEFAULT, name));
    let found = found.map(|(entry, name)| HostSymbol { name, entry }).collect();
    // SAFETY: it only clears this thread's message, so that the host never sees those of the searches.
    unsafe { libc::dlerror() };
    found
}

fn imports(object: &HostObject<'_>) -> BTreeMap<usize, CString> {
    let symbols = Tables(object).imports().map(|(_, symbol)| symbol);
    let plain = symbols.filter(|it| it.entry.st_info & 0xf != STT_TLS);
    plain.map(|it| (it.address - object.base, it.name.to_owned())).collect()
}

static WANTS_HOST: AtomicBool = AtomicBool::new(false);

/// Asks that instances load the executable too, if it is linked with this library. Call it before the
/// runtime starts.
pub fn include_host() {
    WANTS_HOST.store(true, Relaxed);
}

/// Whether instances should load the executable, which then loads `library` as it did in the host.
pub(super) fn has_loadable_host(library: &Image) -> bool {
    let names = [library.name.as_os_str(), library.name.file_name().unwrap_or_default()];
    let is_linked =
        |host: &HostObject<'_>| names.iter().any(|it| Tables(host).needs(it.as_bytes()));
    WANTS_HOST.load(Relaxed)
        && objects::visit(|host| ControlFlow::Break(host.base != 0 && is_linked(host)))
            == Some(true)
}

/// Where the host binds those symbols of its library at `base` that the library would bind elsewhere, were it
/// loaded alone.
///
/// # Safety
/// `handle` is the loader's for that library.
pub unsafe fn foreign_bindings(handle: NonNull<c_void>, base: usize) -> Vec<usize> {
    let list = |object: &HostObject<'_>| {
        let plain = Tables(object).references().filter(|(_, it)| it.entry.st_info & 0xf != STT_TLS);
        let words = plain.map(|(word, it)| (Tables(object).word(word), it.name.to_owned()));
        if object.base == base {
            ControlFlow::Break((object.range(), words.collect()))
        } else {
            ControlFlow::Continue(())
        }
    };
    let (own, words): (_, Vec<(usize, CString)>) = objects::visit(list).unwrap_or_default();
    // SAFETY: both are handles, and the name is a C string.
    let find = |scope, name: &CStr| unsafe { libc::dlsym(scope, name.as_ptr()) }.addr();
    let foreign = |(bound, name): (usize, CString)| {
        let alone = find(handle.as_ptr(), &name);
        // A function that has not been called yet leads to the library's own stub.
        let bound = if bound != alone && own.contains(&bound) {
            find(libc::RTLD_DEFAULT, &name)
        } else {
            bound
        };
        (bound != alone && bound != 0 && !own.contains(&bound)).then_some(bound)
    };
    let found = words.into_iter().filter_map(foreign).collect();
    // SAFETY: it only clears this thread's message.
    unsafe { libc::dlerror() };
    found
}
