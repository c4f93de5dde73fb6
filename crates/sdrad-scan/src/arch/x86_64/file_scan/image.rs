//! Host: the executable bytes of a file, at the addresses where a loader puts them.

use std::ops::Range;

use object::elf;

use crate::arch::{Kind, LONGEST, PAGE, find};
use crate::elf::{Elf, Error, Input, Segment};

/// How many bytes are read at a time. They stay in the CPU's cache between the read and the search.
const CHUNK: u64 = 128 << 10;

/// Each site costs over a hundred times its own size in memory.
const MAX_SITES: usize = 1 << 20;

/// Addresses that are consecutive in the file too.
struct Piece {
    addresses: Range<u64>,
    offset: u64,
}

pub struct Image<'a> {
    input: Input<'a>,
    /// As [`FileScan::segments`](super::FileScan::segments).
    pub segments: Vec<(Range<u64>, u64)>,
    /// Sorted and disjoint.
    pieces: Vec<Piece>,
    /// The stretches that execution can run through. Sorted and disjoint.
    extents: Vec<Range<u64>>,
}

impl<'a> Image<'a> {
    pub fn new(elf: &Elf<'a>) -> Result<Image<'a>, Error> {
        let mut segments = match elf.kind {
            elf::ET_REL => code_sections(elf)?,
            elf::ET_CORE => dumped_code(elf)?,
            _ => mapped_pages(elf)?,
        };
        segments.retain(|(offsets, _)| !offsets.is_empty());
        segments.sort_by_key(|&(_, address)| address);

        let mut pieces: Vec<Piece> = Vec::new();
        let mut extents: Vec<Range<u64>> = Vec::new();
        for &(Range { start: offset, end }, start) in &segments {
            // The spare pages let the rest of the scan add to an address without a check.
            let end = (start.checked_add(end - offset))
                .filter(|&end| end <= u64::MAX - 2 * PAGE)
                .ok_or_else(|| Error::malformed("its code runs past the last address"))?;
            match pieces.last_mut() {
                Some(last) if start < last.addresses.end => {
                    if last.offset + (start - last.addresses.start) != offset {
                        return Err(Error::malformed("it puts different code at one address"));
                    }
                    last.addresses.end = last.addresses.end.max(end);
                }
                _ => pieces.push(Piece { addresses: start..end, offset }),
            }
            match extents.last_mut() {
                Some(last) if start < last.end => last.end = last.end.max(end),
                // A linker is free to part the sections of an object file.
                Some(last) if start == last.end && elf.kind != elf::ET_REL => last.end = end,
                _ => extents.push(start..end),
            }
        }
        let image = Image { input: elf.input, segments, pieces, extents };
        if image.size() / 16 > elf.input.len {
            return Err(Error::malformed("it maps the same code over and over"));
        }
        Ok(image)
    }

    pub fn size(&self) -> u64 {
        self.extents.iter().map(|extent| extent.end - extent.start).sum()
    }

    /// The stretch of executable addresses around `address`.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let index = self.extents.partition_point(|extent| extent.end <= address);
        self.extents.get(index).filter(|extent| extent.start <= address).cloned()
    }

    pub fn holds(&self, addresses: &Range<u64>) -> bool {
        self.extent(addresses.start).is_some_and(|extent| addresses.end <= extent.end)
    }

    /// The offset of `address`, and how many bytes follow it in both the file and memory.
    pub fn locate(&self, address: u64) -> Result<(u64, u64), Error> {
        let index = self.pieces.partition_point(|piece| piece.addresses.end <= address);
        match self.pieces.get(index) {
            Some(Piece { addresses, offset }) if addresses.start <= address => {
                Ok((offset + (address - addresses.start), addresses.end - address))
            }
            _ => Err(Error::malformed("it has code outside its executable segments")),
        }
    }

    /// The bytes at `addresses`, which the caller has bounded.
    pub fn read(&self, addresses: &Range<u64>) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
        self.fill(addresses.start, &mut bytes)?;
        Ok(bytes)
    }

    fn fill(&self, mut address: u64, mut buffer: &mut [u8]) -> Result<(), Error> {
        while !buffer.is_empty() {
            let (offset, room) = self.locate(address)?;
            let (now, later) = buffer.split_at_mut(buffer.len().min(room as usize));
            self.input.fill(offset, now)?;
            address += now.len() as u64;
            buffer = later;
        }
        Ok(())
    }

    /// Every pattern, by address.
    pub fn search(&self) -> Result<Vec<(Kind, Range<u64>)>, Error> {
        // More than a pattern's length, and whole cache lines for the kernel's copy.
        const OVERLAP: u64 = LONGEST.next_multiple_of(64) as u64;
        let mut found = Vec::new();
        let mut buffer = vec![0; self.size().min(CHUNK + OVERLAP) as usize];
        for extent in &self.extents {
            for fresh in extent.clone().step_by(CHUNK as usize) {
                let start = fresh.saturating_sub(OVERLAP).max(extent.start);
                let size = fresh.saturating_add(CHUNK).min(extent.end) - start;
                let (offset, room) = self.locate(start)?;
                let bytes = match self.input.in_memory() {
                    Some(file) if size <= room => &file[offset as usize..][..size as usize],
                    _ => {
                        self.fill(start, &mut buffer[..size as usize])?;
                        &buffer[..size as usize]
                    }
                };
                for hit in find(bytes) {
                    let end = start + hit.range.end as u64;
                    if end > fresh {
                        found.push((hit.kind, start + hit.range.start as u64..end));
                    }
                }
                if found.len() > MAX_SITES {
                    return Err(Error::Malformed(format!("it has over {MAX_SITES} sites")));
                }
            }
        }
        Ok(found)
    }
}

fn mapped_pages(elf: &Elf<'_>) -> Result<Vec<(Range<u64>, u64)>, Error> {
    let mut pages = Vec::new();
    for load in elf.loads() {
        // A file of debug information can keep the segments of its program. Any file can
        // claim to be one, so missing bytes are excused, but those present are still scanned.
        if load.size != 0
            && let Err(error) = elf.input.range(load.offset, load.size, "a segment")
            && !elf.is_debug_file()
        {
            return Err(error);
        }
        let lead = load.address % PAGE;
        let in_step = load.offset % PAGE == lead;
        // Even for an empty segment, glibc maps the start of the page that it begins in.
        if !load.executable || (load.size == 0 && (lead == 0 || !in_step)) {
            continue;
        }
        if !in_step {
            return Err(Error::malformed("a segment's address and offset are out of step"));
        }
        let end = load.offset.saturating_add(load.size).min(elf.input.len);
        let end = end.next_multiple_of(PAGE).min(elf.input.len);
        pages.push((load.offset - lead..end, load.address - lead));
    }
    Ok(pages)
}

fn dumped_code(elf: &Elf<'_>) -> Result<Vec<(Range<u64>, u64)>, Error> {
    let dumped = |load: &&Segment| load.executable && load.size != 0;
    let loads = elf.loads().filter(dumped);
    loads
        .map(|load| Ok((elf.input.range(load.offset, load.size, "a segment")?, load.address)))
        .collect()
}

fn code_sections(elf: &Elf<'_>) -> Result<Vec<(Range<u64>, u64)>, Error> {
    let mut code = Vec::new();
    for section in elf.read_sections()? {
        if section.executable && section.kind != elf::SHT_NOBITS {
            code.push((
                elf.input.range(section.offset, section.size, "a section")?,
                section.address,
            ));
        }
    }
    Ok(code)
}
