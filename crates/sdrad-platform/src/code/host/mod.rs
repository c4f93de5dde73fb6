//! Host: makes the host's own code safe to jump to, as hardened domains need. Keys do not
//! govern instruction fetch, so a domain can run any of it.

#![allow(unsafe_code)]

mod loader;
mod patch;

use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use rangemap::RangeSet;
use sdrad_abi::weakness::Weakness;
use sdrad_base::os::objects::{self, HostObject, Mapping};
use sdrad_base::os::{self, ForkLock, Rank};
use sdrad_base::{Error, ErrorKind, reserved};

use super::scan_cache;
use crate::arch::features;
use crate::arch::loader::{PATTERN, is_emulated};
use crate::registry;
use crate::runtime::Runtime;
pub use patch::redirect;

#[derive(Default)]
pub struct HostCode {
    /// Pages of files, and of the vDSO, that have been scanned.
    scanned: RangeSet<usize>,
    /// The pages that the runtime has written.
    written: RangeSet<usize>,
    /// Each library's code, and the pages of its detours.
    detours: Vec<(Range<usize>, Range<usize>)>,
    /// Each site that could not be fixed, and the reason.
    unfixed: Vec<(usize, String)>,
    /// The files in which an instruction now raises a signal each time that it runs.
    trapped: Vec<String>,
    loader_is_hooked: bool,
}

static HOST_CODE: LazyLock<ForkLock<HostCode>> =
    LazyLock::new(|| ForkLock::new(Rank::HostCode, HostCode::default()));
/// Held for the first scan, which takes the loader's locks and so cannot hold `HOST_CODE`.
static STARTING: ForkLock<()> = ForkLock::new(Rank::HardeningStart, ());
static STARTED: AtomicBool = AtomicBool::new(false);
/// Whether `HostCode::unfixed` is not empty.
static TAINTED: AtomicBool = AtomicBool::new(false);

/// Fails unless a hardened domain may run now.
pub fn harden(runtime: &Runtime) -> Result<(), Error> {
    if !STARTED.load(Acquire) {
        start(runtime)?;
    }
    if TAINTED.load(SeqCst) {
        let mut code = HOST_CODE.lock();
        code.unfixed.retain(|(site, _)| patch::is_pattern(*site));
        TAINTED.store(!code.unfixed.is_empty(), SeqCst);
    }
    check()
}

/// Whether the host has code with a site that could not be fixed. It takes no lock.
#[inline]
pub fn is_tainted() -> bool {
    TAINTED.load(SeqCst)
}

/// Fails if [`is_tainted`], with the reason. The caller must not hold `HOST_CODE`.
#[inline]
pub fn check() -> Result<(), Error> {
    if is_tainted() { Err(complaint()) } else { Ok(()) }
}

#[cold]
fn complaint() -> Error {
    let code = HOST_CODE.lock();
    let reason = code.unfixed.first().map_or("a library", |(_, reason)| reason);
    Error::new(ErrorKind::UnsafeCode, format!("the host's code is not safe to jump to: {reason}"))
        .help("`sdrad scan` shows the site; rebuild that file, or load it only inside a domain")
}

fn start(runtime: &Runtime) -> Result<(), Error> {
    if !runtime.keys()?.guard_signal_stacks() {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "this kernel cannot keep signal frames out of a hardened domain's reach",
        )
        .help("use Linux 6.12 or later, or do without `hardened`"));
    }
    let _starting = STARTING.lock();
    if STARTED.load(Acquire) {
        return Ok(());
    }
    if let Some(interpreter) = &runtime.program.interpreter {
        loader::hook(interpreter)?;
    }
    // The loader unloads nothing while `visit` runs.
    objects::visit(|object| {
        fix_object(runtime, object);
        ControlFlow::<()>::Continue(())
    });
    objects::visit(|first| {
        fix_other_namespaces(first);
        ControlFlow::Break(())
    });
    STARTED.store(true, SeqCst);
    Ok(())
}

fn fix_object(runtime: &Runtime, object: &HostObject<'_>) {
    let open = || -> Option<File> {
        let pinned = runtime.program.open(object.name, false).and_then(Result::ok).map(File::from);
        let mapped =
            || objects::file_mappings().ok()?.into_iter().find(|m| m.range.start == object.base);
        pinned.or_else(|| File::open(mapped()?.path).ok())
    };
    for header in objects::segments(object.headers).filter(|h| h.p_flags & libc::PF_X != 0) {
        let start = object.base + header.p_vaddr as usize;
        let pages = os::page_down(start)..os::page_up(start + header.p_memsz as usize);
        let mut code = HOST_CODE.lock();
        if !code.scanned.contains(&pages.start) {
            // SAFETY: the loader keeps the object mapped while `visit` runs.
            unsafe { code.fix(&pages, object.base, &object.to_object().path, open, true) };
        }
    }
    stop_hardened_domains();
}

/// `visit` does not show what `dlmopen` and `LD_AUDIT` have loaded, a second libc included.
/// The argument proves that `visit` is running.
fn fix_other_namespaces(_: &HostObject<'_>) {
    for Mapping { range, executable, changeable, offset, path, .. } in
        objects::file_mappings().unwrap_or_default()
    {
        let is_new = || !reserved::touches(&range) && !HOST_CODE.lock().scanned.overlaps(&range);
        if executable
            && !changeable
            && is_new()
            && let Some(file) = File::open(path).ok().filter(|file| scan_cache::of(file).is_some())
        {
            // SAFETY: the loader unloads nothing while `visit` runs.
            unsafe { loader::scan(&range, &file, offset, true) };
        }
    }
}

/// Fails the calls of all hardened domains, if the host's code has an unfixed site.
fn stop_hardened_domains() {
    if TAINTED.load(SeqCst) {
        registry::members().iter().for_each(|member| member.interrupt_if_hardened());
    }
}

/// Makes each thread that runs a hardened domain stop before its next instruction, and go on
/// with no more than its own rights.
pub fn interrupt_hardened_domains() {
    if is_started() {
        registry::members().iter().for_each(|member| member.interrupt_if_hardened());
    }
}

pub fn is_started() -> bool {
    STARTED.load(SeqCst)
}

impl HostCode {
    /// Scans and fixes `pages` of an object whose address zero is at `base`, and records the
    /// unfixed sites. Returns the pages that must not be executable.
    ///
    /// # Safety
    /// The loader keeps `pages` mapped and readable meanwhile.
    unsafe fn fix(
        &mut self,
        pages: &Range<usize>,
        base: usize,
        path: &Path,
        open: impl FnOnce() -> Option<File>,
        is_running: bool,
    ) -> RangeSet<usize> {
        self.scanned.insert(pages.clone());
        let mut non_executable = RangeSet::new();
        // SAFETY: passed on to the caller.
        let find_sites = || unsafe { patch::sites(pages) };
        let mut sites = find_sites();
        let mut why = "it is at the boundary with another mapping";
        if sites.iter().any(|site| pages.contains(site)) {
            let rights = libc::PROT_READ | if is_running { libc::PROT_EXEC } else { 0 };
            let file = open().ok_or("its file cannot be read");
            // SAFETY: passed on to the caller.
            match file.and_then(|file| unsafe { self.rewrite(pages, base, &file, rights) }) {
                Ok(outcome) => {
                    self.trapped.extend(outcome.traps.then(|| path.display().to_string()));
                    non_executable = outcome.non_executable;
                    why = "it is not in a function that unwind tables or symbols describe";
                }
                Err(reason) => why = reason,
            }
            sites = find_sites();
            sites.retain(|site| !non_executable.overlaps(&os::span(*site, PATTERN)));
        }
        for site in sites {
            let place = format!("{}+{:#x}", path.display(), site.wrapping_sub(base));
            self.unfixed.push((site, format!("the site at {place} cannot be fixed, since {why}")));
            TAINTED.store(true, SeqCst);
        }
        non_executable
    }
}

/// Whether the system call that ends at `address` is the check after a `WRPKRU` of the host's.
pub fn is_trap(address: usize) -> bool {
    address == (sdrad_sys::sdrad_set_pkru_trap as *const ()).addr()
        || HOST_CODE.lock().detours.iter().any(|(_, pages)| pages.contains(&address))
}

/// The weaknesses that hardening leaves in the host.
pub fn open_ends() -> Vec<Weakness> {
    let code = HOST_CODE.lock();
    let is_known = |mapping: &Mapping| -> bool {
        let is_file = !mapping.path.as_os_str().is_empty();
        let known = if is_file { &code.scanned } else { &code.written };
        match mapping.changeable {
            true => false,
            false if is_emulated(&mapping.range) || reserved::touches(&mapping.range) => true,
            false => known.gaps(&mapping.range).next().is_none(),
        }
    };
    let describe = |mapping: Mapping| Weakness::UnscannedMemory {
        address: mapping.range.start,
        file: Some(mapping.path).filter(|path| !path.as_os_str().is_empty()),
    };
    let mut open = match objects::mappings() {
        Ok(all) => all.into_iter().filter(|m| m.executable && !is_known(m)).map(describe).collect(),
        Err(error) => vec![Weakness::UnknownMappings { reason: error.to_string() }],
    };
    let unfixed = code.unfixed.iter().cloned();
    open.extend(unfixed.map(|(address, reason)| Weakness::UnfixedSite { address, reason }));
    open.extend(code.trapped.iter().cloned().map(|file| Weakness::TrappedInstruction { file }));
    if !code.loader_is_hooked {
        open.push(Weakness::UnscannedLoads);
    }
    if features::has_unknown_registers() {
        open.push(Weakness::UnknownRegisters);
    }
    open
}
