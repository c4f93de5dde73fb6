//! Scans what a live process could execute. The process is neither stopped nor changed.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use sdrad_scan::{Fix, Hit, LONGEST, PAGE, Role, Site, Source, Window};

use super::file::Inspection;
use super::finding::{Finding, Symbol, bytes_at};
use super::maps::{self, Mapping};
use super::report::Report;
use super::sweep;

/// How much is read at a time.
const CHUNK: usize = 1 << 20;
/// What a hit needs to either side of its start.
const MARGIN: u64 = Window::REACH + LONGEST as u64;

struct Scan<'a> {
    pid: u32,
    memory: File,
    mappings: &'a [Mapping],
    report: &'a mut Report,
    /// The start of the mapping that had the last hit, and what is known of its file.
    backing: Option<(u64, Option<(File, Inspection)>)>,
    done: u64,
    total: u64,
}

/// Fails only if the output cannot be written. Every other error goes to `report`.
pub fn scan(pid: u32, report: &mut Report) -> io::Result<()> {
    // Opened first, it reads as empty if the process runs another program meanwhile.
    let opened: io::Result<(File, Vec<Mapping>)> = File::open(format!("/proc/{pid}/mem"))
        .and_then(|memory| Ok((memory, maps::executable(pid)?)));
    let (memory, mappings): (File, Vec<Mapping>) = match opened {
        Ok((memory, mappings)) if !mappings.is_empty() => (memory, mappings),
        failed => {
            explain(pid, failed.err().unwrap_or(io::Error::from_raw_os_error(libc::ESRCH)), report);
            return Ok(());
        }
    };
    report.mappings += mappings.len() as u64;
    let total: u64 = mappings.iter().map(|mapping| mapping.range.end - mapping.range.start).sum();
    let mut scan: Scan =
        Scan { pid, memory, mappings: &mappings, report, backing: None, done: 0, total };
    // Execution runs on from one mapping into the next, and so can a pattern.
    for run in mappings.chunk_by(|low, high| low.range.end == high.range.start) {
        let (mut at, end): (u64, u64) = (run[0].range.start, run[run.len() - 1].range.end);
        while at < end {
            let failure: Option<io::Error>;
            (at, failure) = scan.readable(at..end)?;
            match failure {
                None => {}
                Some(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    let what: &str = "it ended or ran another program during the scan";
                    scan.report.error(format_args!("process {pid}"), what);
                    return Ok(());
                }
                Some(error) => at = scan.skip_unreadable(at, &error),
            }
        }
    }
    Ok(())
}

fn explain(pid: u32, error: io::Error, report: &mut Report) {
    let subject: String = format!("process {pid}");
    match error.raw_os_error() {
        Some(libc::ENOENT) => report.error(subject, "there is no such process"),
        Some(libc::ESRCH) => report.error(subject, "it has ended, or is a kernel thread"),
        Some(libc::EACCES | libc::EPERM) => {
            report.error(subject, "the rules for ptrace forbid reading its memory");
            report.help(
                "run as root, with CAP_SYS_PTRACE in a container; the process's own user needs \
                 kernel.yama.ptrace_scope=0 and a process that is dumpable",
            );
        }
        _ => report.error(subject, format_args!("cannot read its memory: {error}")),
    }
}

impl<'a> Scan<'a> {
    /// Scans as much of `range` as can be read. Returns where that ends, and why if early.
    fn readable(&mut self, range: Range<u64>) -> io::Result<(u64, Option<io::Error>)> {
        let mut held: Window = Window { address: range.start, bytes: Vec::new() };
        // The hits that start below this have been reported.
        let mut settled: u64 = range.start;
        loop {
            self.report.progress(format_args!("{} of {} MiB", self.done >> 20, self.total >> 20));
            let failure: Option<io::Error> = self.read_on(&mut held, range.end).err();
            let end: u64 = held.address + held.bytes.len() as u64;
            let last: bool = failure.is_some() || end == range.end;
            let limit: u64 = if last { end } else { end.saturating_sub(MARGIN).max(settled) };
            for hit in sdrad_scan::find(&held.bytes) {
                if (settled..limit).contains(&(held.address + hit.range.start as u64)) {
                    self.report_hit(&hit, &held)?;
                }
            }
            if last {
                return Ok((end, failure));
            }
            settled = limit;
            let spent: u64 = (settled - held.address).saturating_sub(MARGIN);
            held.bytes.drain(..spent as usize);
            held.address += spent;
        }
    }

    /// Adds at least one byte to `held`.
    fn read_on(&mut self, held: &mut Window, end: u64) -> io::Result<()> {
        let length: usize = held.bytes.len();
        let at: u64 = held.address + length as u64;
        held.bytes.resize(length + CHUNK.min((end - at) as usize), 0);
        let read: io::Result<usize> = self.memory.read_at(&mut held.bytes[length..], at);
        held.bytes.truncate(length + read.as_ref().unwrap_or(&0));
        self.done += (held.bytes.len() - length) as u64;
        if read? == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// Returns where to go on after a read at `at` has failed.
    fn skip_unreadable(&mut self, at: u64, error: &io::Error) -> u64 {
        let mapping: &Mapping = self.mapping_at(at);
        let size: Option<u64> =
            mapping.open(self.pid).and_then(|file| Some(file.metadata().ok()?.len()));
        // A page past the end of its file holds nothing, and raises SIGBUS if it is run.
        if size.is_some_and(|size| mapping.offset_of(at) >= size) {
            return mapping.range.end;
        }
        let next: u64 = ((at / PAGE + 1) * PAGE..mapping.range.end)
            .step_by(PAGE as usize)
            .find(|&page| self.memory.read_at(&mut [0], page).is_ok())
            .unwrap_or(mapping.range.end);
        self.report.error(
            format_args!("process {}", self.pid),
            format_args!("cannot read {at:#x}-{next:#x} in {}: {error}", mapping.name.display()),
        );
        next
    }

    fn mapping_at(&self, address: u64) -> &'a Mapping {
        &self.mappings[self.mappings.partition_point(|mapping| mapping.range.end <= address)]
    }

    fn report_hit(&mut self, hit: &Hit, held: &Window) -> io::Result<()> {
        let address: u64 = held.address + hit.range.start as u64;
        let mapping: &Mapping = self.mapping_at(address);
        let offset: u64 = mapping.offset_of(address);
        self.backing.take_if(|(start, _)| *start != mapping.range.start);
        let (_, backing) = self.backing.get_or_insert_with(|| {
            let inspect = |file: File| Inspection::of(&file).ok().map(|known| (file, known));
            (mapping.range.start, mapping.open(self.pid).and_then(inspect))
        });
        let known: Option<Finding> =
            backing.as_ref().and_then(|(_, known)| as_in_file(known, offset, address, held));
        let finding: Finding = known.unwrap_or_else(|| {
            let symbol: Option<Symbol> = backing.as_ref().and_then(|(file, known)| {
                sdrad_scan::symbols(Source::File(file), &[known.address_of(offset)?]).pop()?
            });
            let site: Site = sweep::site(hit, held, offset);
            let detours: u64 = (site.pattern.end + MARGIN).next_multiple_of(PAGE);
            let fix: Fix =
                sdrad_scan::rewrite(std::slice::from_ref(&site), detours, Role::Domain).fixes[0];
            Finding::new(&site, fix, symbol.as_ref(), 0)
        });
        self.report.site(&mapping.name.to_string_lossy(), &finding)
    }
}

/// The file's site at `offset`, if the memory around `address` is still as in the file.
fn as_in_file(known: &Inspection, offset: u64, address: u64, held: &Window) -> Option<Finding> {
    let own: u64 = known.address_of(offset)?;
    let index: usize =
        known.survey.sites.binary_search_by_key(&own, |site| site.pattern.start).ok()?;
    let site: &Site = &known.survey.sites[index];
    let before: u64 = own.wrapping_sub(site.window.address);
    let after: u64 = (site.window.bytes.len() as u64).saturating_sub(before);
    // Either may hold less than the other, at the edge of a mapping.
    let before: u64 = before.min(address - held.address);
    let after: u64 = after.min(held.address + held.bytes.len() as u64 - address);
    let agrees: bool = bytes_at(held, &(address - before..address + after))
        == bytes_at(&site.window, &(own.wrapping_sub(before)..own.wrapping_add(after)));
    (agrees && site.offset == offset).then(|| known.finding(index, address.wrapping_sub(own)))
}
