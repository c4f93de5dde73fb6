//! Host: a protected server and an unprotected one, each with its own `wrk`, take short turns.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use sdrad_https_server::harness::{Client, Files, Server, Wrk, os};
use sdrad_measure::Estimate;

use crate::{Bench, Pair};

const MODES: [&str; 2] = ["", "--unprotected"];
const TURNS: usize = 12;
const WARM_UP: Duration = Duration::from_millis(3);
const TURN: Duration = Duration::from_millis(20);

struct Load {
    name: &'static str,
    path: &'static str,
    connections: usize,
    keep_alive: bool,
    starts: usize,
}

const LOADS: [Load; 3] = [
    Load { name: "1 KiB", path: "/1k", connections: 32, keep_alive: true, starts: 28 },
    Load { name: "128 KiB", path: "/128k", connections: 8, keep_alive: true, starts: 28 },
    Load { name: "new connections", path: "/1k", connections: 4, keep_alive: false, starts: 14 },
];

struct Side {
    wrk: Wrk,
    client: Client,
    server: Server,
}

pub fn measure(bench: &Bench) {
    let program = std::env::current_exe().expect("/proc is mounted").with_file_name("https-server");
    for load in &LOADS {
        let names: [String; 2] =
            ["throughput", "server's CPU time"].map(|what| format!("HTTPS, {}: {what}", load.name));
        if !names.iter().any(|name| bench.wants(name)) {
            continue;
        }
        let files = Files::generate();
        let (rates, costs): (Vec<Pair>, Vec<Pair>) = (0..bench.count(load.starts))
            .map(|start| sample(bench, &program, &files, load, start))
            .unzip();
        let busy = rates.iter().zip(&costs).map(|(rate, cost)| rate.unprotected * cost.unprotected);
        let note = format!("the server is {:.0}% busy", Estimate::of(busy).median / 1e7);
        let [throughput, cpu] = names;
        bench.report(throughput, "secrets", &rates, |it| format!("{:.2}k/s", it / 1e3), Some(note));
        bench.report(cpu, "secrets", &costs, sdrad_measure::time, Some("for each request".into()));
    }
}

/// Requests a second, and the server's nanoseconds for each, from one start of both servers.
fn sample(bench: &Bench, program: &Path, files: &Files, load: &Load, start: usize) -> (Pair, Pair) {
    let cpus = os::cpus();
    let mut sides: [Side; 2] = [start, start + 1].map(|side| {
        os::pin(&cpus[cpus.len() - 1..]);
        let server = files.serve(program, MODES[side % 2]);
        os::pin(&cpus[..1]);
        Side::under_load(server, load)
    });
    sides.rotate_right(start % 2);

    let (rates, costs): (Vec<Pair>, Vec<Pair>) = (0..bench.count(TURNS))
        .map(|turn| {
            let mut costs: [f64; 2] = [0.0; 2];
            let rates = Pair::in_turn(turn, |side| sides[side].take_turn(&mut costs[side]));
            (rates, Pair { protected: costs[0], unprotected: costs[1] })
        })
        .unzip();
    std::thread::scope(|scope| sides.map(|side| drop(scope.spawn(|| side.finish()))));
    os::pin(&cpus);
    (Pair::median(&rates), Pair::median(&costs))
}

impl Side {
    /// Returns with `wrk` paused, once it has had time for its handshakes.
    fn under_load(server: Server, load: &Load) -> Side {
        let mut client = Client::connect(&server);
        let wrk = Wrk::start(&server, load.path, load.connections, load.keep_alive);
        client.wait_for_others(8 * load.connections as u64);
        wrk.pause();
        Side { wrk, client, server }
    }

    /// Returns the requests a second, by the server's own count and clock.
    fn take_turn(&mut self, cost: &mut f64) -> f64 {
        let ([first], idle) = self.at_rest();
        self.wrk.resume();
        sleep(WARM_UP);
        let [before, start] = self.client.stats(["requests", "uptime_ns"]);
        sleep(TURN);
        let [after, end] = self.client.stats(["requests", "uptime_ns"]);
        self.wrk.pause();
        let ([last], busy) = self.at_rest();
        *cost = (busy - idle).as_nanos() as f64 / (last - first) as f64;
        (after - before) as f64 * 1e9 / (end - start) as f64
    }

    /// The reply comes after those to `wrk`, so the server is idle by then.
    fn at_rest(&mut self) -> ([u64; 1], Duration) {
        (self.client.stats(["requests"]), self.server.cpu_time())
    }

    fn finish(mut self) {
        assert!(self.wrk.finish() > 0);
        assert_eq!(self.client.stats(["parser_crashes", "tls_crashes"]), [0, 0]);
    }
}
