//! What it costs to move data and control across the boundary.

mod common;

use std::hint::black_box;

use common::{compare, repeat};
use criterion::Criterion;
use sdrad::Domain;

#[sdrad::library(Libc)]
unsafe extern "C" {
    fn abs(value: i32) -> i32;
}

const MIB: usize = 1 << 20;

fn main() {
    let mut criterion: Criterion = common::criterion();
    let c: &mut Criterion = &mut criterion;
    let (mut domain, mut idle): (Domain, Domain) = (Domain::new(), Domain::new());

    // The bytes are whatever the block holds, so that only the return is measured.
    let make = || -> Vec<u8> {
        // SAFETY: the block is the global allocator's, and was filled before its first reuse.
        unsafe { Vec::from_raw_parts(libc::malloc(MIB).cast(), MIB, MIB) }
    };
    domain.call(|| drop(black_box(vec![7_u8; MIB]))).expect("this machine runs domains");
    let source: Vec<u8> = vec![7; MIB];
    compare(
        c,
        "returning 1 MiB",
        "1.2",
        repeat(|| black_box(&source).clone()),
        repeat(|| domain.call(make).ok()),
    );

    let mut total: u64 = 0;
    sdrad::with_callback(
        |n: u64| total += n,
        |callback| {
            let callbacks = |rounds: u64| {
                domain.call(|| (0..rounds).for_each(|n| callback.call(n))).expect("it succeeds")
            };
            compare(c, "callback", "1.5", repeat(|| idle.call(|| ()).is_ok()), callbacks);
        },
    );

    let mut libc: Libc = Libc::new();
    let by_hand = repeat(|| {
        let value: i32 = black_box(-1);
        // SAFETY: `abs` has no conditions.
        domain.call(move || unsafe { abs(value) }).ok()
    });
    compare(c, "generated wrapper", "1", by_hand, repeat(|| libc.abs(black_box(-1)).ok()));

    let mut bytes: [u8; 256] = [0; 256];
    let update = repeat(|| domain.call_mut(&mut bytes[..], |bytes| bytes[0] ^= 1).is_ok());
    compare(c, "call_mut on 256 bytes", "none", repeat(|| idle.call(|| ()).is_ok()), update);
}
