//! Turns interleaved samples into a ratio, and keeps it for the report.

#![deny(unsafe_code)]

mod absolute;
mod machine;
pub mod report;
mod results;
mod terminal;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use absolute::Absolute;
pub use results::{Results, Session};

/// A median, with its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// The lower end.
    pub low: f64,
    /// The median.
    pub median: f64,
    /// The upper end.
    pub high: f64,
}

impl Estimate {
    /// By ranks, so it assumes nothing of the distribution. There is at least one sample.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Estimate {
        let mut values: Vec<f64> = samples.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (middle, last) = (values.len() / 2, values.len() - 1);
        let spread: usize = (0.98 * (values.len() as f64).sqrt()).ceil() as usize;
        Estimate {
            low: values[middle.saturating_sub(spread)],
            median: values[middle],
            high: values[last.min(middle + spread)],
        }
    }
}

/// As a ratio, with how far its interval reaches.
impl fmt::Display for Estimate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = [100.0, 10.0, 2.0].into_iter().filter(|bound| self.median < *bound).count();
        let reach = (self.high - self.median).max(self.median - self.low) / self.median.abs();
        let precision = usize::from(reach < 0.0995);
        write!(formatter, "{:.decimals$} ±{:.precision$}%", self.median, 100.0 * reach)
    }
}

/// One comparison.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The group that it is shown in.
    pub table: String,
    /// What was measured.
    pub name: String,
    /// Its result, with the unit.
    pub result: String,
    /// What it is compared with.
    pub baseline: String,
    /// The result of that.
    pub baselines_result: String,
    /// The first result over the second, turn by turn.
    pub ratio: Estimate,
    /// The same for a helper process in the place of the domain.
    pub helper: Option<Estimate>,
    /// Further figures, by their names.
    pub details: BTreeMap<String, String>,
}

impl Row {
    /// `results` are the subject's and the baseline's.
    pub fn new(
        table: &str,
        name: &str,
        baseline: &str,
        results: [String; 2],
        ratio: Estimate,
    ) -> Row {
        let [result, baselines_result] = results;
        let (table, name, baseline) = (table.into(), name.into(), baseline.into());
        Row {
            table,
            name,
            result,
            baseline,
            baselines_result,
            ratio,
            helper: None,
            details: BTreeMap::new(),
        }
    }

    /// Adds a further figure.
    pub fn with(mut self, name: &str, figure: String) -> Row {
        self.details.insert(name.into(), figure);
        self
    }
}

/// The folder of the profile that built this program.
fn profile_folder() -> PathBuf {
    let program = std::env::current_exe().expect("/proc is mounted");
    let is_profile = |folder: &&std::path::Path| folder.join("deps").is_dir();
    program.ancestors().find(is_profile).expect("Cargo built this program").to_owned()
}

/// Whether `cargo bench` started this program to measure, and not to test or list its rows.
pub fn is_measuring() -> bool {
    let has = |flag: &str| std::env::args_os().any(|argument| argument == flag);
    has("--bench") && !["--test", "--list", "--profile-time"].into_iter().any(has)
}

/// The folder that holds Cargo's profiles, this program's among them.
pub fn target_folder() -> PathBuf {
    profile_folder().parent().expect("a profile's folder has a parent").to_owned()
}

/// A time in nanoseconds, to three digits and in the unit that suits it.
pub fn time(nanoseconds: f64) -> String {
    let units: [(f64, &str); 3] = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) = units.into_iter().find(|it| nanoseconds >= it.0).unwrap_or((1.0, "ns"));
    let value = nanoseconds / scale;
    let decimals: usize = [100.0, 10.0].into_iter().filter(|bound| value < *bound).count();
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interval_is_at_the_ranks_of_the_sign_test_whatever_the_outliers() {
        let samples = (2..100).rev().map(f64::from).chain([-1e9, 1e9]);
        assert_eq!(Estimate::of(samples), Estimate { low: 41.0, median: 51.0, high: 61.0 });
    }

    #[test]
    fn interval_of_few_samples_spans_them_all() {
        assert_eq!(Estimate::of([2.0]), Estimate { low: 2.0, median: 2.0, high: 2.0 });
        assert_eq!(Estimate::of([3.0, 1.0, 2.0]), Estimate { low: 1.0, median: 2.0, high: 3.0 });
    }

    #[test]
    fn ratio_shows_the_longer_side_of_its_interval() {
        let show = |low, median, high| Estimate { low, median, high }.to_string();
        assert_eq!([show(0.98, 1.0, 1.005), show(20.0, 25.0, 26.0)], ["1.000 ±2.0%", "25.0 ±20%"]);
    }

    #[test]
    fn times_have_three_digits() {
        let texts = [7.0, 79.04, 870.0, 4900.0, 1.94e7, 2e9].map(time);
        assert_eq!(texts, ["7.00 ns", "79.0 ns", "870 ns", "4.90 µs", "19.4 ms", "2.00 s"]);
    }
}
