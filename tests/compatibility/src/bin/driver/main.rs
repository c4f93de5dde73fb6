//! Builds one suite, compares its cases natively and under sdrad, and judges the differences.
//! `tests/compatibility/run` starts it, and explains its options.

mod build;
mod case;
mod compare;
mod expected;
mod forks;
mod libraries;
mod manual;
mod parallel;
mod posix;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use case::{Jail, Side};
use compare::{Comparison, Verdict};
use expected::Expected;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A set of cases, and the rules for judging them.
trait Suite {
    /// Compiles into `folder` the cases whose names start with `prefix`.
    fn build(&self, folder: &Path, prefix: &str) -> Result<Vec<case::Case>>;

    /// Where its files are built.
    fn folder(&self) -> &'static str;

    fn sides(&self) -> &'static [Side] {
        &Side::DOMAINS
    }

    /// How many processes run side by side.
    fn width(&self) -> usize;

    /// Whether every case must pass natively, and every listed one must fail in a domain.
    fn is_strict(&self) -> bool;

    /// The fewest cases that a whole run may compare. A fault of the harness would make them fail
    /// natively, and so leave them out.
    fn minimum(&self) -> usize;

    /// The manual's table of results.
    fn table(&self, verdicts: &[Verdict]) -> String;
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Check,
    Update,
    Reasons,
}

struct Options {
    mode: Mode,
    repeats: bool,
    work: PathBuf,
    suite: String,
    prefix: String,
}

impl Options {
    fn parse() -> Result<Options> {
        let (mut mode, mut repeats, mut words) = (Mode::Check, true, Vec::new());
        for argument in env::args().skip(1) {
            match &*argument {
                "--update" => mode = Mode::Update,
                "--reasons" => mode = Mode::Reasons,
                "--no-repeat" => repeats = false,
                _ if argument.starts_with('-') => Err(format!("unknown option {argument}"))?,
                _ => words.push(argument),
            }
        }
        let mut words = words.into_iter();
        let (work, suite) = words.next().zip(words.next()).ok_or("use tests/compatibility/run")?;
        let prefix = words.next().unwrap_or_default();
        Ok(Options { mode, repeats, work: work.into(), suite, prefix })
    }
}

/// A path in this package.
fn package_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn main() -> ExitCode {
    match Options::parse().and_then(|options| run(&options)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let Options { mode, repeats, work, suite: name, prefix } = options;
    let suite: Box<dyn Suite> = match &**name {
        "posix" => Box::new(posix::Posix { source: work.join("source") }),
        "forks" => Box::new(forks::Forks(posix::Posix { source: work.join("source") })),
        "libraries" => Box::new(libraries::Libraries::read()?),
        _ => Err(format!("unknown suite {name}"))?,
    };
    let mut expected = Expected::read(package_path(&format!("expected/{name}.txt")))?;
    if *mode == Mode::Reasons {
        manual::replace(&format!("{name} reasons"), &expected.table())?;
        return expected.require_reasons();
    }
    let sides: Vec<_> = suite.sides().iter().copied().filter(|it| it.is_available()).collect();
    if *mode == Mode::Update && (sides != suite.sides() || !prefix.is_empty()) {
        Err("--update needs a CPU with protection keys, and a whole suite")?;
    }

    let folder = work.join(suite.folder());
    fs::create_dir_all(&folder)?;
    let cases = suite.build(&folder, prefix)?;
    let comparison = Comparison {
        jail: Jail::new(folder)?,
        sides: &sides,
        expected: &expected,
        width: suite.width(),
        repeats: *repeats,
        // An update lists a case that passes natively only at times, so that no later run trips on it.
        repeats_natively: *repeats && *mode == Mode::Check,
    };
    let verdicts = comparison.run(&cases)?;
    let log = work.join(format!("{name}.log"));
    let transcript: String = verdicts.iter().map(Verdict::transcript).collect();
    fs::write(&log, &transcript)?;
    if !prefix.is_empty() {
        print!("{transcript}");
    }
    for &side in &sides {
        println!("{name}, {side}: {} pass", compare::share(&verdicts, side));
    }
    println!("The output of each failure is in {}", log.display());

    require_native_passes(&*suite, &verdicts, prefix.is_empty())?;
    if prefix.is_empty() && *mode == Mode::Check {
        expected.require_known_names(&cases)?;
    }
    if *mode == Mode::Update {
        expected.update(&verdicts)?;
        manual::replace(&format!("{name} results"), &suite.table(&verdicts))?;
        manual::replace(&format!("{name} reasons"), &expected.table())?;
    } else {
        expected.require_agreement(&verdicts, suite.is_strict())?;
    }
    expected.require_reasons()
}

fn require_native_passes(suite: &dyn Suite, verdicts: &[Verdict], is_whole: bool) -> Result<()> {
    let left_out: Vec<_> =
        verdicts.iter().filter(|verdict| !verdict.is_compared()).map(|it| &it.name).collect();
    if suite.is_strict() && !left_out.is_empty() {
        Err(format!("these fail natively: {left_out:?}"))?;
    }
    let compared = verdicts.len() - left_out.len();
    let minimum = if is_whole { suite.minimum() } else { 1 };
    if compared < minimum {
        Err(format!("{compared} cases pass natively, and at least {minimum} should"))?;
    }
    Ok(())
}
