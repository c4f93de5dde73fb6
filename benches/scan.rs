//! The scanner beside one `memmem` pass over the same bytes, and at ten times the size.

mod common;

use std::fs::File;
use std::hint::black_box;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use common::{compare, repeat};
use criterion::Criterion;
use memchr::memmem::Finder;
use sdrad_scan::{Source, Survey, find, survey};

const WRPKRU: [u8; 3] = [0x0f, 0x01, 0xef];
const SIZE: usize = 1 << 20;

/// The C library that this program runs with, which has a site to class.
fn libc_path() -> String {
    let maps: String = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap().to_owned()
}

fn repeated(bytes: &[u8], size: usize) -> Vec<u8> {
    let mut bytes: Vec<u8> = bytes.repeat(size.div_ceil(bytes.len()));
    bytes.truncate(size);
    bytes
}

/// `library` with its code moved to the end and lengthened by copies of itself.
fn lengthened(library: &[u8], code: &[u8], times: usize) -> Vec<u8> {
    let mut file: Vec<u8> = library.to_vec();
    let start: usize = file.len().next_multiple_of(4096);
    let mut headers = file[64..].chunks_exact_mut(56);
    let header: &mut [u8] = headers.find(|it| it[..8] == [1, 0, 0, 0, 5, 0, 0, 0]).unwrap();
    let lead: usize = usize::from_le_bytes(header[16..24].try_into().unwrap()) % 4096;
    header[8..16].copy_from_slice(&(start + lead).to_le_bytes());
    header[32..40].copy_from_slice(&(code.len() * times - lead).to_le_bytes());
    file.resize(start, 0);
    file.extend(code.repeat(times));
    file
}

fn main() {
    let mut criterion: Criterion = common::criterion();
    let finder: Finder<'_> = Finder::new(&WRPKRU);
    let memmem = |bytes: &[u8]| finder.find_iter(black_box(bytes)).count();
    let file: File = File::open(libc_path()).unwrap();
    let library: Vec<u8> = std::fs::read(libc_path()).unwrap();
    let in_memory = |bytes: &[u8]| -> Survey { survey(Source::Bytes(black_box(bytes))).unwrap() };
    let offsets: Range<u64> = in_memory(&library).segments[0].0.clone();
    let code: &[u8] = &library[offsets.start as usize..offsets.end as usize];

    for (name, unit, size) in
        [("code", code, SIZE), ("all_0f", &[0x0f], SIZE), ("all_hits", &WRPKRU, SIZE / 64)]
    {
        let (small, large): (Vec<u8>, Vec<u8>) = (repeated(unit, size), repeated(unit, 10 * size));
        let search = |bytes: &[u8]| find(black_box(bytes));
        let (baseline, subject) = (repeat(|| memmem(&small)), repeat(|| search(&small)));
        compare(&mut criterion, &format!("find_{name}"), "at most 3", baseline, subject);
        let (baseline, subject) = (repeat(|| search(&small)), repeat(|| search(&large)));
        compare(&mut criterion, &format!("find_{name}_x10"), "about 10", baseline, subject);
    }

    let (baseline, subject) = (repeat(|| memmem(code)), repeat(|| in_memory(&library)));
    compare(&mut criterion, "survey_libc", "at most 3", baseline, subject);

    // Both sides read the file.
    let mut buffer: Vec<u8> = vec![0; code.len()];
    let baseline = repeat(|| {
        file.read_exact_at(&mut buffer, offsets.start).unwrap();
        memmem(&buffer)
    });
    let subject = repeat(|| survey(Source::File(&file)).unwrap());
    compare(&mut criterion, "survey_libc_file", "at most 3", baseline, subject);

    // Both are too large for the processor's nearer caches, which would favour the smaller.
    let [small, large]: [Vec<u8>; 2] = [4, 40].map(|times| lengthened(&library, code, times));
    let (baseline, subject) = (repeat(|| in_memory(&small)), repeat(|| in_memory(&large)));
    compare(&mut criterion, "survey_x10", "about 10", baseline, subject);
    criterion.final_summary();
}
