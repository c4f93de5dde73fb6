//! Host or domain: resolves the paths of rules, and finds the rules for a path.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Component, Path, PathBuf};

use crate::Address;

/// The kernel's limit on the links in one path.
const MAX_LINKS: usize = 40;
const THREAD_SELF: &str = "/proc/thread-self";
/// Stands for the calling thread's folder. Unlike `/proc/thread-self`, it lies below
/// `/proc/self` as the real one does.
const OWN_TASK: &str = "/proc/self/task/self";

/// Where a path leads.
pub struct Resolved {
    /// Without links as far as it exists, and [`portable`].
    pub path: PathBuf,
    /// Each folder and link that the kernel passes.
    pub way: Vec<PathBuf>,
    /// What is there.
    pub found: io::Result<Metadata>,
    /// Whether it is there, or lacks only its last name.
    pub has_folder: bool,
}

/// Walks name by name, because `canonicalize` tells neither the way nor how far it got.
pub fn resolve(path: &Path) -> io::Result<Resolved> {
    let mut rest = std::path::absolute(path)?;
    let mut at = PathBuf::new();
    let mut way = Vec::new();
    let mut links: usize = 0;
    let (found, has_folder) = loop {
        let mut names = rest.components();
        let Some(name) = names.next() else { break (fs::metadata(&at), true) };
        let mut after: PathBuf = names.as_path().into();
        // The kernel judges `..` too, which fails after the name of a file.
        let next = at.join(name);
        let step = fs::symlink_metadata(&next).and_then(|found| {
            links += usize::from(found.is_symlink());
            match links {
                0..=MAX_LINKS => found.is_symlink().then(|| fs::read_link(&next)).transpose(),
                _ => Err(io::Error::from_raw_os_error(libc::ELOOP)),
            }
        });
        match (step, name) {
            (Err(error), _) => {
                let is_last = after.as_os_str().is_empty();
                let creatable = is_last && error.kind() == io::ErrorKind::NotFound;
                at = before_dots(&next.join(after)).components().collect();
                break (Err(error), creatable);
            }
            (Ok(_), Component::CurDir) => {}
            (Ok(_), Component::ParentDir) => drop(at.pop()),
            (Ok(target), _) => {
                way.push(portable(&next).into());
                match target {
                    Some(target) => after = target.components().chain(after.components()).collect(),
                    None => at = next,
                }
            }
        }
        rest = after;
    };
    Ok(Resolved { path: portable(&at).into(), way, found, has_folder })
}

/// In a resolved path `..` can follow only a name that is missing, where the kernel stops.
pub fn before_dots(path: &Path) -> &Path {
    let last_dots = path.ancestors().filter(|path| path.ends_with(Component::ParentDir)).last();
    last_dots.and_then(Path::parent).unwrap_or(path)
}

/// Takes this process's and this thread's numbers out of a path in `/proc`, so that a rule
/// means the same after a `fork`, and in the next run.
pub fn portable(path: &Path) -> Cow<'_, Path> {
    let own = || -> Option<PathBuf> {
        let rest = path.strip_prefix("/proc").ok()?;
        // `getpid` may count in another namespace than this `/proc` does.
        let task = fs::read_link(THREAD_SELF).ok()?;
        let (name, rest) = match rest.strip_prefix(&task) {
            Ok(rest) => (OWN_TASK, rest),
            Err(_) => ("/proc/self", rest.strip_prefix(task.iter().next()?).ok()?),
        };
        Some(Path::new(name).iter().chain(rest).collect())
    };
    own().map_or(Cow::Borrowed(path), Cow::Owned)
}

/// A [`portable`] path as a rule would spell it.
pub fn spelt(path: &Path) -> PathBuf {
    moved(path, OWN_TASK, THREAD_SELF)
}

/// Undoes [`spelt`].
pub fn unspelt(path: &Path) -> PathBuf {
    moved(path, THREAD_SELF, OWN_TASK)
}

fn moved(path: &Path, from: &str, to: &str) -> PathBuf {
    path.strip_prefix(from)
        .map_or_else(|_| path.into(), |rest| Path::new(to).iter().chain(rest).collect())
}

/// What the rules say of one path. To have an entry at all allows looking it up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Grant {
    pub read_below: bool,
    pub list: bool,
    pub write_below: bool,
    pub write_itself: bool,
    pub exec: bool,
    pub confines_below: bool,
}

/// A look-up costs one hash for each ancestor, however many rules there are. All paths are
/// [`portable`].
#[derive(Debug, Default)]
pub struct Tree(HashMap<PathBuf, Grant>);

impl Tree {
    pub fn entry(&mut self, path: &Path) -> &mut Grant {
        for folder in path.ancestors().skip(1) {
            if self.0.contains_key(folder) {
                break;
            }
            self.0.insert(folder.into(), Grant::default());
        }
        self.0.entry(path.into()).or_default()
    }

    pub fn exactly(&self, path: &Path) -> Option<&Grant> {
        self.0.get(path)
    }

    /// Whether `test` holds for the path or a folder above it.
    pub fn covers(&self, path: &Path, test: impl Fn(&Grant) -> bool) -> bool {
        !path.components().any(|name| name == Component::ParentDir)
            && path.ancestors().filter_map(|path| self.0.get(path)).any(test)
    }
}

impl Address {
    /// The form in which rules hold it.
    pub(super) fn portable(&self) -> Address {
        match self {
            Address::Internet(address) => Address::internet(*address),
            Address::Unix(path) => Address::Unix(portable(path).into()),
            Address::Abstract(_) => self.clone(),
        }
    }
}
