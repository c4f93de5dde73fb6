//! Runs every side of every case, and repeats alone those whose result is a surprise.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::case::{Case, Exclusion, Jail, Launch, Run, Side};
use crate::expected::Expected;
use crate::{Result, parallel};

const LIMIT: Duration = Duration::from_secs(60);

pub struct Failure {
    pub summary: String,
    transcript: String,
}

/// For each side that ran, `None` if the case passed.
type Results = BTreeMap<Side, Option<Failure>>;

pub struct Verdict {
    pub name: String,
    pub results: std::result::Result<Results, Exclusion>,
    /// Failures that did not repeat.
    unsteady: Vec<(Side, Failure)>,
}

impl Verdict {
    pub fn is_compared(&self) -> bool {
        self.results.is_ok()
    }

    pub fn passes(&self, side: Side) -> bool {
        self.results.as_ref().is_ok_and(|results| matches!(results.get(&side), Some(None)))
    }

    pub fn failures(&self) -> impl Iterator<Item = (Side, &Failure)> {
        let results = self.results.iter().flatten();
        results.filter_map(|(side, failure)| Some((*side, failure.as_ref()?)))
    }

    /// The output of each run that failed.
    pub fn transcript(&self) -> String {
        let name = &self.name;
        let mut text = String::new();
        if let Err(Exclusion::FailsNatively(transcript)) = &self.results {
            text += &format!("== {name} native\n{transcript}");
        }
        for (side, Failure { summary, transcript }) in self.failures() {
            text += &format!("== {name} {side}: {summary}\n{transcript}");
        }
        for (side, Failure { summary, transcript }) in &self.unsteady {
            text += &format!("== {name} {side}, not when alone: {summary}\n{transcript}");
        }
        text
    }
}

/// How many of the compared cases pass, as text.
pub fn share(verdicts: &[Verdict], side: Side) -> String {
    let compared = verdicts.iter().filter(|verdict| verdict.is_compared()).count();
    let passed = verdicts.iter().filter(|verdict| verdict.passes(side)).count();
    // Rounding down claims no more than is true.
    let permille = passed * 1000 / compared.max(1);
    format!("{passed} of {compared} ({}.{}%)", permille / 10, permille % 10)
}

pub struct Comparison<'a> {
    pub jail: Jail,
    pub sides: &'a [Side],
    pub expected: &'a Expected,
    pub width: usize,
    /// Whether a surprise counts only if it repeats alone.
    pub repeats: bool,
    /// Whether a new failure also needs its case to pass natively again.
    pub repeats_natively: bool,
}

impl Comparison<'_> {
    pub fn run(&self, cases: &[Case]) -> Result<Vec<Verdict>> {
        let sides: Vec<_> =
            [None].into_iter().chain(self.sides.iter().copied().map(Some)).collect();
        let launches = cases.iter().filter_map(|case| case.launch.as_ref().ok());
        let jobs: Vec<_> =
            launches.flat_map(|launch| sides.iter().map(move |&side| (launch, side))).collect();
        println!("Running {} processes, {} at a time", jobs.len(), self.width);
        let runs =
            parallel::map(&jobs, self.width, |&(launch, side)| self.jail.run(launch, side, LIMIT));
        let mut runs = runs.into_iter().collect::<Result<Vec<_>>>()?.into_iter();

        let mut verdicts = Vec::new();
        for Case { name, launch } in cases {
            let mut unsteady = Vec::new();
            let results = match launch {
                Ok(launch) => {
                    let native = runs.next().ok_or("a run is missing")?;
                    let domains = runs.by_ref().take(self.sides.len()).collect();
                    self.judge(name, launch, native, domains, &mut unsteady)?
                }
                Err(exclusion) => Err(exclusion.clone()),
            };
            verdicts.push(Verdict { name: name.clone(), results, unsteady });
        }
        Ok(verdicts)
    }

    fn judge(
        &self,
        name: &str,
        launch: &Launch,
        mut native: Run,
        domains: Vec<Run>,
        unsteady: &mut Vec<(Side, Failure)>,
    ) -> Result<std::result::Result<Results, Exclusion>> {
        let is_listed = |side| self.expected.has(name, side);
        let left_out = |native: Run| Ok(Err(Exclusion::FailsNatively(native.transcript())));
        // A case that is listed, or that passes in a domain, probably passes natively too.
        let should_pass =
            domains.iter().any(Run::succeeded) || Side::ALL.into_iter().any(is_listed);
        if !native.succeeded() && should_pass && self.repeats {
            println!("Repeating {name} natively");
            native = self.jail.run(launch, None, LIMIT)?;
        }
        if !native.succeeded() {
            return left_out(native);
        }

        let failure_of = |run: Run| {
            let summary = run.difference(&native, launch.protocol)?;
            let transcript = format!("{}Natively, {}", run.transcript(), native.transcript());
            Some(Failure { summary, transcript })
        };
        let mut results = Results::new();
        for (&side, run) in self.sides.iter().zip(domains) {
            let mut failure = failure_of(run);
            for index in repetitions(self.repeats) {
                if failure.is_some() == is_listed(side)
                    || self.expected.allows_either_result(name, side)
                {
                    break;
                }
                if index == 0 {
                    println!("Repeating {name} on {side}");
                }
                let again = failure_of(self.jail.run(launch, Some(side), LIMIT)?);
                if let (Some(first), None) = (failure, &again) {
                    unsteady.push((side, first));
                }
                failure = again;
            }
            results.insert(side, failure);
        }

        // A case with a race of its own may have passed natively by luck.
        if results.iter().any(|(&side, failure)| failure.is_some() && !is_listed(side)) {
            for _ in repetitions(self.repeats_natively) {
                let again = self.jail.run(launch, None, LIMIT)?;
                if !again.succeeded() {
                    return left_out(again);
                }
            }
        }
        Ok(Ok(results))
    }
}

/// Numbers the runs in which a surprise must repeat: three, fewer if they hang, and more if they
/// are quick.
fn repetitions(is_wanted: bool) -> impl Iterator<Item = usize> {
    let start = Instant::now();
    let budget = |index| if index < 3 { LIMIT } else { Duration::from_secs(2) };
    (0..30).take_while(move |&index| is_wanted && start.elapsed() < budget(index))
}
