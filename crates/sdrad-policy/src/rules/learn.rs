//! Host or domain: finds the least rules for what domains have used.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::paths::{resolve, spelt, unspelt};
use super::temporary::for_next_run;
use super::{AccessRequest, Rules, is_plain_socket};
use crate::Address;
use crate::record::Record;
use crate::rule::{Access, Rule};

/// Goes from the widest rules to the narrowest, and takes each that adds something.
pub fn least_rules(record: &Record) -> BTreeSet<Rule> {
    let made = record.made();
    let mut rules: Vec<Rule> = (record.noted().into_iter())
        .filter_map(|(rule, was_link)| match for_next_run(&rule, &made) {
            Some(wider) => lasting(wider, false),
            None => lasting(rule, was_link),
        })
        .collect();
    // Binding may have needed a folder that is gone now.
    let folders: Vec<Rule> = rules.iter().filter_map(folder_for_socket).collect();
    rules.extend(folders);
    rules.sort_by_cached_key(|rule| (rank(rule), rule.clone()));

    let sockets: BTreeSet<PathBuf> = rules
        .iter()
        .filter(|rule| matches!(rule, Rule::Listen(_)))
        .filter_map(|rule| rule.path().map(PathBuf::from))
        .collect();
    let mut so_far = Rules::default();
    rules.retain(|rule| {
        let implied = match rule {
            Rule::Path(Access::Write, path) if sockets.contains(path) => true,
            _ => is_implied(rule, &so_far),
        };
        // What is still bad, such as connecting to port 0, no rule can allow.
        !implied && so_far.add(rule).is_ok()
    });
    rules.into_iter().collect()
}

/// Whether a rule for the path would be valid now, and be for that very path. Through a link
/// it would allow what the run never touched.
fn holds(access: Access, path: &Path) -> bool {
    resolve(path).is_ok_and(|target| {
        let valid = target.found.is_ok() || (access == Access::Write && target.has_folder);
        valid && spelt(&target.path) == path
    })
}

fn nearest_writable(path: &Path) -> Option<Rule> {
    let path = path.ancestors().find(|path| holds(Access::Write, path))?;
    Some(Rule::Path(Access::Write, path.into()))
}

/// What stands in for a noted rule, now that the run has changed the files.
fn lasting(rule: Rule, was_link: bool) -> Option<Rule> {
    match rule {
        // The kernel's name for a pipe, or the like.
        _ if rule.path().is_some_and(Path::is_relative) => None,
        Rule::Path(Access::Write, path) if was_link => nearest_writable(path.parent()?),
        Rule::Path(Access::Write, path) => nearest_writable(&path),
        Rule::Path(access, path) if was_link || !holds(access, &path) => {
            Some(Rule::Path(Access::Lookup, path))
        }
        _ => Some(rule),
    }
}

fn folder_for_socket(rule: &Rule) -> Option<Rule> {
    match rule {
        Rule::Listen(Address::Unix(path)) if !holds(Access::Write, path) => nearest_writable(path),
        _ => None,
    }
}

/// Sorts a rule after any that could imply it. Within a rank, a folder sorts before its files.
fn rank(rule: &Rule) -> (u8, Reverse<usize>) {
    match rule {
        Rule::Path(Access::Write | Access::Confined, _) | Rule::ConfinedTo(..) => (0, Reverse(0)),
        Rule::Connect(_) | Rule::Listen(_) | Rule::Threads | Rule::Devices | Rule::IoUring => {
            (1, Reverse(0))
        }
        Rule::Path(Access::Read | Access::Exec, _) | Rule::Syscall(_) => (2, Reverse(0)),
        Rule::Path(Access::List, _) => (3, Reverse(0)),
        // A look-up implies those on its way, whose own ways are shorter.
        Rule::Path(Access::Lookup, path) => {
            (4, Reverse(resolve(path).map_or(0, |to| to.way.len() + to.path.iter().count())))
        }
    }
}

fn is_implied(rule: &Rule, rules: &Rules) -> bool {
    match rule {
        Rule::Path(access, path) => {
            let path = unspelt(path);
            rules.has_rule_for(&match access {
                Access::Lookup => AccessRequest::Lookup(&path),
                Access::List => AccessRequest::List(&path),
                Access::Read => AccessRequest::Read(&path),
                Access::Write => AccessRequest::Write(&path),
                Access::Exec | Access::Confined => AccessRequest::Confined(&path),
            })
        }
        Rule::Syscall(call) => {
            let is_for = |family| {
                AccessRequest::Socket(family).least_rule() == *rule || is_plain_socket(call, family)
            };
            let has_address =
                |family| is_for(family) && rules.has_rule_for(&AccessRequest::Socket(family));
            rules.allows_any(call)
                || [libc::AF_INET, libc::AF_INET6, libc::AF_UNIX].into_iter().any(has_address)
        }
        _ => false,
    }
}
