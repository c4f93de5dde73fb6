//! Host: the symbols and relocations of an object that the host has loaded.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::{iter, ptr};

use libc::{Elf64_Sym, PF_W, PF_X, PROT_EXEC, PROT_READ, PROT_WRITE, PT_DYNAMIC, PT_GNU_RELRO};
use sdrad_base::os::objects::{self, HostObject};
use sdrad_base::os::{self, Errno, page_size};

const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;

/// One entry of the table of dynamic symbols.
pub struct Symbol<'a> {
    pub address: usize,
    pub name: &'a CStr,
    pub entry: Elf64_Sym,
}

/// The loader has used these tables, and keeps them mapped for as long as the object is borrowed.
#[derive(Clone, Copy)]
pub struct Tables<'a>(pub &'a HostObject<'a>);

impl<'a> Tables<'a> {
    /// `address` lies in one of the tables.
    fn read<T: Copy>(self, address: usize) -> T {
        assert!(self.0.has_page(address));
        // SAFETY: a segment has the address, and the callers read only plain records.
        unsafe { ptr::with_exposed_provenance::<T>(address).read_unaligned() }
    }

    fn values(self, tag: usize) -> impl Iterator<Item = usize> {
        let section = self.0.headers.iter().find(|it| it.p_type == PT_DYNAMIC).into_iter();
        let entries = section.flat_map(|it| (self.0.base + it.p_vaddr as usize..).step_by(16));
        let entries =
            entries.map(move |at| self.read::<[usize; 2]>(at)).take_while(|it| it[0] != 0);
        entries.filter(move |it| it[0] == tag).map(|it| it[1])
    }

    fn value(self, tag: usize) -> Option<usize> {
        self.values(tag).next()
    }

    /// Whether the object was linked with a library of this name.
    pub fn needs(self, name: &[u8]) -> bool {
        let Some(names) = self.address(DT_STRTAB) else { return false };
        // SAFETY: the table holds C strings.
        let text = |at: usize| unsafe { CStr::from_ptr(ptr::with_exposed_provenance(names + at)) };
        self.values(DT_NEEDED).any(|at| text(at).to_bytes() == name)
    }

    /// glibc adds the base in place, unless the section is read-only.
    fn address(self, tag: usize) -> Option<usize> {
        self.value(tag).map(|it| if it >= self.0.base { it } else { self.0.base + it })
    }

    fn symbols(self) -> impl Fn(usize) -> Option<Symbol<'a>> {
        let tables = self.address(DT_SYMTAB).zip(self.address(DT_STRTAB));
        move |index| {
            let (symbols, names) = tables?;
            let address = symbols + index * size_of::<Elf64_Sym>();
            let entry: Elf64_Sym = self.read(address);
            let name = ptr::with_exposed_provenance(names + entry.st_name as usize);
            // SAFETY: the table holds C strings.
            Some(Symbol { address, name: unsafe { CStr::from_ptr(name) }, entry })
        }
    }

    /// What one of the words from [`Tables::references`] holds.
    pub fn word(self, address: usize) -> usize {
        self.read(address)
    }

    /// Those references whose symbol the object does not define.
    pub fn imports(self) -> impl Iterator<Item = (usize, Symbol<'a>)> {
        self.references().filter(|(_, symbol)| symbol.entry.st_shndx == 0)
    }

    /// Each word that the loader fills from a symbol.
    pub fn references(self) -> impl Iterator<Item = (usize, Symbol<'a>)> {
        let table = move |(start, size)| Some(os::span(self.address(start)?, self.value(size)?));
        let tables = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter().filter_map(table);
        let symbol = self.symbols();
        tables.flat_map(|it| it.step_by(24)).filter_map(move |at| {
            let [offset, info] = self.read::<[usize; 2]>(at);
            let symbol = symbol(Some(info >> 32).filter(|index| *index != 0)?)?;
            Some((self.0.base + offset, symbol))
        })
    }

    /// Each version of `name` that the object defines.
    pub fn definitions(self, name: &CStr) -> Vec<Symbol<'a>> {
        let Some(table) = self.address(DT_GNU_HASH) else { return Vec::new() };
        let [buckets, first, filter_words] = self.read::<[u32; 3]>(table).map(|it| it as usize);
        let word = |index: usize| self.read::<u32>(table + 16 + 8 * filter_words + 4 * index);
        let hash = |sum: u32, byte: &u8| sum.wrapping_mul(33).wrapping_add((*byte).into());
        let bucket = (name.to_bytes().iter().fold(5381, hash) as usize).checked_rem(buckets);
        let start = bucket.map(|it| word(it) as usize).filter(|it| *it != 0);
        let next = |index: &usize| (word(buckets + index - first) & 1 == 0).then_some(index + 1);
        let chain = iter::successors(start, next).filter_map(self.symbols());
        chain.filter(|it| it.name == name && it.entry.st_shndx != 0).collect()
    }

    /// Replaces `old` in an aligned word of the object, whatever the rights of its page.
    ///
    /// # Safety
    /// The object may use `new` in place of `old`, and the loader has finished with its rights.
    pub unsafe fn replace(self, address: usize, old: usize, new: usize) -> Result<(), Errno> {
        if !address.is_multiple_of(8) || self.read::<usize>(address) != old {
            return Ok(());
        }
        let (page, rights) =
            (os::span(os::page_down(address), page_size()), self.rights_at(address));
        // SAFETY: the page only gains the right to write, for a while. The rest is passed on to the caller.
        unsafe {
            os::protect(&page, rights | PROT_WRITE, None)?;
            let word = AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(address));
            _ = word.compare_exchange(old, new, SeqCst, SeqCst);
            os::protect(&page, rights, None)
        }
    }

    fn rights_at(self, address: usize) -> i32 {
        let offset = address - self.0.base;
        let place = |it: &libc::Elf64_Phdr| os::span(it.p_vaddr as usize, it.p_memsz as usize);
        let mut locked = self.0.headers.iter().filter(|it| it.p_type == PT_GNU_RELRO).map(place);
        let is_locked =
            locked.any(|it| (os::page_down(it.start)..os::page_down(it.end)).contains(&offset));
        let segment = objects::segments(self.0.headers).find(|it| place(it).contains(&offset));
        let has = |flag: u32| segment.is_some_and(|it| it.p_flags & flag != 0);
        PROT_READ
            | if has(PF_W) && !is_locked { PROT_WRITE } else { 0 }
            | if has(PF_X) { PROT_EXEC } else { 0 }
    }
}
