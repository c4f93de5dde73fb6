//! Host: which keys are read and written, and what their values are.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use fastrand::Rng;

/// The size of each value.
pub const VALUE_SIZE: usize = 1024;
const STAMP_SIZE: usize = 8;
const OFFSETS: usize = 4093;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = Rng::with_seed(1);
    (0..OFFSETS + VALUE_SIZE).map(|_| random.u8(..)).collect()
});

/// A read or an update.
#[derive(Clone, Copy)]
pub struct Operation {
    pub(crate) index: u32,
    pub(crate) is_set: bool,
}

/// YCSB's workload B: 95% reads, and Zipfian keys with the constant 0.99.
pub fn workload_b(keys: u32, count: usize) -> Vec<Operation> {
    let mut total: f64 = 0.0;
    let sums = Vec::from_iter((1..=keys).map(|rank| {
        total += f64::from(rank).powf(-0.99);
        total
    }));
    let mut random = Rng::with_seed(2);
    // Popular items should not be neighbours in the server's memory.
    let mut by_rank: Vec<u32> = (0..keys).collect();
    random.shuffle(&mut by_rank);
    let operation = |_| {
        let point = random.f64() * total;
        let index = by_rank[sums.partition_point(|sum| *sum < point)];
        Operation { index, is_set: random.u8(..100) < 5 }
    };
    (0..count).map(operation).collect()
}

pub(crate) fn name(key: u32) -> [u8; 12] {
    let mut name = *b"user00000000";
    for (place, digit) in name[4..].iter_mut().enumerate() {
        *digit = b"0123456789abcdef"[(key >> (28 - 4 * place)) as usize & 15];
    }
    name
}

/// A value names its key and version, and the rest of it follows from those.
pub(crate) fn value(key: u32, version: u32) -> ([u8; STAMP_SIZE], &'static [u8]) {
    let stamp = u64::from(key) << 32 | u64::from(version);
    (stamp.to_le_bytes(), &NOISE[stamp as usize % OFFSETS..][..VALUE_SIZE - STAMP_SIZE])
}

pub(crate) fn is_value(bytes: &[u8], key: u32, versions: RangeInclusive<u32>) -> bool {
    let Some(version) = bytes.first_chunk().copied().map(u32::from_le_bytes) else { return false };
    let (stamp, rest) = value(key, version);
    versions.contains(&version) && bytes.strip_prefix(&stamp) == Some(rest)
}
