//! Turns interleaved samples into a ratio, and keeps it for the report.

use std::fs;
use std::path::PathBuf;

/// A median, with its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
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
        let (middle, last): (usize, usize) = (values.len() / 2, values.len() - 1);
        let spread: usize = (0.98 * (values.len() as f64).sqrt()).ceil() as usize;
        Estimate {
            low: values[middle.saturating_sub(spread)],
            median: values[middle],
            high: values[last.min(middle + spread)],
        }
    }
}

/// One row of a table in docs/performance.md.
#[derive(Clone, Debug)]
pub struct Row {
    /// The table: `client`, `server`, `libraries`, `calls`, `data`, `policy` or `scan`.
    pub table: &'static str,
    /// What was measured.
    pub name: String,
    /// The subject over its baseline, from the same run.
    pub ratio: Estimate,
    /// Such as `at least 0.97` or `at most 1.35`. Empty if there is none.
    pub target: String,
    /// Further columns, each with its heading. The rows of a table have the same headings.
    pub columns: Vec<(&'static str, String)>,
}

impl Row {
    /// Prints the row, and stores it in place of the last one of its name.
    pub fn report(&self) {
        let Estimate { low, median, high } = self.ratio;
        let columns = || self.columns.iter();
        let target: &str = if self.target.is_empty() { "none" } else { &self.target };
        let rest: String = columns().map(|(heading, value)| format!(", {heading} {value}")).collect();
        println!("ratio {}: {median:.3} ({low:.3} to {high:.3}), target {target}{rest}\n", self.name);

        let rest: String = columns().map(|(heading, value)| format!("\t{heading}\t{value}")).collect();
        let line: String = format!("{}\t{low}\t{median}\t{high}\t{}{rest}", self.name, self.target);
        let path: PathBuf = folder().join(format!("{}.tsv", self.table));
        let old: String = fs::read_to_string(&path).unwrap_or_default();
        let mut lines: Vec<&str> = old.lines().collect();
        match lines.iter().position(|it| it.split('\t').next() == Some(&self.name)) {
            Some(index) => lines[index] = &line,
            None => lines.push(&line),
        }
        fs::create_dir_all(folder())
            .and_then(|()| fs::write(&path, lines.join("\n") + "\n"))
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
    }
}

/// Where the rows are kept: `results` in the folder of the profile that built this program.
pub fn folder() -> PathBuf {
    let program: PathBuf = std::env::current_exe().expect("/proc is mounted");
    let is_profile = |folder: &&std::path::Path| folder.join("deps").is_dir();
    program.ancestors().find(is_profile).expect("Cargo built this program").join("results")
}

/// A time in nanoseconds, to three digits and in the unit that suits it.
pub fn time(nanoseconds: f64) -> String {
    let units: [(f64, &str); 3] = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) = units.into_iter().find(|it| nanoseconds >= it.0).unwrap_or((1.0, "ns"));
    let value: f64 = nanoseconds / scale;
    let decimals: usize = [100.0, 10.0].into_iter().filter(|bound| value < *bound).count();
    format!("{value:.decimals$} {unit}")
}
