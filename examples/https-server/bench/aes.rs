//! Host: a private vault and an unprotected one take turns at the same messages.

use std::hint::black_box;
use std::time::Instant;

use sdrad_https_server::harness::body;
use sdrad_https_server::vault::{Key, Nonce, Vault};

use crate::{Bench, Pair};

const SIZES: [usize; 4] = [64, 1 << 10, 16 << 10, 64 << 10];
const STARTS: usize = 40;
const TURNS: usize = 40;

pub fn measure(bench: &Bench) {
    for size in SIZES {
        let label = if size < 1024 { format!("{size} B") } else { format!("{} KiB", size >> 10) };
        let name = format!("AES-256-GCM, time for {label}");
        if bench.wants(&name) {
            let samples: Vec<Pair> =
                (0..bench.count(STARTS)).map(|_| sample(bench, size)).collect();
            bench.report(name, "secrets", &samples, sdrad_measure::time, None);
        }
    }
}

fn sample(bench: &Bench, size: usize) -> Pair {
    let mut vaults: [Vault; 2] = [Vault::private, Vault::unprotected]
        .map(|make| make(Key::Fresh, size).unwrap_or_else(|error| panic!("{error}")));
    let (message, mut nonce, mut sealed): (Vec<u8>, Nonce, u64) = (body(size), [0; 12], 0);
    let mut seal = |vault: &mut Vault| {
        sealed += 1;
        nonce[..8].copy_from_slice(&sealed.to_le_bytes());
        black_box(vault.seal(&nonce, &[], black_box(&message)).expect("the message fits"));
    };
    // About a quarter of a millisecond, so that few turns meet an interruption.
    let rounds = bench.count((1 << 20) / (size + 1024));
    let mut time = |side: usize| {
        // The other side has had the caches meanwhile.
        seal(&mut vaults[side]);
        let start = Instant::now();
        (0..rounds).for_each(|_| seal(&mut vaults[side]));
        start.elapsed().as_nanos() as f64 / rounds as f64
    };
    let turns: Vec<Pair> =
        (0..bench.count(TURNS)).map(|turn| Pair::in_turn(turn, &mut time)).collect();
    Pair::median(&turns)
}
