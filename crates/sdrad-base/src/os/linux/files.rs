//! Host: files and sockets.
//!
//! Descriptors are plain numbers here, since many come from a domain. The kernel checks each, and
//! only an `OwnedFd` is ever closed or replaced.

use std::ffi::{CStr, c_int};
use std::fs::{File, Metadata};
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{self, AtFlags, FcntlArg, FdFlag, OFlag, OpenHow, ResolveFlag, SealFlag};
use nix::sys::{memfd, socket, stat, statfs};
use nix::unistd::{self, AccessFlags, Whence};

use super::filter::Call;
use super::{Resource, locate_in_steps, syscall};
use crate::os::{Errno, address_of_mut, limit};

pub const F_SETSIG: c_int = 10;
pub const F_GETSIG: c_int = 11;

fn borrow<'a>(fd: RawFd) -> BorrowedFd<'a> {
    // SAFETY: the borrow lasts for one system call, which fails if the number is not open. -1 is no
    // `BorrowedFd`, and to the kernel -2 is the same.
    unsafe { BorrowedFd::borrow_raw(if fd == -1 { -2 } else { fd }) }
}

/// Names a file for as long as it is open or mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

impl FileId {
    pub fn of(status: &libc::stat) -> FileId {
        FileId { device: status.st_dev, inode: status.st_ino }
    }

    /// The file to which `path` leads now.
    pub fn at(path: impl AsRef<Path>) -> Option<FileId> {
        path.as_ref().metadata().ok().as_ref().map(FileId::from)
    }
}

impl From<&Metadata> for FileId {
    fn from(metadata: &Metadata) -> FileId {
        FileId { device: metadata.dev(), inode: metadata.ino() }
    }
}

pub fn is_regular(status: &libc::stat) -> bool {
    status.st_mode & libc::S_IFMT == libc::S_IFREG
}

/// The link in `/proc` that leads to the file behind `fd`.
pub fn link_to(fd: RawFd) -> PathBuf {
    PathBuf::from(format!("/proc/thread-self/fd/{fd}"))
}

/// Opens the file behind `fd` again, with an offset and locks of its own.
pub fn reopen(fd: RawFd, flags: c_int) -> Result<OwnedFd, Errno> {
    let access = flags & libc::O_ACCMODE;
    let file = File::options()
        .read(access != libc::O_WRONLY)
        .write(access != libc::O_RDONLY)
        .custom_flags(flags)
        .open(link_to(fd))?;
    Ok(file.into())
}

/// Takes over a descriptor that the kernel has just returned.
///
/// # Safety
/// Nothing else owns `fd`.
pub unsafe fn own(fd: usize) -> OwnedFd {
    // SAFETY: passed on to the caller.
    unsafe { OwnedFd::from_raw_fd(fd as RawFd) }
}

pub fn status(fd: RawFd) -> Result<libc::stat, Errno> {
    Ok(stat::fstat(borrow(fd))?)
}

pub fn is_procfs(fd: RawFd) -> Result<bool, Errno> {
    Ok(statfs::fstatfs(borrow(fd))?.filesystem_type() == statfs::PROC_SUPER_MAGIC)
}

/// Whether the file is on a file system whose reads and writes no handled signal interrupts.
pub fn is_stored_locally(fd: RawFd) -> bool {
    use statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC};
    let local = [
        EXT4_SUPER_MAGIC,
        statfs::XFS_SUPER_MAGIC,
        BTRFS_SUPER_MAGIC,
        F2FS_SUPER_MAGIC,
        TMPFS_MAGIC,
        statfs::OVERLAYFS_SUPER_MAGIC,
    ];
    statfs::fstatfs(borrow(fd)).is_ok_and(|it| local.contains(&it.filesystem_type()))
}

/// Gives an `O_PATH` descriptor for `path`. `resolve` is as for `openat2`.
pub fn locate(directory: RawFd, path: &CStr, flags: c_int, resolve: u64) -> Result<OwnedFd, Errno> {
    if Call::Openat2.refusal().is_some() {
        return locate_in_steps(directory, path, flags, resolve);
    }
    let flags = OFlag::from_bits_retain(flags) | OFlag::O_PATH | OFlag::O_CLOEXEC;
    let how = OpenHow::new().flags(flags).resolve(ResolveFlag::from_bits_retain(resolve));
    Ok(fcntl::openat2(borrow(directory), path, how)?)
}

/// The target of the symbolic link behind an `O_PATH` descriptor.
pub fn read_link(link: &OwnedFd) -> Result<Vec<u8>, Errno> {
    Ok(fcntl::readlinkat(link, c"")?.into_vec())
}

pub fn may_access(directory: RawFd, path: &CStr, mode: c_int) -> bool {
    unistd::faccessat(
        borrow(directory),
        path,
        AccessFlags::from_bits_retain(mode),
        AtFlags::AT_EACCESS,
    )
    .is_ok()
}

/// `F_GETFL`.
pub fn flags(fd: RawFd) -> Result<c_int, Errno> {
    Ok(fcntl::fcntl(borrow(fd), FcntlArg::F_GETFL)?)
}

/// `F_SETFL`.
pub fn set_flags(fd: RawFd, flags: c_int) -> Result<(), Errno> {
    Ok(fcntl::fcntl(borrow(fd), FcntlArg::F_SETFL(OFlag::from_bits_retain(flags))).map(drop)?)
}

pub fn set_close_on_exec(fd: &OwnedFd) {
    let _ = fcntl::fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC));
}

/// The signal that the open file would send for `O_ASYNC`.
pub fn io_signal(fd: RawFd) -> Result<c_int, Errno> {
    // SAFETY: the command takes no pointer.
    unsafe { syscall(libc::SYS_fcntl, &[fd as usize, F_GETSIG as usize]) }.map(|it| it as c_int)
}

pub fn set_io_signal(fd: RawFd, signal: c_int) -> Result<(), Errno> {
    // SAFETY: the command takes no pointer.
    unsafe { syscall(libc::SYS_fcntl, &[fd as usize, F_SETSIG as usize, signal as usize]) }
        .map(drop)
}

/// Duplicates `fd` to the first free number from `lowest` on.
pub fn duplicate(fd: RawFd, lowest: c_int) -> Result<OwnedFd, Errno> {
    let new = fcntl::fcntl(borrow(fd), FcntlArg::F_DUPFD_CLOEXEC(lowest))?;
    // SAFETY: the kernel has just made it.
    Ok(unsafe { own(new as usize) })
}

pub fn offset(fd: RawFd) -> Result<i64, Errno> {
    Ok(unistd::lseek(borrow(fd), 0, Whence::SeekCur)?)
}

pub fn rewind(fd: RawFd) -> Result<(), Errno> {
    Ok(unistd::lseek(borrow(fd), 0, Whence::SeekSet).map(drop)?)
}

fn whole_file(kind: c_int) -> libc::flock {
    libc::flock { l_type: kind as libc::c_short, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 }
}

/// Whether anyone has a record lock on the file, other than through `fd` itself.
pub fn is_locked(fd: RawFd) -> bool {
    let mut lock = whole_file(libc::F_WRLCK);
    fcntl::fcntl(borrow(fd), FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
        && c_int::from(lock.l_type) != libc::F_UNLCK
}

/// Gives the open file a record lock of `kind` on all of its bytes. It does not wait.
pub fn lock_whole_file(fd: RawFd, kind: c_int) -> Result<(), Errno> {
    Ok(fcntl::fcntl(borrow(fd), FcntlArg::F_OFD_SETLK(&whole_file(kind))).map(drop)?)
}

pub fn release_flock(fd: RawFd) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::flock(fd, libc::LOCK_UN) };
}

/// Makes an empty file in memory that can be sealed.
pub fn memory_file(name: &CStr) -> Result<File, Errno> {
    let flags = memfd::MFdFlags::MFD_CLOEXEC | memfd::MFdFlags::MFD_ALLOW_SEALING;
    Ok(memfd::memfd_create(name, flags)?.into())
}

/// Makes a file from [`memory_file`] unchangeable.
pub fn seal(file: &File) -> Result<(), Errno> {
    let seals = SealFlag::F_SEAL_SEAL
        | SealFlag::F_SEAL_SHRINK
        | SealFlag::F_SEAL_GROW
        | SealFlag::F_SEAL_WRITE;
    Ok(fcntl::fcntl(file, FcntlArg::F_ADD_SEALS(seals)).map(drop)?)
}

/// Fails if a file of this size is over the limit, for which the kernel would send a fatal signal.
pub fn check_file_size(size: u64) -> Result<(), Errno> {
    if size <= limit(Resource::RLIMIT_FSIZE) as u64 { Ok(()) } else { Err(Errno(libc::EFBIG)) }
}

pub fn pipe(flags: c_int) -> Result<(OwnedFd, OwnedFd), Errno> {
    Ok(unistd::pipe2(OFlag::from_bits_retain(flags) | OFlag::O_CLOEXEC)?)
}

pub fn unix_socket_pair(kind: c_int, protocol: c_int) -> Result<(OwnedFd, OwnedFd), Errno> {
    let mut ends: [c_int; 2] = [-1; 2];
    let kind = (kind | libc::SOCK_CLOEXEC) as usize;
    // SAFETY: the kernel writes two new descriptors to `ends`.
    unsafe {
        syscall(
            libc::SYS_socketpair,
            &[libc::AF_UNIX as usize, kind, protocol as usize, address_of_mut(&mut ends)],
        )?;
        Ok(ends.map(|end| own(end as usize)).into())
    }
}

/// An integer option at the level of the socket, such as `SO_DOMAIN`.
pub fn socket_option(fd: RawFd, name: c_int) -> Result<c_int, Errno> {
    socket_words::<1>(fd, name).map(|[value]| value)
}

/// `SO_RCVTIMEO` or `SO_SNDTIMEO`, if `fd` is a socket that has it.
pub fn socket_timeout(fd: RawFd, name: c_int) -> Option<Duration> {
    let [seconds, _, microseconds, _] = socket_words(fd, name).ok()?.map(|it| u64::from(it as u32));
    Some(Duration::from_secs(seconds) + Duration::from_micros(microseconds))
        .filter(|it| !it.is_zero())
}

/// Whether `fd` is a timer that has yet to expire.
pub fn is_running_timer(fd: RawFd) -> bool {
    // The period, and the time that is left.
    let mut times: [[u64; 2]; 2] = [[0; 2]; 2];
    // SAFETY: the kernel writes an `itimerspec`.
    let read =
        unsafe { syscall(libc::SYS_timerfd_gettime, &[fd as usize, address_of_mut(&mut times)]) };
    read.is_ok() && times[1] != [0; 2]
}

fn socket_words<const N: usize>(fd: RawFd, name: c_int) -> Result<[c_int; N], Errno> {
    let (mut value, mut length): ([c_int; N], u32) = ([0; N], size_of::<[c_int; N]>() as u32);
    let (out, room) = (address_of_mut(&mut value), address_of_mut(&mut length));
    // SAFETY: the kernel writes at most `length` bytes to `value`.
    unsafe {
        syscall(
            libc::SYS_getsockopt,
            &[fd as usize, libc::SOL_SOCKET as usize, name as usize, out, room],
        )
    }
    .map(|_| value)
}

/// Makes every later send on a socket fail with `EPIPE`.
pub fn stop_sending(fd: RawFd) -> Result<(), Errno> {
    match socket::shutdown(fd, socket::Shutdown::Write) {
        // The kernel says so of a socket without a peer, and shuts it down all the same.
        Ok(()) | Err(nix::Error::ENOTCONN) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Whether closing the socket would wait for its data to be sent.
pub fn lingers(fd: RawFd) -> bool {
    socket::getsockopt(&borrow(fd), socket::sockopt::Linger)
        .is_ok_and(|it| it.l_onoff != 0 && it.l_linger != 0)
}

/// Makes `close` return at once, if `fd` is a socket that would linger.
pub fn stop_lingering(fd: RawFd) {
    let off = libc::linger { l_onoff: 0, l_linger: 0 };
    let _ = socket::setsockopt(&borrow(fd), socket::sockopt::Linger, &off);
}
