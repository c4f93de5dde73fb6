//! Host: the builds of a server take short turns at the same load.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use sdrad_measure::{Estimate, Row, time};
use sdrad_servers::{Server, os};
use sdrad_studies::Client;

const ISOLATED: usize = 0;
const STOCK: usize = 1;
const HELPER: usize = 2;
/// A round. The first two builds follow each other, and any helper, equally often.
const ORDER: [usize; 10] = [0, 1, 0, 1, 2, 1, 0, 1, 0, 2];
const LAUNCHES: usize = 24;
const LAUNCH: Duration = Duration::from_millis(350);
/// The requests of a turn. The first eighth is not timed, since the other servers have had the caches.
const TURN: usize = 1024;

pub struct Study<'a> {
    pub name: &'a str,
    /// The isolated one, the stock one, and perhaps the helper.
    pub builds: &'a [&'a str],
    pub threads: usize,
    pub start: &'a dyn Fn(&str) -> Server,
    /// Makes the client of this number.
    pub connect: &'a dyn Fn(&Server, u32) -> Box<dyn Client>,
}

/// One build's results over all launches.
#[derive(Default)]
struct Tally {
    /// Operations per second, for each turn of the present round.
    rates: Vec<f64>,
    launch_rates: Vec<f64>,
    /// Against the stock server. A launch is one sample, since all its rounds share the luck of one memory layout.
    ratios: Vec<f64>,
    latencies: Vec<u32>,
    cpu_per_operation: Vec<f64>,
    cpu: Duration,
    wall: Duration,
}

/// A running server, and a client for each of the load's threads.
struct Side {
    clients: Vec<Box<dyn Client>>,
    server: Server,
    operations: usize,
}

pub fn measure(study: &Study<'_>) -> Row {
    let (cpus, count) = (os::cpus(), study.builds.len());
    let share = study.threads.min(cpus.len() / 2).max(1);
    // From opposite ends. With one CPU they are the same.
    let (ours, theirs) = (&cpus[..share], &cpus[cpus.len() - share..]);
    let mut tallies: Vec<Tally> = study.builds.iter().map(|_| Tally::default()).collect();
    for launch in 0..LAUNCHES {
        os::pin(theirs);
        let start =
            |place: usize| Side::start(study, study.builds[(launch + place) % count], share);
        let mut sides: Vec<Side> = (0..count).map(start).collect();
        sides.rotate_right(launch % count);
        os::pin(ours);
        if ours != theirs {
            sides.iter().flat_map(|side| &side.clients).for_each(|it| it.never_sleep());
        }

        let cpu_before: Vec<Duration> = sides.iter().map(|side| side.server.cpu_time()).collect();
        let (begun, mut rounds) = (Instant::now(), Vec::new());
        while begun.elapsed() < LAUNCH {
            for build in ORDER.into_iter().filter(|it| *it < count) {
                sides[build].take_turn(ours, &mut tallies[build]);
            }
            rounds.push(Vec::from_iter(
                tallies.iter_mut().map(|it| harmonic_mean(it.rates.drain(..))),
            ));
        }
        for (build, (side, tally)) in sides.iter().zip(&mut tallies).enumerate() {
            let cpu = side.server.cpu_time() - cpu_before[build];
            tally.cpu += cpu;
            tally.cpu_per_operation.push(cpu.as_nanos() as f64 / side.operations as f64);
            tally.launch_rates.push(median(rounds.iter().map(|rates| rates[build])));
            tally.ratios.push(median(rounds.iter().map(|rates| rates[build] / rates[STOCK])));
        }
    }
    os::pin(&cpus);
    row(study, tallies, share)
}

impl Side {
    fn start(study: &Study<'_>, build: &str, clients: usize) -> Side {
        let server = (study.start)(build);
        let mut clients: Vec<_> =
            (0..clients as u32).map(|number| (study.connect)(&server, number)).collect();
        clients.iter_mut().for_each(|it| it.run(TURN / 8, &mut drop));
        Side { clients, server, operations: 0 }
    }

    fn take_turn(&mut self, cpus: &[usize], tally: &mut Tally) {
        let (barrier, timed) = (Barrier::new(self.clients.len()), TURN - TURN / 8);
        let work = |client: &mut dyn Client, cpu: usize| {
            let mut latencies = Vec::with_capacity(timed);
            os::pin(&[cpu]);
            barrier.wait();
            let begun = Instant::now();
            client.run(TURN - timed, &mut drop);
            let warm = Instant::now();
            client.run(timed, &mut |latency| {
                latencies.push(latency.as_nanos().try_into().unwrap_or(u32::MAX))
            });
            (begun.elapsed(), warm.elapsed(), latencies)
        };
        let results: Vec<(Duration, Duration, Vec<u32>)> = thread::scope(|scope| {
            let threads = self
                .clients
                .iter_mut()
                .zip(cpus)
                .map(|(it, cpu)| scope.spawn(|| work(&mut **it, *cpu)));
            Vec::from_iter(threads)
                .into_iter()
                .map(|it| it.join().expect("replies are right"))
                .collect()
        });
        let slowest = results.iter().map(|result| result.1).max().unwrap_or_default();
        tally.rates.push((timed * results.len()) as f64 / slowest.as_secs_f64());
        tally.wall += results.iter().map(|result| result.0).max().unwrap_or_default();
        self.operations += TURN * results.len();
        tally.latencies.extend(results.into_iter().flat_map(|result| result.2));
    }
}

fn row(study: &Study<'_>, mut tallies: Vec<Tally>, server_cpus: usize) -> Row {
    let rate =
        |build: usize| format!("{:.1}k/s", median(tallies[build].launch_rates.clone()) / 1e3);
    let cpu = |build: usize| time(median(tallies[build].cpu_per_operation.clone()));
    let ratio = |tally: &Tally| Estimate::of(tally.ratios.clone());
    let busy = tallies[STOCK].cpu.div_duration_f64(tallies[STOCK].wall);
    let row = Row::new(
        "server",
        study.name,
        "the stock server",
        [rate(ISOLATED), rate(STOCK)],
        ratio(&tallies[ISOLATED]),
    );
    let row = Row { helper: tallies.get(HELPER).map(ratio), ..row }
        .with("CPU per operation, isolated/stock", format!("{}/{}", cpu(ISOLATED), cpu(STOCK)))
        .with("server busy", format!("{:.0}%", 100.0 * busy / server_cpus as f64));
    study.builds.iter().zip(&mut tallies).fold(row, |row, (build, Tally { latencies, .. })| {
        latencies.sort_unstable();
        let at = |thousandths: usize| latencies[latencies.len() * thousandths / 1000] / 1000;
        row.with(
            &format!("p50/p99/p99.9, {build}"),
            format!("{}/{}/{} µs", at(500), at(990), at(999)),
        )
    })
}

fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    Estimate::of(samples).median
}

/// The rate over turns of equal size.
fn harmonic_mean(rates: impl ExactSizeIterator<Item = f64>) -> f64 {
    rates.len() as f64 / rates.map(f64::recip).sum::<f64>()
}
