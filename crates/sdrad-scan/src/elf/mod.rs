//! Host: reads ELF files, which may be malformed or hostile.
//!
//! Parts are copied and never mapped, because a file that shrinks under a mapping raises
//! `SIGBUS`. A loader reads only the segments, so a broken table of segments is an error.
//! Sections are hints, and a file whose table of sections is broken counts as having none.

#![forbid(unsafe_code)]

mod dynamic;
mod error;
mod input;
mod symbols;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use object::elf::{self, CompressionHeader64, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::NoteIterator;
use object::{LittleEndian as LE, pod};

pub(crate) use self::dynamic::Dynamic;
pub use self::dynamic::{Needs, needs};
pub use self::error::Error;
pub(crate) use self::input::Input;
use self::input::LARGEST_PART;
pub use self::input::Source;
pub use self::symbols::{Symbol, SymbolKind, symbols};

pub(crate) struct Segment {
    pub kind: elf::ProgramType,
    pub executable: bool,
    pub offset: u64,
    pub address: u64,
    /// The size in the file.
    pub size: u64,
    memory_size: u64,
}

/// A section's header.
pub struct Section {
    /// Its address. A relocatable file has no addresses, so there it is the offset.
    pub address: u64,
    pub(crate) kind: elf::SectionType,
    pub(crate) executable: bool,
    pub(crate) offset: u64,
    pub(crate) size: u64,
    compressed: bool,
    name: u32,
    link: u32,
}

impl Section {
    /// Where it lies in memory.
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    pub(crate) fn offsets(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.size)
    }
}

/// A copy of a table of strings.
#[derive(Default)]
pub struct StringTable(Vec<u8>);

impl StringTable {
    /// The string at `offset`, without its terminator, and cut to `limit` bytes.
    pub fn get(&self, offset: u32, limit: usize) -> Option<&[u8]> {
        let rest = self.0.get(offset as usize..)?;
        rest[..rest.len().min(limit)].split(|&byte| byte == 0).next()
    }

    /// The size of the table in bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }
}

/// Decompresses a zlib stream to at most the given size. `None` if the stream is broken.
pub type Inflate = fn(&[u8], usize) -> Option<Vec<u8>>;

/// An ELF file whose header and table of segments have been read. The rest is read on demand.
pub struct Elf<'a> {
    pub(crate) input: Input<'a>,
    pub(crate) kind: elf::FileType,
    /// The first address above all segments.
    pub(crate) end: u64,
    segments: Vec<Segment>,
    header: FileHeader64<LE>,
    sections: OnceCell<Vec<Section>>,
    section_names: OnceCell<Option<StringTable>>,
    inflate: Option<Inflate>,
}

impl<'a> Elf<'a> {
    /// Fails unless `source` is an ELF file for this machine, with a whole table of segments.
    pub fn open(source: Source<'a>) -> Result<Elf<'a>, Error> {
        let input = Input::new(source)?;
        check_identity(&input.bytes(0, input.len.min(20), "the header")?)?;
        let header = input.one::<FileHeader64<LE>>(0, "the header")?;
        let kind = header.e_type.get(LE);
        let segments = match kind {
            elf::ET_REL => Vec::new(),
            elf::ET_EXEC | elf::ET_DYN | elf::ET_CORE => read_segments(input, &header)?,
            _ => return Err(Error::Malformed(format!("its type, {}, is unknown", kind.0))),
        };
        let ends = segments.iter().map(|it| it.address.saturating_add(it.memory_size));
        let end = ends.max().unwrap_or(0);
        Ok(Elf {
            input,
            kind,
            segments,
            end,
            header,
            sections: OnceCell::new(),
            section_names: OnceCell::new(),
            inflate: None,
        })
    }

    /// Lets compressed sections be read, such as those of a distribution's debug files.
    pub fn with_inflate(self, inflate: Inflate) -> Elf<'a> {
        Elf { inflate: Some(inflate), ..self }
    }

    /// Whether it is a program or a library, and not an object file or a core dump.
    pub(crate) fn is_linked(&self) -> bool {
        matches!(self.kind, elf::ET_EXEC | elf::ET_DYN)
    }

    pub(crate) fn entry(&self) -> Option<u64> {
        Some(self.header.e_entry.get(LE)).filter(|&entry| entry != 0)
    }

    pub(crate) fn segment(&self, kind: elf::ProgramType) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// The offsets from `address` to the end of the segment that loads it.
    pub(crate) fn offsets_from(&self, address: u64) -> Option<Range<u64>> {
        self.loads().find_map(|load| {
            let start = load.offset.checked_add(address.checked_sub(load.address)?)?;
            let end = load.offset.saturating_add(load.size).min(self.input.len);
            (start < end).then_some(start..end)
        })
    }

    pub(crate) fn sections(&self) -> &[Section] {
        self.sections.get_or_init(|| self.read_sections().unwrap_or_default())
    }

    /// The section of that name, if its contents are in this file.
    pub fn section_named(&self, name: &str) -> Option<&Section> {
        let names = self.section_names.get_or_init(|| {
            self.string_table(match self.header.e_shstrndx.get(LE) {
                elf::SHN_XINDEX => self.sections().first()?.link,
                index => index.0.into(),
            })
        });
        let names = names.as_ref()?;
        (self.sections().iter()).find(|it| {
            it.kind != elf::SHT_NOBITS
                && names.get(it.name, name.len() + 1) == Some(name.as_bytes())
        })
    }

    /// The bytes of `section`. `None` if they cannot be read, or are compressed and
    /// [`with_inflate`](Elf::with_inflate) has not been called.
    pub fn contents(&self, section: &Section) -> Option<Cow<'a, [u8]>> {
        let bytes = self.input.bytes(section.offset, section.size, "a section").ok()?;
        if !section.compressed {
            return Some(bytes);
        }
        let (header, packed) = pod::from_bytes::<CompressionHeader64<LE>>(&bytes).ok()?;
        let inflate = self.inflate.filter(|_| header.ch_type.get(LE) == elf::ELFCOMPRESS_ZLIB)?;
        inflate(packed, header.ch_size.get(LE).min(LARGEST_PART) as usize).map(Cow::Owned)
    }

    /// The GNU build id.
    pub fn build_id(&self) -> Option<Vec<u8>> {
        let notes = self.contents(self.section_named(".note.gnu.build-id")?)?;
        let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, 4, &notes).ok()?;
        Some(notes.next().ok()??.desc().to_vec())
    }

    fn string_table(&self, index: u32) -> Option<StringTable> {
        Some(StringTable(self.contents(self.sections().get(index as usize)?)?.into_owned()))
    }

    /// Whether the code was left out, as it is from a separate file of debug information.
    pub(crate) fn is_debug_file(&self) -> bool {
        let mut code = self.sections().iter().filter(|section| section.executable).peekable();
        code.peek().is_some() && code.all(|section| section.kind == elf::SHT_NOBITS)
    }

    pub(crate) fn read_sections(&self) -> Result<Vec<Section>, Error> {
        const WHAT: &str = "the table of sections";
        let offset = self.header.e_shoff.get(LE);
        if offset == 0 {
            return Ok(Vec::new());
        }
        if usize::from(self.header.e_shentsize.get(LE)) != size_of::<SectionHeader64<LE>>() {
            return Err(Error::malformed("its section headers have the wrong size"));
        }
        let count: u64 = match self.header.e_shnum.get(LE) {
            0 => self.input.one::<SectionHeader64<LE>>(offset, WHAT)?.sh_size.get(LE),
            count => count.into(),
        };
        let headers = self.input.table(offset, count, WHAT)?;
        let section = |header: &SectionHeader64<LE>| Section {
            name: header.sh_name.get(LE),
            kind: header.sh_type.get(LE),
            executable: header.sh_flags.get(LE).0 & elf::SHF_EXECINSTR.0 != 0,
            compressed: header.sh_flags.get(LE).contains(elf::SHF_COMPRESSED),
            offset: header.sh_offset.get(LE),
            address: if self.kind == elf::ET_REL { header.sh_offset } else { header.sh_addr }
                .get(LE),
            size: header.sh_size.get(LE),
            link: header.sh_link.get(LE),
        };
        Ok(headers.iter().map(section).collect())
    }
}

fn read_segments(input: Input<'_>, header: &FileHeader64<LE>) -> Result<Vec<Segment>, Error> {
    const WHAT: &str = "the table of segments";
    if usize::from(header.e_phentsize.get(LE)) != size_of::<ProgramHeader64<LE>>() {
        return Err(Error::malformed("its segment headers have the wrong size"));
    }
    // Loaders take the count as it stands. Only core dumps continue it in a section.
    let count: u64 = match header.e_phnum.get(LE) {
        elf::PN_XNUM if header.e_type.get(LE) == elf::ET_CORE => {
            input.one::<SectionHeader64<LE>>(header.e_shoff.get(LE), WHAT)?.sh_info.get(LE).into()
        }
        count => count.into(),
    };
    let headers = input.table(header.e_phoff.get(LE), count, WHAT)?;
    let segment = |header: &ProgramHeader64<LE>| Segment {
        kind: header.p_type.get(LE),
        executable: header.p_flags.get(LE).0 & elf::PF_X.0 != 0,
        offset: header.p_offset.get(LE),
        address: header.p_vaddr.get(LE),
        size: header.p_filesz.get(LE),
        memory_size: header.p_memsz.get(LE),
    };
    Ok(headers.iter().map(segment).collect())
}

/// Checks the start of the header, which is laid out alike for every machine.
fn check_identity(start: &[u8]) -> Result<(), Error> {
    if !start.starts_with(&elf::ELFMAG) {
        return Err(Error::NotElf);
    }
    let Some(&[first, second]) = start.get(18..20) else {
        return Err(Error::malformed("it ends within its header"));
    };
    let bits: u32 = match elf::FileClass(start[4]) {
        elf::ELFCLASS32 => 32,
        elf::ELFCLASS64 => 64,
        _ => return Err(Error::malformed("it is neither 32-bit nor 64-bit")),
    };
    let (machine, order) = match elf::DataEncoding(start[5]) {
        elf::ELFDATA2LSB => (u16::from_le_bytes([first, second]), ""),
        elf::ELFDATA2MSB => (u16::from_be_bytes([first, second]), ", big-endian"),
        _ => return Err(Error::malformed("its byte order is unknown")),
    };
    let name = match elf::Machine(machine) {
        NATIVE if bits == 64 && order.is_empty() => return Ok(()),
        elf::EM_X86_64 if bits == 32 => "x32",
        elf::EM_X86_64 => "x86-64",
        elf::EM_386 => "i386",
        elf::EM_AARCH64 => "AArch64",
        elf::EM_ARM => "ARM",
        elf::EM_RISCV => "RISC-V",
        elf::EM_PPC | elf::EM_PPC64 => "PowerPC",
        elf::EM_S390 => "s390",
        elf::EM_MIPS => "MIPS",
        elf::EM_SPARC | elf::EM_SPARCV9 => "SPARC",
        elf::EM_LOONGARCH => "LoongArch",
        elf::EM_BPF => "BPF",
        elf::EM_AMDGPU => "AMD GPUs",
        elf::EM_CUDA => "CUDA",
        _ => &format!("machine {machine}"),
    };
    Err(Error::Foreign(format!("{name} ({bits}-bit{order})")))
}

/// The files that can be read.
const NATIVE: elf::Machine =
    if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 };
