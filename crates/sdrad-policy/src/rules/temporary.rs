//! Host or domain: tells the names that differ from run to run, for which a learned policy names the folder.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::record::Lifetime;
use crate::rule::{Access, Rule};

/// How many characters `mkstemp` chooses.
const RANDOM_LENGTH: usize = 6;
/// A shorter number is more likely a part of a fixed name than a process id.
const NUMBER_LENGTH: usize = 3;

/// How a file or a folder has been made.
pub struct Making<'a> {
    /// Whether the call would have failed if the name had been taken.
    pub is_exclusive: bool,
    pub mode: usize,
    /// Whether the maker, or a relative of it, has this process id.
    pub is_own_id: &'a dyn Fn(i32) -> bool,
}

impl Making<'_> {
    pub(super) fn lifetime(&self, path: &Path) -> Lifetime {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let mut numbers =
            name.split(|it| !it.is_ascii_digit()).filter(|it| it.len() >= NUMBER_LENGTH);
        let is_id = |digits: &[u8]| {
            str::from_utf8(digits).ok().and_then(|it| it.parse().ok()).is_some_and(self.is_own_id)
        };
        let is_mixed = name.split(|it| !it.is_ascii_alphanumeric()).any(looks_random);
        let is_private = self.is_exclusive && self.mode & 0o077 == 0;
        if numbers.clone().any(is_id) || is_private && (is_mixed || is_in_shared_folder(path)) {
            Lifetime::Random
        } else if is_private || is_mixed || numbers.next().is_some() {
            Lifetime::RandomIfGone
        } else {
            Lifetime::Fixed
        }
    }
}

/// A word may start with a capital, but has no others and no digits.
fn looks_random(word: &[u8]) -> bool {
    let kinds = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
    word.len() >= RANDOM_LENGTH && kinds.iter().filter(|is| word[1..].iter().any(is)).count() > 1
}

/// Such as `/tmp`.
fn is_in_shared_folder(path: &Path) -> bool {
    let folder = path.parent().and_then(|it| it.metadata().ok());
    folder.is_some_and(|it| it.permissions().mode() & libc::S_ISVTX != 0)
}

/// The rule that will do in the next run what `rule` has done in this one. `None` if it will itself.
pub fn for_next_run(rule: &Rule, made: &BTreeMap<PathBuf, Lifetime>) -> Option<Rule> {
    let Rule::Path(access, path) = rule else { return None };
    let is_random = |path: &&Path| match made.get(*path) {
        Some(Lifetime::Random) => true,
        Some(Lifetime::RandomIfGone) => path.symlink_metadata().is_err(),
        _ => false,
    };
    if matches!(access, Access::Exec | Access::Confined) {
        // A rule for a program needs it to be there at the start.
        let first_made = path.ancestors().filter(|it| made.contains_key(*it)).last();
        let folder = first_made
            .or((!path.exists()).then_some(path))?
            .ancestors()
            .skip(1)
            .find(|it| it.exists());
        return Some(Rule::Path(Access::Confined, folder?.into()));
    }
    if let Some(outermost) = path.ancestors().filter(is_random).last() {
        return Some(Rule::Path(Access::Write, outermost.parent()?.into()));
    }
    // The kernel numbers these.
    let folder =
        ["/proc/self/task", "/proc", "/dev/pts"].map(Path::new).into_iter().find(|folder| {
            let name = path.strip_prefix(folder).ok().and_then(|rest| rest.iter().next());
            name.is_some_and(|it| it.as_bytes().iter().all(u8::is_ascii_digit))
        })?;
    Some(Rule::Path(Access::Read.max(*access), folder.into()))
}
