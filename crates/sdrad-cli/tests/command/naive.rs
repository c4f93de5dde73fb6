//! Compares a scan of the machine's libraries with a search that shares no code with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::common::*;

const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";
const PAGE: u64 = 4096;

type FileId = (u64, u64);

fn id_of(metadata: &fs::Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

fn walk(path: &Path, seen: &mut BTreeMap<FileId, PathBuf>) {
    let Ok(metadata) = fs::metadata(path) else { return };
    if seen.insert(id_of(&metadata), path.into()).is_none() && metadata.is_dir() {
        fs::read_dir(path)
            .into_iter()
            .flatten()
            .for_each(|entry| walk(&entry.unwrap().path(), seen));
    }
}

fn read(file: &File, range: Range<u64>) -> Vec<u8> {
    let end = range.end.min(file.metadata().unwrap().len());
    let mut bytes = vec![0; end.saturating_sub(range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).unwrap();
    bytes
}

/// The offsets that a loader makes executable, or that a linker would.
fn executable(file: &File) -> Vec<Range<u64>> {
    let field = |bytes: &[u8], at: usize, size: usize| {
        bytes[at..at + size].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    let header = read(file, 0..64);
    if !header.starts_with(b"\x7fELF\x02\x01") || field(&header, 18, 2) != 62 {
        return Vec::new();
    }
    let table = |at, count, size| {
        let start = field(&header, at, 8);
        read(file, start..start + field(&header, count, 2) * size)
    };
    if field(&header, 16, 2) == 1 {
        (table(40, 60, 64).chunks(64))
            .filter(|section| field(section, 4, 4) != 8 && field(section, 8, 8) & 4 != 0)
            .map(|section| (field(section, 24, 8), field(section, 32, 8)))
            .map(|(start, size)| start..start + size)
            .collect()
    } else {
        (table(32, 56, 56).chunks(56))
            .filter(|segment| field(segment, 0, 4) == 1 && field(segment, 4, 4) & 1 != 0)
            .map(|segment| (field(segment, 8, 8), field(segment, 32, 8)))
            .filter(|&(_, size)| size > 0)
            .map(|(start, size)| start / PAGE * PAGE..(start + size).next_multiple_of(PAGE))
            .collect()
    }
}

/// A loop over every byte would take too long in a debug build.
fn positions(bytes: &[u8], byte: u8) -> impl Iterator<Item = usize> {
    let mut rest = bytes;
    std::iter::from_fn(move || {
        // SAFETY: the pointer and the length are those of a slice.
        let found = unsafe { libc::memchr(rest.as_ptr().cast(), byte.into(), rest.len()) };
        let at = found.addr().checked_sub(bytes.as_ptr().addr()).filter(|_| !found.is_null())?;
        rest = &bytes[at + 1..];
        Some(at)
    })
}

fn search(bytes: &[u8]) -> Vec<(usize, &'static str)> {
    let mut found = Vec::new();
    for at in positions(bytes, 0xef) {
        if at >= 2 && bytes[at - 2] == 0x0f && bytes[at - 1] == 0x01 {
            found.push((at - 2, "wrpkru"));
        }
    }
    for at in positions(bytes, 0xae) {
        if at == 0 || bytes[at - 1] != 0x0f || at + 1 == bytes.len() {
            continue;
        }
        match (bytes[at + 1] >> 6, bytes[at + 1] >> 3 & 7) {
            (0..=2, 5) => found.push((at - 1, "xrstor")),
            (3, 3) => {
                // An instruction has at most 15 bytes, so at most 12 are prefixes.
                let mut prefixes = (0..at - 1).rev().take(12).take_while(|&before| {
                    matches!(bytes[before], 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
                });
                found.extend(
                    prefixes.find(|&before| bytes[before] == 0xf3).map(|at| (at, "wrgsbase")),
                );
            }
            _ => {}
        }
    }
    found
}

/// Returns the sites.
fn assert_agreement(folder: &Path) -> Vec<serde_json::Value> {
    let sites = expect(1, sdrad().args(["scan", "--json"]).arg(folder)).sites();
    let mut files = BTreeMap::new();
    walk(folder, &mut files);
    let mut naive = BTreeSet::new();
    for path in files.values().filter(|path| path.is_file()) {
        let file = File::open(path).unwrap();
        for range in executable(&file) {
            let found = search(&read(&file, range.clone()));
            naive.extend(found.into_iter().map(|(at, name)| (path, range.start + at as u64, name)));
        }
    }
    let scanned: BTreeSet<_> = (sites.iter())
        .map(|site| {
            let path = &files[&id_of(&fs::metadata(text(site, "file")).unwrap())];
            (path, number(site, "offset"), text(site, "instruction"))
        })
        .collect();
    let (missed, extra): (Vec<_>, Vec<_>) =
        (naive.difference(&scanned).collect(), scanned.difference(&naive).collect());
    assert!(missed.is_empty() && extra.is_empty(), "missed {missed:#x?}\nextra {extra:#x?}");
    assert_eq!(sites.len(), naive.len());
    sites
}

#[test]
fn a_scan_of_libraries_programs_and_objects_agrees_with_a_naive_search() {
    let folder = Folder::new();
    folder.library("sites.so", "");
    folder.library("packed.so", "-Wl,-z,noseparate-code");
    folder.cc("sites.o", "-c sites.S");
    folder.cc("program", "-no-pie target.c sites.S");
    assert!(assert_agreement(&folder.0).len() >= 4 * SITES);
}

#[test]
fn a_scan_of_the_machines_libraries_agrees_with_a_naive_search() {
    let sites = assert_agreement(Path::new(LIBRARIES));
    let mut tally = BTreeMap::new();
    for site in &sites {
        *tally
            .entry(["class", "instruction", "fix"].map(|field| text(site, field)))
            .or_insert(0) += 1;
    }
    tally.iter().for_each(|(kind, count)| println!("{count:6} {}", kind.join(" ")));
    let fixable = sites.iter().filter(|site| site["fixable"] == true).count();
    let share = 100.0 * fixable as f64 / sites.len() as f64;
    println!("{fixable} of {} sites ({share:.1}%) can be fixed in place", sites.len());
}
