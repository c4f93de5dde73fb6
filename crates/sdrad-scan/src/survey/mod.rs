//! Finds and classes the sites of an ELF file.

mod atlas;
mod body;
mod calls;
mod classify;
mod dynamic;
mod elf;
mod error;
mod image;
mod input;
mod landmarks;
mod step;
mod symbols;
mod unwind;

use std::fs::File;
use std::ops::Range;

pub use self::calls::system_calls;
pub use self::dynamic::{Needs, needs};
pub use self::error::Error;
pub use self::symbols::symbols;
use self::{atlas::Atlas, classify::Classifier, elf::Elf, image::Image};
use crate::site::{Kind, Site};

/// The bytes of a file. It is read and never mapped, so a truncation is only an error.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// Read with `pread`, which leaves the offset alone.
    File(&'a File),
    /// Already in memory.
    Bytes(&'a [u8]),
}

/// What a loader would make executable of a file.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// Each executable segment: the whole pages that it maps, as offsets in the file, and
    /// the address of the first.
    pub segments: Vec<(Range<u64>, u64)>,
    /// Every site in them, by address.
    pub sites: Vec<Site>,
}

/// Scans the executable pages of an ELF file.
///
/// Of an object file or a kernel module it scans the executable sections, and counts offsets
/// in the file as addresses. Of a core dump it scans the executable memory that was dumped.
pub fn survey(source: Source<'_>) -> Result<Survey, Error> {
    let elf: Elf<'_> = Elf::open(source)?;
    let image: Image<'_> = Image::new(&elf)?;
    let patterns: Vec<(Kind, Range<u64>)> = image.search()?;
    let mut sites: Vec<Site> = Vec::with_capacity(patterns.len());
    if !patterns.is_empty() {
        let mut classifier: Classifier<'_> = Classifier::new(Atlas::new(&elf, &image));
        for (kind, pattern) in patterns {
            sites.push(classifier.site(kind, pattern)?);
        }
    }
    Ok(Survey { segments: image.segments, sites })
}
