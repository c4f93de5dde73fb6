//! Host or domain: a rule as a policy file spells it, which messages show too.

use std::ffi::OsStr;

use crate::rule::Rule;
use crate::syscall::Test;

/// One rule on one line, for a message.
pub fn line(rule: &Rule) -> String {
    let value: String = match (rule, rule.subject()) {
        (Rule::Syscall(call), _) => {
            let name = quoted(call.name.as_ref());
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

pub fn test((argument, test): &(usize, Test)) -> String {
    let test = match test {
        Test::Equals(value) => format!("equals = {value}"),
        Test::Masked { mask, value } => format!("mask = {mask:#x}, value = {value:#x}"),
        Test::AtMost(most) => format!("at_most = {most}"),
        Test::Text(text) => format!("text = {}", quoted(text)),
    };
    format!("{{ argument = {argument}, {test} }}")
}

/// A domain chooses the names that are learned, so a reviewer must see each character of them.
pub fn quoted(text: &OsStr) -> String {
    let mut quoted = String::from('"');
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

/// Whether a character could steer a terminal, or cannot be seen.
pub fn is_hidden(c: char) -> bool {
    !matches!(c, '"' | '\'' | '\\') && c.escape_debug().len() > 1
}
