//! Host: records what domains use, and finds the least rules for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::paths::{resolve, spelt, unspelt};
use super::rule::{Access, Rule};
use super::rules::is_plain_socket;
use super::{Address, Rules, Want};

/// A domain chooses what is recorded, and must not exhaust the host's memory with it.
const MOST_BYTES: usize = 8 << 20;

#[derive(Clone, Default)]
pub struct Record(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    /// With each, whether its path was a link at first, and so may be one in the next run.
    rules: BTreeMap<Rule, bool>,
    bytes: usize,
}

impl Record {
    pub fn note(&self, rule: Rule) {
        {
            let notes: MutexGuard<'_, Notes> = self.lock();
            if notes.bytes > MOST_BYTES || notes.rules.contains_key(&rule) {
                return;
            }
        }
        let is_link: bool = rule.path().is_some_and(is_link);
        let bytes: usize = 2 * size_of::<Rule>() + rule.subject().map_or(0, |name| name.len());
        let mut notes: MutexGuard<'_, Notes> = self.lock();
        notes.rules.entry(rule).or_insert(is_link);
        notes.bytes += bytes;
        if notes.bytes > MOST_BYTES {
            drop(notes);
            crate::runtime::sealed::while_closed(|| {
                tracing::warn!(
                    "a learning policy's record is full, so what it learns is incomplete"
                )
            });
        }
    }

    /// Goes from the widest rules to the narrowest, and takes each that adds something.
    pub fn least_rules(&self) -> BTreeSet<Rule> {
        let noted: BTreeMap<Rule, bool> = self.lock().rules.clone();
        let mut rules: Vec<Rule> =
            noted.into_iter().filter_map(|(rule, was_link)| lasting(rule, was_link)).collect();
        // Binding may have needed a folder that is gone now.
        let folders: Vec<Rule> = rules.iter().filter_map(folder_for_socket).collect();
        rules.extend(folders);
        rules.sort_by_cached_key(|rule| (rank(rule), rule.clone()));

        let sockets: BTreeSet<PathBuf> = rules
            .iter()
            .filter(|rule| matches!(rule, Rule::Listen(_)))
            .filter_map(|rule| rule.path().map(PathBuf::from))
            .collect();
        let mut so_far: Rules = Rules::default();
        rules.retain(|rule| {
            let implied: bool = match rule {
                Rule::Path(Access::Write, path) if sockets.contains(path) => true,
                _ => is_implied(rule, &so_far),
            };
            // What is still bad, such as connecting to port 0, no rule can allow.
            !implied && so_far.add(rule).is_ok()
        });
        rules.into_iter().collect()
    }

    fn lock(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartialEq for Record {
    fn eq(&self, other: &Record) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Record {}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// The links to the own process and thread stand for folders.
fn is_link(path: &Path) -> bool {
    path.is_symlink() && path != "/proc/self" && path != "/proc/thread-self"
}

/// Whether a rule for the path would be valid now, and be for that very path. Through a link
/// it would allow what the run never touched.
fn holds(access: Access, path: &Path) -> bool {
    resolve(path).is_ok_and(|target| {
        let valid: bool = target.found.is_ok() || (access == Access::Write && target.has_folder);
        valid && spelt(&target.path) == path
    })
}

fn nearest_writable(path: &Path) -> Option<Rule> {
    let path: &Path = path.ancestors().find(|path| holds(Access::Write, path))?;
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
        Rule::Path(Access::Write, _) => (0, Reverse(0)),
        Rule::Connect(_) | Rule::Listen(_) | Rule::Threads => (1, Reverse(0)),
        Rule::Path(Access::Read | Access::Exec, _) | Rule::Syscall(_) => (2, Reverse(0)),
        // A look-up implies those on its way, whose own ways are shorter.
        Rule::Path(Access::Lookup, path) => {
            (3, Reverse(resolve(path).map_or(0, |to| to.way.len() + to.path.iter().count())))
        }
    }
}

fn is_implied(rule: &Rule, rules: &Rules) -> bool {
    match rule {
        Rule::Path(access, path) => {
            let path: PathBuf = unspelt(path);
            rules.has_rule_for(&match access {
                Access::Lookup => Want::Lookup(&path),
                Access::Read => Want::Read(&path),
                Access::Write => Want::Write(&path),
                Access::Exec => Want::Exec(&path),
            })
        }
        Rule::Syscall(call) => {
            let is_for = |family| {
                Want::Socket(family).least_rule() == *rule || is_plain_socket(call, family)
            };
            let has_address = |family| is_for(family) && rules.has_rule_for(&Want::Socket(family));
            rules.allows_any(call)
                || [libc::AF_INET, libc::AF_INET6, libc::AF_UNIX].into_iter().any(has_address)
        }
        _ => false,
    }
}
