//! Host: the `execve` of a program.
//!
//! No other process can make this call for it, so the kernel reads the path again. The tracer therefore
//! compares what the kernel has loaded with what was checked, before its first instruction.

#![forbid(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use nix::unistd::{getegid, geteuid};
use sdrad_base::os::{self, Errno, FileId};
use sdrad_base::{Error, ErrorKind};
use sdrad_policy::AccessRequest;

use super::answer::Outcome;
use super::call::ProgramCall;
use super::kernel::Tracee;
use super::report;
use super::tree::{Image, Thread, Tree};
use crate::authorise::{self, Asker, Route};
use crate::files::links;
use crate::task::Stop;

/// How much of a script's first line the kernel reads, and how many scripts may lead to a program.
const FIRST_LINE: u64 = 256;
const MAX_SCRIPTS: usize = 5;

pub fn check(call: &mut ProgramCall<'_, '_>) -> Result<Outcome, Stop> {
    let (directory, path, flags) = match call.number() {
        libc::SYS_execve => (AT_FDCWD, call.text(0)?, 0),
        _ => (call.int(0), call.text(1)?, call.int(4)),
    };
    let follow = flags & AT_SYMLINK_NOFOLLOW == 0;
    let own = if path.is_empty() && flags & AT_EMPTY_PATH != 0 {
        Some(directory)
    } else {
        links::descriptor(&path)
    };
    let find = |call: &mut ProgramCall<'_, '_>| match own {
        Some(fd) => Ok(os::reopen(call.hold(fd)?.number, libc::O_PATH)?),
        None => Ok(Route::unchecked(call, directory, &path)?.find(follow)?.fd),
    };
    let (file, program) = match call.image.is_command {
        true => find(call)
            .and_then(|file| authorise::runnable(file.as_raw_fd()).map(|it| (file, it)))?,
        false => authorise::locate_program(call, directory, &path, follow, find)?,
    };
    if !call.image.is_command {
        authorise::require(call, &AccessRequest::Confined(&program))?;
    }
    let (loaded, interpreters) = loaded_for(call, file)?;
    let mut layers = call.image.layers.clone();
    for path in interpreters.iter().chain([&program]) {
        for narrower in call.image.layers.iter().flat_map(|rules| rules.narrower_for(path)) {
            layers
                .extend((!layers.iter().any(|it| Arc::ptr_eq(it, &narrower))).then_some(narrower));
        }
    }
    let image = Arc::new(Image { layers, program: Some(program.into()), is_command: false });
    call.tree().with_thread(call.thread.0, |it| it.next = Some((loaded, image)));
    Ok(Outcome::Proceed)
}

/// The file that the kernel will map, which for a script is its interpreter. Also each interpreter's real path.
fn loaded_for(
    call: &mut ProgramCall<'_, '_>,
    mut file: OwnedFd,
) -> Result<(FileId, Vec<PathBuf>), Stop> {
    let mut interpreters = Vec::new();
    for _ in 0..MAX_SCRIPTS {
        let Some(name) = interpreter(file.as_raw_fd()) else { break };
        // If there is none, the kernel says so.
        let Ok(found) = Route::unchecked(call, AT_FDCWD, &name)?.find(true) else { break };
        file = found.fd;
        interpreters.push(found.path);
    }
    Ok((FileId::of(&os::status(file.as_raw_fd())?), interpreters))
}

fn interpreter(script: RawFd) -> Option<CString> {
    os::status(script).ok().filter(os::is_regular)?;
    let mut start = Vec::with_capacity(FIRST_LINE as usize);
    File::from(os::reopen(script, libc::O_RDONLY).ok()?)
        .take(FIRST_LINE)
        .read_to_end(&mut start)
        .ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| b"\n\0".contains(byte)).next()?;
    CString::new(line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())?).ok()
}

/// In the tracer, when `thread` is about to begin a new program. It has the id of its process now.
pub fn verify(tree: &Tree, thread: Tracee) -> Result<(), Error> {
    let (process, former) = (thread.0, thread.other_id().unwrap_or(thread.0));
    let mut threads = os::lock(&tree.threads);
    let Some(Thread { next, image, .. }) = threads.remove(&former) else { return Err(swapped()) };
    let (expected, image) = next.map_or((None, image), |(file, image)| (Some(file), image));
    threads.insert(process, Thread::new(process, image));
    drop(threads);
    let loaded = match fs::metadata(format!("/proc/{process}/exe")) {
        Ok(loaded) => loaded,
        Err(_) if !tree.ways.asks => return Ok(()),
        Err(error) => {
            let what = format!(
                "sdrad cannot see into the program, and so cannot confine it: {}",
                Errno::from(error)
            );
            return Err(Error::new(ErrorKind::Unsupported, what).help("its file must be readable"));
        }
    };
    if tree.ways.asks && expected != Some(FileId::from(&loaded)) {
        return Err(swapped());
    }
    let sets = |bit: u32| loaded.mode() & bit != 0 && !geteuid().is_root();
    if sets(libc::S_ISUID) && loaded.uid() != geteuid().as_raw()
        || sets(libc::S_ISGID) && loaded.gid() != getegid().as_raw()
    {
        let what = "the program is set-id, and goes on without those rights";
        report::print(tree, process, &Error::new(ErrorKind::Unsupported, what));
    }
    Ok(())
}

fn swapped() -> Error {
    Error::new(
        ErrorKind::SyscallDenied,
        "program has started another file than the one that was checked",
    )
    .help("a path has changed during `execve`, or the file needs an interpreter from binfmt_misc")
}
