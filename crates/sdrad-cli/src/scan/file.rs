//! Host: the sites of one file, each with its symbol and its fix.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use sdrad_scan::{Error, FileScan, Fix, PAGE, Role, Source};

use super::finding::{Finding, Symbol};

/// Opens only a regular file: a FIFO would block, and a device may act on being opened.
pub fn open(path: &Path) -> Result<File, Error> {
    let regular = |metadata: io::Result<Metadata>| match metadata {
        Ok(metadata) if metadata.is_file() => Ok(()),
        Ok(_) => Err(Error::Io(io::Error::other("not a regular file"))),
        Err(error) => Err(Error::Io(error)),
    };
    regular(fs::metadata(path))?;
    // The file may have been replaced since that check.
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path).map_err(Error::Io)?;
    regular(file.metadata())?;
    Ok(file)
}

pub struct Inspection {
    pub scan: FileScan,
    fixes: Vec<Fix>,
    symbols: Vec<Option<Symbol>>,
}

impl Inspection {
    pub fn of(file: &File) -> Result<Inspection, Error> {
        let scan = sdrad_scan::scan_file(Source::File(file))?;
        if scan.sites.is_empty() {
            return Ok(Inspection { scan, fixes: Vec::new(), symbols: Vec::new() });
        }
        let ends = scan.segments.iter().map(|(bytes, at)| at.wrapping_add(bytes.end - bytes.start));
        let detours = ends.max().unwrap_or(0).wrapping_add(PAGE - 1) & !(PAGE - 1);
        let fixes = sdrad_scan::rewrite(&scan.sites, detours, Role::Domain).fixes;
        let addresses: Vec<u64> = scan.sites.iter().map(|site| site.pattern.start).collect();
        let symbols = sdrad_scan::symbols(Source::File(file), &addresses);
        Ok(Inspection { scan, fixes, symbols })
    }

    /// One of the scan's sites, in a copy of the file that lies `bias` above its own addresses.
    pub fn finding(&self, index: usize, bias: u64) -> Finding {
        let symbol = self.symbols[index].as_ref();
        Finding::new(&self.scan.sites[index], self.fixes[index], symbol, bias)
    }

    /// The file's own address for an offset in an executable segment.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (bytes, at) = self.scan.segments.iter().find(|(bytes, _)| bytes.contains(&offset))?;
        Some(at.wrapping_add(offset - bytes.start))
    }
}
