//! Host: which files hold code that the host or an instance runs.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs;
use std::ops::{ControlFlow, Range};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use sdrad_base::os::objects::{self, Object};
use sdrad_base::os::{self, Errno, FileId, ForkLock, Rank};
use sdrad_base::reserved;
use sdrad_sys::layout::PEER_HAS_LOADED;

use crate::registry::{self, EVER_LOADED};

struct Loaded {
    host: BTreeSet<FileId>,
    host_generation: u64,
}

static LOADED: ForkLock<Loaded> =
    ForkLock::new(Rank::LoadedFiles, Loaded { host: BTreeSet::new(), host_generation: 0 });

/// Describes the file behind `fd`, which an instance has loaded at `range`.
pub fn describe(fd: RawFd, range: Range<usize>) -> Result<Object, Errno> {
    let file = FileId::of(&os::status(fd)?);
    EVER_LOADED.lock().insert(file);
    Ok(Object { path: fs::read_link(os::link_to(fd))?, file: Some(file), range })
}

/// Opens the file of `object`, if its path still leads there.
pub fn reopen(object: &Object) -> Option<OwnedFd> {
    let path = CString::new(object.path.as_os_str().as_bytes()).ok()?;
    let found = os::locate(libc::AT_FDCWD, &path, 0, 0).ok()?;
    let status = os::status(found.as_raw_fd()).ok().filter(os::is_regular)?;
    (object.file == Some(FileId::of(&status))).then_some(())?;
    os::reopen(found.as_raw_fd(), libc::O_RDONLY | libc::O_NONBLOCK).ok()
}

/// Whether writing `file` would change code that the host or an instance runs.
pub fn is_loaded(file: FileId) -> std::io::Result<bool> {
    let generation = objects::visit(|object| ControlFlow::Break(object.generation)).unwrap_or(0);
    if LOADED.lock().host_generation != generation {
        // The device in /proc/self/maps differs from `stat`'s on some file systems.
        // Hardening may have replaced all of a small library's executable pages.
        let mut bases = BTreeSet::new();
        objects::visit(|object| {
            bases.insert(object.base);
            ControlFlow::<()>::Continue(())
        });
        let host: BTreeSet<FileId> = objects::file_mappings()?
            .into_iter()
            .filter(|mapping| mapping.executable || bases.contains(&mapping.range.start))
            .filter(|mapping| !reserved::touches(&mapping.range))
            .filter_map(|mapping| FileId::at(mapping.path))
            .collect();
        let mut loaded = LOADED.lock();
        (loaded.host, loaded.host_generation) = (host, generation);
    }
    let by_host = LOADED.lock().host.contains(&file);
    let by_instance = EVER_LOADED.lock().contains(&file);
    Ok(by_host
        || by_instance && registry::members().iter().any(|it| it.has_loaded(file))
        || sdrad_sys::sdrad_peers_ask(PEER_HAS_LOADED, file.device, file.inode))
}
