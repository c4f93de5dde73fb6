//! What it costs to move data and control across the boundary.

use std::hint::black_box;

use sdrad::Domain;
use sdrad_bench::{Side, Suite};

#[sdrad::library(Libc)]
unsafe extern "C" {
    fn abs(value: i32) -> i32;
}

const MIB: usize = 1 << 20;

fn main() {
    let suite = &mut Suite::new("calls");
    let mut domain = Domain::new();
    let empty = || Side::empty_call(Domain::new());

    // The bytes are whatever the block holds, so that only the return is measured.
    let make = || -> Vec<u8> {
        // SAFETY: the block is the global allocator's, and was filled before its first reuse.
        unsafe { Vec::from_raw_parts(libc::malloc(MIB).cast(), MIB, MIB) }
    };
    domain.call(|| drop(black_box(vec![7_u8; MIB]))).expect("this machine runs domains");
    let source: Vec<u8> = vec![7; MIB];
    suite.compare(
        "Returning a 1 MiB `Vec`",
        Side::of("allocating and copying it", || black_box(&source).clone()),
        Side::of("domain", || domain.call(make).expect("it succeeds")),
    );

    let mut total: u64 = 0;
    sdrad::with_callback(
        |n: u64| total += n,
        |callback| {
            let callbacks = Side::looping("domain", |rounds| {
                domain.call(|| (0..rounds).for_each(|n| callback.call(n))).expect("it succeeds")
            });
            suite.compare("Callback with an integer", empty(), callbacks);
        },
    );

    suite.table = "details";
    let mut libc = Libc::new();
    let by_hand = Side::of("the closure written by hand", || {
        let value = black_box(-1);
        // SAFETY: `abs` has no conditions.
        domain.call(move || unsafe { abs(value) }).expect("it succeeds")
    });
    let method = Side::of("method", || libc.abs(black_box(-1)).expect("it succeeds"));
    suite.compare("Method of `#[sdrad::library]`", by_hand, method);

    suite.table = "calls";
    let mut bytes: [u8; 256] = [0; 256];
    let update = || domain.call_mut(&mut bytes[..], |bytes| bytes[0] ^= 1).expect("it succeeds");
    suite.compare("`call_mut` on 256 bytes", empty(), Side::of("domain", update));
}
