//! Searches a child's memory through the kernel, which ignores protection keys.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

/// Where some bytes are.
#[derive(Debug)]
pub struct Sighting {
    /// Which of the needles.
    pub needle: usize,
    pub address: u64,
    /// The protection key of the mapping.
    pub key: u32,
}

/// Every copy of each needle, whatever the rights of its page.
pub fn search(process: u32, needles: &[Vec<u8>]) -> Vec<Sighting> {
    let maps = fs::read_to_string(format!("/proc/{process}/smaps")).unwrap();
    let memory = File::open(format!("/proc/{process}/mem")).unwrap();
    let (mut sightings, mut bytes) = (Vec::new(), Vec::new());
    let (mut start, mut end, mut is_used) = (0, 0, false);
    for line in maps.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        if let Some((first, last)) = words[0].split_once('-') {
            [start, end] = [first, last].map(|it| u64::from_str_radix(it, 16).unwrap());
            // One view of shared memory shows what another has written.
            is_used = words[1].ends_with('s');
        } else if matches!(words[0], "Anonymous:" | "Swap:") {
            is_used |= words[1] != "0";
        } else if words[0] == "ProtectionKey:" && is_used {
            let key = words[1].parse().unwrap();
            bytes.resize((end - start) as usize, 0);
            memory.read_exact_at(&mut bytes, start).unwrap();
            for (needle, text) in needles.iter().enumerate() {
                let sighting = |at| Sighting { needle, address: start + at as u64, key };
                sightings.extend(offsets(&bytes, text).map(sighting));
            }
        }
    }
    sightings
}

/// By libc, since a debug build's loop would take seconds.
fn offsets(bytes: &[u8], needle: &[u8]) -> impl Iterator<Item = usize> {
    let find = |from: usize| {
        let rest = &bytes[from..];
        // SAFETY: both are slices, with their own lengths.
        let found = unsafe {
            libc::memmem(rest.as_ptr().cast(), rest.len(), needle.as_ptr().cast(), needle.len())
        };
        (!found.is_null()).then(|| found.addr() - bytes.as_ptr().addr())
    };
    std::iter::successors(find(0), move |at| find(at + 1))
}
