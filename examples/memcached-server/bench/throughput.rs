//! Host: three servers take short turns at the same load.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use sdrad_measure::{Estimate, Row, time};
use sdrad_memcached_server::{Load, Operation, Protocol, Server, os, workload_b};

use crate::Bench;

const MODES: [&str; 3] = ["", "--unprotected", "--helper"];
const PROTECTED: usize = 0;
const UNPROTECTED: usize = 1;
const HELPER: usize = 2;
/// A round. The first two modes follow each other, and the helper, equally often.
const ORDER: [&[usize]; 2] = [&[0, 1, 0, 1, 2], &[1, 0, 1, 0, 2]];
const CONNECTIONS: usize = 32;

/// One mode's results over all launches.
#[derive(Default)]
struct Tally {
    /// Operations per second, for each turn of the present round.
    rates: Vec<f64>,
    launch_rates: Vec<f64>,
    latencies: Vec<u32>,
    cpu_per_operation: Vec<f64>,
    cpu: Duration,
    wall: Duration,
}

/// A running server, and a client for each of the load's threads.
struct Side {
    loads: Vec<Load>,
    server: Server,
    operations: usize,
}

pub fn measure(bench: &Bench, protocol: Protocol, threads: usize) -> Row {
    let cpus = os::cpus();
    let share = threads.min(cpus.len() / 2).max(1);
    // From opposite ends. With one CPU they are the same.
    let (ours, theirs) = (&cpus[..share], &cpus[cpus.len() - share..]);
    let keys = bench.choose(16_384, 128) / share as u32;
    let workload = workload_b(keys, bench.choose(1 << 20, 1 << 10));
    let mut turns = workload.chunks(bench.choose(2048, 64)).cycle();
    let mut tallies: [Tally; 3] = Default::default();
    let (mut ratios, mut helper_ratios) = (Vec::new(), Vec::new());

    for launch in 0..bench.choose(12, 1) {
        os::pin(theirs);
        let start =
            |mode: usize| Side::start(bench, MODES[mode % 3], protocol, threads, share, keys);
        let mut sides: [Side; 3] = [launch, launch + 1, launch + 2].map(start);
        sides.rotate_right(launch % 3);
        os::pin(ours);
        if ours != theirs && !bench.quick {
            sides.iter().flat_map(|side| &side.loads).for_each(Load::never_sleep);
        }

        let cpu_before = sides.each_ref().map(|side| side.server.cpu_time());
        let deadline = Instant::now() + Duration::from_millis(bench.choose(800, 0));
        let mut rounds = Vec::new();
        while rounds.is_empty() || Instant::now() < deadline {
            for order in ORDER {
                let turn = turns.next().expect("it cycles");
                order
                    .iter()
                    .for_each(|&mode| sides[mode].take_turn(turn, ours, &mut tallies[mode]));
            }
            rounds.push(tallies.each_mut().map(|tally| harmonic_mean(tally.rates.drain(..))));
        }
        for (mode, (side, tally)) in sides.iter().zip(&mut tallies).enumerate() {
            let cpu = side.server.cpu_time() - cpu_before[mode];
            tally.cpu += cpu;
            tally.cpu_per_operation.push(cpu.as_nanos() as f64 / side.operations as f64);
            tally.launch_rates.push(median(rounds.iter().map(|rates| rates[mode])));
        }
        // A launch is one sample, since all its rounds share the luck of one memory layout.
        let ratio =
            |mode: usize| median(rounds.iter().map(|rates| rates[mode] / rates[UNPROTECTED]));
        ratios.push(ratio(PROTECTED));
        helper_ratios.push(ratio(HELPER));
    }
    os::pin(&cpus);
    row(tallies, [ratios, helper_ratios].map(Estimate::of), share)
}

impl Side {
    fn start(
        bench: &Bench,
        mode: &str,
        protocol: Protocol,
        threads: usize,
        clients: usize,
        keys: u32,
    ) -> Side {
        let server =
            Server::start(&bench.program, &format!("--threads {threads} --memory 512 {mode}"));
        let load = |client: u32| {
            Load::new(&server, protocol, CONNECTIONS, client * keys..(client + 1) * keys)
        };
        let loads: Vec<Load> = (0..clients as u32).map(load).collect();
        Side { loads, server, operations: 0 }
    }

    fn take_turn(&mut self, turn: &[Operation], cpus: &[usize], tally: &mut Tally) {
        // The other servers have had the caches meanwhile.
        let (warm_up, timed) = turn.split_at(turn.len() / 8);
        let barrier = Barrier::new(self.loads.len());
        let client = |load: &mut Load, cpu: usize| {
            let mut latencies = Vec::with_capacity(timed.len());
            os::pin(&[cpu]);
            barrier.wait();
            let begun = Instant::now();
            load.run(warm_up, drop);
            let warm = Instant::now();
            load.run(timed, |latency| {
                latencies.push(latency.as_nanos().try_into().unwrap_or(u32::MAX))
            });
            (begun.elapsed(), warm.elapsed(), latencies)
        };
        let results: Vec<(Duration, Duration, Vec<u32>)> = thread::scope(|scope| {
            let clients = self
                .loads
                .iter_mut()
                .zip(cpus)
                .map(|(load, cpu)| scope.spawn(|| client(load, *cpu)));
            Vec::from_iter(clients)
                .into_iter()
                .map(|it| it.join().expect("replies are right"))
                .collect()
        });
        let slowest = results.iter().map(|result| result.1).max().unwrap_or_default();
        tally.rates.push((timed.len() * results.len()) as f64 / slowest.as_secs_f64());
        tally.wall += results.iter().map(|result| result.0).max().unwrap_or_default();
        self.operations += turn.len() * results.len();
        tally.latencies.extend(results.into_iter().flat_map(|result| result.2));
    }
}

/// `ratios` are the protected server's and the helper's.
fn row(mut tallies: [Tally; 3], ratios: [Estimate; 2], server_cpus: usize) -> Row {
    let [first, second, third] = tallies.each_mut().map(|Tally { latencies, .. }| {
        latencies.sort_unstable();
        let at = |thousandths: usize| latencies[latencies.len() * thousandths / 1000] / 1000;
        format!("{}/{}/{} µs", at(500), at(990), at(999))
    });
    let rate = |mode: usize| format!("{:.1}k/s", median(tallies[mode].launch_rates.clone()) / 1e3);
    let cpu = |mode: usize| time(median(tallies[mode].cpu_per_operation.clone()));
    let busy = tallies[UNPROTECTED].cpu.div_duration_f64(tallies[UNPROTECTED].wall);
    let row =
        Row::new("server", "", "no protection", [rate(PROTECTED), rate(UNPROTECTED)], ratios[0]);
    Row { helper: Some(ratios[1]), ..row }
        .with("p50/p99/p99.9, protected", first)
        .with("p50/p99/p99.9, unprotected", second)
        .with("p50/p99/p99.9, helper", third)
        .with(
            "CPU per operation, protected/unprotected",
            format!("{}/{}", cpu(PROTECTED), cpu(UNPROTECTED)),
        )
        .with("server busy", format!("{:.0}%", 100.0 * busy / server_cpus as f64))
}

fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    Estimate::of(samples).median
}

/// The rate over turns of equal size.
fn harmonic_mean(rates: impl ExactSizeIterator<Item = f64>) -> f64 {
    rates.len() as f64 / rates.map(f64::recip).sum::<f64>()
}
