//! Host or domain: the ELF objects that this copy of the program has loaded.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{Elf64_Phdr, dl_phdr_info};

use crate::os::{self, FileId, ForkLock, Rank};
pub use sdrad_scan::maps::Mapping;

/// An object at some place in memory.
#[derive(Clone, Debug)]
pub struct Object {
    pub path: PathBuf,
    /// The file that was mapped, where that is known.
    pub file: Option<FileId>,
    /// Starts at the object's address zero.
    pub range: Range<usize>,
}

/// One of the host's objects, as its loader describes it. Only [`visit`] makes one, which
/// [`HostObject::head`] relies on.
#[non_exhaustive]
pub struct HostObject<'a> {
    /// The path that the loader opened. Empty for the executable.
    pub name: &'a Path,
    pub base: usize,
    pub headers: &'a [Elf64_Phdr],
    /// The calling thread's part of its thread-local storage.
    pub thread_locals: Range<usize>,
    /// How many objects the loader has ever loaded and unloaded.
    pub generation: u64,
}

pub fn segments(headers: &[Elf64_Phdr]) -> impl Iterator<Item = &Elf64_Phdr> {
    headers.iter().filter(|header| header.p_type == libc::PT_LOAD)
}

impl HostObject<'_> {
    pub fn range(&self) -> Range<usize> {
        let ends = segments(self.headers).map(|header| header.p_vaddr + header.p_memsz);
        os::span(self.base, os::page_up(ends.max().unwrap_or(0) as usize))
    }

    /// Whether a segment has the page of `address`. Other mappings may lie between the segments.
    pub fn has_page(&self, address: usize) -> bool {
        let offset = address.wrapping_sub(self.base);
        segments(self.headers).any(|it| {
            let (start, end) = (it.p_vaddr as usize, (it.p_vaddr + it.p_memsz) as usize);
            (os::page_down(start)..os::page_up(end)).contains(&offset)
        })
    }

    /// The start of its file as it is in memory: the headers and the build id.
    pub fn head(&self) -> Vec<u8> {
        let Some(first) = segments(self.headers).find(|header| header.p_offset == 0) else {
            return Vec::new();
        };
        let start = std::ptr::with_exposed_provenance(self.base + first.p_vaddr as usize);
        // SAFETY: the loader keeps the segment mapped while `visit` runs.
        unsafe { std::slice::from_raw_parts(start, os::page_size().min(first.p_filesz as usize)) }
            .to_vec()
    }

    pub fn to_object(&self) -> Object {
        let path = match self.name.as_os_str().is_empty() {
            true => std::env::current_exe().unwrap_or_default(),
            false => self.name.to_owned(),
        };
        Object { path, file: None, range: self.range() }
    }
}

/// Held across a `fork`, whose child would otherwise inherit the loader's lock as taken.
static VISITING: ForkLock<()> = ForkLock::new(Rank::Loader, ());

/// Shows `visitor` the host's objects, the executable first, until it breaks.
pub fn visit<T>(mut visitor: impl FnMut(&HostObject<'_>) -> ControlFlow<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(&HostObject<'_>) -> bool;

    unsafe extern "C" fn step(info: *mut dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: glibc passes a valid description, and `visit` passes the `Step`.
        unsafe {
            let info = &*info;
            let headers: &[Elf64_Phdr] =
                std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let tls = headers.iter().find(|header| header.p_type == libc::PT_TLS);
            let tls_size: u64 =
                tls.filter(|_| !info.dlpi_tls_data.is_null()).map_or(0, |h| h.p_memsz);
            (*data.cast::<Step<'_>>())(&HostObject {
                name: OsStr::from_bytes(CStr::from_ptr(info.dlpi_name).to_bytes()).as_ref(),
                base: info.dlpi_addr as usize,
                headers,
                thread_locals: os::span(info.dlpi_tls_data.addr(), tls_size as usize),
                generation: info.dlpi_adds.wrapping_add(info.dlpi_subs),
            })
            .into()
        }
    }

    let mut result: Option<T> = None;
    let mut each: Step<'_> = &mut |object| {
        result = visitor(object).break_value();
        result.is_some()
    };
    let _visiting = VISITING.lock();
    // SAFETY: `each` outlives the iteration.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut each).cast()) };
    result
}

pub fn mappings() -> std::io::Result<Vec<Mapping>> {
    sdrad_scan::maps::read("/proc/self/maps")
}

pub fn file_mappings() -> std::io::Result<Vec<Mapping>> {
    Ok(mappings()?.into_iter().filter(|mapping| mapping.path.is_absolute()).collect())
}
