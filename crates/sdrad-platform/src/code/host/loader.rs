//! Host: sees what the host's loader maps, before it is executable.
//!
//! Wrapping `dlopen` would miss what libc loads for itself, and the loader's notice to
//! debuggers comes too late. So the loader's own `mmap` is hooked.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{FromRawFd, RawFd};

use libc::{PROT_EXEC, PROT_READ};
use rangemap::RangeSet;
use sdrad_base::os::{self, Errno, Key, objects, page_size};
use sdrad_base::{Error, ErrorKind};
use sdrad_scan::LONGEST;

use super::{HOST_CODE, HostCode, patch};
use crate::arch::loader as hook;
use crate::code::scan_cache;
use crate::program::Image;

pub(super) fn hook(interpreter: &Image) -> Result<(), Error> {
    let refuse = |why: &str| -> Error {
        Error::new(ErrorKind::Unsupported, format!("cannot watch the host's loader: {why}"))
            .help("hardened domains need glibc's loader, and the right to map code in the host")
    };
    let mut code = HOST_CODE.lock();
    if code.loader_is_hooked {
        return Ok(());
    }
    let mut sites = Vec::new();
    for header in objects::segments(&interpreter.headers).filter(|h| h.p_flags & libc::PF_X != 0) {
        let text =
            os::span(interpreter.range.start + header.p_vaddr as usize, header.p_filesz as usize);
        // SAFETY: the loader is never unloaded, and nothing else changes its code.
        let windows = unsafe { patch::bytes(&text) }.array_windows().zip(text.clone());
        sites
            .extend(windows.filter(|(bytes, _)| **bytes == hook::MMAP).map(|(_, address)| address));
    }
    if sites.is_empty() {
        return Err(refuse("its mmap is not where it is expected"));
    }
    // SAFETY: no thread reads the hook before the first patch below.
    unsafe { (&raw mut sdrad_sys::sdrad_loader_hook).write(Some(map_code)) };
    for site in sites {
        code.hook_site(site).map_err(|errno| refuse(&errno.to_string()))?;
    }
    code.loader_is_hooked = true;
    drop(code);
    // This waits for any `dlopen` that got past the hook, so that the first scan sees its work.
    // SAFETY: null names the program, which is never unloaded.
    unsafe { libc::dlclose(libc::dlopen(std::ptr::null(), libc::RTLD_LAZY)) };
    Ok(())
}

impl HostCode {
    fn hook_site(&mut self, site: usize) -> Result<(), Errno> {
        let room = patch::reserve_near(site, 2 * page_size()).ok_or(Errno(libc::ENOMEM))?;
        // The target is data, on the second page, since its bytes could be a pattern.
        let pointer = room.start + page_size();
        // SAFETY: the loader is never unloaded, and nothing else changes its code.
        let around = unsafe { patch::bytes(&(site - LONGEST..site + hook::JUMP + LONGEST)) };
        let (jump, detour) =
            hook::detour(site, around, room.start, pointer).ok_or(Errno(libc::EILSEQ))?;
        let target = (sdrad_sys::sdrad_loader_mmap as *const ()).addr();
        // SAFETY: the reservation is ours.
        unsafe {
            patch::replace(pointer, &target.to_ne_bytes(), PROT_READ)?;
            patch::replace(room.start, &detour, PROT_READ | PROT_EXEC)?;
        }
        self.written.insert(room);
        // SAFETY: the loader is never unloaded, and the jump does what the instruction did.
        unsafe { self.apply(&[(site, &jump)], PROT_READ | PROT_EXEC) }
    }
}

/// Does the loader's `mmap` of an executable segment, and fails only if a plain `mmap` would.
extern "C" fn map_code(arguments: &[usize; 6]) -> isize {
    os::without_fork_locks(|| map_and_scan(arguments))
}

fn map_and_scan(arguments: &[usize; 6]) -> isize {
    let [address, length, rights, flags, fd, offset] = *arguments;
    // SAFETY: this is the loader's own call, with the right to execute given later.
    let start = match unsafe {
        let readable = rights & !PROT_EXEC as usize | PROT_READ as usize;
        os::syscall(libc::SYS_mmap, &[address, length, readable, flags, fd, offset])
    } {
        Ok(start) => start,
        Err(Errno(errno)) => return -errno as isize,
    };
    let whole = os::span(start, os::page_up(length));
    let executable = match fd as RawFd {
        // What is left of a segment beyond its file holds zeros.
        ..0 => RangeSet::from_iter([whole]),
        // SAFETY: the mapping is new. The loader keeps its descriptor open, and this never closes
        // it.
        fd => unsafe { scan(&whole, &ManuallyDrop::new(File::from_raw_fd(fd)), offset, false) },
    };
    super::stop_hardened_domains();
    for run in executable {
        // SAFETY: the mapping is new, and gets the rights that the loader asked for.
        let done = unsafe { os::protect(&run, (rights as i32) | PROT_READ, Some(Key::DEFAULT)) };
        if let Err(Errno(errno)) = done {
            return -errno as isize;
        }
    }
    start as isize
}

/// Returns the parts of `whole` that are to be executable. A mapping that spans an object
/// holds more than its code, and the loader then maps the rest afresh.
///
/// # Safety
/// `whole` is a readable mapping of `file`, which the loader keeps mapped meanwhile.
pub(super) unsafe fn scan(
    whole: &Range<usize>,
    file: &File,
    offset: usize,
    is_running: bool,
) -> RangeSet<usize> {
    let path =
        fs::read_link(os::link_to(std::os::fd::AsRawFd::as_raw_fd(file))).unwrap_or_default();
    let size = file.metadata().map_or(0, |status| os::page_up(status.len() as usize));
    let in_file = os::overlap(&os::span(offset, whole.len()), &(0..size));
    let segments = match scan_cache::of(file) {
        Some(known) => known.scan.segments.clone(),
        None => vec![(0..size as u64, 0)],
    };
    let mut executable = RangeSet::new();
    for (segment, address) in segments {
        let part = os::overlap(
            &in_file,
            &(os::page_down(segment.start as usize)..os::page_up(segment.end as usize)),
        );
        if part.is_empty() {
            continue;
        }
        let pages = os::span(whole.start + (part.start - offset), part.len());
        let base = whole
            .start
            .wrapping_sub(offset)
            .wrapping_add(segment.start.wrapping_sub(address) as usize);
        // Closing a duplicate would drop the host's record locks, and so does the loader's own.
        let open = || file.try_clone().ok();
        // SAFETY: passed on to the caller.
        let non_executable = unsafe { HOST_CODE.lock().fix(&pages, base, &path, open, is_running) };
        executable.extend(non_executable.gaps(&pages));
    }
    executable
}
