//! Host: caches the scan of each file that has been mapped as code. A file is scanned once.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rangemap::RangeSet;
use sdrad_abi::syscalls;
use sdrad_base::kept::Kept;
use sdrad_base::os::{self, Errno, FileId, ForkLock, Rank};
use sdrad_scan::{FileScan, Patch, Rewrite, Role, Site, Source, SyscallSite};

use crate::arch::gate;
use crate::runtime;

const MAX_FILES: usize = 256;
/// A file beyond these bounds could stall the monitor, so its pages are scanned as they run.
const MAX_SITES: usize = 4096;
const MAX_BYTES: i64 = 2 << 30;
const MAX_HOLES: i64 = 256 << 20;
const CHUNK: usize = 256 << 10;

/// Tells one state of a file from the next: its size, and the time of its last change.
type Version = (i64, Duration);

/// The addresses of the code, the place of its detours, and whether it gets patched calls.
type Layout = (Range<u64>, u64, bool);

pub struct Known {
    pub scan: FileScan,
    version: Version,
    /// For the executable, the gate's sites. No instance runs its copy of the gate, so the sites
    /// are just overwritten, and `scan` leaves them out.
    gate: Vec<Patch>,
    /// For libc, the system calls that are to reach the monitor with no signal.
    syscall_sites: Vec<SyscallSite>,
    /// The last rewrite, by its sites and the place of its detours. Instances are laid out alike.
    rewrite: Mutex<Option<(Layout, Arc<Rewrite>)>>,
    /// What [`Known::ways_to_patch`] has found.
    ways: Mutex<BTreeMap<u64, Arc<[SyscallSite]>>>,
}

impl Known {
    pub fn rewrite(&self, layout: Layout) -> Arc<Rewrite> {
        // A lock that a `fork` has left taken only costs time.
        let mut last = self.rewrite.try_lock().ok();
        if let Some((old, rewrite)) = last.as_deref().and_then(Option::as_ref)
            && *old == layout
        {
            return Arc::clone(rewrite);
        }
        let (addresses, detours, patched_calls) = layout.clone();
        let sites = &self.scan.sites;
        let rank = |end: u64| sites.partition_point(|site| site.pattern.start < end);
        let within = self
            .syscall_sites
            .iter()
            .filter(|it| patched_calls && addresses.contains(&it.instructions.start));
        let mut rewrite = sdrad_scan::rewrite_with_patched_calls(
            &sites[rank(addresses.start)..rank(addresses.end)],
            &within.cloned().collect::<Vec<SyscallSite>>(),
            &gate::JUMP_TO_GATE,
            detours,
            Role::Domain,
        );
        rewrite
            .patches
            .extend(self.gate.iter().filter(|it| addresses.contains(&it.address)).cloned());
        let rewrite = Arc::new(rewrite);
        if let Some(last) = &mut last {
            **last = Some((layout, Arc::clone(&rewrite)));
        }
        rewrite
    }

    /// The ways to patch the `syscall` that ends at `end` in `file`, which is the one that was scanned.
    pub fn ways_to_patch(&self, file: &File, end: u64) -> Arc<[SyscallSite]> {
        let find = || sdrad_scan::ways_to_patch(Source::File(file), end).unwrap_or_default().into();
        match self.ways.try_lock() {
            Ok(mut ways) if ways.len() < MAX_SITES => {
                Arc::clone(ways.entry(end).or_insert_with(find))
            }
            _ => find(),
        }
    }

    /// Where in the file the code at `address` lies.
    pub fn offset_of(&self, address: usize) -> Option<usize> {
        self.scan.segments.iter().find_map(|(offsets, start)| {
            let offset = offsets.start.checked_add((address as u64).checked_sub(*start)?)?;
            offsets.contains(&offset).then_some(offset as usize)
        })
    }

    /// How much room the file's detours are likely to need.
    pub fn room(&self) -> usize {
        os::page_up(1 + 48 * self.syscall_sites.len())
    }

    /// `offset`, rounded up to a page if it is the end of the file.
    pub fn whole_pages(&self, offset: u64) -> u64 {
        if offset == self.version.0 as u64 { os::page_up(offset as usize) as u64 } else { offset }
    }
}

/// A file's scan and, once a hardened domain has needed it, its sealed copy.
type Entry = (Arc<Known>, Option<Kept>);

static SCANS: ForkLock<BTreeMap<FileId, Entry>> = ForkLock::new(Rank::Scans, BTreeMap::new());

/// The scan of `file`, or `None` if it is not an ELF file for this machine, or no code needs one.
pub fn of(file: &File) -> Option<Arc<Known>> {
    sdrad_scan::HAS_SITES.then_some(())?;
    let status = os::status(file.as_raw_fd()).ok().filter(os::is_regular)?;
    let changed = Duration::new(status.st_ctime as u64, status.st_ctime_nsec as u32);
    let (id, version) = (FileId::of(&status), (status.st_size, changed));
    if let Some((known, _)) = SCANS.lock().get(&id).filter(|entry| entry.0.version == version) {
        return Some(Arc::clone(known));
    }

    // A second change within one tick of the file system's clock leaves the time as it is.
    let tick = Duration::from_millis(if status.st_ctime_nsec == 0 { 2000 } else { 20 });
    let settled = SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.abs_diff(changed) > tick);
    if status.st_size > MAX_BYTES.min(MAX_HOLES + 8 * 512 * status.st_blocks) {
        return None;
    }
    let mut scan =
        sdrad_scan::scan_file(Source::File(file)).ok().filter(|s| s.sites.len() <= MAX_SITES)?;
    let base = base_if_holds(id, *gate::checked_sites().first()?);
    let in_gate =
        |site: &mut Site| base.is_some_and(|base| is_gate(base + site.pattern.start as usize));
    let refuse = |site: Site| Patch {
        address: site.pattern.start,
        bytes: sdrad_scan::refusal(site.kind).into(),
    };
    let gate: Vec<Patch> = scan.sites.extract_if(.., in_gate).map(refuse).collect();
    // In a static program, libc is the executable. Before glibc 2.34, `read` and its kin are libpthread's.
    let functions = [libc::getppid as *const (), libc::pthread_detach as *const ()];
    let is_libc = functions.iter().any(|it| base_if_holds(id, it.addr()).is_some());
    let known = Arc::new(Known {
        scan,
        gate,
        version,
        syscall_sites: match is_libc {
            true => sdrad_scan::system_calls(Source::File(file), is_patched).unwrap_or_default(),
            false => Vec::new(),
        },
        rewrite: Mutex::default(),
        ways: Mutex::default(),
    });
    // The entry for a domain's memfd or unlinked file must not outlast the domain.
    if settled && (status.st_nlink > 0 || is_the_hosts(id)) {
        let mut scans = SCANS.lock();
        if scans.len() >= MAX_FILES {
            scans.pop_last();
        }
        scans.insert(id, (Arc::clone(&known), None));
    }
    Some(known)
}

fn is_the_hosts(file: FileId) -> bool {
    runtime::if_started().is_some_and(|runtime| runtime.program.has(file))
}

/// The host's base address of `file`, if `address` lies in that file.
fn base_if_holds(file: FileId, address: usize) -> Option<usize> {
    let (holder, offset) = runtime::if_started()?.program.locate(address)?;
    (holder == file).then(|| address - offset)
}

fn is_patched(number: u32) -> bool {
    syscalls::row(number.into()).is_some_and(|row| row.has(syscalls::PATCHED))
}

/// A copy of the executable segments of `file`, at their offsets, that nobody can change.
/// Hardened instances share the copy, which rules out TOCTOU between scan and use.
pub fn sealed_copy(file: &File, known: &Arc<Known>) -> Result<OwnedFd, Errno> {
    let id = FileId::of(&os::status(file.as_raw_fd())?);
    let is_current = |entry: &&mut Entry| Arc::ptr_eq(&entry.0, known);
    if let Some((_, copy)) = SCANS.lock().get_mut(&id).filter(is_current) {
        copy.take_if(|copy| copy.get().is_none());
        if let Some(copy) = copy {
            return os::duplicate(copy.number(), 3);
        }
    }

    let path = fs::read_link(os::link_to(file.as_raw_fd())).unwrap_or_default();
    let name = path.file_name().unwrap_or_default().as_bytes();
    let name = CString::new(&name[..name.len().min(200)]).unwrap_or_default();
    let copy = os::memory_file(&name)?;
    let mut buffer: Vec<u8> = vec![0; CHUNK];
    // A hostile file may list a segment many times, or be one large hole.
    let within_file = |pages: &Range<u64>| pages.start..pages.end.min(known.version.0 as u64);
    let segments = known.scan.segments.iter().map(|(pages, _)| within_file(pages));
    for Range { start, end } in segments.filter(|it| !it.is_empty()).collect::<RangeSet<u64>>() {
        os::check_file_size(end)?;
        copy.set_len(end)?;
        for offset in (start..end).step_by(CHUNK) {
            let bytes = &mut buffer[..CHUNK.min((end - offset) as usize)];
            file.read_exact_at(bytes, offset)?;
            if bytes.iter().any(|byte| *byte != 0) {
                copy.write_all_at(bytes, offset)?;
            }
        }
    }
    os::seal(&copy)?;
    if let Some((_, slot @ None)) = SCANS.lock().get_mut(&id).filter(is_current) {
        *slot = Some(Kept::new(os::duplicate(copy.as_raw_fd(), 3)?));
    }
    Ok(copy.into())
}

/// Whether the pattern at `address` in the host is one of the gate's, which a check follows.
pub fn is_gate(address: usize) -> bool {
    gate::checked_sites().contains(&address)
}
