//! Host: opens an ELF file for a report, and finds its separate debug file.

use std::fs::File;

use sdrad_scan::elf::{self, Elf};

use super::source::Source;

const DEBUG_FILES: &str = "/usr/lib/debug/.build-id";

/// Opens `file` so that compressed sections can be read, as distributions' debug files need.
pub fn open(file: &File) -> Option<Elf<'_>> {
    let elf = Elf::open(elf::Source::File(file)).ok()?;
    #[cfg(feature = "backtrace")]
    let elf = elf.with_inflate(|packed, size| {
        miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(packed, size).ok()
    });
    Some(elf)
}

/// The separate debug file that has the build id of `elf`, if it is installed.
pub fn debug_file(elf: &Elf<'_>) -> Option<Source> {
    let id = elf.build_id()?;
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().take(64).map(|byte| format!("{byte:02x}")).collect();
    Source::at(format!("{DEBUG_FILES}/{first:02x}/{rest}.debug").as_ref())
}
