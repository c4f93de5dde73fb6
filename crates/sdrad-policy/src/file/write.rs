//! Host or domain: from the terms of a policy to the text of its file.

use std::collections::BTreeMap;

use super::{PolicyError, VERSION, check_size};
use crate::flaw::Flaw;
use crate::rule::{Rule, validate_errno};
use crate::spelling::{line, quoted, test};
use crate::syscall::Test;
use crate::terms::{Base, Terms};

pub(crate) fn write(terms: &Terms) -> Result<String, PolicyError> {
    let text = format!("version = {VERSION}\n{}", table(terms, "")?);
    check_size(text.len()).map(|()| text)
}

/// The names of the tables within it start with `prefix`.
fn table(terms: &Terms, prefix: &str) -> Result<String, PolicyError> {
    if !terms.lent.is_empty() {
        return Err(PolicyError::new(
            "a lent descriptor cannot be written to a file",
            "write the policy without it, and call `lend` after reading the file",
        ));
    }
    let base = match terms.base {
        Base::Standard => "standard",
        Base::DenyAll => "deny-all",
        Base::Learning(_) => {
            let what = "a learning policy cannot be written to a file";
            return Err(PolicyError::new(what, "write what `learned` returns"));
        }
    };
    let mut text = format!("base = \"{base}\"\n");
    if let Some(errno) = terms.errno {
        validate_errno(errno).map_err(PolicyError::flawed)?;
        text += &match crate::errno::name(errno) {
            Some(name) => format!("errno = \"{name}\"\n"),
            None => format!("errno = {errno}\n"),
        };
    }
    let mut lists: BTreeMap<&str, String> = BTreeMap::new();
    let mut calls = String::new();
    for rule in &terms.rules {
        writable(rule).map_err(|flaw| {
            PolicyError::new(format!("cannot write `{rule:?}`: {}", flaw.what), flaw.help)
        })?;
        match (rule, rule.subject()) {
            (Rule::Syscall(call), _) => {
                calls += &format!("\n[[{prefix}syscall]]\nname = {}\n", quoted(call.name.as_ref()));
                if !call.tests.is_empty() {
                    calls += "tests = [\n";
                    calls.extend(call.tests.iter().map(|it| format!("    {},\n", test(it))));
                    calls += "]\n";
                }
            }
            (Rule::ConfinedTo(program, narrower), _) => {
                let inner = table(&Terms::of(narrower), &format!("{prefix}confined_to."))?;
                let program = quoted(program.as_ref());
                calls += &format!("\n[[{prefix}confined_to]]\nprogram = {program}\n{inner}");
            }
            (_, Some(subject)) => {
                *lists.entry(rule.key()).or_default() += &format!("    {},\n", quoted(&subject));
            }
            (_, None) => text += &format!("{}\n", line(rule)),
        }
    }
    text.extend(lists.iter().map(|(key, items)| format!("{key} = [\n{items}]\n")));
    Ok(text + &calls)
}

fn writable(rule: &Rule) -> Result<(), Flaw> {
    rule.validate()?;
    let is_unicode = match rule {
        Rule::Syscall(call) => !call
            .tests
            .iter()
            .any(|it| matches!(&it.1, Test::Text(text) if text.to_str().is_none())),
        _ => rule.subject().is_none_or(|subject| subject.to_str().is_some()),
    };
    is_unicode.then_some(()).ok_or_else(|| {
        Flaw::new(
            "TOML holds only UTF-8",
            "name its folder, or add the rule after reading the file",
        )
    })
}
