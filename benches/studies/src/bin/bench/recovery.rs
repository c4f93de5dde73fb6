//! Host: what a full cache takes, and what a bad request costs it.

use std::time::Instant;

use sdrad_measure::{Estimate, Row, time};
use sdrad_servers::Server;
use sdrad_studies::memcached::{self, Load, Protocol, VALUE_SIZE, survive_bad_requests, wire};

pub const NAMES: [&str; 2] =
    ["memcached, memory with 1 GiB of items", "memcached, a restart and a reload of those items"];
const ITEMS: u32 = (1 << 30) / VALUE_SIZE as u32;
const BAD_REQUESTS: u32 = 100_000;

fn start_full(build: &str) -> (Server, Load) {
    let server = memcached::start(build, 1);
    let load = Load::new(&server, Protocol::Text, 1, 0..ITEMS);
    (server, load)
}

pub fn measure() -> [Row; 2] {
    let begun = Instant::now();
    let (stock, _) = start_full("stock-planted");
    let (reload, stocks_memory) = (begun.elapsed().as_nanos() as f64, stock.memory("Rss") as f64);
    assert_eq!(stock.ask(wire::negative_set(b"key", 1)), b"");
    assert!(!stock.stop().0.to_string().contains("SIGKILL"), "the bad request must kill it");

    let (server, mut load) = start_full("isolated-planted");
    let memory = server.memory("Rss") as f64;
    let (elapsed, operations) = survive_bad_requests(&server, &mut load, ITEMS, BAD_REQUESTS);
    let each = elapsed.as_nanos() as f64 / f64::from(BAD_REQUESTS);
    let sizes = [memory, stocks_memory].map(|it| format!("{:.1} MiB", it / f64::from(1 << 20)));
    [
        Row::new(
            "recovery",
            NAMES[0],
            "the stock server",
            sizes,
            Estimate::of([memory / stocks_memory]),
        ),
        Row::new(
            "recovery",
            NAMES[1],
            "a bad request that is contained",
            [reload, each].map(time),
            Estimate::of([reload / each]),
        )
        .with("bad requests, after which every item was intact", BAD_REQUESTS.to_string())
        .with("verified operations of other clients meanwhile", operations.to_string()),
    ]
}
