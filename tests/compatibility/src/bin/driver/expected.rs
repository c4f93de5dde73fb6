//! A suite's list of expected failures.
//!
//! A line at the margin is a reason. Each indented line below it has a case, and the sides on
//! which the case fails. Comments are at the top, and start with `#`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use crate::Result;
use crate::case::{Case, Side};
use crate::compare::Verdict;

/// What starts the reason that `update` gives to a new failure.
const UNEXPLAINED: &str = "Unexplained: ";

/// What starts the reason of a case whose result depends on timing.
const AT_TIMES: &str = "At times: ";

pub struct Expected {
    path: PathBuf,
    comments: String,
    reasons: BTreeMap<(String, Side), String>,
}

impl Expected {
    pub fn read(path: PathBuf) -> Result<Expected> {
        let text = fs::read_to_string(&path)?;
        let (mut comments, mut reasons, mut reason) = (String::new(), BTreeMap::new(), None);
        for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            let bad = |problem| format!("{}:{}: {problem}", path.display(), index + 1);
            if line.starts_with('#') {
                comments += &format!("{line}\n");
            } else if !line.starts_with(char::is_whitespace) {
                reason = Some(line);
            } else {
                let reason = reason.ok_or_else(|| bad("a reason must come first"))?;
                let (name, sides) =
                    line.trim().split_once(' ').ok_or_else(|| bad("the case has no side"))?;
                for word in sides.split_whitespace() {
                    let side = Side::ALL.into_iter().find(|it| it.to_string() == word);
                    let side = side
                        .ok_or_else(|| bad("a side is pku, process, run, hardened or learned"))?;
                    if reasons.insert((name.to_owned(), side), reason.to_owned()).is_some() {
                        Err(bad("the case is listed twice"))?;
                    }
                }
            }
        }
        Ok(Expected { path, comments, reasons })
    }

    pub fn has(&self, name: &str, side: Side) -> bool {
        self.reasons.contains_key(&(name.to_owned(), side))
    }

    pub fn allows_either_result(&self, name: &str, side: Side) -> bool {
        let reason = self.reasons.get(&(name.to_owned(), side));
        reason.is_some_and(|reason| reason.starts_with(AT_TIMES))
    }

    pub fn require_reasons(&self) -> Result<()> {
        if self.reasons.values().any(|reason| reason.starts_with(UNEXPLAINED)) {
            let path = self.path.display();
            Err(format!("{path} has unexplained failures: give reasons, and run with --reasons"))?;
        }
        Ok(())
    }

    pub fn require_known_names(&self, cases: &[Case]) -> Result<()> {
        match self.reasons.keys().find(|(name, _)| cases.iter().all(|case| case.name != *name)) {
            Some((name, _)) => Err(format!("{}: no case is named {name}", self.path.display()))?,
            None => Ok(()),
        }
    }

    /// Fails for a failure that is not listed and, if `is_strict`, for a listed case that passes.
    pub fn require_agreement(&self, verdicts: &[Verdict], is_strict: bool) -> Result<()> {
        let mut count = 0;
        for verdict in verdicts {
            let name = &verdict.name;
            for (side, failure) in verdict.failures().filter(|it| !self.has(name, it.0)) {
                println!("FAILED: {name} on {side}: {}", failure.summary);
                count += 1;
            }
            for side in Side::ALL {
                let may_pass = !is_strict && self.allows_either_result(name, side);
                if verdict.passes(side) && self.has(name, side) && !may_pass {
                    println!("Listed, but passes: {name} on {side}");
                    count += usize::from(is_strict);
                }
            }
        }
        if count > 0 {
            let path = self.path.display();
            Err(format!("{count} results differ from {path}: fix them, or run with --update"))?;
        }
        Ok(())
    }

    /// Lists the failures in `verdicts`, and keeps the reasons that it has for them. A listed case
    /// stays if it was left out or fails only at times, since another run may differ.
    pub fn update(&mut self, verdicts: &[Verdict]) -> Result<()> {
        let mut old = std::mem::take(&mut self.reasons);
        for verdict in verdicts {
            for (side, failure) in verdict.failures() {
                let key = (verdict.name.clone(), side);
                let reason = old.remove(&key).filter(|reason| !reason.starts_with(UNEXPLAINED));
                let observed = || format!("{UNEXPLAINED}{}", without_addresses(&failure.summary));
                self.reasons.insert(key, reason.unwrap_or_else(observed));
            }
            self.reasons.extend(old.extract_if(.., |(name, _), reason| {
                *name == verdict.name && (!verdict.is_compared() || reason.starts_with(AT_TIMES))
            }));
        }
        let mut text = self.comments.clone();
        for (reason, cases) in self.by_reason() {
            text += &format!("\n{reason}\n");
            for (name, sides) in cases {
                let sides: Vec<_> = sides.iter().map(Side::to_string).collect();
                text += &format!("    {name} {}\n", sides.join(" "));
            }
        }
        Ok(fs::write(&self.path, text)?)
    }

    /// The manual's table of reasons.
    pub fn table(&self) -> String {
        if self.reasons.is_empty() {
            return "None fails.\n".to_owned();
        }
        let mut text = "| Why it fails | Cases |\n|---|---|\n".to_owned();
        for (reason, cases) in self.by_reason() {
            let cell = |(name, sides): (&&str, &Vec<Side>)| {
                let words: Vec<_> = sides.iter().map(Side::to_string).collect();
                match sides[..] == Side::DOMAINS || sides[..] == Side::COMMANDS {
                    true => format!("`{name}`"),
                    false => format!("`{name}` ({})", words.join(", ")),
                }
            };
            let cells: Vec<_> = cases.iter().map(cell).collect();
            text += &format!("| {} | {} |\n", reason.replace('|', "\\|"), cells.join(", "));
        }
        text
    }

    fn by_reason(&self) -> BTreeMap<&str, BTreeMap<&str, Vec<Side>>> {
        let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for ((name, side), reason) in &self.reasons {
            groups.entry(&**reason).or_default().entry(&**name).or_default().push(*side);
        }
        groups
    }
}

/// Makes messages equal that differ only in their hexadecimal numbers.
fn without_addresses(text: &str) -> String {
    let parts = text.split("0x").enumerate().map(|(index, part)| match index {
        0 => part,
        _ => part.trim_start_matches(|digit: char| digit.is_ascii_hexdigit()),
    });
    parts.collect::<Vec<_>>().join("0x…")
}
