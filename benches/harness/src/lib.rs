//! Host: measures a subject beside its baseline, and reports their ratio.

pub mod launch;
pub mod resets;
mod side;

use std::time::{Duration, Instant};

use criterion::Criterion;
use sdrad_measure::{Estimate, Row, time};

pub use side::Side;

const FEWEST_TURNS: usize = 40;

/// The machine's speed drifts, so the sides of a row take turns.
#[derive(Clone, Copy)]
pub struct Pace {
    /// About how long a turn is.
    pub turn: Duration,
    pub max_turns: usize,
    /// A row stops after this, if it has enough turns.
    pub patience: Duration,
}

/// Gives the rows of one table to criterion, which filters them, and to the report.
pub struct Suite {
    criterion: Criterion,
    table: &'static str,
    pub pace: Pace,
}

impl Suite {
    pub fn new(table: &'static str) -> Suite {
        // The ratios come from the turns, so criterion gets little time unless asked for more.
        let criterion: Criterion = Criterion::default()
            .warm_up_time(Duration::from_millis(50))
            .measurement_time(Duration::from_millis(250))
            .sample_size(10)
            .nresamples(2000)
            .configure_from_args();
        let pace = Pace {
            turn: Duration::from_millis(2),
            max_turns: 400,
            patience: Duration::from_secs(3),
        };
        Suite { criterion, table, pace }
    }

    /// Reports `subject / baseline`. `target` is `at most X`, `at least X` or empty.
    pub fn compare(&mut self, name: &str, target: &str, baseline: Side<'_>, subject: Side<'_>) {
        if let Some(turns) = self.take_turns(name, [baseline, subject]) {
            turns.row(target, |[_, subject]| subject).report();
        }
    }

    /// As [`Suite::compare`], for operations that take seconds. It takes five turns, and leaves
    /// criterion out. A filter must be a part of `name`.
    pub fn compare_long(&self, name: &str, target: &str, mut sides: [Side<'_>; 2]) {
        let filter = std::env::args().skip(1).find(|it| !it.starts_with('-'));
        if filter.is_some_and(|filter| !name.contains(&filter)) {
            return;
        }
        let turn = |number: usize| {
            let mut turn = [0.0; 2];
            for index in [number % 2, 1 - number % 2] {
                turn[index] = sides[index].time(1).as_nanos() as f64;
            }
            turn
        };
        let times = (0..if sdrad_measure::is_measuring() { 5 } else { 1 }).map(turn).collect();
        let turns = Turns { table: self.table, name: name.into(), baseline: sides[0].name, times };
        if sdrad_measure::is_measuring() {
            turns.row(target, |[_, subject]| subject).report();
        }
    }

    /// Runs each side under criterion, and then all in turns. The first is the baseline.
    /// Returns nothing if the row is filtered out, or this run only tests the benchmarks.
    pub fn take_turns<const N: usize>(
        &mut self,
        name: &str,
        mut sides: [Side<'_>; N],
    ) -> Option<Turns<N>> {
        let mut selected = false;
        let mut group = self.criterion.benchmark_group(name);
        for side in &mut sides {
            group.bench_function(side.name, |bencher| {
                selected = true;
                bencher.iter_custom(|rounds| side.time(rounds));
            });
        }
        group.finish();
        if !selected || !sdrad_measure::is_measuring() {
            return None;
        }

        let Pace { turn, max_turns, patience } = self.pace;
        let rounds = sides.each_mut().map(|side| side.rounds_in(turn));
        let (mut times, start) = (Vec::new(), Instant::now());
        while times.len() < if start.elapsed() < patience { max_turns } else { FEWEST_TURNS } {
            let mut turn: [f64; N] = [0.0; N];
            // No side is always first.
            for index in (0..N).map(|place| (place + times.len()) % N) {
                let total = sides[index].time(rounds[index]);
                turn[index] = total.as_nanos() as f64 / rounds[index] as f64;
            }
            times.push(turn);
        }
        Some(Turns { table: self.table, name: name.to_owned(), baseline: sides[0].name, times })
    }
}

/// The nanoseconds that an operation of each side took, turn by turn.
pub struct Turns<const N: usize> {
    table: &'static str,
    name: String,
    baseline: &'static str,
    times: Vec<[f64; N]>,
}

impl<const N: usize> Turns<N> {
    pub fn estimate(&self, of: impl Fn([f64; N]) -> f64) -> Estimate {
        Estimate::of(self.times.iter().copied().map(of))
    }

    /// The row that compares the time which `subject` works out with the baseline's.
    pub fn row(&self, target: &str, subject: impl Fn([f64; N]) -> f64) -> Row {
        Row {
            table: self.table,
            name: self.name.clone(),
            ratio: self.estimate(|turn| subject(turn) / turn[0]),
            target: target.to_owned(),
            columns: vec![
                ("Time", time(self.estimate(&subject).median)),
                ("Baseline", self.baseline.to_owned()),
                ("Its time", time(self.estimate(|turn| turn[0]).median)),
            ],
        }
    }
}

/// Keeps this thread, and the threads and processes that it starts, on its present CPU.
pub fn pin() {
    // SAFETY: zeroes are an empty set, and the kernel is told the set's size.
    let status: i32 = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    assert_eq!(status, 0, "cannot pin the thread: {}", std::io::Error::last_os_error());
}
