//! The conformance cases of the Open POSIX Test Suite.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol};

use crate::build::{self, Linked};
use crate::case::{Case, Exclusion, Launch, Protocol, Side};
use crate::compare::{self, Verdict};
use crate::{Result, Suite, package_path, parallel};

const AIO: &[&str] = &["aio_", "lio_"];

/// The rows of the table. A case belongs to the first that has a prefix of its name.
const AREAS: [(&str, &[&str]); 9] = [
    ("Asynchronous I/O", AIO),
    ("Clocks and timers", &["clock", "nanosleep", "timer_"]),
    ("Memory", &["mlock", "mmap", "munlock", "munmap", "shm_"]),
    ("Message queues", &["mq_"]),
    ("Scheduling", &["sched_"]),
    ("Semaphores", &["sem_"]),
    ("Signals", &["kill", "pthread_kill", "pthread_sigmask", "raise", "sig"]),
    ("Threads", &["pthread_"]),
    ("Others", &[""]),
];

pub struct Posix {
    /// The unpacked source package.
    pub source: PathBuf,
}

impl Posix {
    fn interfaces(&self) -> PathBuf {
        self.source.join("conformance/interfaces")
    }

    /// Compiles a case as a shared object, which both launchers can load.
    fn compile(&self, folder: &Path, name: &str, forks: bool) -> Result<Case> {
        let source = self.interfaces().join(format!("{name}.c"));
        let object = format!("{name}.so");
        let mut gcc = Command::new("gcc");
        gcc.args([
            "-O0",
            "-w",
            "-pipe",
            "-std=gnu99",
            "-D_POSIX_C_SOURCE=200112L",
            "-D_GNU_SOURCE",
        ]);
        // Some cases use variables that they never set, and each launcher leaves another stack.
        gcc.arg("-ftrivial-auto-var-init=zero");
        // As in an executable, a case's own names come before libc's.
        gcc.args(["-shared", "-fPIC", "-Wl,-Bsymbolic", "-pthread"]);
        gcc.arg("-I").arg(self.source.join("include")).arg(&source).arg("-lrt");
        let prelude = package_path("aio.h");
        let mut inputs = vec![&*source];
        if AIO.iter().any(|prefix| name.starts_with(prefix)) {
            gcc.arg("-include").arg(&prelude);
            inputs.push(&prelude);
        }
        let launch = match build::make(&folder.join(&object), &inputs, &mut gcc) {
            Err(error) => Err(Exclusion::FailsNatively(format!("{error}\n"))),
            Ok(()) if imports_fork(&folder.join(&object))? != forks => Err(Exclusion::OtherSuite),
            Ok(()) => Ok(Launch {
                protocol: Protocol::Main,
                launchers: ".".to_owned(),
                object: Some(object),
                policy: None,
                environment: Vec::new(),
            }),
        };
        Ok(Case { name: name.to_owned(), launch })
    }

    /// Compiles the cases. It compares either those that fork or the others.
    pub fn cases(&self, folder: &Path, prefix: &str, forks: bool) -> Result<Vec<Case>> {
        let mut names = Vec::new();
        find_cases(&self.interfaces(), "", &mut names)?;
        names.retain(|name| name.starts_with(prefix));
        // The cases of timers sleep longest, and come last in the alphabet.
        names.sort_by(|left, right| right.cmp(left));
        println!("Building {} cases", names.len());
        build::launchers(folder, &Linked::default())?;
        let cases =
            parallel::map(&names, parallel::cores(), |name| self.compile(folder, name, forks));
        cases.into_iter().collect()
    }
}

impl Suite for Posix {
    fn build(&self, folder: &Path, prefix: &str) -> Result<Vec<Case>> {
        self.cases(folder, prefix, false)
    }

    fn folder(&self) -> &'static str {
        "posix"
    }

    /// Most of a case's time is sleep.
    fn width(&self) -> usize {
        96
    }

    fn is_strict(&self) -> bool {
        false
    }

    fn minimum(&self) -> usize {
        1100
    }

    fn table(&self, verdicts: &[Verdict]) -> String {
        let area_of = |verdict: &Verdict| {
            let has = |prefixes: &[&str]| prefixes.iter().any(|it| verdict.name.starts_with(it));
            AREAS.iter().find(|(_, prefixes)| has(prefixes)).map(|&(area, _)| area)
        };
        let mut text = "| Area | Need `fork` | Fail natively | Compared | Pass with keys | \
                        Pass in a process |\n|---|--:|--:|--:|--:|--:|\n"
            .to_owned();
        for (area, _) in AREAS {
            text += &row(area, verdicts.iter().filter(|it| area_of(it) == Some(area)).collect());
        }
        text += &row("**All**", verdicts.iter().collect());
        let [keys, process] = Side::DOMAINS.map(|side| compare::share(verdicts, side));
        text + &format!("\nSo {keys} pass with keys, and {process} in a process.\n")
    }
}

fn row(title: &str, verdicts: Vec<&Verdict>) -> String {
    let count = |test: &dyn Fn(&Verdict) -> bool| verdicts.iter().filter(|it| test(it)).count();
    let forking = count(&|verdict| matches!(verdict.results, Err(Exclusion::OtherSuite)));
    let compared = count(&Verdict::is_compared);
    let failing = verdicts.len() - forking - compared;
    let [keys, process] = Side::DOMAINS.map(|side| count(&|verdict| verdict.passes(side)));
    format!("| {title} | {forking} | {failing} | {compared} | {keys} | {process} |\n")
}

/// A case's file is named for its assertion and its number, as in `sigwait/1-2.c`.
fn find_cases(folder: &Path, parents: &str, names: &mut Vec<String>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let file = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            find_cases(&entry.path(), &format!("{parents}{file}/"), names)?;
        } else if let Some(stem) = file.strip_suffix(".c")
            && stem.split('-').all(|number| number.parse::<u32>().is_ok())
        {
            names.push(format!("{parents}{stem}"));
        }
    }
    Ok(())
}

fn imports_fork(object: &Path) -> Result<bool> {
    let bytes = fs::read(object)?;
    let file = ElfFile64::<Endianness>::parse(&*bytes).map_err(|error| error.to_string())?;
    Ok(file.dynamic_symbols().any(|symbol| symbol.name() == Ok("fork")))
}
