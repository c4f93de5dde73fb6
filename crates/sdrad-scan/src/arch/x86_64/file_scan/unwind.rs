//! Host: where the unwind tables say that functions are. They are hints, so what is broken in
//! them counts as absent.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameOffset, LittleEndian, UnwindSection};
use object::elf;

use crate::elf::{Elf, Input};

type Reader<'a> = gimli::EndianSlice<'a, LittleEndian>;

/// The header that every linker writes: version 1, a four-byte pointer and count, and rows
/// of two offsets from the header.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

/// The rows that are read at a time.
const ROWS: u64 = 512;

/// All of a record but its unwinding rules fits in this.
const RECORD_HEAD: u64 = 96;

#[derive(Clone)]
pub struct Function {
    pub addresses: Range<u64>,
    /// Whether the unwinder enters the function at places that no branch names.
    pub has_landing_pads: bool,
    /// The record of a signal trampoline starts a byte before its code.
    pub starts_early: bool,
}

impl Function {
    pub fn plain(addresses: Range<u64>) -> Function {
        Function { addresses, has_landing_pads: false, starts_early: false }
    }

    fn of(record: &gimli::FrameDescriptionEntry<Reader<'_>>) -> Function {
        let start = record.initial_address();
        Function {
            addresses: start..start.saturating_add(record.len()),
            has_landing_pads: record.lsda().is_some(),
            starts_early: record.is_signal_trampoline(),
        }
    }
}

pub enum Unwind<'a> {
    /// The search table of `.eh_frame_hdr`, which needs no sections.
    Indexed(Index<'a>),
    /// All of `.eh_frame`, sorted.
    Listed(Vec<Function>),
}

impl<'a> Unwind<'a> {
    pub fn new(elf: &Elf<'a>) -> Unwind<'a> {
        Index::new(elf)
            .map_or_else(|| Unwind::Listed(list(elf).unwrap_or_default()), Unwind::Indexed)
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Unwind::Listed(functions) if functions.is_empty())
    }

    /// The last function that starts at or before `address`, and the start of the next.
    pub fn around(&mut self, address: u64) -> (Option<Function>, Option<u64>) {
        let (before, next) = match self {
            Unwind::Indexed(index) => index.around(address).unwrap_or_default(),
            Unwind::Listed(functions) => {
                let next = functions.partition_point(|it| it.addresses.start <= address);
                (
                    functions[..next].last().cloned(),
                    functions.get(next).map(|it| it.addresses.start),
                )
            }
        };
        (before.filter(|it| it.addresses.start <= address), next.filter(|&next| next > address))
    }
}

pub struct Index<'a> {
    input: Input<'a>,
    /// The address of the header, and the offset and number of its rows.
    address: u64,
    offset: u64,
    count: u64,
    /// The address of `.eh_frame`, and the offsets from there to the end of its segment.
    records: (u64, Range<u64>),
    blocks: BTreeMap<u64, Vec<u8>>,
    functions: BTreeMap<u64, Option<Function>>,
}

impl<'a> Index<'a> {
    fn new(elf: &Elf<'a>) -> Option<Index<'a>> {
        let address = elf.segment(elf::PT_GNU_EH_FRAME)?.address;
        let start = elf.offsets_from(address)?.start;
        let header = elf.input.bytes(start, 12, "").ok()?;
        let count: u64 = word(&header, 8)?.into();
        if header[..4] != USUAL_HEADER || count == 0 {
            return None;
        }
        let records = relative(address.wrapping_add(4), word(&header, 4)?);
        Some(Index {
            input: elf.input,
            address,
            offset: elf.input.range(start + 12, 8 * count, "").ok()?.start,
            count,
            records: (records, elf.offsets_from(records)?),
            blocks: BTreeMap::new(),
            functions: BTreeMap::new(),
        })
    }

    /// The addresses of a function and of its record.
    fn row(&mut self, row: u64) -> Option<(u64, u64)> {
        let first = row - row % ROWS;
        if !self.blocks.contains_key(&first) {
            let size = 8 * ROWS.min(self.count - first);
            let block = self.input.bytes(self.offset + 8 * first, size, "").ok()?;
            self.blocks.insert(first, block.into_owned());
        }
        let bytes = &self.blocks[&first][8 * (row - first) as usize..];
        Some((relative(self.address, word(bytes, 0)?), relative(self.address, word(bytes, 4)?)))
    }

    fn around(&mut self, address: u64) -> Option<(Option<Function>, Option<u64>)> {
        let (mut low, mut high): (u64, u64) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            if self.row(middle)?.0 <= address { low = middle + 1 } else { high = middle }
        }
        let next = if low < self.count { Some(self.row(low)?.0) } else { None };
        if low == 0 {
            return Some((None, next));
        }
        let (start, record) = self.row(low - 1)?;
        if !self.functions.contains_key(&record) {
            self.functions.insert(record, self.parse(record));
        }
        Some((self.functions[&record].clone().filter(|it| it.addresses.start == start), next))
    }

    /// The start of the record at `address`, with its length cut to match.
    fn head(&self, address: u64) -> Option<Vec<u8>> {
        let (base, offsets) = &self.records;
        let offset = offsets.start.checked_add(address.checked_sub(*base)?)?;
        let size = offsets.end.checked_sub(offset)?.min(RECORD_HEAD);
        let mut bytes = self.input.bytes(offset, size, "").ok()?.into_owned();
        let length = word(&bytes, 0).filter(|&it| it != u32::MAX)?.min(size as u32 - 4);
        bytes.truncate(4 + length as usize);
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        Some(bytes)
    }

    /// A record (FDE) and its CIE can be megabytes apart. gimli wants them in one slice,
    /// so they are joined into a section that leaves the record at its own address.
    fn parse(&self, address: u64) -> Option<Function> {
        let record = self.head(address)?;
        let common = address.wrapping_add(4).wrapping_sub(word(&record, 4)?.into());
        let mut joined = self.head(common)?;
        let at = joined.len();
        joined.extend(record);
        joined[at + 4..at + 8].copy_from_slice(&(at as u32 + 4).to_le_bytes());
        let bases = BaseAddresses::default().set_eh_frame(address.wrapping_sub(at as u64));
        let section = EhFrame::new(&joined, LittleEndian);
        let parsed = section.fde_from_offset(&bases, EhFrameOffset(at), EhFrame::cie_from_offset);
        Some(Function::of(&parsed.ok()?))
    }
}

fn list(elf: &Elf<'_>) -> Option<Vec<Function>> {
    // The records of an object file point nowhere until they are relocated.
    let found = elf.section_named(".eh_frame").filter(|_| elf.is_linked())?;
    let bytes = elf.input.bytes(found.offset, found.size, "").ok()?;
    let section = EhFrame::new(&bytes, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(found.address);
    let mut common = HashMap::new();
    let mut functions = Vec::new();
    let mut entries = section.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        match entry {
            CieOrFde::Cie(part) => drop(common.insert(part.offset(), part)),
            CieOrFde::Fde(record) => {
                let parsed = record.parse(|_, _, offset| {
                    common.get(&offset.0).cloned().ok_or(gimli::Error::NoUnwindInfoForAddress)
                });
                functions.extend(parsed.ok().as_ref().map(Function::of));
            }
        }
    }
    functions.sort_by_key(|function| (function.addresses.start, function.addresses.end));
    Some(functions)
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn relative(base: u64, distance: u32) -> u64 {
    base.wrapping_add_signed(distance.cast_signed().into())
}
