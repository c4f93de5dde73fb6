//! The scanner beside one `memmem` pass over the same bytes, and at ten times the size.

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;

use memchr::memmem::Finder;
use sdrad_bench::{Side, Suite};
use sdrad_scan::{FileScan, Source, find, scan_file};

const WRPKRU: [u8; 3] = [0x0f, 0x01, 0xef];
const MEMMEM: &str = "`memmem`";
const TENTH: &str = "a tenth of the size";
const SIZE: usize = 1 << 20;

/// The C library that this program runs with, which has a site to class.
fn libc_path() -> String {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap().to_owned()
}

fn repeated(bytes: &[u8], size: usize) -> Vec<u8> {
    let mut bytes = bytes.repeat(size.div_ceil(bytes.len()));
    bytes.truncate(size);
    bytes
}

/// `library` with its code moved to the end and lengthened by copies of itself.
fn lengthened(library: &[u8], code: &[u8], times: usize) -> Vec<u8> {
    let mut file = library.to_vec();
    let start = file.len().next_multiple_of(4096);
    let mut headers = file[64..].chunks_exact_mut(56);
    let header = headers.find(|it| it[..8] == [1, 0, 0, 0, 5, 0, 0, 0]).unwrap();
    let lead: usize = usize::from_le_bytes(header[16..24].try_into().unwrap()) % 4096;
    header[8..16].copy_from_slice(&(start + lead).to_le_bytes());
    header[32..40].copy_from_slice(&(code.len() * times - lead).to_le_bytes());
    file.resize(start, 0);
    file.extend(code.repeat(times));
    file
}

fn main() {
    let suite = &mut Suite::new("details");
    let finder = Finder::new(&WRPKRU);
    let memmem = |bytes: &[u8]| finder.find_iter(black_box(bytes)).count();
    let file = File::open(libc_path()).unwrap();
    let library = std::fs::read(libc_path()).unwrap();
    let in_memory =
        |bytes: &[u8]| -> FileScan { scan_file(Source::Bytes(black_box(bytes))).unwrap() };
    let offsets = in_memory(&library).segments[0].0.clone();
    let code = &library[offsets.start as usize..offsets.end as usize];

    for (name, unit, size) in [
        ("1 MiB of code", code, SIZE),
        ("1 MiB of `0f` bytes", &[0x0f], SIZE),
        ("16 KiB of `WRPKRU`", &WRPKRU, SIZE / 64),
    ] {
        let (small, large) = (repeated(unit, size), repeated(unit, 10 * size));
        let search = |bytes: &[u8]| find(black_box(bytes));
        suite.compare(
            &format!("`find` in {name}"),
            Side::of(MEMMEM, || memmem(&small)),
            Side::of("find", || search(&small)),
        );
        // Each tenth in turn, so that the caches favour neither side.
        let mut tenths = large.chunks(size).cycle();
        suite.compare(
            &format!("`find` in ten times {name}"),
            Side::of(TENTH, || tenths.next().map(search)),
            Side::of("find", || search(&large)),
        );
    }

    let subject = Side::of("scan", || in_memory(&library));
    suite.compare("`scan` of libc in memory", Side::of(MEMMEM, || memmem(code)), subject);

    let mut buffer: Vec<u8> = vec![0; code.len()];
    let baseline = Side::of("reading it, and `memmem`", || {
        file.read_exact_at(&mut buffer, offsets.start).unwrap();
        memmem(&buffer)
    });
    let subject = Side::of("scan", || scan_file(Source::File(&file)).unwrap());
    suite.compare("`scan` of libc's file", baseline, subject);

    // Both are too large for the processor's nearer caches, which would favour the smaller.
    let [small, large]: [Vec<u8>; 2] = [4, 40].map(|times| lengthened(&library, code, times));
    suite.compare(
        "`scan` of 40 times libc's code",
        Side::of(TENTH, || in_memory(&small)),
        Side::of("scan", || in_memory(&large)),
    );
}
