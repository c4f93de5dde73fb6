//! Host: turns the paths on the command line into a list of files.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};

use sdrad_base::os::FileId;

use super::report::Report;

pub struct Entry {
    pub path: PathBuf,
    pub id: FileId,
    /// Whether the user named the file, and not just a folder above it.
    pub named: bool,
}

#[derive(Default)]
struct Walk {
    files: Vec<Entry>,
    seen: HashSet<FileId>,
    folders: VecDeque<PathBuf>,
    /// Symbolic links wait until the folders are done, so that a file is listed under its own name.
    links: VecDeque<PathBuf>,
}

/// Every regular file at or below `paths`, once.
pub fn files(paths: &[&PathBuf], report: &mut Report) -> Vec<Entry> {
    let mut walk = Walk::default();
    for path in paths {
        walk.visit(path, true, report);
    }
    loop {
        if let Some(folder) = walk.folders.pop_front() {
            report.progress(format_args!("{} files listed", walk.files.len()));
            if let Err(error) = walk.list(&folder, report) {
                report.error(folder.display(), format_args!("cannot list the folder: {error}"));
            }
        } else if let Some(link) = walk.links.pop_front() {
            walk.visit(&link, false, report);
        } else {
            return walk.files;
        }
    }
}

impl Walk {
    fn list(&mut self, folder: &Path, report: &mut Report) -> io::Result<()> {
        let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_cached_key(DirEntry::file_name);
        for entry in entries {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.links.push_back(entry.path());
            } else {
                self.visit(&entry.path(), false, report);
            }
        }
        Ok(())
    }

    fn visit(&mut self, path: &Path, named: bool, report: &mut Report) {
        let metadata = match fs::metadata(path) {
            Ok(metadata) => metadata,
            Err(error) if !named && leads_nowhere(path, &error) => return,
            Err(error) => return report.error(path.display(), error),
        };
        let id = FileId::from(&metadata);
        if !self.seen.insert(id) {
            return;
        }
        if metadata.is_dir() {
            self.folders.push_back(path.to_owned());
        } else if metadata.is_file() || named {
            self.files.push(Entry { path: path.to_owned(), id, named });
        } else {
            report.not_elf += 1;
        }
    }
}

/// Whether there is no file at `path`, as at the end of a dangling link or a loop of links.
fn leads_nowhere(path: &Path, error: &io::Error) -> bool {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::ENOTDIR) => true,
        // The kernel also gives up on a good link, if the way to its folder took too many.
        Some(libc::ELOOP) => fs::canonicalize(path.parent().unwrap_or(path))
            .is_ok_and(|folder| !folder.join(path.file_name().unwrap_or_default()).exists()),
        _ => false,
    }
}
