//! Host: the program's own statics, and the instructions that name them, from its symbol table.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::{ptr, slice};

use libc::{PF_W, PF_X, PT_GNU_RELRO};
use sdrad_base::os::{self, ForkLock, Rank, objects};
use sdrad_base::report::symbols::demangle;
use sdrad_platform::program::{Image, Program};
use sdrad_platform::{MemoryGuard, arch};
use sdrad_scan::elf::{Elf, Source, StringTable, Symbol, SymbolKind};

use crate::audit::Subject;

/// The largest static that is watched. Each call compares them all, and a larger one is a buffer.
pub const MAX_SIZE: usize = 4096;

pub struct Static {
    pub name: String,
    /// Its addresses in the host.
    pub range: Range<usize>,
    /// What it held before any of the program's code had run.
    pub initial: Vec<u8>,
    sites: OnceLock<Vec<usize>>,
}

pub struct Statics {
    crates: Vec<String>,
    /// The statics of `crates`. The list only grows.
    pub own: Vec<Arc<Static>>,
    /// The statics of all other crates. `None` until the symbols have been read.
    others: Option<Vec<Static>>,
}

pub static STATICS: ForkLock<Statics> =
    ForkLock::new(Rank::Statics, Statics { crates: Vec::new(), own: Vec::new(), others: None });

/// The address and a copy of each part of the executable's data that is not all zeros at first.
static INITIAL: OnceLock<Vec<(usize, Vec<u8>)>> = OnceLock::new();

#[cfg(debug_assertions)]
#[used]
#[unsafe(link_section = ".init_array.00001")]
static COPY_DATA: extern "C" fn() = {
    extern "C" fn copy() {
        let parts = |program: &objects::HostObject<'_>| {
            let relro = program.headers.iter().find(|it| it.p_type == PT_GNU_RELRO);
            let fixed_end = relro.map_or(0, |it| it.p_vaddr + it.p_memsz);
            let data =
                objects::segments(program.headers).filter(|it| it.p_flags & PF_W != 0).map(|it| {
                    let part = program.base + it.p_vaddr.max(fixed_end) as usize
                        ..program.base + (it.p_vaddr + it.p_filesz) as usize;
                    // SAFETY: it is part of the executable, none of whose code has run.
                    (part.start, unsafe { bytes(&part) }.to_vec())
                });
            std::ops::ControlFlow::Break(data.collect())
        };
        // A sanitizer would report a read across statics, and has no domain to audit.
        if !sdrad_abi::in_domain() && sdrad_sys::sdrad_sanitizer().is_null() {
            INITIAL.get_or_init(|| objects::visit(parts).unwrap_or_default());
        }
    }
    copy
};

/// # Safety
/// `range` is mapped for good, and does not change.
unsafe fn bytes(range: &Range<usize>) -> &'static [u8] {
    // SAFETY: passed on to the caller.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(range.start), range.len()) }
}

fn place(image: &Image, address: u64, size: u64) -> Range<usize> {
    os::span(image.range.start + address as usize, size as usize)
}

fn place_of(image: &Image, symbol: &Symbol) -> Range<usize> {
    place(image, symbol.addresses.start, symbol.addresses.end - symbol.addresses.start)
}

fn segments_with(image: &Image, flag: u32) -> impl Iterator<Item = Range<usize>> {
    let segments = objects::segments(&image.headers).filter(move |it| it.p_flags & flag != 0);
    segments.map(|it| place(image, it.p_vaddr, it.p_memsz))
}

/// The data that is read-only once it has been relocated.
fn relro(image: &Image) -> Range<usize> {
    let header = image.headers.iter().find(|it| it.p_type == PT_GNU_RELRO);
    header.map_or(0..0, |it| place(image, it.p_vaddr, it.p_memsz))
}

/// Gives `read` the executable's symbols and their names. `None` if it is stripped.
fn with_symbols<T>(
    program: &Program,
    read: impl FnOnce(&[Symbol], &StringTable) -> T,
) -> Option<T> {
    let file = File::from(program.open(&program.executable.name, false)?.ok()?);
    let (symbols, names) = Elf::open(Source::File(&file)).ok()?.symbol_table(".symtab")?;
    Some(read(&symbols, &names))
}

fn read_statics(program: &Program) -> Option<Vec<Static>> {
    let (image, copies) = (&program.executable, INITIAL.get()?);
    let (writable, relro): (Vec<_>, _) = (segments_with(image, PF_W).collect(), relro(image));
    with_symbols(program, |symbols, names| {
        let describe = |symbol: &Symbol| {
            let range = place_of(image, symbol);
            let is_data =
                writable.iter().any(|it| os::encloses(it, &range)) && !relro.contains(&range.start);
            (is_data && (1..=MAX_SIZE).contains(&range.len())).then_some(())?;
            let name = demangle(names.get(symbol.name, usize::MAX)?);
            // Macros give their statics such names, as `tracing` does for each call site.
            (!name.rsplit_once("::")?.1.starts_with('_')).then_some(())?;
            let copy = copies.iter().find_map(|(start, copy)| {
                copy.get(range.start.checked_sub(*start)?..range.end - start)
            });
            let initial = copy.map_or_else(|| vec![0; range.len()], <[u8]>::to_vec);
            Some(Static { name, range, initial, sites: OnceLock::new() })
        };
        symbols.iter().filter(|it| it.kind == SymbolKind::Object).filter_map(describe).collect()
    })
}

/// The crate that a path or a type's name starts with.
pub fn crate_of(path: &str) -> &str {
    let path = path.trim_start_matches(['<', '&']);
    path.split_once("::").map_or("", |(first, _)| first)
}

impl Statics {
    pub fn has_crate(&self, name: &str) -> bool {
        self.crates.iter().any(|known| known == name)
    }

    pub fn add_crate(&mut self, name: &str, program: &Program) {
        self.crates.push(name.to_owned());
        let others = self.others.get_or_insert_with(|| read_statics(program).unwrap_or_default());
        self.own.extend(others.extract_if(.., |it| crate_of(&it.name) == name).map(Arc::new));
    }

    /// The addresses of the host's instructions that name `wanted`.
    pub fn sites<'a>(&self, wanted: &'a Static, subject: Subject<'_>) -> &'a [usize] {
        let Subject { program, guard, .. } = subject;
        if wanted.sites.get().is_none() {
            // One pass over the code serves all that are new.
            let new: Vec<&Static> =
                self.own.iter().filter(|it| it.sites.get().is_none()).map(Arc::as_ref).collect();
            let names: Vec<_> =
                new.iter().map(|it| names_of(guard, it, &program.executable)).collect();
            let references = find_references(&names.concat(), program).unwrap_or_default();
            for (it, names) in new.iter().zip(names) {
                let sites =
                    references.iter().filter(|(_, to)| names.iter().any(|name| name.contains(to)));
                let _ = it.sites.set(sites.map(|(site, _)| *site).collect());
            }
        }
        wanted.sites.get().map_or(&[], Vec::as_slice)
    }
}

/// The static itself, and each constant or entry of the GOT that points to it.
fn names_of(guard: &MemoryGuard, it: &Static, image: &Image) -> Vec<Range<usize>> {
    let relro = relro(image);
    let words = guard
        .blocks_with(relro.clone(), it.range.start as u32)
        .flat_map(|block| (block..block + MemoryGuard::BLOCK).step_by(8));
    let words = words.map(|at| os::span(at, 8)).filter(|word| os::encloses(&relro, word));
    // SAFETY: the loader has made the word read-only.
    let pointers = words.filter(|word| unsafe { bytes(word) } == it.range.start.to_ne_bytes());
    pointers.chain([it.range.clone()]).collect()
}

/// Each instruction, with its operand, of the functions that may name one of `targets`.
fn find_references(targets: &[Range<usize>], program: &Program) -> Option<Vec<(usize, usize)>> {
    let image = &program.executable;
    let base = targets.iter().map(|it| it.start).min()? - arch::MAX_IMMEDIATE;
    let mut marks = vec![false; targets.iter().map(|it| it.end).max()? - base];
    targets
        .iter()
        .for_each(|it| marks[it.start - arch::MAX_IMMEDIATE - base..it.end - base].fill(true));
    let mut hits = BTreeSet::new();
    let code: Vec<_> = segments_with(image, PF_X).collect();
    for part in &code {
        let find = |from: usize| {
            // SAFETY: it reads the executable's code, and `marks` within its length.
            let hit = unsafe {
                sdrad_sys::sdrad_find_reference(from, part.end, base, marks.len(), marks.as_ptr())
            };
            (hit != 0).then_some(hit)
        };
        hits.extend(std::iter::successors(find(part.start), |hit| find(hit + 1)));
    }
    with_symbols(program, |symbols, _| {
        let functions = symbols.iter().filter(|it| it.kind == SymbolKind::Function);
        let references = functions
            .map(|it| place_of(image, it))
            .filter(|it| {
                hits.range(it.clone()).next().is_some()
                    && code.iter().any(|part| os::encloses(part, it))
            })
            // SAFETY: it is part of the executable's code.
            .flat_map(|it| sdrad_scan::references(unsafe { bytes(&it) }, it.start as u64));
        let unique: BTreeSet<_> =
            references.map(|(site, to)| (site as usize, to as usize)).collect();
        unique.into_iter().collect()
    })
}
