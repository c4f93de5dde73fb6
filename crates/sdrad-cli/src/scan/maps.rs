//! The executable mappings of a process, from `/proc/PID/maps`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::file;

pub struct Mapping {
    pub range: Range<u64>,
    /// The file's path, or a name in brackets.
    pub name: PathBuf,
    /// Where it starts in its file, if it has one.
    pub offset: Option<u64>,
    inode: u64,
}

impl Mapping {
    /// The offset of `address` in the file, or else in the mapping.
    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset.unwrap_or(0).wrapping_add(address - self.range.start)
    }

    /// The file behind it, as far as that can still be found.
    pub fn open(&self, pid: u32) -> Option<File> {
        self.offset?;
        // The first reaches even a deleted file, but needs a capability.
        let Range { start, end } = self.range;
        let exact: PathBuf = format!("/proc/{pid}/map_files/{start:x}-{end:x}").into();
        let mut named: PathBuf = format!("/proc/{pid}/root").into();
        named.push(self.name.strip_prefix("/").ok()?);
        // A name may lead to another file by now. Devices differ on overlayfs and btrfs.
        let same = |file: &File| file.metadata().is_ok_and(|metadata| metadata.ino() == self.inode);
        let by_name = |path: &PathBuf| file::open(path).ok().filter(same);
        file::open(&exact).ok().or_else(|| by_name(&named)).or_else(|| by_name(&self.name))
    }
}

/// In order of address.
pub fn executable(pid: u32) -> io::Result<Vec<Mapping>> {
    let mut mappings: Vec<Mapping> = Vec::new();
    for line in BufReader::new(File::open(format!("/proc/{pid}/maps"))?).split(b'\n') {
        let (mapping, executable): (Mapping, bool) =
            parse(&line?).ok_or_else(|| io::Error::other("its map has an unknown format"))?;
        // The kernel emulates calls of the vsyscall page, and runs none of its bytes.
        if executable && mapping.name.as_os_str() != "[vsyscall]" {
            mappings.push(mapping);
        }
    }
    Ok(mappings)
}

fn parse(line: &[u8]) -> Option<(Mapping, bool)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let [range, rights, offset, _device, inode]: [&str; 5] =
        [field()?, field()?, field()?, field()?, field()?];
    let name: &[u8] = fields.next().unwrap_or_default().trim_ascii_start();
    let number = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let (start, end): (&str, &str) = range.split_once('-')?;
    let range: Range<u64> = number(start)?..number(end)?;
    let offset: Option<u64> = name.starts_with(b"/").then_some(number(offset)?);
    let name: PathBuf = match name {
        [] => format!("[anonymous:{:#x}]", range.start).into(),
        name => OsStr::from_bytes(name).into(),
    };
    Some((Mapping { range, name, offset, inode: inode.parse().ok()? }, rights.contains('x')))
}
