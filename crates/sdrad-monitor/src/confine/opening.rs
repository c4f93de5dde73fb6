//! Host: opens a file for a program, and hands the descriptor over.

#![forbid(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_int};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use libc::{
    AT_FDCWD, O_ACCMODE, O_CREAT, O_NOFOLLOW, O_NONBLOCK, O_PATH, O_RDONLY, O_TRUNC, O_WRONLY,
};
use sdrad_abi::arch::numbers;
use sdrad_base::os::{self, Errno, FileId};

use super::answer::Outcome;
use super::call::ProgramCall;
use super::{kernel, perform, status};
use crate::authorise::{self, Asker, LASTING, Opener, through};
use crate::task::{INVALID, Stop};

/// `/dev/tty`, which is the controlling terminal of whoever opens it.
const OWN_TERMINAL: libc::dev_t = libc::makedev(5, 0);
/// The major number of `/dev/null` and its kin.
const NEVER_WAITS: u32 = 1;
const PSEUDO_TERMINALS: u32 = 136;

/// The files that the host ran when it forked the supervisor. Its loader's lock may have been held then.
static HOSTS_CODE: LazyLock<Vec<FileId>> = LazyLock::new(|| {
    let mappings = sdrad_scan::maps::read("/proc/self/maps").unwrap_or_default();
    mappings.into_iter().filter(|it| it.executable).filter_map(|it| FileId::at(it.path)).collect()
});

/// `open` and its kin, `truncate` and `chdir`.
pub fn open(call: &mut ProgramCall<'_, '_>) -> Result<Outcome, Stop> {
    let [a, b, c, d, ..] = call.args;
    let (directory, path, given, mode) = match call.number() {
        numbers::SYS_open => (AT_FDCWD, 0, b as c_int, c),
        numbers::SYS_creat => (AT_FDCWD, 0, O_CREAT | O_WRONLY | O_TRUNC, b),
        libc::SYS_truncate => (AT_FDCWD, 0, O_WRONLY | O_NONBLOCK, 0),
        libc::SYS_chdir => (AT_FDCWD, 0, O_PATH | libc::O_DIRECTORY, 0),
        _ => (a as RawFd, 1, c as c_int, d),
    };
    let (path, flags) = (call.text(path)?, authorise::known_flags(given));
    let fd = authorise::open(call, directory, &path, flags & !O_TRUNC, mode)?;
    // No descriptor of this kind can be handed over, and no other process can change the directory. Each use
    // of either is checked by its real path.
    if flags & O_PATH != 0 {
        return Ok(Outcome::Proceed);
    }
    let (status, writes) = (os::status(fd.as_raw_fd())?, flags & O_ACCMODE != O_RDONLY);
    guard(call, fd.as_raw_fd(), &status, OsStr::from_bytes(path.as_bytes()).as_ref(), writes)?;
    let resize = |length: usize| nix::unistd::ftruncate(&fd, length as i64).map_err(Errno::from);
    if call.number() == libc::SYS_truncate {
        let grows = b as i64 > status.st_size;
        if grows && call.thread.limit(libc::RLIMIT_FSIZE).is_ok_and(|limit| b as u64 > limit) {
            let _ = kernel::signal_thread(call.process, call.thread.0, libc::SIGXFSZ);
            return Err(Stop::Errno(libc::EFBIG));
        }
        return Ok(resize(b).map(|()| Outcome::Value(0))?);
    }
    if flags & O_TRUNC != 0 && writes && os::is_regular(&status) {
        call.require_free_number()?;
        resize(0)?;
    }
    Ok(Outcome::Descriptor(fd, given & libc::O_CLOEXEC != 0))
}

/// Keeps the program from the memory and the code of other processes, and from the kernel's settings.
fn guard(
    call: &ProgramCall<'_, '_>,
    fd: RawFd,
    status: &libc::stat,
    path: &Path,
    writes: bool,
) -> Result<(), Stop> {
    authorise::refuse_memory(fd, status, path, writes)?;
    if (writes || status.st_mode & 0o004 == 0) && authorise::is_in_proc(fd, status)? {
        let is_own = call.view().real_path(fd)?.is_some_and(|it| it.starts_with("/proc/self"));
        if !is_own && (writes || !authorise::is_setting(fd)?) {
            return Err(Stop::Errno(libc::EACCES));
        }
    }
    if writes && status.st_size > 0 && HOSTS_CODE.contains(&FileId::of(status)) {
        return Err(authorise::loaded_file(path));
    }
    Ok(())
}

/// A path to the controlling terminal of the program.
fn terminal(call: &mut ProgramCall<'_, '_>) -> Result<CString, Stop> {
    let device = Some(status::terminal_of(call.thread.0)?)
        .filter(|it| *it != 0)
        .ok_or(Errno(libc::ENXIO))?;
    let is_terminal = |fd: &RawFd| {
        os::status(*fd)
            .is_ok_and(|it| it.st_mode & libc::S_IFMT == libc::S_IFCHR && it.st_rdev == device)
    };
    if let Some(stream) = (0..3).filter_map(|fd| Some(call.hold(fd).ok()?.number)).find(is_terminal)
    {
        return Ok(through(&stream));
    }
    let path = match (libc::major(device), libc::minor(device)) {
        (PSEUDO_TERMINALS, minor) => format!("/dev/pts/{minor}"),
        (major, minor) => format!("/dev/char/{major}:{minor}"),
    };
    CString::new(path).map_err(|_| INVALID)
}

impl ProgramCall<'_, '_> {
    /// Opens the file behind one of the supervisor's descriptors.
    fn open_again(
        &mut self,
        fd: RawFd,
        status: &libc::stat,
        flags: c_int,
        mode: usize,
    ) -> Result<OwnedFd, Stop> {
        let (kind, flags) = (status.st_mode & libc::S_IFMT, flags & !O_NOFOLLOW);
        let is_terminal = kind == libc::S_IFCHR && status.st_rdev == OWN_TERMINAL;
        let path = if is_terminal { terminal(self)? } else { through(&fd) };
        if flags & libc::O_TMPFILE == libc::O_TMPFILE {
            self.take_umask()?;
        }
        let open = || perform::open(AT_FDCWD, &path, flags, mode);
        let may_wait = kind == libc::S_IFIFO
            || kind == libc::S_IFCHR && libc::major(status.st_rdev) != NEVER_WAITS;
        if may_wait && flags & (O_NONBLOCK | O_PATH) == 0 {
            self.servant.wait(self.thread, open)
        } else {
            Ok(self.with_own_rights(fd, open)?)
        }
    }
}

impl Opener for ProgramCall<'_, '_> {
    type Opened = OwnedFd;

    fn create(
        &mut self,
        folder: RawFd,
        name: &CStr,
        flags: c_int,
        mode: usize,
    ) -> Result<OwnedFd, Stop> {
        self.require_free_number()?;
        self.take_umask()?;
        // If a stranger has taken the name meanwhile, the caller looks again.
        match perform::open(folder, name, flags | libc::O_EXCL, mode) {
            Err(Errno(libc::EEXIST)) => Err(Stop::Errno(libc::ELOOP)),
            result => Ok(result?),
        }
    }

    fn open_found(
        &mut self,
        found: OwnedFd,
        status: libc::stat,
        flags: c_int,
        mode: usize,
    ) -> Result<OwnedFd, Stop> {
        if flags & O_PATH != 0 {
            Ok(found)
        } else {
            self.open_again(found.as_raw_fd(), &status, flags, mode)
        }
    }

    fn reopen(&mut self, fd: c_int, flags: c_int) -> Result<OwnedFd, Stop> {
        let original = self.hold(fd)?.number;
        self.open_again(original, &os::status(original)?, flags & (LASTING | libc::O_DIRECTORY), 0)
    }

    /// The link to it is followed like any other, unless the file has been deleted.
    fn open_program(&mut self, _: c_int) -> Result<(OwnedFd, RawFd), Stop> {
        Err(Stop::Errno(libc::ENOENT))
    }
}
