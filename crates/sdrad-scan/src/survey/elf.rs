//! An ELF file's headers. A loader reads only the segments, so faults in those are errors.
//! Sections are hints, and a file whose sections are broken counts as having none.

use std::cell::OnceCell;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};

use super::input::Input;
use super::{Error, Source};

pub struct Segment {
    pub kind: elf::ProgramType,
    pub executable: bool,
    pub offset: u64,
    pub address: u64,
    /// In the file.
    pub size: u64,
    memory_size: u64,
}

pub struct Section {
    name: u32,
    pub kind: elf::SectionType,
    pub executable: bool,
    pub offset: u64,
    /// A relocatable file has no addresses, so there it is the offset.
    pub address: u64,
    pub size: u64,
    pub link: u32,
}

impl Section {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    pub fn offsets(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.size)
    }
}

pub struct Elf<'a> {
    pub input: Input<'a>,
    pub kind: elf::FileType,
    pub segments: Vec<Segment>,
    /// The address after the last that a segment takes.
    pub end: u64,
    header: FileHeader64<LE>,
    sections: OnceCell<Vec<Section>>,
}

impl<'a> Elf<'a> {
    pub fn open(source: Source<'a>) -> Result<Elf<'a>, Error> {
        let input: Input<'a> = Input::new(source)?;
        check_identity(&input.bytes(0, input.len.min(20), "the header")?)?;
        let header: FileHeader64<LE> = input.one(0, "the header")?;
        let kind: elf::FileType = header.e_type.get(LE);
        let segments: Vec<Segment> = match kind {
            elf::ET_REL => Vec::new(),
            elf::ET_EXEC | elf::ET_DYN | elf::ET_CORE => read_segments(input, &header)?,
            _ => return Err(Error::Malformed(format!("its type, {}, is unknown", kind.0))),
        };
        let ends = segments.iter().map(|it| it.address.saturating_add(it.memory_size));
        let end: u64 = ends.max().unwrap_or(0);
        Ok(Elf { input, kind, segments, end, header, sections: OnceCell::new() })
    }

    /// Whether it is a program or a library, and not an object file or a core dump.
    pub fn is_linked(&self) -> bool {
        matches!(self.kind, elf::ET_EXEC | elf::ET_DYN)
    }

    pub fn entry(&self) -> Option<u64> {
        Some(self.header.e_entry.get(LE)).filter(|&entry| entry != 0)
    }

    pub fn segment(&self, kind: elf::ProgramType) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// The offsets from `address` to the end of the segment that loads it.
    pub fn offsets_from(&self, address: u64) -> Option<Range<u64>> {
        self.loads().find_map(|load| {
            let start: u64 = load.offset.checked_add(address.checked_sub(load.address)?)?;
            let end: u64 = load.offset.saturating_add(load.size).min(self.input.len);
            (start < end).then_some(start..end)
        })
    }

    pub fn sections(&self) -> &[Section] {
        self.sections.get_or_init(|| self.read_sections().unwrap_or_default())
    }

    pub fn section_named(&self, name: &[u8]) -> Option<&Section> {
        let sections: &[Section] = self.sections();
        let index: usize = match self.header.e_shstrndx.get(LE) {
            elf::SHN_XINDEX => sections.first()?.link as usize,
            index => index.0.into(),
        };
        let table: &Section = sections.get(index)?;
        let names = self.input.bytes(table.offset, table.size, "the section names").ok()?;
        sections.iter().find(|section| {
            let rest: &[u8] = names.get(section.name as usize..).unwrap_or_default();
            rest.strip_prefix(name).is_some_and(|rest| rest.first() == Some(&0))
        })
    }

    /// Whether the code was left out, as it is from a separate file of debug information.
    pub fn is_debug_file(&self) -> bool {
        let mut code = self.sections().iter().filter(|section| section.executable).peekable();
        code.peek().is_some() && code.all(|section| section.kind == elf::SHT_NOBITS)
    }

    pub fn read_sections(&self) -> Result<Vec<Section>, Error> {
        const WHAT: &str = "the table of sections";
        let offset: u64 = self.header.e_shoff.get(LE);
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
        let headers: Vec<SectionHeader64<LE>> = self.input.table(offset, count, WHAT)?;
        let section = |header: &SectionHeader64<LE>| Section {
            name: header.sh_name.get(LE),
            kind: header.sh_type.get(LE),
            executable: header.sh_flags.get(LE).0 & elf::SHF_EXECINSTR.0 != 0,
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
    let headers: Vec<ProgramHeader64<LE>> = input.table(header.e_phoff.get(LE), count, WHAT)?;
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
    let (machine, order): (u16, &str) = match elf::DataEncoding(start[5]) {
        elf::ELFDATA2LSB => (u16::from_le_bytes([first, second]), ""),
        elf::ELFDATA2MSB => (u16::from_be_bytes([first, second]), ", big-endian"),
        _ => return Err(Error::malformed("its byte order is unknown")),
    };
    let name: &str = match elf::Machine(machine) {
        elf::EM_X86_64 if bits == 64 && order.is_empty() => return Ok(()),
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
