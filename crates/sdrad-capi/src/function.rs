//! Host or domain: finds a domain's own copy of one of its caller's functions.

use std::ffi::{CStr, CString, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStringExt;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use sdrad::{Error, ErrorKind};
use sdrad_base::os::{self, objects};

use crate::status::Failure;

/// A function that runs in a domain. It may be in the executable, or in any shared library.
pub type sdrad_function = Option<unsafe extern "C" fn(argument: *mut c_void) -> isize>;

/// The executable or library that holds a function.
pub struct Home {
    pub range: Range<usize>,
    /// `None` if every domain has it.
    pub library: Option<Library>,
}

/// What a domain needs to load a library. It holds no pointer, since the domain may not read its caller.
#[derive(Clone, Copy)]
pub struct Library {
    start: usize,
    length: usize,
    /// Of the file's first page, which has the build id.
    digest: u64,
    path: [u8; libc::PATH_MAX as usize],
}

fn digest(object: &objects::HostObject<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    object.head().hash(&mut hasher);
    hasher.finish()
}

pub fn address_of<F>(function: Option<F>, cast: fn(F) -> usize) -> Result<usize, Failure> {
    function.map(cast).ok_or(Failure::Misuse("the function is null"))
}

/// In the caller. A library stays loaded from here on, so that its addresses keep their meaning.
#[cold]
pub fn home_of(function: usize) -> Result<Home, Failure> {
    sdrad::__capi::include_host();
    let mut index = 0;
    let found = objects::visit(|object| match object.has_page(function) {
        true => ControlFlow::Break((object.range(), object.name.to_owned(), digest(object))),
        false => ControlFlow::Continue(index += 1),
    });
    let (range, name, digest) =
        found.ok_or(Failure::Misuse("the function is in no executable or library"))?;
    if index == 0 && !sdrad::__capi::has_executable()? {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "the function is in an executable that domains cannot load",
        )
        .help("link it with `-pie -lsdrad`, or move the function to a shared library")
        .into());
    }
    if index == 0 || range.contains(&(home_of as *const ()).addr()) {
        return Ok(Home { range, library: None });
    }
    // The host may have changed its directory since.
    let mapped =
        || objects::file_mappings().ok()?.into_iter().find(|it| it.range.start == range.start);
    let file = name.is_relative().then(mapped).flatten().map_or(name.clone(), |it| it.path);
    let mut path = [0; _];
    let file = file.into_os_string().into_vec();
    path.iter_mut()
        .zip(file.iter().take(libc::PATH_MAX as usize - 1))
        .for_each(|(to, from)| *to = *from);
    let name = CString::new(name.into_os_string().into_vec()).unwrap_or_default();
    // SAFETY: the name is a C string, and with these flags no code is loaded or run.
    unsafe {
        libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE)
    };
    let library = Some(Library { start: range.start, length: range.len(), digest, path });
    Ok(Home { range, library })
}

/// In a domain: the caller's addresses of each library that it has loaded, and its own start.
static LOADED: Mutex<Vec<(Range<usize>, usize)>> = Mutex::new(Vec::new());

fn look_up(function: usize) -> Option<usize> {
    let loaded = os::lock(&LOADED).iter().find(|it| it.0.contains(&function)).cloned();
    let linked =
        || sdrad::translate(ptr::without_provenance::<()>(function)).map(<*const ()>::addr);
    loaded.map(|(range, start)| function - range.start + start).or_else(linked)
}

impl Library {
    /// In a domain: loads it, unless it is there. The error is the reason.
    pub fn load(&self) -> Result<(), String> {
        if look_up(self.start).is_some() {
            return Ok(());
        }
        let path = CStr::from_bytes_until_nul(&self.path).unwrap_or_default();
        // SAFETY: the path is a C string, the domain contains the constructors, and the loader has a
        // reason for each failure. A `link_map` starts with the object's address.
        let start = unsafe {
            let (handle, mut map) =
                (libc::dlopen(path.as_ptr(), libc::RTLD_LAZY), ptr::null::<usize>());
            if handle.is_null()
                || libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0
            {
                return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
            }
            *map
        };
        let found = objects::visit(|it| match it.base == start {
            true => ControlFlow::Break(digest(it)),
            false => ControlFlow::Continue(()),
        });
        if found != Some(self.digest) {
            return Err(format!("{} has changed since the host loaded it", path.to_string_lossy()));
        }
        os::lock(&LOADED).push((os::span(self.start, self.length), start));
        Ok(())
    }

    /// As a step of set-up, which has no other way to fail.
    pub fn require(&self) {
        self.load().unwrap_or_else(|reason| give_up(&reason));
    }
}

#[cold]
fn give_up(reason: &str) -> ! {
    eprintln!("sdrad: cannot load the function's library: {reason}");
    std::process::abort()
}

/// In a domain, on the calling thread: its own copy of `function`.
///
/// # Safety
/// `F` is the function's type.
#[inline(always)]
pub unsafe fn own<F>(function: usize) -> F {
    static RECENT: [[AtomicUsize; 2]; 64] = [const { [const { AtomicUsize::new(0) }; 2] }; _];
    #[cold]
    fn fill([callers, own]: &[AtomicUsize; 2], function: usize) {
        own.store(look_up(function).unwrap_or_else(|| give_up("the domain lacks it")), Relaxed);
        callers.store(function, Relaxed);
    }
    let entry = &RECENT[function / 16 % RECENT.len()];
    if entry[0].load(Relaxed) != function {
        fill(entry, function);
    }
    // SAFETY: passed on to the caller.
    unsafe { mem::transmute_copy(&entry[1].load(Relaxed)) }
}

/// In a domain: calls its own copy of an [`sdrad_function`].
#[inline(always)]
pub fn call(function: usize, argument: usize) -> isize {
    // SAFETY: C has passed it as one, and the domain contains what it does. An exception may pass.
    unsafe {
        own::<unsafe extern "C-unwind" fn(*mut c_void) -> isize>(function)(
            ptr::with_exposed_provenance_mut(argument),
        )
    }
}

/// A step of set-up, which ends its call unless the function returns 0.
pub fn step(
    function: usize,
    argument: usize,
) -> Result<impl Fn() + Send + Sync + 'static, Failure> {
    let library = home_of(function)?.library;
    Ok(move || {
        library.as_ref().inspect(|it| it.require());
        let result = call(function, argument);
        if result != 0 {
            eprintln!("sdrad: the function for set-up returned {result}");
            std::process::abort();
        }
    })
}
