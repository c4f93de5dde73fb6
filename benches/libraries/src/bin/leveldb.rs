//! The LevelDB example's throughput with a scope of a `Secret` around each operation, against
//! that with plain memory. The same threads run both sides, on the same database.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use sdrad::Secret;
use sdrad_bench::{Pace, Side, Suite};
use sdrad_leveldb_client::{Db, Storage};
use sdrad_measure::Row;

/// Reads come first, while the database is at rest.
const WORKS: [Work; 2] = [Work::Reads, Work::Writes];
/// The last is more than there are keys.
const THREADS: [u64; 3] = [1, 2, 16];

#[derive(Clone, Copy)]
enum Work {
    Reads,
    Writes,
}

/// Whether to use the secret, and how many operations to run.
type Order = (bool, u64);

struct Load<'a> {
    db: &'a Db,
    records: u64,
    work: Work,
}

impl Load<'_> {
    /// Runs each order, and answers with when it started and ended.
    fn serve(&self, mut random: u64, orders: Receiver<Order>, done: Sender<[Instant; 2]>) {
        let mut storages: [Storage; 2] =
            [false, true].map(|protected| Storage::new(protected).expect("the CPU has keys"));
        for (protected, rounds) in orders {
            let storage = &mut storages[usize::from(protected)];
            let start = Instant::now();
            for _ in 0..rounds {
                let record = sdrad_leveldb_client::next(&mut random) % self.records;
                let result = storage.with(|private| match self.work {
                    Work::Reads => assert!(private.read(self.db, record)),
                    Work::Writes => private.write(self.db, record),
                });
                result.expect("the scope opens");
            }
            done.send([start, Instant::now()]).expect("the main thread waits");
        }
    }

    fn compare(&self, suite: &mut Suite, threads: u64) {
        let work: &str = ["reads", "writes"][self.work as usize];
        let plural = if threads == 1 { "" } else { "s" };
        let name = format!("LevelDB {work}, {threads} thread{plural}: throughput");
        // With many threads a turn must span time slices, or none is preempted in a scope.
        let turn = Duration::from_millis([2, 5, 80][threads.min(3) as usize - 1]);
        suite.pace = Pace { turn, max_turns: 1000, patience: Duration::from_secs(5) };

        let turns: Option<sdrad_bench::Turns<2>> = thread::scope(|scope| {
            let start = |seed: u64| -> (Sender<Order>, Receiver<[Instant; 2]>) {
                let ((orders, inbox), (done, answers)) = (mpsc::channel(), mpsc::channel());
                scope.spawn(move || self.serve(seed + 100 * threads, inbox, done));
                (orders, answers)
            };
            let crew: Vec<_> = (0..threads).map(start).collect();
            let run = |order: Order| -> Duration {
                crew.iter().for_each(|(orders, _)| orders.send(order).expect("the thread runs"));
                let spans = crew.iter().map(|(_, done)| done.recv().expect("the thread runs"));
                let [start, end] = (spans.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]))
                    .expect("there is a thread");
                end - start
            };
            let plain = Side::timed("plain", |rounds| run((false, rounds)));
            let secret = Side::timed("secret", |rounds| run((true, rounds)));
            suite.take_turns(&name, [plain, secret])
        });
        let Some(turns) = turns else {
            return;
        };
        let each = |side: usize| {
            format!("{:.0}k/s", 1e6 * threads as f64 / turns.estimate(|turn| turn[side]).median)
        };
        let ratio = turns.estimate(|[plain, secret]| plain / secret);
        suite.add(Row::new("secrets", &name, "no protection", [each(1), each(0)], ratio));
    }
}

fn main() {
    let mut secret: Secret<u64> = match Secret::new(0) {
        Ok(secret) => secret,
        Err(error) => return eprintln!("LevelDB is not measured: {error}"),
    };
    let scope =
        Side::of("scope", || secret.with_mut(|count| *count += 1).expect("the scope opens"));
    // SAFETY: the fixture only sets PKRU and the FS base to what they are.
    let floor = Side::looping("two `WRPKRU` and two `WRFSBASE`", |rounds| unsafe {
        sdrad_fixtures::baseline_switch(rounds)
    });
    Suite::new("details").compare("An empty scope of a `Secret`", floor, scope);

    let folder = tempfile::tempdir().expect("the temporary folder is writable");
    let db = Db::open(folder.path()).expect("the folder is new");
    let records = if sdrad_measure::is_measuring() { 400_000 } else { 1000 };
    let mut storage = Storage::new(false).expect("it is plain memory");
    let filled = storage.with(|it| (0..records).for_each(|record| it.write(&db, record)));
    filled.expect("it is plain memory");

    let mut suite = Suite::new("secrets");
    for work in WORKS {
        for threads in THREADS {
            Load { db: &db, records, work }.compare(&mut suite, threads);
        }
    }
}
