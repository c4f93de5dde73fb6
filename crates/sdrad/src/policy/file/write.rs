//! Host: from the terms of a policy to the text of its file.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use super::error::is_hidden;
use super::{PolicyError, VERSION, check_size, errno_name};
use crate::policy::rule::{Flaw, Rule, validate_errno};
use crate::policy::syscall::Test;
use crate::policy::{Base, Terms};

pub(in crate::policy) fn write(terms: &Terms) -> Result<String, PolicyError> {
    if !terms.lent.is_empty() {
        return Err(PolicyError::new(
            "a lent descriptor cannot be written to a file",
            "write the policy without it, and call `lend` after reading the file",
        ));
    }
    let base: &str = match terms.base {
        Base::Standard => "standard",
        Base::DenyAll => "deny-all",
        Base::Learning(_) => {
            let what: &str = "a learning policy cannot be written to a file";
            return Err(PolicyError::new(what, "write what `learned` returns"));
        }
    };
    let mut text: String = format!("version = {VERSION}\nbase = \"{base}\"\n");
    if let Some(errno) = terms.errno {
        validate_errno(errno).map_err(PolicyError::flawed)?;
        // The kernel's private errors have names too, which a file does not take.
        text += &match errno_name(errno).filter(|_| errno <= libc::EHWPOISON) {
            Some(name) => format!("errno = \"{name}\"\n"),
            None => format!("errno = {errno}\n"),
        };
    }
    let mut lists: BTreeMap<&str, String> = BTreeMap::new();
    let mut calls: String = String::new();
    for rule in &terms.rules {
        writable(rule).map_err(|flaw| {
            PolicyError::new(format!("cannot write `{rule:?}`: {}", flaw.what), flaw.help)
        })?;
        match (rule, rule.subject()) {
            (Rule::Syscall(call), _) => {
                calls += &format!("\n[[syscall]]\nname = {}\n", quoted(call.name.as_ref()));
                if !call.tests.is_empty() {
                    calls += "tests = [\n";
                    calls.extend(call.tests.iter().map(|it| format!("    {},\n", test(it))));
                    calls += "]\n";
                }
            }
            (_, Some(subject)) => {
                *lists.entry(rule.key()).or_default() += &format!("    {},\n", quoted(&subject));
            }
            (_, None) => text += &format!("{}\n", line(rule)),
        }
    }
    text.extend(lists.iter().map(|(key, items)| format!("{key} = [\n{items}]\n")));
    text += &calls;
    check_size(text.len())?;
    Ok(text)
}

/// One rule on one line, for a message.
pub(in crate::policy) fn line(rule: &Rule) -> String {
    let value: String = match (rule, rule.subject()) {
        (Rule::Syscall(call), _) => {
            let name: String = quoted(call.name.as_ref());
            match call.tests.iter().map(test).collect::<Vec<String>>().join(", ") {
                tests if tests.is_empty() => format!("[{{ name = {name} }}]"),
                tests => format!("[{{ name = {name}, tests = [{tests}] }}]"),
            }
        }
        (_, Some(subject)) => format!("[{}]", quoted(&subject)),
        (_, None) => "true".into(),
    };
    format!("{} = {value}", rule.key())
}

fn writable(rule: &Rule) -> Result<(), Flaw> {
    rule.validate()?;
    let is_unicode: bool = match rule {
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

fn test((argument, test): &(usize, Test)) -> String {
    let test: String = match test {
        Test::Equals(value) => format!("equals = {value}"),
        Test::Masked { mask, value } => format!("mask = {mask:#x}, value = {value:#x}"),
        Test::AtMost(most) => format!("at_most = {most}"),
        Test::Text(text) => format!("text = {}", quoted(text)),
    };
    format!("{{ argument = {argument}, {test} }}")
}

/// A domain chooses the names that are learned, so a reviewer must see each character of them.
fn quoted(text: &OsStr) -> String {
    let mut quoted: String = String::from('"');
    for c in text.to_string_lossy().chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\0'..='\u{ffff}' if is_hidden(c) => quoted += &format!("\\u{:04X}", u32::from(c)),
            _ if is_hidden(c) => quoted += &format!("\\U{:08X}", u32::from(c)),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
