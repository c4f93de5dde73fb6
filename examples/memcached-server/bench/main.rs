//! Host: what isolating the parser costs the server.
//!
//! Usage: `memcached-server-bench [FILTER] [--quick]`. It runs the rows whose names contain
//! `FILTER`. `--quick` is a short check that all of them work, and stores no results.

#![forbid(unsafe_code)]

mod memory;
mod throughput;

use std::env;
use std::path::PathBuf;

use sdrad_measure::{Row, Session, time};
use sdrad_memcached_server::{Protocol, Server, Survival, survive_bad_requests};

struct Bench {
    program: PathBuf,
    filter: String,
    quick: bool,
}

impl Bench {
    fn choose<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// Measures a row, if the filter wants it.
    fn run(&self, session: &mut Session, name: &str, measure: impl FnOnce() -> Row) {
        if !name.contains(&self.filter) {
            return;
        }
        Session::announce(name);
        let row = Row { name: name.into(), ..measure() };
        if self.quick { println!("checked {name}: {}", row.ratio) } else { session.add(row) }
    }
}

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let filter = arguments.iter().find(|it| !it.starts_with("--")).map_or("", String::as_str);
    let bench = Bench {
        program: env::current_exe().expect("/proc is mounted").with_file_name("memcached-server"),
        filter: filter.into(),
        quick: arguments.iter().any(|argument| argument == "--quick"),
    };
    let session = &mut Session::default();
    for (threads, label) in [(1, "1 thread"), (4, "4 threads")] {
        for (protocol, word) in [(Protocol::Text, "text"), (Protocol::Binary, "binary")] {
            let name = format!("Server throughput, {word}, {label}");
            bench.run(session, &name, || throughput::measure(&bench, protocol, threads));
        }
    }
    bench.run(session, "Server memory after loading 1 GiB", || memory::measure(&bench));
    let name = "Server under bad requests";
    if name.contains(filter) {
        let count = bench.choose(100_000, 20);
        let server = Server::start(&bench.program, "--threads 2 --plant-bug");
        let Survival { operations, items, elapsed } = survive_bad_requests(&server, count);
        println!(
            "{name}:\n{count} rewinds in {}, each closing its own connection.\n\
             Other clients made {operations} verified operations with no error.\nAll {items} items are intact.",
            time(elapsed.as_nanos() as f64),
        );
    }
}
