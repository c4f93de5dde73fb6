//! Host or domain: loads a library of the caller's in a domain that lacks it.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::sync::Mutex;

use sdrad::{Error, ErrorKind};
use sdrad_base::os::{self, objects};

use crate::status::fail_set_up;

const PATH_MAX: usize = libc::PATH_MAX as usize;

/// One of the caller's objects. Number 0 is the executable.
pub struct Found {
    pub number: usize,
    pub range: Range<usize>,
    name: PathBuf,
}

/// What a domain needs to load a library. It holds no pointer, since the domain may not read its caller.
#[derive(Clone, Copy)]
pub struct Library {
    start: usize,
    length: usize,
    /// `None` if the file is gone.
    version: Option<[u64; 4]>,
    scope: c_int,
    path: [u8; PATH_MAX],
}

fn version_of(path: &Path) -> Option<[u64; 4]> {
    path.metadata().ok().map(|it| [it.dev(), it.ino(), it.mtime() as u64, it.mtime_nsec() as u64])
}

pub fn find(address: usize) -> Option<Found> {
    let mut numbers = 0..;
    objects::visit(|object| match (numbers.next().unwrap_or(0), object.has_page(address)) {
        (number, true) => ControlFlow::Break(Found {
            number,
            range: object.range(),
            name: object.name.to_owned(),
        }),
        _ => ControlFlow::Continue(()),
    })
}

impl Found {
    /// Whether every domain has it, if it has the executable.
    pub fn is_everywhere(&self) -> bool {
        self.number == 0 || self.range.contains(&(find as *const ()).addr())
    }

    /// Keeps it loaded for good, so that its addresses keep their meaning.
    fn pin(&self) -> Option<NonNull<c_void>> {
        let name = CString::new(self.name.as_os_str().as_bytes()).ok()?;
        // SAFETY: the name is a C string, and with these flags no code is loaded or run.
        NonNull::new(unsafe {
            libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE)
        })
    }

    /// What a domain must load, in this order: the libraries to which the caller binds its symbols, and then itself.
    pub fn libraries(&self) -> Vec<Library> {
        // SAFETY: it is this library's handle.
        let bindings =
            self.pin().map(|it| unsafe { sdrad::__capi::foreign_bindings(it, self.range.start) });
        let mut others: Vec<Found> = bindings.into_iter().flatten().filter_map(find).collect();
        others.retain(|it| !it.is_everywhere() && it.pin().is_some());
        others.sort_by_key(|it| it.number);
        others.dedup_by_key(|it| it.number);
        let mappings = objects::file_mappings().unwrap_or_default();
        let describe = |found: &Found, scope: c_int| {
            // This path tells if the file has been replaced, and holds if the host has changed its directory.
            let mapped =
                mappings.iter().find(|it| it.range.start == found.range.start).map(|it| &*it.path);
            let file = mapped
                .filter(|_| found.name.is_relative())
                .unwrap_or(&found.name)
                .as_os_str()
                .as_bytes();
            let (mut path, length) = ([0; _], file.len().min(PATH_MAX - 1));
            path[..length].copy_from_slice(&file[..length]);
            let version = version_of(mapped.unwrap_or(&found.name));
            Library { start: found.range.start, length: found.range.len(), version, scope, path }
        };
        others
            .iter()
            .map(|it| describe(it, libc::RTLD_GLOBAL))
            .chain([describe(self, libc::RTLD_LOCAL)])
            .collect()
    }
}

/// In a domain: the caller's addresses of each library that it has loaded, and its own start.
static LOADED: Mutex<Vec<(Range<usize>, usize)>> = Mutex::new(Vec::new());

thread_local!(static IS_LOADING: Cell<bool> = const { Cell::new(false) });

/// A constructor's child would load the library too, and so on without end. The constructors that
/// run when a domain boots get the same answer.
pub fn refuse_while_loading() -> Result<(), Error> {
    if IS_LOADING.get() {
        let what = "a constructor cannot make child domains";
        return Err(Error::new(ErrorKind::Unsupported, what).help("create them during a call"));
    }
    Ok(())
}

/// In a domain: its own address for one of the caller's.
pub fn look_up(address: usize) -> Option<usize> {
    let loaded = os::lock(&LOADED).iter().find(|it| it.0.contains(&address)).cloned();
    let linked = || sdrad::translate(ptr::without_provenance::<()>(address)).map(<*const ()>::addr);
    loaded.map(|(range, start)| address - range.start + start).or_else(linked)
}

impl Library {
    /// In a domain: loads it, unless it is there. The error is the reason.
    pub fn load(&self) -> Result<(), String> {
        let path = CStr::from_bytes_until_nul(&self.path).unwrap_or_default();
        let is_there = look_up(self.start).is_some();
        let is_ours = os::lock(&LOADED).iter().any(|it| it.0.start == self.start);
        // One that it has loaded for itself may have to become global.
        if is_there && (!is_ours || self.scope == libc::RTLD_LOCAL) {
            return Ok(());
        }
        let file = Path::new(std::ffi::OsStr::from_bytes(path.to_bytes()));
        if !is_there && (self.version.is_none() || version_of(file) != self.version) {
            return Err(format!("{} has changed since the host loaded it", file.display()));
        }
        IS_LOADING.set(true);
        // SAFETY: the path is a C string, and the domain contains the constructors.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | self.scope) };
        IS_LOADING.set(false);
        // SAFETY: the loader has a reason for each failure. A `link_map` starts with the object's address.
        let start = unsafe {
            let mut map = ptr::null::<usize>();
            if handle.is_null()
                || libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0
            {
                return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
            }
            *map
        };
        os::lock(&LOADED).push((os::span(self.start, self.length), start));
        Ok(())
    }

    /// As a step of set-up.
    pub fn require(&self) {
        self.load().unwrap_or_else(|reason| fail_set_up(&reason));
    }
}

pub fn not_loaded(reason: String) -> Error {
    Error::new(ErrorKind::Unsupported, format!("cannot load the function's library: {reason}"))
        .help("keep its file in place, and let the policy read it; it cannot use the host's variables")
}
