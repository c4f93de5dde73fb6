//! Host: the unwind and symbol tables of one file, which need no debug information.

use std::sync::Arc;

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    UnwindSection,
};
use sdrad_scan::elf::Elf;

use super::cache::Cache;
use super::elf;
use super::source::Source;
use super::symbols::Symbols;

static CACHE: Cache<Tables> = Cache::new(64 << 20);

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub struct Tables {
    pub symbols: Symbols,
    /// The separate file that has its DWARF.
    pub debug_file: Option<Source>,
    eh_frame: Vec<u8>,
    eh_frame_hdr: Vec<u8>,
    bases: BaseAddresses,
}

impl Tables {
    pub fn of(source: &Source) -> Option<Arc<Tables>> {
        CACHE.get(source.version, || {
            let tables = source.read(|file| elf::open(file).as_ref().map(Tables::read))?;
            let size = tables.symbols.bytes() + tables.eh_frame.len() + tables.eh_frame_hdr.len();
            Some((tables, size))
        })
    }

    fn read(elf: &Elf<'_>) -> Tables {
        let section = |name: &str| -> Option<(u64, Vec<u8>)> {
            let header = elf.section_named(name)?;
            Some((header.address, elf.contents(header)?.into_owned()))
        };
        let (frames_at, eh_frame) = section(".eh_frame").unwrap_or_default();
        let (index_at, eh_frame_hdr) = section(".eh_frame_hdr").unwrap_or_default();
        let debug_file =
            elf.section_named(".debug_info").is_none().then(|| elf::debug_file(elf)).flatten();
        let symbols = Symbols::read(elf, ".symtab")
            .or_else(|| {
                debug_file.as_ref()?.read(|file| Symbols::read(&elf::open(file)?, ".symtab"))
            })
            .or_else(|| Symbols::read(elf, ".dynsym"))
            .unwrap_or_default();
        let bases: BaseAddresses =
            BaseAddresses::default().set_eh_frame(frames_at).set_eh_frame_hdr(index_at);
        Tables { symbols, debug_file, eh_frame, eh_frame_hdr, bases }
    }

    pub fn eh_frame(&self) -> (EhFrame<Bytes<'_>>, &BaseAddresses) {
        let mut frames = EhFrame::new(&self.eh_frame, LittleEndian);
        frames.set_vendor(crate::arch::DWARF_VENDOR);
        (frames, &self.bases)
    }

    /// How to unwind the function at `offset`.
    pub fn entry(&self, offset: u64) -> Option<FrameDescriptionEntry<Bytes<'_>>> {
        let (frames, bases) = self.eh_frame();
        let index = EhFrameHdr::new(&self.eh_frame_hdr, LittleEndian).parse(bases, 8).ok();
        match index.as_ref().and_then(|index| index.table()) {
            Some(table) => table.fde_for_address(&frames, bases, offset, EhFrame::cie_from_offset),
            None => frames.fde_for_address(bases, offset, EhFrame::cie_from_offset),
        }
        .ok()
    }
}
