//! Host: finds a hook that the host has installed in a shared library, and that a domain lacks.
//!
//! A hook is a pointer in the library's data that leads into the executable's code. Each library of
//! an instance starts dormant: not executable, so that its first use faults. When a call that has
//! woken one ends, the instance must have a hook wherever the host has one. A library that lacks a
//! hook is made dormant again after each reset.

#![allow(unsafe_code)]

use std::ops::{ControlFlow, Range};
use std::ptr;

use libc::{PF_W, PF_X, PT_DYNAMIC, PT_GNU_RELRO};
use rangemap::RangeSet;
use sdrad_base::Error;
use sdrad_base::os::objects::{self, HostObject, Object};
use sdrad_base::os::{self, Errno};
use sdrad_guest::setup;
use sdrad_platform::MemoryGuard;

use crate::audit::Subject;

/// These keep addresses of the executable's for their own ends, and every call runs some of them.
const SYSTEM: [&str; 9] =
    ["ld-", "libc.so", "libc-2.", "libm.so", "libm-2.", "libdl", "librt", "libpthread", "libgcc_s"];
/// A library with more data than this is made dormant at each reset, which is cheaper than a
/// search.
const MAX_SEARCHED_OFTEN: usize = 1 << 20;
const DT_PLTRELSZ: usize = 2;
const DT_PLTGOT: usize = 3;
const DT_STRTAB: usize = 5;
const DT_STRSZ: usize = 10;
const DT_FINI_ARRAYSZ: usize = 28;

/// A library that an instance has run.
struct Library {
    object: Object,
    /// The library's base address in the host, or 0 if the host has not loaded it.
    base: usize,
    /// Where the host's copy may hold a hook.
    data: Vec<Range<usize>>,
    has_exit_handlers: bool,
}

#[derive(Default)]
pub struct Libraries {
    used: Vec<Library>,
}

fn file_name(object: &Object) -> String {
    object.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_watched(object: &Object, subject: Subject<'_>) -> bool {
    let is_executable = object.range.start
        == subject.program.executable.range.start.wrapping_add(subject.vm.space.shift);
    let name = file_name(object);
    // `libdl` must not take `libdlib` along.
    let is_named = |start: &&str| {
        name.strip_prefix(start)
            .is_some_and(|rest| start.ends_with('-') || !rest.starts_with(char::is_alphabetic))
    };
    !is_executable && !SYSTEM.iter().any(is_named)
}

/// Call this when the instance has booted.
pub fn lull_all(subject: Subject<'_>) -> Result<(), Errno> {
    let mut memory = subject.memory();
    let loaded = memory.take_woken();
    loaded.iter().filter(|it| is_watched(it, subject)).try_for_each(|it| memory.lull(&it.range))
}

impl Library {
    fn new(object: Object, subject: Subject<'_>) -> Library {
        let file_of = |host: &HostObject<'_>| subject.program.file_of(host);
        let found = objects::visit(|host| {
            match host.range().len() == os::page_up(object.range.len())
                && file_of(host) == object.file
            {
                true => ControlFlow::Break(Library::describe(subject.guard, object.clone(), host)),
                false => ControlFlow::Continue(()),
            }
        });
        found.unwrap_or(Library { object, base: 0, data: Vec::new(), has_exit_handlers: true })
    }

    fn describe(guard: &MemoryGuard, object: Object, host: &HostObject<'_>) -> Library {
        let place = |header: &libc::Elf64_Phdr| {
            os::span(host.base + header.p_vaddr as usize, header.p_memsz as usize)
        };
        let of_type = |kind: u32| host.headers.iter().find(|it| it.p_type == kind).map(place);
        let dynamic = |tag: usize| -> usize {
            let mut entries = of_type(PT_DYNAMIC).unwrap_or_default().step_by(16);
            entries
                .find(|&at| guard.read::<usize>(at) == Some(tag))
                .and_then(|at| guard.read::<usize>(at + 8))
                .unwrap_or(0)
        };
        // glibc relocates these two in place, unless the section is read-only.
        let address = |tag: usize| {
            Some(dynamic(tag)).filter(|&it| it >= host.base).unwrap_or(host.base + dynamic(tag))
        };
        let writable = objects::segments(host.headers).filter(|it| it.p_flags & PF_W != 0);
        let mut data: RangeSet<usize> = writable.map(place).filter(|it| !it.is_empty()).collect();
        // The loader binds a function at its first use, and the executable may define it.
        let lazy = os::span(address(DT_PLTGOT), 24 + dynamic(DT_PLTRELSZ) / 3);
        of_type(PT_GNU_RELRO)
            .into_iter()
            .chain([lazy])
            .filter(|it| !it.is_empty())
            .for_each(|it| data.remove(it));

        let names = ptr::with_exposed_provenance(address(DT_STRTAB));
        // SAFETY: the loader keeps the table mapped while `visit` runs.
        let imports = |name: &str| unsafe {
            !libc::memmem(names, dynamic(DT_STRSZ), name.as_ptr().cast(), name.len()).is_null()
        };
        // The first finaliser is the C runtime's own.
        let has_exit_handlers =
            dynamic(DT_FINI_ARRAYSZ) > 8 || imports("atexit") || imports("on_exit\0");
        Library { object, base: host.base, data: data.into_iter().collect(), has_exit_handlers }
    }

    /// The offset of a hook that only the host has.
    fn missing_hook(&self, subject: Subject<'_>) -> Option<usize> {
        let (executable, shift) = subject.program.locate_root(subject.vm.space.shift);
        if self.base == executable.range.start {
            return None;
        }
        let guard = subject.guard;
        let is_code = |address: usize| {
            let mut code =
                objects::segments(&executable.headers).filter(|it| it.p_flags & PF_X != 0);
            code.any(|it| {
                address.wrapping_sub(executable.range.start + it.p_vaddr as usize)
                    < it.p_memsz as usize
            })
        };
        let is_missing = |at: &usize| {
            let relocated = || guard.read::<usize>(at - self.base + self.object.range.start);
            guard.read::<usize>(*at).is_some_and(is_code)
                && relocated().is_some_and(|it| !is_code(it.wrapping_sub(shift)))
        };
        let high_halves = executable.range.start >> 32..=executable.range.end >> 32;
        let found = self.data.iter().find_map(|data| {
            let blocks =
                high_halves.clone().flat_map(|half| guard.blocks_with(data.clone(), half as u32));
            blocks
                .flat_map(|block| (block..block + MemoryGuard::BLOCK).step_by(8))
                .filter(|at| data.contains(at))
                .find(is_missing)
        })?;
        // The host may have unloaded it.
        objects::visit(|host| {
            if host.base == self.base { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        (!setup::is_allowed(&file_name(&self.object))).then_some(found - self.base)
    }
}

impl Libraries {
    /// Takes note of the libraries that have woken, and returns their indices.
    fn scan(&mut self, subject: Subject<'_>) -> Vec<usize> {
        let woken = subject.memory().take_woken();
        let index = |object: Object| {
            self.used
                .iter()
                .position(|it| it.object.range == object.range && it.object.file == object.file)
                .unwrap_or_else(|| {
                    self.used.push(Library::new(object, subject));
                    self.used.len() - 1
                })
        };
        woken.into_iter().filter(|it| is_watched(it, subject)).map(index).collect()
    }

    /// Fails if a library that has woken lacks a hook.
    pub fn audit(&mut self, subject: Subject<'_>) -> Result<(), Error> {
        for index in self.scan(subject) {
            if let Some(offset) = self.used[index].missing_hook(subject) {
                let name = file_name(&self.used[index].object);
                let what = format!(
                    "the call ran {name} without a hook that the host has installed in it, at +{offset:#x}"
                );
                return Err(super::missed(what, name.split(".so").next().unwrap_or_default()));
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.used.is_empty()
    }

    /// Makes each library dormant that lacks a hook.
    pub fn rearm(&mut self, subject: Subject<'_>) -> Result<(), Errno> {
        self.scan(subject);
        let loaded = subject.memory().objects().clone();
        self.used.retain(|it| {
            loaded
                .iter()
                .any(|object| object.range == it.object.range && object.file == it.object.file)
        });
        for library in &self.used {
            let is_small = library.data.iter().map(Range::len).sum::<usize>() <= MAX_SEARCHED_OFTEN;
            if !is_small || library.missing_hook(subject).is_some() {
                subject.memory().lull(&library.object.range)?;
            }
        }
        Ok(())
    }

    /// Whether a library that the instance has run may have anything to do at exit.
    pub fn have_exit_handlers(&self) -> bool {
        self.used.iter().any(|library| library.has_exit_handlers)
    }
}
