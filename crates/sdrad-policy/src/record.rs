//! Host or domain: records what domains use under a learning policy.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::rule::Rule;

/// A domain chooses what is recorded, and must not exhaust the host's memory with it.
const MAX_BYTES: usize = 8 << 20;

#[derive(Clone, Default)]
pub struct Record(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    /// With each, whether its path was a link at first, and so may be one in the next run.
    rules: BTreeMap<Rule, bool>,
    /// The files and folders that domains have made.
    made: BTreeMap<PathBuf, Lifetime>,
    bytes: usize,
    overflowed: bool,
}

/// Whether a name that a run has made will differ in the next run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lifetime {
    Fixed,
    /// It will if it is gone when the run ends.
    RandomIfGone,
    Random,
}

impl Record {
    pub fn note_made(&self, path: &Path, lifetime: Lifetime) {
        let mut notes = self.lock();
        if notes.bytes <= MAX_BYTES && notes.made.insert(path.into(), lifetime).is_none() {
            notes.bytes += path.as_os_str().len();
            notes.overflowed = notes.bytes > MAX_BYTES;
        }
    }

    pub fn made(&self) -> BTreeMap<PathBuf, Lifetime> {
        self.lock().made.clone()
    }

    pub fn note(&self, rule: Rule) {
        {
            let notes = self.lock();
            if notes.bytes > MAX_BYTES || notes.rules.contains_key(&rule) {
                return;
            }
        }
        let is_link = rule.path().is_some_and(is_link);
        let bytes: usize = 2 * size_of::<Rule>() + rule.subject().map_or(0, |name| name.len());
        let mut notes = self.lock();
        notes.rules.entry(rule).or_insert(is_link);
        notes.bytes += bytes;
        notes.overflowed = notes.bytes > MAX_BYTES;
    }

    fn lock(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each rule, and whether its path was a link at first.
    pub fn noted(&self) -> BTreeMap<Rule, bool> {
        self.lock().rules.clone()
    }

    /// Whether the record has become full since this was last asked.
    pub fn take_overflow(&self) -> bool {
        std::mem::take(&mut self.lock().overflowed)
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
