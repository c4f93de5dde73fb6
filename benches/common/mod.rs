//! Measures a subject beside its baseline, and prints their ratio.

use std::time::{Duration, Instant};

use criterion::Criterion;

/// The machine's speed drifts, so the two sides take turns in slices this long.
const SLICE: Duration = Duration::from_millis(2);
const PAIRS: usize = 400;

pub fn criterion() -> Criterion {
    Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args()
}

/// Turns one operation into a function that runs it so many times.
pub fn repeat<T>(mut operation: impl FnMut() -> T) -> impl FnMut(u64) {
    move |rounds| (0..rounds).for_each(|_| drop(std::hint::black_box(operation())))
}

fn time(work: &mut dyn FnMut(u64), rounds: u64) -> Duration {
    let start: Instant = Instant::now();
    work(rounds);
    start.elapsed()
}

/// Runs both under criterion, and then in alternating slices for the ratio.
pub fn compare(
    criterion: &mut Criterion,
    name: &str,
    target: &str,
    mut baseline: impl FnMut(u64),
    mut subject: impl FnMut(u64),
) {
    let mut selected: bool = false;
    let mut group = criterion.benchmark_group(name);
    group.bench_function("baseline", |bencher| {
        bencher.iter_custom(|rounds| time(&mut baseline, rounds))
    });
    group.bench_function("domain", |bencher| {
        selected = true;
        bencher.iter_custom(|rounds| time(&mut subject, rounds));
    });
    group.finish();
    // `cargo test --benches` runs each once, without this flag.
    if !selected || !std::env::args().any(|argument| argument == "--bench") {
        return;
    }

    let mut rounds: u64 = 1;
    while time(&mut subject, rounds) < SLICE {
        rounds *= 2;
    }
    let each = |work: &mut dyn FnMut(u64)| -> f64 {
        time(work, rounds).as_secs_f64() * 1e9 / rounds as f64
    };
    let pairs: Vec<(f64, f64)> =
        (0..PAIRS).map(|_| (each(&mut baseline), each(&mut subject))).collect();
    let sorted = |pick: fn(&(f64, f64)) -> f64| -> Vec<f64> {
        let mut values: Vec<f64> = pairs.iter().map(pick).collect();
        values.sort_by(f64::total_cmp);
        values
    };
    let ratios: Vec<f64> = sorted(|(baseline, subject)| subject / baseline);
    // The ranks that bound a median with 95% confidence.
    let (middle, spread): (usize, usize) =
        (PAIRS / 2, (0.98 * (PAIRS as f64).sqrt()).ceil() as usize);
    println!(
        "ratio {name}: {:.3} ({:.3} to {:.3}), {:.1} ns against {:.1} ns, target {target}\n",
        ratios[middle],
        ratios[middle - spread],
        ratios[middle + spread],
        sorted(|pair| pair.1)[middle],
        sorted(|pair| pair.0)[middle],
    );
}
