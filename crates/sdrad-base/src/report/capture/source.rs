//! Host: finds the file that an object was mapped from, if it is still the same.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::os::FileId;
use crate::os::objects::{self, Object};

/// Leads to the running program even after it is replaced. It cannot be written.
const EXECUTABLE: &str = "/proc/self/exe";

/// One state of a file's contents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Version {
    pub file: FileId,
    /// Seconds and nanoseconds. Unlike the modification time, this cannot be set back.
    pub changed: (i64, i64),
    pub size: u64,
}

impl Version {
    fn of(status: &Metadata) -> Version {
        Version {
            file: FileId::from(status),
            changed: (status.ctime(), status.ctime_nsec()),
            size: status.len(),
        }
    }
}

pub struct Source {
    path: PathBuf,
    pub version: Version,
}

impl Source {
    pub fn at(path: &Path) -> Option<Source> {
        let status = fs::metadata(path).ok().filter(Metadata::is_file)?;
        Some(Source { path: path.to_owned(), version: Version::of(&status) })
    }

    /// The file behind `object`, which was mapped at the time `crashed`.
    pub fn of(object: &Object, crashed: SystemTime) -> Option<Source> {
        let executable = Source::at(EXECUTABLE.as_ref());
        let source = match object.file {
            Some(file) if executable.as_ref().is_some_and(|own| own.version.file == file) => {
                return executable;
            }
            Some(file) => Source::at(&object.path).filter(|found| found.version.file == file)?,
            None if std::env::current_exe().is_ok_and(|it| it == object.path) => return executable,
            None => Source::of_host_library(object)?,
        };
        // An inode can be written in place, or go to a new file once it is unmapped.
        let crashed = crashed.duration_since(UNIX_EPOCH).ok()?;
        (source.version.changed <= (crashed.as_secs() as i64, crashed.subsec_nanos().into()))
            .then_some(source)
    }

    /// The kernel lists a file that was replaced under another name.
    fn of_host_library(object: &Object) -> Option<Source> {
        let path = fs::canonicalize(&object.path).ok()?;
        objects::file_mappings()
            .ok()?
            .iter()
            .find(|mapping| mapping.range.start == object.range.start && mapping.path == path)
            .and_then(|mapping| Source::at(&mapping.path))
    }

    /// Gives `reader` the file. Its result counts only if the file stayed the same.
    pub fn read<T>(&self, reader: impl FnOnce(&File) -> Option<T>) -> Option<T> {
        // A FIFO or a terminal may have taken the path meanwhile.
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = File::options().read(true).custom_flags(flags).open(&self.path).ok()?;
        let is_same = || file.metadata().is_ok_and(|status| Version::of(&status) == self.version);
        is_same().then(|| reader(&file))?.filter(|_| is_same())
    }
}
