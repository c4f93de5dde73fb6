//! Inside a domain: flushes C++ streams, which keep buffers of their own.
//!
//! No list of them exists. But a `basic_filebuf` opens its file with `fopen`, so it is found as the
//! object that points to that `FILE`. The layouts here are part of the libraries' ABIs.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ops::ControlFlow;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_abi::hypercall::Service;
use sdrad_base::os::{self, objects};

/// Where a `basic_filebuf` has its `FILE`, in libstdc++, where a lock comes first, and in libc++.
const FILE_AT: [usize; 2] = [64 + size_of::<libc::pthread_mutex_t>(), 120];
/// Where a `basic_streambuf` has the start and the end of its pending output.
const PUT_AREA_AT: [usize; 2] = [32, 40];
/// Where its virtual table has `sync`.
const SYNC_AT: usize = 48;
/// libstdc++'s standard streams. libc++'s write through stdio.
const STANDARD: [&CStr; 6] =
    [c"_ZSt4cout", c"_ZSt4cerr", c"_ZSt4clog", c"_ZSt5wcout", c"_ZSt5wcerr", c"_ZSt5wclog"];
/// Where each has the pointer to its buffer.
const RDBUF_AT: usize = 240;

/// In [`STATE`]: an object has been loaded, which may be a C++ library. The monitor sets it.
pub const LOADED: usize = 1 << 8;
/// In [`STATE`]: `call_number` must change when this call ends.
pub(super) const IS_COUNTED: usize = 2;
const HAS_LIBSTDCXX: usize = 1;
pub static STATE: AtomicUsize = AtomicUsize::new(0);

struct Known {
    /// Each `FILE` of a `basic_filebuf`, the object, and where in it the `FILE` is.
    files: Vec<[usize; 3]>,
    has_libcxx: bool,
}

static KNOWN: Mutex<Known> = Mutex::new(Known { files: Vec::new(), has_libcxx: false });
static FILES: AtomicUsize = AtomicUsize::new(0);
/// The address of each standard stream's pointer to its buffer.
static RDBUFS: [AtomicUsize; 6] = [const { AtomicUsize::new(0) }; 6];

/// # Safety
/// `address` is readable.
unsafe fn word(address: usize) -> usize {
    // The search may lead into its own frames, which a plain copy must not overlap.
    // SAFETY: passed on to the caller.
    usize::from_ne_bytes(unsafe {
        ptr::with_exposed_provenance::<[u8; 8]>(address).read_volatile()
    })
}

fn checked_word(address: usize) -> Option<usize> {
    // A range that wraps would count as empty, and so as readable.
    address.checked_add(size_of::<usize>())?;
    // SAFETY: the monitor has just found it readable.
    Service::Probe.ask(address, size_of::<usize>()).ok().map(|_| unsafe { word(address) })
}

fn is_filebuf(object: usize) -> Option<bool> {
    let type_info = checked_word(checked_word(object)?.wrapping_sub(8))?;
    let name = checked_word(type_info.wrapping_add(8))?;
    let words = (0..8).map_while(|index| checked_word(name.wrapping_add(8 * index)));
    let name: Vec<u8> = words.flat_map(usize::to_ne_bytes).take_while(|&byte| byte != 0).collect();
    Some(name.windows(7).any(|part| part == b"filebuf"))
}

fn search(file: usize) -> Option<[usize; 3]> {
    let mut from = 0;
    loop {
        let block = Service::Find.ask(file, from).ok()?;
        from = block + 64;
        let places = (block..from).step_by(8).filter(|&at| checked_word(at) == Some(file));
        let mut objects = places.flat_map(|at| FILE_AT.map(|offset| [file, at - offset, offset]));
        if let Some(found) = objects.find(|[_, object, _]| is_filebuf(*object) == Some(true)) {
            return Some(found);
        }
    }
}

/// Call this once for each `FILE` that outlasts a call. libstdc++ never lets one get a buffer.
pub(super) fn note_new_file(file: usize, has_buffer: bool) {
    let known = &mut *os::lock(&KNOWN);
    known.files.retain(|[other, ..]| *other != file);
    known.files.extend((!has_buffer || known.has_libcxx).then(|| search(file)).flatten());
    FILES.store(known.files.len(), Relaxed);
}

/// Flushes the C++ stream that owns `file`, if any. Returns `false` if a thread is in the way.
pub(super) fn flush_file(file: usize, descriptor: c_int) -> bool {
    if FILES.load(Relaxed) == 0 || descriptor <= libc::STDERR_FILENO {
        return true;
    }
    let mut known = os::lock(&KNOWN);
    let Some(index) = known.files.iter().position(|[other, ..]| *other == file) else {
        return true;
    };
    let [_, object, offset] = known.files[index];
    if checked_word(object + offset) != Some(file) {
        // The stream has been moved.
        match search(file) {
            Some(found) => known.files[index] = found,
            None => return (known.files.swap_remove(index), true).1,
        }
    }
    // SAFETY: it is a `basic_filebuf` whose file is open.
    unsafe { sync(known.files[index][1], descriptor) }
}

/// Returns `false` if a thread is in the way.
pub(super) fn flush_standard_streams() -> bool {
    if STATE.load(Relaxed) & LOADED != 0 {
        look_for_libraries();
    }
    // SAFETY: the streams are statics, and each has a buffer or null.
    STATE.load(Relaxed) & HAS_LIBSTDCXX == 0
        || RDBUFS.iter().all(|rdbuf| unsafe {
            let buffer = word(rdbuf.load(Relaxed));
            buffer == 0 || sync(buffer, libc::STDOUT_FILENO)
        })
}

#[cold]
fn look_for_libraries() {
    let is_loaded = |start: &str| {
        let visitor = |object: &objects::HostObject<'_>| match object.name.file_name() {
            Some(name) if name.as_encoded_bytes().starts_with(start.as_bytes()) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        };
        objects::visit(visitor).is_some()
    };
    STATE.fetch_and(!LOADED, Relaxed);
    os::lock(&KNOWN).has_libcxx = is_loaded("libc++.so");
    // Asking only once it is there leaves `dlerror` alone. The handle keeps it loaded.
    if STATE.load(Relaxed) & HAS_LIBSTDCXX == 0 && is_loaded("libstdc++.so") {
        // SAFETY: the names are C strings.
        let find = |name: &CStr| unsafe {
            let library =
                libc::dlopen(c"libstdc++.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            // The executable may have a copy of the object, which is then the one in use.
            let global = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            if global.is_null() { libc::dlsym(library, name.as_ptr()) } else { global }.addr()
        };
        let streams = STANDARD.map(find);
        if !streams.contains(&0) {
            for (rdbuf, stream) in RDBUFS.iter().zip(streams) {
                rdbuf.store(stream + RDBUF_AT, Relaxed);
            }
            STATE.fetch_or(HAS_LIBSTDCXX, Relaxed);
        }
    }
}

/// A stream has no lock, so it is flushed only while every other thread waits. Returns `false` if
/// one does not.
///
/// # Safety
/// `buffer` is a live `basic_streambuf`.
unsafe fn sync(buffer: usize, descriptor: c_int) -> bool {
    // SAFETY: passed on to the caller.
    unsafe {
        let [start, end] = PUT_AREA_AT.map(|offset| word(buffer + offset));
        if start == end {
            return true;
        }
        if Service::HoldThreads.ask(1, 0).is_err() {
            return false;
        }
        let _ = Service::Flushing.ask(descriptor as usize, 0);
        let sync: unsafe extern "C-unwind" fn(usize) -> c_int =
            std::mem::transmute(word(word(buffer) + SYNC_AT));
        if sync(buffer) != 0 {
            super::fail(descriptor);
        }
    }
    Service::HoldThreads.ask(0, 0).is_ok()
}
