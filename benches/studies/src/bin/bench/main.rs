//! Host: what isolating their parsers costs memcached and nginx, and what `sdrad run` costs nginx.
//!
//! Usage: `studies-bench [FILTER]`. It runs the rows whose names contain `FILTER`.

#![forbid(unsafe_code)]

mod recovery;
mod throughput;

use std::sync::Arc;
use std::{env, fs};

use sdrad_measure::{Row, Session};
use sdrad_studies::memcached::{self, Operation, Protocol};
use sdrad_studies::{Client, nginx};

use throughput::Study;

const KEYS: u32 = 16_384;

fn main() {
    let filter = env::args().nth(1).unwrap_or_default();
    let wants = |name: &str| name.contains(&filter).then(|| Session::announce(name)).is_some();
    let session = &mut Session::default();
    for (protocol, threads, name) in [
        (Protocol::Text, 1, "memcached, text, 1 thread"),
        (Protocol::Binary, 1, "memcached, binary, 1 thread"),
        (Protocol::Text, 4, "memcached, text, 4 threads"),
    ] {
        if !wants(name) {
            continue;
        }
        let workload: Arc<[Operation]> = memcached::workload_b(KEYS, 1 << 20).into();
        session.add(throughput::measure(&Study {
            name,
            builds: &["isolated", "stock", "helper"],
            threads,
            start: &|build| memcached::start(build, threads),
            connect: &|server, number| {
                let mut load =
                    memcached::Load::new(server, protocol, 32, number * KEYS..(number + 1) * KEYS);
                load.workload = Arc::clone(&workload);
                Box::new(load) as Box<dyn Client>
            },
        }));
    }
    let name = "nginx, 1 KiB, 1 worker";
    if wants(name) {
        let folder = tempfile::tempdir().expect("there is a place for temporary files");
        session.add(throughput::measure(&Study {
            name,
            builds: &["isolated", "stock"],
            threads: 1,
            start: &|build| nginx::start(build, folder.path(), "master_process off;"),
            connect: &|server, _| Box::new(nginx::Load::new(server, 75)),
        }));
    }
    for (is_narrow, cache, name) in [
        (false, "off", "nginx: throughput"),
        (true, "off", "nginx: throughput, narrow policy"),
        (true, "max=16", "nginx: throughput, narrow policy, `open_file_cache`"),
    ] {
        if !wants(name) {
            continue;
        }
        let (folder, main) = (
            tempfile::tempdir().expect("there is a place for temporary files"),
            "master_process off;",
        );
        fs::write(folder.path().join("cache.http"), format!("open_file_cache {cache};"))
            .expect("the folder is ours");
        let row = throughput::measure(&Study {
            name,
            builds: &["confined", "stock"],
            threads: 1,
            start: &|build| match build {
                "confined" => nginx::start_confined(is_narrow, folder.path(), main),
                _ => nginx::start(build, folder.path(), main),
            },
            connect: &|server, _| Box::new(nginx::Load::new(server, 75)),
        });
        session.add(Row { table: "run".into(), baseline: "native".into(), ..row });
    }
    if recovery::NAMES.into_iter().any(wants) {
        recovery::measure().into_iter().for_each(|row| session.add(row));
    }
}
