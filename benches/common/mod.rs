//! Measures a subject beside its baseline, and prints their ratio.

use std::time::{Duration, Instant};

use criterion::Criterion;

/// The machine's speed drifts, so the sides take turns in slices this long.
const SLICE: Duration = Duration::from_millis(2);
const SAMPLES: usize = 400;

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

/// Reports `subject / baseline`.
#[allow(dead_code, reason = "each benchmark uses its own part of this module")]
pub fn compare(
    criterion: &mut Criterion,
    name: &str,
    target: &str,
    mut baseline: impl FnMut(u64),
    mut subject: impl FnMut(u64),
) {
    let sides: [Side<'_>; 2] = [("baseline", &mut baseline), ("domain", &mut subject)];
    measure(criterion, name, target, sides, |[baseline, subject]| subject / baseline);
}

/// Reports `(subject - direct) / baseline`.
#[allow(dead_code, reason = "each benchmark uses its own part of this module")]
pub fn compare_added(
    criterion: &mut Criterion,
    name: &str,
    target: &str,
    mut baseline: impl FnMut(u64),
    mut direct: impl FnMut(u64),
    mut subject: impl FnMut(u64),
) {
    let sides: [Side<'_>; 3] =
        [("baseline", &mut baseline), ("direct", &mut direct), ("domain", &mut subject)];
    measure(criterion, name, target, sides, |[baseline, direct, subject]| {
        (subject - direct) / baseline
    });
}

type Side<'a> = (&'static str, &'a mut dyn FnMut(u64));

/// Runs each side under criterion, and then all in alternating slices for the ratio.
fn measure<const N: usize>(
    criterion: &mut Criterion,
    name: &str,
    target: &str,
    mut sides: [Side<'_>; N],
    ratio: fn([f64; N]) -> f64,
) {
    let mut selected: bool = false;
    let mut group = criterion.benchmark_group(name);
    for (side, work) in &mut sides {
        group.bench_function(*side, |bencher| {
            selected = true;
            bencher.iter_custom(|rounds| time(work, rounds));
        });
    }
    group.finish();
    // `cargo test --benches` runs each once, without this flag.
    if !selected || !std::env::args().any(|argument| argument == "--bench") {
        return;
    }

    let mut rounds: u64 = 1;
    while time(sides[N - 1].1, rounds) < SLICE {
        rounds *= 2;
    }
    let samples: Vec<[f64; N]> = (0..SAMPLES)
        .map(|_| {
            sides.each_mut().map(|(_, work)| time(work, rounds).as_secs_f64() * 1e9 / rounds as f64)
        })
        .collect();
    let sorted = |pick: &dyn Fn([f64; N]) -> f64| -> Vec<f64> {
        let mut values: Vec<f64> = samples.iter().copied().map(pick).collect();
        values.sort_by(f64::total_cmp);
        values
    };
    // The ranks that bound a median with 95% confidence.
    let (middle, spread): (usize, usize) =
        (SAMPLES / 2, (0.98 * (SAMPLES as f64).sqrt()).ceil() as usize);
    let [low, median, high] =
        [middle - spread, middle, middle + spread].map(|rank| sorted(&ratio)[rank]);
    print!("ratio {name}: {median:.3} ({low:.3} to {high:.3}), target {target}");
    for (index, (side, _)) in sides.iter().enumerate() {
        print!(", {side} {:.1} ns", sorted(&|sample| sample[index])[middle]);
    }
    println!("\n");
}
