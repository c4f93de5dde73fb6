//! Host: a domain's memory calls. The kernel ignores keys in these, so the
//! monitor checks each range itself.

mod ranges;
mod remap;

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC};
use rangemap::RangeSet;
use sdrad_base::arch::address_end;
use sdrad_base::os::{self, FileId, WRITABLE, page_size};
use sdrad_guest::output;
use sdrad_platform::code::loaded;
use sdrad_platform::runtime::stack;
use sdrad_platform::{Source, arch};

use crate::pressure;
use crate::task::{Call, INVALID, Reply, Stop};
use crate::vm::{Backing, Library, Refusal};
use ranges::{NO_MEMORY, is_own, is_vacant, pages};

const RIGHTS: c_int = WRITABLE | PROT_EXEC;
/// A right that the kernel accepts, and that changes nothing.
const PROT_SEM: c_int = 8;
/// The flags of `mmap` that the monitor carries out, and the hints.
const HONOURED: c_int = libc::MAP_TYPE
    | MAP_FIXED
    | MAP_FIXED_NOREPLACE
    | MAP_ANONYMOUS
    | libc::MAP_LOCKED
    | libc::MAP_DENYWRITE
    | libc::MAP_EXECUTABLE
    | libc::MAP_NORESERVE
    | libc::MAP_POPULATE
    | libc::MAP_NONBLOCK
    | libc::MAP_STACK
    | libc::MAP_SYNC;

/// The part of `protection` that the pages keep.
fn rights_of(protection: c_int) -> c_int {
    protection & (RIGHTS | if protection & PROT_EXEC != 0 { arch::code_flags() } else { 0 })
}

pub fn set_break(call: &mut Call<'_>) -> Reply {
    let mut memory = call.memory();
    // `brk` reports failure by returning the old break.
    if let Err(refusal @ Refusal::Limit(_)) = memory.set_break(call.args[0]) {
        return Err(refusal.into());
    }
    let end = memory.heap().end;
    drop(memory);
    account(call).map(|()| end)
}

/// Call this after any call that may have added mappings or memory.
fn account(call: &Call<'_>) -> Result<(), Stop> {
    let mut memory = call.memory();
    memory.account()?;
    if memory.has_woken() {
        call.instance().needs_audit.store(true, Relaxed);
    }
    let has_grown = memory.has_grown_by(pressure::LARGE);
    drop(memory);
    Ok(if has_grown { pressure::watch(&call.task.instance) } else { Ok(()) }?)
}

pub fn map(call: &mut Call<'_>) -> Reply {
    // Scanning code takes much stack.
    let start = if call.int(2) & PROT_EXEC != 0 {
        stack::with_room(|| map_pages(call))?
    } else {
        map_pages(call)
    }?;
    account(call).map(|()| start)
}

/// Checks the flags of `mmap`, and returns those that say how the pages are shared.
fn sharing(call: &Call<'_>, protection: c_int, flags: c_int) -> Result<c_int, Stop> {
    let is_anonymous = flags & MAP_ANONYMOUS != 0;
    // This also refuses MAP_DROPPABLE, and with it the vDSO's getrandom, whose
    // state a reset would replay.
    let sharing = match flags & libc::MAP_TYPE {
        libc::MAP_SHARED_VALIDATE if is_anonymous => return Err(INVALID),
        libc::MAP_SHARED_VALIDATE if flags & !HONOURED != 0 => {
            return Err(Stop::Errno(libc::EOPNOTSUPP));
        }
        sharing @ (MAP_PRIVATE | MAP_SHARED | libc::MAP_SHARED_VALIDATE) => sharing,
        _ => return Err(INVALID),
    };
    if flags & libc::MAP_HUGETLB != 0 {
        return Err(if is_anonymous { NO_MEMORY } else { INVALID });
    }
    if arch::MAP_LOW_ADDRESS.is_some_and(|low| flags & (low | MAP_FIXED) == low) {
        return Err(NO_MEMORY);
    }
    if flags & libc::MAP_GROWSDOWN != 0 {
        let is_valid = is_anonymous && sharing == MAP_PRIVATE;
        return Err(if is_valid { Stop::Errno(libc::EPERM) } else { INVALID });
    }
    match sharing {
        MAP_PRIVATE => Ok(MAP_PRIVATE),
        _ if !call.booting() => Ok(sharing),
        // A snapshot cannot hold shared pages.
        _ if protection & libc::PROT_WRITE != 0 => Err(Stop::Errno(libc::EPERM)),
        _ => Ok(MAP_PRIVATE),
    }
}

fn map_pages(call: &mut Call<'_>) -> Reply {
    let [address, length, _, _, _, offset] = call.args;
    let (protection, flags) = (rights_of(call.int(2)), call.int(3));
    if !offset.is_multiple_of(page_size()) {
        return Err(INVALID);
    }
    let file = (flags & MAP_ANONYMOUS == 0).then(|| call.hold(call.int(4))).transpose()?;
    if length == 0 {
        return Err(INVALID);
    }
    let wanted = os::span(address, os::page_up(length));
    let is_fixed = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0;
    if length > address_end() || (is_fixed && wanted.end > address_end()) {
        return Err(NO_MEMORY);
    }
    if is_fixed && !address.is_multiple_of(page_size()) {
        return Err(INVALID);
    }
    let sharing = sharing(call, protection, flags)?;
    // The mapping could be made writable later, so no stream that the host can write gets one.
    if let Some(file) = file.as_ref().filter(|it| it.description.stream && sharing != MAP_PRIVATE)
        && os::flags(file.number())? & libc::O_ACCMODE != libc::O_RDONLY
    {
        return Err(Stop::Errno(libc::EACCES));
    }
    let unreserved = flags & libc::MAP_NORESERVE;
    let source = match &file {
        Some(file) => Some(Source {
            may_grow: flags & libc::MAP_DENYWRITE == 0 && !call.booting(),
            ..Source::file(sharing | unreserved | flags & libc::MAP_SYNC, file.number(), offset)
        }),
        None if sharing == MAP_PRIVATE => None,
        None => Some(Source::file(MAP_SHARED | MAP_ANONYMOUS | unreserved, -1, 0)),
    };
    let library = (file.as_ref().and_then(|file| file.file()))
        .filter(|_| protection & PROT_EXEC != 0 && sharing == MAP_PRIVATE)
        .map_or(Ok(None), |file| Library::of(file, call.space().isolation.code))?;

    let mut memory = call.memory();
    let range = if address.is_multiple_of(page_size()) && memory.is_free(&wanted) {
        wanted
    } else if !is_fixed {
        let is_promised = sharing == MAP_PRIVATE && unreserved == 0;
        memory.make_room(os::page_up(length), protection, is_promised)?
    } else if flags & MAP_FIXED_NOREPLACE != 0 {
        return Err(Stop::Errno(libc::EEXIST));
    } else {
        is_own(call, "mmap", &wanted)?.then_some(wanted).ok_or(NO_MEMORY)?
    };
    match (&source, library) {
        (Some(source), Some(library)) => {
            memory.map_library(&range, protection, source, &library)?
        }
        (Some(source), None) => memory.map(&range, protection, Some(source))?,
        (None, _) => memory.map_zeros(&range, protection, unreserved != 0)?,
    }
    if flags & libc::MAP_LOCKED != 0 && os::lock_in_memory(&range).is_err() {
        memory.unmap(&range)?;
        return Err(Stop::Errno(libc::EAGAIN));
    }

    // The loader starts each object with one mapping that spans all of it.
    let starts_object = flags & libc::MAP_DENYWRITE != 0
        && offset == 0
        && !memory.objects().iter().any(|object| object.range.contains(&range.start));
    drop(memory);
    if let Some(file) = file.filter(|_| starts_object) {
        let object = loaded::describe(file.number(), range.clone())?;
        call.memory().add_object(object);
        if !call.booting() {
            let state = call.instance().relocate(&raw const output::STATE);
            // One byte, which leaves the rest of the word to the domain.
            call.write(state + 1, (output::LOADED >> 8) as u8)?;
        }
    }
    Ok(range.start)
}

pub fn unmap(call: &mut Call<'_>) -> Reply {
    let range = pages(call.args[0], call.args[1], INVALID)?;
    if range.is_empty() || range.end > address_end() {
        return Err(INVALID);
    }
    if is_own(call, "munmap", &range)? {
        call.memory().unmap(&range)?;
    }
    account(call).map(|()| 0)
}

pub fn protect(call: &mut Call<'_>) -> Reply {
    let mut range = pages(call.args[0], call.args[1], NO_MEMORY)?;
    let protection = call.int(2);
    if range.is_empty() {
        return Ok(0);
    }
    if protection & !(RIGHTS | PROT_SEM | libc::PROT_GROWSDOWN | arch::code_flags()) != 0 {
        return Err(INVALID);
    }
    if !is_own(call, "mprotect", &range)? {
        return Err(NO_MEMORY);
    }
    // The loader makes the stack executable this way.
    if protection & libc::PROT_GROWSDOWN != 0 {
        let stack = &call.instance().stack;
        range.start = stack.contains(&range.start).then_some(stack.start).ok_or(INVALID)?;
    }
    call.memory().protect(&range, rights_of(protection))?;
    account(call).map(|()| 0)
}

pub fn remap(call: &mut Call<'_>) -> Reply {
    let start = remap::remap_pages(call)?;
    account(call).map(|()| start)
}

/// What the monitor does for some advice.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Advice {
    Discard,
    /// As `Discard`, for anonymous pages only.
    Free,
    Conceal,
    /// The kernel gets it.
    Hint,
    /// It asks for what is so already, or for nothing that the domain could notice.
    Ignore,
}

pub fn advise(call: &mut Call<'_>) -> Reply {
    use libc::*;
    let number = call.int(2);
    let advice = match number {
        MADV_DONTNEED => Advice::Discard,
        MADV_FREE => Advice::Free,
        MADV_DONTDUMP => Advice::Conceal,
        MADV_NORMAL..=MADV_WILLNEED | MADV_HUGEPAGE | MADV_NOHUGEPAGE | MADV_DODUMP => Advice::Hint,
        MADV_DOFORK | MADV_KEEPONFORK | MADV_COLD | MADV_PAGEOUT => Advice::Ignore,
        _ => return Err(INVALID),
    };
    let range = pages(call.args[0], call.args[1], INVALID)?;
    if range.is_empty() {
        return Ok(0);
    }
    // A library may say how it will read its input, which is the caller's.
    if matches!(number, MADV_NORMAL..=MADV_WILLNEED | MADV_COLD | MADV_PAGEOUT)
        && !call.instance().arena().is_usable(&range)
        && call.source(range.start, range.len()).is_ok()
    {
        return if is_vacant(call, &range) { Err(NO_MEMORY) } else { Ok(0) };
    }
    if !is_own(call, "madvise", &range)? {
        return Err(NO_MEMORY);
    }
    let mut memory = call.memory();
    let regions = memory.regions(&range);
    if advice == Advice::Free && regions.iter().any(|(_, it)| it.backing != Backing::Anonymous) {
        return Err(INVALID);
    }
    // The kernel reports a hole only after it has done the rest.
    let mapped: RangeSet<usize> = regions.into_iter().map(|(piece, _)| piece).collect();
    for run in mapped {
        match advice {
            Advice::Discard | Advice::Free => memory.discard(&run)?,
            Advice::Conceal => {
                // A reset must undo it.
                memory.diverge(&run)?;
                call.space().advise(&run, number)?;
            }
            // Hints would outlive a reset on pages that it does not map afresh.
            Advice::Hint if !memory.is_original(&run) => call.space().advise(&run, number)?,
            Advice::Hint | Advice::Ignore => {}
        }
    }
    if memory.is_mapped(&range) { Ok(0) } else { Err(NO_MEMORY) }
}

/// The calls that leave mappings as they are.
pub fn inspect(call: &mut Call<'_>) -> Reply {
    use libc::{MS_ASYNC, MS_INVALIDATE, MS_SYNC};
    let [address, length, vector, ..] = call.args;
    let (is_aligned, flags) = (address.is_multiple_of(page_size()), call.int(2));
    let is_valid = match call.number() {
        libc::SYS_msync => is_aligned && matches!(flags & !MS_INVALIDATE, 0 | MS_ASYNC | MS_SYNC),
        libc::SYS_mincore => is_aligned,
        libc::SYS_mlock2 if flags & !(libc::MLOCK_ONFAULT as c_int) != 0 => false,
        _ => address.checked_add(length).is_some(),
    };
    if !is_valid {
        return Err(INVALID);
    }
    let range = os::page_down(address)..os::page_up(address.saturating_add(length));
    let mut memory = call.memory();
    if length != 0 && (range.is_empty() || !memory.is_mapped(&range)) {
        return Err(NO_MEMORY);
    }
    if length != 0 && matches!(call.number(), libc::SYS_mlock | libc::SYS_mlock2) {
        // Nothing could interrupt the kernel while it fills the pages.
        if call.number() == libc::SYS_mlock || flags == 0 {
            pressure::check_room(range.len()).map_err(|_| NO_MEMORY)?;
        }
        // A reset must undo the lock.
        memory.diverge(&range)?;
    }
    drop(memory);
    if call.number() == libc::SYS_mincore {
        // The host's seccomp filter may kill for it.
        if os::filter::Call::Mincore.refusal().is_some() {
            return Err(Stop::Errno(libc::ENOSYS));
        }
        call.target(vector, range.len() / page_size())?;
    }
    if length == 0 { Ok(0) } else { call.forward() }
}

/// Translates an address of the host's, or of the parent domain's, to the instance's mapping of the
/// same file.
pub fn relocate(call: &mut Call<'_>) -> Reply {
    let address = call.args[0];
    // The domain knows only its first range.
    if call.instance().arena().extents.enclose(&os::span(address, 1)) {
        return Ok(address);
    }
    let in_parent = || -> Option<(FileId, usize)> {
        let objects = Arc::clone(call.instance().family.parent()?.mappings().objects());
        let object = objects.iter().find(|object| object.range.contains(&address))?;
        Some((object.file?, address - object.range.start))
    };
    let found =
        call.instance().program.locate(address).or_else(in_parent).and_then(|(file, offset)| {
            let memory = call.memory();
            memory
                .objects()
                .iter()
                .find(|object| object.file == Some(file))
                .map(|object| object.range.start + offset)
        });
    found.ok_or(Stop::Errno(libc::ENOENT))
}
