//! Host: measures a subject beside its baseline, and reports their ratio.

pub mod launch;
pub mod packages;
pub mod resets;
mod side;

use std::time::{Duration, Instant};

use sdrad_measure::{Absolute, Estimate, Row, Session, time};

pub use side::Side;

const FEWEST_TURNS: usize = 30;

/// The machine's speed drifts, so the sides of a row take turns.
#[derive(Clone, Copy)]
pub struct Pace {
    /// About how long a turn is.
    pub turn: Duration,
    pub max_turns: usize,
    /// A row stops after this, if it has enough turns.
    pub patience: Duration,
}

/// Measures rows, and reports them when it is dropped.
pub struct Suite {
    absolute: Absolute,
    session: Session,
    /// The table of docs/performance.md that the next rows go to, or `details` for none.
    pub table: &'static str,
    pub pace: Pace,
}

impl Suite {
    pub fn new(table: &'static str) -> Suite {
        let pace = Pace {
            turn: Duration::from_millis(2),
            max_turns: 200,
            patience: Duration::from_secs(1),
        };
        Suite { absolute: Absolute::default(), session: Session::default(), table, pace }
    }

    pub fn add(&mut self, row: Row) {
        self.session.add(row);
    }

    /// Reports `subject / baseline`.
    pub fn compare(&mut self, name: &str, baseline: Side<'_>, subject: Side<'_>) {
        if let Some(turns) = self.take_turns(name, [baseline, subject]) {
            self.add(turns.row(|[_, subject]| subject));
        }
    }

    /// Whether to measure a row that is too slow for criterion. A filter must be a part of `name`.
    pub fn wants_long(name: &str) -> bool {
        let is_wanted =
            sdrad_measure::is_measuring() && launch::filter().is_none_or(|it| name.contains(&it));
        is_wanted.then(|| Session::announce(name)).is_some()
    }

    /// As [`Suite::compare`], for a long job that comes in `parts`. Each part is one turn, and the
    /// results are times for all.
    pub fn compare_long(&mut self, name: &str, parts: usize, sides: [Side<'_>; 2]) {
        self.compare_slowly(name, parts, parts as f64, sides);
    }

    /// As [`Suite::compare`], for an operation that takes a whole turn, and too long for criterion.
    pub fn compare_turns(&mut self, name: &str, turns: usize, sides: [Side<'_>; 2]) {
        self.compare_slowly(name, turns, 1.0, sides);
    }

    fn compare_slowly(&mut self, name: &str, turns: usize, scale: f64, mut sides: [Side<'_>; 2]) {
        if !Suite::wants_long(name) {
            return;
        }
        let turn = |number: usize| {
            let mut turn = [0.0; 2];
            for index in [number % 2, 1 - number % 2] {
                turn[index] = sides[index].time(1).as_nanos() as f64 * scale;
            }
            turn
        };
        let times = (0..turns).map(turn).collect();
        let turns = Turns { table: self.table, name: name.into(), baseline: sides[0].name, times };
        self.add(turns.row(|[_, subject]| subject));
    }

    /// Runs the second side under criterion, and then all in turns. The first is the baseline.
    /// Returns nothing if the row is filtered out, or this run only tests the benchmarks.
    pub fn take_turns<const N: usize>(
        &mut self,
        name: &str,
        mut sides: [Side<'_>; N],
    ) -> Option<Turns<N>> {
        if !self.absolute.measure(name, |rounds| sides[1].time(rounds))
            || !sdrad_measure::is_measuring()
        {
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
    pub fn row(&self, subject: impl Fn([f64; N]) -> f64) -> Row {
        let results =
            [self.estimate(&subject), self.estimate(|turn| turn[0])].map(|it| time(it.median));
        Row::new(
            self.table,
            &self.name,
            self.baseline,
            results,
            self.estimate(|turn| subject(turn) / turn[0]),
        )
    }
}

/// Whether domains get protection keys here. If not, it says that `rows` are left out.
pub fn has_keys(rows: &str) -> bool {
    let has_keys =
        sdrad::Domain::new().protection().is_ok_and(|it| it.backend == sdrad::Backend::Pku);
    if !has_keys {
        eprintln!("Left out, for want of protection keys: {rows}");
    }
    has_keys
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
