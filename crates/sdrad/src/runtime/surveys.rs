//! Host: the sites in each file that has been mapped as code. A file is scanned once.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use sdrad_scan::{Source, Survey};

use super::program::Program;
use crate::os::{self, FileId};

const MOST: usize = 1024;

/// Tells one state of a file from the next: its size, and the time of its last change.
type Version = (i64, Duration);

pub static SURVEYS: Mutex<BTreeMap<FileId, (Version, Arc<Survey>)>> = Mutex::new(BTreeMap::new());

/// The survey of `file`, or nothing if it is not an ELF file for this machine.
pub fn of(file: &File, program: &Program) -> Option<Arc<Survey>> {
    let status: libc::stat = os::status(file.as_raw_fd()).ok().filter(os::is_regular)?;
    let changed: Duration = Duration::new(status.st_ctime as u64, status.st_ctime_nsec as u32);
    let (id, version): (FileId, Version) = (FileId::of(&status), (status.st_size, changed));
    if let Some((_, survey)) = os::lock(&SURVEYS).get(&id).filter(|known| known.0 == version) {
        return Some(Arc::clone(survey));
    }

    // A second change within one tick of the file system's clock leaves the time as it is.
    let tick: Duration = Duration::from_millis(if status.st_ctime_nsec == 0 { 2000 } else { 20 });
    let settled: bool =
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.abs_diff(changed) > tick);
    let mut survey: Survey = sdrad_scan::survey(Source::File(file)).ok()?;
    let start: usize = program.executable.range.start;
    if program.locate(start).is_some_and(|(executable, _)| executable == id) {
        survey.sites.retain(|site| !is_gate(start + site.pattern.start as usize));
    }
    let survey: Arc<Survey> = Arc::new(survey);
    if settled {
        let mut surveys = os::lock(&SURVEYS);
        if surveys.len() >= MOST {
            surveys.pop_last();
        }
        surveys.insert(id, (version, Arc::clone(&survey)));
    }
    Some(survey)
}

/// Whether the pattern at `address` in the host is one of the gate's, which a check follows.
pub fn is_gate(address: usize) -> bool {
    sdrad_sys::sdrad_checked_sites.contains(&address)
}
