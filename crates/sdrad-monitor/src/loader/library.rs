//! Host: lets a shared library take the place of the executable in an instance.
//!
//! Behind the library lie an inaccessible page for each symbol that only its host has, and then the
//! program headers that the loader expects of an executable.

use std::ffi::CStr;
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{Elf64_Phdr, Elf64_Sym, PROT_NONE, PROT_READ, PT_INTERP, PT_PHDR};
use sdrad_base::os::{self, Errno, WRITABLE, page_size};
use sdrad_platform::program::{HostSymbol, Image, Program, Root};

use crate::instance::Instance;
use crate::vm::{Memory, Refusal};

const HEADER: usize = size_of::<Elf64_Phdr>();
const STV_HIDDEN: u8 = 2;

/// What follows the root in an instance.
pub(super) struct Appendix {
    pub headers: Range<usize>,
    /// The address of the library's path, or 0 for a real executable.
    pub path: usize,
    pub end: usize,
}

/// The host's symbol that the instance has tried to use, if `address` stands for one.
pub fn host_symbol_at(instance: &Instance, address: usize) -> Option<&'static CStr> {
    let program = instance.program;
    let first = program.executable.range.end.wrapping_add(instance.space().shift);
    let Root::Library(symbols) = &program.root else { return None };
    Some(&symbols.get(address.checked_sub(first)? / page_size())?.name)
}

/// Call this when `image`, the root, has been mapped at `base`.
pub(super) fn append(
    memory: &mut Memory<'_>,
    program: &Program,
    image: &Image,
    base: usize,
) -> Result<Appendix, Refusal> {
    let end = base + image.range.len();
    let (Root::Library(symbols), Some(interpreter)) = (&program.root, &program.interpreter) else {
        let start = base + (image.headers_at - image.range.start);
        return Ok(Appendix {
            headers: os::span(start, image.headers.len() * HEADER),
            path: 0,
            end,
        });
    };
    let traps = os::span(end, page_size() * symbols.len().max(1));
    memory.map(&traps, PROT_NONE, None)?;
    define(memory, symbols, base, image.range.len())?;

    let own = || image.headers.iter().filter(|it| ![PT_PHDR, PT_INTERP].contains(&it.p_type));
    let headers = os::span(traps.end, (2 + own().count()) * HEADER);
    let [loaders_name, name] = [&interpreter.name, &image.path].map(|it| c_string(it));
    let added =
        [(PT_PHDR, headers.clone()), (PT_INTERP, os::span(headers.end, loaders_name.len()))];
    let added =
        added.map(|(kind, place)| header(kind, (place.start - base) as u64, place.len() as u64));
    let path = headers.end + loaders_name.len();
    let bytes = added.iter().chain(own()).flat_map(encode).chain(loaders_name).chain(name);
    let bytes: Vec<u8> = bytes.collect();
    let pages = os::span(headers.start, os::page_up(bytes.len()));
    memory.map(&pages, WRITABLE, None)?;
    memory.write(pages.start, &bytes)?;
    memory.protect(&pages, PROT_READ).map(|()| Appendix { headers, path, end: pages.end })
}

/// Makes each of `symbols` a local one, whose value is its page from `first` on.
fn define(
    memory: &mut Memory<'_>,
    symbols: &[HostSymbol],
    base: usize,
    first: usize,
) -> Result<(), Refusal> {
    let Some((lowest, highest)) = symbols.first().zip(symbols.last()) else { return Ok(()) };
    let end = base + highest.entry + size_of::<Elf64_Sym>();
    let table = os::page_down(base + lowest.entry)..os::page_up(end);
    let rights = memory.region(table.start).ok_or(Errno(libc::EFAULT))?.protection;
    memory.protect(&table, WRITABLE)?;
    for (symbol, value) in symbols.iter().zip((first..).step_by(page_size())) {
        // Its kind and binding, its visibility, and any section but the undefined one.
        let fields = [&[0, STV_HIDDEN][..], &1_u16.to_ne_bytes(), &value.to_ne_bytes()].concat();
        memory.write(base + symbol.entry + offset_of!(Elf64_Sym, st_info), &fields)?;
    }
    memory.protect(&table, rights)
}

fn c_string(path: &Path) -> Vec<u8> {
    [path.as_os_str().as_bytes(), &[0]].concat()
}

fn header(p_type: u32, address: u64, size: u64) -> Elf64_Phdr {
    let (p_flags, p_offset, p_align) = (libc::PF_R, 0, 1);
    let (p_vaddr, p_paddr, p_filesz, p_memsz) = (address, address, size, size);
    Elf64_Phdr { p_type, p_flags, p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align }
}

fn encode(it: &Elf64_Phdr) -> Vec<u8> {
    let words = [it.p_offset, it.p_vaddr, it.p_paddr, it.p_filesz, it.p_memsz, it.p_align];
    [[it.p_type, it.p_flags].map(u32::to_ne_bytes).concat(), words.map(u64::to_ne_bytes).concat()]
        .concat()
}
