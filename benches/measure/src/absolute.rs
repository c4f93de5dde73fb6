//! Host: has criterion measure an operation by itself, so that its filters and saved baselines work.

use std::time::Duration;

use criterion::Criterion;

/// Criterion, set up by this program's arguments.
pub struct Absolute(Criterion);

impl Default for Absolute {
    fn default() -> Absolute {
        let criterion = Criterion::default()
            .output_directory(&crate::target_folder().join("criterion"))
            .warm_up_time(Duration::from_millis(100))
            .measurement_time(Duration::from_millis(500))
            .sample_size(10)
            .nresamples(5000);
        Absolute(criterion.configure_from_args())
    }
}

impl Absolute {
    /// `time` runs so many operations, and returns what they took. Returns whether the filter has
    /// chosen `name`.
    pub fn measure(&mut self, name: &str, mut time: impl FnMut(u64) -> Duration) -> bool {
        let mut is_chosen = false;
        self.0.bench_function(&name.replace('`', ""), |bencher| {
            is_chosen = true;
            bencher.iter_custom(&mut time);
        });
        is_chosen
    }
}
