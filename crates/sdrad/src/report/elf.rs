//! Host: reads sections of an ELF file, which may be malformed.
//!
//! They are copied, never mapped: a file that shrinks under a mapping raises SIGBUS.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::elf::{self, CompressionHeader64, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, NoteIterator};
use object::{LittleEndian as LE, pod};

use super::source::Source;

const DEBUG_FILES: &str = "/usr/lib/debug/.build-id";
const LARGEST_SECTION: u64 = 1 << 30;

pub type Header = SectionHeader64<LE>;

pub struct Elf<'a> {
    file: &'a File,
    sections: Vec<Header>,
    names: Vec<u8>,
}

/// The string at `offset` of a string table.
pub fn string(table: &[u8], offset: u32) -> Option<&[u8]> {
    table.get(offset as usize..)?.split(|&byte| byte == 0).next()
}

fn read(file: &File, offset: u64, size: u64) -> Option<Vec<u8>> {
    if size > LARGEST_SECTION || offset.checked_add(size)? > file.metadata().ok()?.len() {
        return None;
    }
    let mut bytes: Vec<u8> = Vec::new();
    bytes.try_reserve_exact(size as usize).ok()?;
    bytes.resize(size as usize, 0);
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

impl Elf<'_> {
    pub fn parse(file: &File) -> Option<Elf<'_>> {
        let start: Vec<u8> = read(file, 0, size_of::<FileHeader64<LE>>() as u64)?;
        let header: &FileHeader64<LE> = FileHeader64::parse(start.as_slice()).ok()?;
        let size: u64 = u64::from(header.e_shnum.get(LE)) * size_of::<Header>() as u64;
        let table: Vec<u8> = read(file, header.e_shoff.get(LE), size)?;
        let sections: Vec<Header> = pod::slice_from_all_bytes(&table).ok()?.to_vec();
        let mut elf: Elf<'_> = Elf { file, sections, names: Vec::new() };
        let names: u32 = header.shstrndx(LE, start.as_slice()).ok()?;
        elf.names = elf.contents(elf.sections.get(names as usize)?)?;
        Some(elf)
    }

    /// The section of that name, if its contents are in this file.
    pub fn section(&self, name: &str) -> Option<&Header> {
        self.sections.iter().find(|section| {
            section.sh_type.get(LE) != elf::SHT_NOBITS
                && string(&self.names, section.sh_name.get(LE)) == Some(name.as_bytes())
        })
    }

    /// The string table that a symbol table uses.
    pub fn linked(&self, section: &Header) -> Option<&Header> {
        self.sections.get(section.sh_link.get(LE) as usize)
    }

    pub fn contents(&self, section: &Header) -> Option<Vec<u8>> {
        let bytes: Vec<u8> = read(self.file, section.sh_offset.get(LE), section.sh_size.get(LE))?;
        if !section.sh_flags.get(LE).contains(elf::SHF_COMPRESSED) {
            return Some(bytes);
        }
        // Distributions compress their debug files.
        let (header, packed) = pod::from_bytes::<CompressionHeader64<LE>>(&bytes).ok()?;
        let size: usize = header.ch_size.get(LE).min(LARGEST_SECTION) as usize;
        (header.ch_type.get(LE) == elf::ELFCOMPRESS_ZLIB)
            .then(|| miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(packed, size).ok())?
    }

    /// The separate debug file that has this file's build id, if it is installed.
    pub fn debug_file(&self) -> Option<Source> {
        let notes: Vec<u8> = self.contents(self.section(".note.gnu.build-id")?)?;
        let mut notes: NoteIterator<'_, FileHeader64<LE>> =
            NoteIterator::new(LE, 4, &notes).ok()?;
        let (first, rest) = notes.next().ok()??.desc().split_first()?;
        let rest: String = rest.iter().take(64).map(|byte| format!("{byte:02x}")).collect();
        Source::at(format!("{DEBUG_FILES}/{first:02x}/{rest}.debug").as_ref())
    }
}
