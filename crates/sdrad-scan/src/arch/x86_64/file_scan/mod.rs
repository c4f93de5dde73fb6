//! Host: finds and classes the sites of an ELF file.

#![forbid(unsafe_code)]

mod body;
mod calls;
mod classify;
mod function_index;
mod image;
mod symbol_hints;
mod unwind;

pub use self::calls::{system_calls, ways_to_patch};
use self::{classify::Classifier, function_index::FunctionIndex, image::Image};
use crate::elf::{Elf, Error, Source};
use crate::site::FileScan;

/// Scans the executable pages of an ELF file.
///
/// Of an object file or a kernel module it scans the executable sections, and counts offsets
/// in the file as addresses. Of a core dump it scans the executable memory that was dumped.
pub fn scan_file(source: Source<'_>) -> Result<FileScan, Error> {
    let elf = Elf::open(source)?;
    let image = Image::new(&elf)?;
    let patterns = image.search()?;
    let mut sites = Vec::with_capacity(patterns.len());
    if !patterns.is_empty() {
        let mut classifier = Classifier::new(FunctionIndex::new(&elf, &image));
        for (kind, pattern) in patterns {
            sites.push(classifier.site(kind, pattern)?);
        }
    }
    Ok(FileScan { segments: image.segments, sites })
}
