//! Host: resident memory with a full cache.

use sdrad_measure::{Estimate, Row};
use sdrad_memcached_server::{Load, Protocol, Server, VALUE_SIZE};

use crate::Bench;

pub fn measure(bench: &Bench) -> Row {
    let items = bench.choose((1 << 30) / VALUE_SIZE as u32, 500);
    // One at a time, so that neither's Pss is lowered by sharing pages with the other.
    let sample = |mode: &str| {
        let server = Server::start(&bench.program, &format!("--threads 1 --memory 2048 {mode}"));
        Load::new(&server, Protocol::Text, 1, 0..items);
        assert_eq!(server.stat("curr_items"), u64::from(items));
        ["Rss", "Pss"].map(|field| server.memory(field) as f64)
    };
    let pairs: Vec<[[f64; 2]; 2]> =
        (0..bench.choose(2, 1)).map(|_| ["", "--unprotected"].map(sample)).collect();
    let mebibytes = |side: usize, field: usize| {
        Estimate::of(pairs.iter().map(|pair| pair[side][field])).median / f64::from(1 << 20)
    };
    let results = [0, 1].map(|side| format!("{:.1} MiB", mebibytes(side, 0)));
    let ratio =
        Estimate::of(pairs.iter().map(|[protected, unprotected]| protected[0] / unprotected[0]));
    Row::new("server", "", "no protection", results, ratio).with(
        "Pss, protected/unprotected",
        format!("{:.1}/{:.1} MiB", mebibytes(0, 1), mebibytes(1, 1)),
    )
}
