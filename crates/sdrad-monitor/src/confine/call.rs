//! Host: a program's call, as the checks of its policy see it.

#![forbid(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_long};
use std::fs;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use libc::{AT_FDCWD, pid_t};
use nix::sys::socket::{self, SockaddrStorage};
use nix::sys::stat::{self, Mode};
use sdrad_abi::syscalls::{self, Class};
use sdrad_base::os::{self, Errno, FileId, page_size};
use sdrad_policy::{AccessRequest, Address, Making, Rules};

use super::kernel::{Handle, REACH, READ_ANY_FOLDER, Tracee};
use super::serve::Servant;
use super::status::Status;
use super::tree::{Image, Tree};
use crate::authorise::{self, Asker, Held, Texts, View};
use crate::task::{Arguments, FAULT, INVALID, Stop};

/// Where the system keeps its shared libraries.
const LIBRARIES: [&str; 5] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib"];
const LOADERS_FILES: [&str; 2] = ["/etc/ld.so.cache", "/etc/ld.so.preload"];

pub struct ProgramCall<'a, 'b> {
    pub servant: &'a mut Servant<'b>,
    pub thread: Tracee,
    pub process: pid_t,
    pub image: Arc<Image>,
    arguments: Arguments,
    /// The call as it was made, for the rules that name it as a whole.
    whole: Option<(c_long, [usize; 6], Texts)>,
    /// Duplicates of the program's descriptors, by its numbers.
    held: Vec<(c_int, OwnedFd)>,
}

impl Deref for ProgramCall<'_, '_> {
    type Target = Arguments;

    fn deref(&self) -> &Arguments {
        &self.arguments
    }
}

impl DerefMut for ProgramCall<'_, '_> {
    fn deref_mut(&mut self) -> &mut Arguments {
        &mut self.arguments
    }
}

/// Copies an array of `iovec`s.
pub fn buffers(thread: Tracee, address: usize, count: usize) -> Result<Vec<[usize; 2]>, Errno> {
    if count > libc::UIO_MAXIOV as usize {
        return Err(Errno(libc::EMSGSIZE));
    }
    Ok(words(&thread.read(address, count * size_of::<libc::iovec>())?).as_chunks().0.to_vec())
}

pub fn words(bytes: &[u8]) -> Vec<usize> {
    bytes.as_chunks().0.iter().copied().map(usize::from_ne_bytes).collect()
}

impl<'a, 'b> ProgramCall<'a, 'b> {
    pub fn new(
        servant: &'a mut Servant<'b>,
        thread: Tracee,
        arguments: Arguments,
    ) -> Result<Self, Stop> {
        let known = servant.tree().with_thread(thread.0, |it| (it.process, Arc::clone(&it.image)));
        let (process, image) = known.ok_or(Errno(libc::ESRCH))?;
        let mut call = ProgramCall {
            servant,
            thread,
            process,
            image,
            arguments,
            whole: None,
            held: Vec::new(),
        };
        let (number, args) = (call.number(), call.args);
        if call.image.layers.iter().any(|rules| rules.names(number)) {
            call.whole = Some((number, args, authorise::pin_texts(&mut call)?));
        }
        Ok(call)
    }

    /// Whether the kernel may wait in a call with this number, until a signal comes.
    pub fn may_wait(number: c_long) -> bool {
        syscalls::row(number)
            .is_some_and(|row| row.number == libc::SYS_ioctl || row.class == Class::Whole)
            || number == libc::SYS_io_uring_enter
    }

    pub fn tree(&self) -> &'b Tree {
        self.servant.tree()
    }

    pub fn all_allow(&self, test: fn(&Rules) -> bool) -> bool {
        self.image.layers.iter().all(|rules| test(rules))
    }

    /// Call this before the supervisor makes a file. Only the thread that has the turn does.
    pub fn take_umask(&self) -> Result<(), Stop> {
        if self.tree().has_own_umask.load(SeqCst) {
            stat::umask(Mode::from_bits_retain(
                Status::of(self.thread.0)?.number("Umask", 8) as u32
            ));
        }
        Ok(())
    }

    /// Fails as the kernel does before an `open` has any effect.
    pub fn require_free_number(&self) -> Result<(), Stop> {
        let (Ok(limit), handle) = (self.thread.limit(libc::RLIMIT_NOFILE), self.handle()?) else {
            return Ok(());
        };
        let mut numbers = (0..limit.min(c_int::MAX as u64) as c_int).rev();
        numbers
            .any(|fd| handle.duplicate(fd).is_err())
            .then_some(())
            .ok_or(Stop::Errno(libc::EMFILE))
    }

    /// Runs `body` with the rights that the program has to the file `fd`. In `/proc` those depend on who asks.
    pub fn with_own_rights<T>(
        &self,
        fd: RawFd,
        body: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        if !self.servant.has_spare_rights() || !os::is_procfs(fd)? {
            return body();
        }
        match self.view().real_path(fd)?.filter(|it| it.starts_with("/proc/self")) {
            Some(own) if own.ends_with("fd") => {
                self.servant.with_rights(REACH | READ_ANY_FOLDER, body)
            }
            Some(_) => body(),
            None => self.servant.with_rights(0, body),
        }
    }

    fn handle(&self) -> Result<Arc<Handle>, Errno> {
        if let Some(Some(known)) = self.tree().with_thread(self.thread.0, |it| it.handle.clone()) {
            return Ok(known);
        }
        let handle = Arc::new(Handle::open(self.process, self.thread.0)?);
        self.tree().with_thread(self.thread.0, |it| it.handle = Some(Arc::clone(&handle)));
        Ok(handle)
    }

    fn keep(
        &mut self,
        fd: c_int,
        get: impl FnOnce(&Self) -> Result<OwnedFd, Errno>,
    ) -> Result<RawFd, Stop> {
        if !self.held.iter().any(|it| it.0 == fd) {
            self.held.push((fd, get(self)?));
        }
        Ok(self.held.iter().find(|it| it.0 == fd).map_or(-1, |it| it.1.as_raw_fd()))
    }

    /// A program needs no rule to be loaded. That takes the system's libraries, and for a script its own text.
    fn is_for_loading(&self, request: &AccessRequest<'_>) -> bool {
        let (AccessRequest::Lookup(path) | AccessRequest::Read(path)) = *request else {
            return false;
        };
        let is_library = || {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_public =
                || fs::metadata(path).is_ok_and(|it| it.is_file() && it.mode() & 0o004 != 0);
            (name.ends_with(".so") || name.contains(".so.")) && is_public()
        };
        self.image.program.as_deref() == Some(path)
            || LOADERS_FILES.iter().any(|file| path == *file)
            || LIBRARIES.iter().any(|folder| path.starts_with(folder))
                && (matches!(request, AccessRequest::Lookup(_)) || is_library())
    }
}

impl Asker for ProgramCall<'_, '_> {
    const WORDS: [&'static str; 3] = ["program", "program", "`sdrad run --learn`"];
    const IS_SERIAL: bool = true;

    fn view(&self) -> View {
        View::Of { process: self.process, thread: self.thread.0 }
    }

    fn has_moved(&self) -> bool {
        FileId::at(format!("/proc/{}/cwd", self.thread.0)) != FileId::at(".")
    }

    fn text(&self, index: usize) -> Result<CString, Stop> {
        if let Some(bytes) = self.substitute_at(index) {
            return CStr::from_bytes_with_nul(bytes).map(CStr::to_owned).map_err(|_| FAULT);
        }
        let address = self.args[index];
        // Most are short, and the kernel pins each page that is asked for.
        for length in [(page_size() - address % page_size()).min(256), libc::PATH_MAX as usize] {
            let bytes = self.thread.read_some(address, length)?;
            match CStr::from_bytes_until_nul(&bytes) {
                Ok(text) => return Ok(text.into()),
                Err(_) if bytes.len() < length => return Err(FAULT),
                Err(_) => {}
            }
        }
        Err(Stop::Errno(libc::ENAMETOOLONG))
    }

    fn bytes(&self, address: usize, length: usize) -> Result<Vec<u8>, Stop> {
        Ok(self.thread.read(address, length)?)
    }

    fn hold(&mut self, fd: c_int) -> Result<Held, Stop> {
        if fd < 0 {
            return Err(Stop::Errno(libc::EBADF));
        }
        let number = self.keep(fd, |call| call.handle()?.duplicate(fd))?;
        // The kernel opens an `O_PATH` descriptor itself, so a racing thread may have got one for any file.
        if self.tree().confinement.is_hardened && os::flags(number)? & libc::O_PATH != 0 {
            let path = self.view().real_path(number)?.ok_or(Errno(libc::ENOENT))?;
            authorise::require(self, &AccessRequest::Lookup(&path))?;
        }
        Ok(Held { number, is_hosts: false })
    }

    fn hold_directory(&mut self, fd: c_int) -> Result<RawFd, Stop> {
        if fd != AT_FDCWD {
            return self.hold(fd).map(|it| it.number);
        }
        let link = CString::new(format!("/proc/{}/cwd", self.thread.0)).map_err(|_| INVALID)?;
        self.keep(fd, |_| os::locate(AT_FDCWD, &link, 0, 0))
    }

    /// A `connect` that has failed leaves a port behind, so a port counts only if a rule could have given it.
    fn is_bound(&mut self, fd: c_int) -> Result<bool, Stop> {
        let socket = self.hold(fd)?.number;
        let name = socket::getsockname::<SockaddrStorage>(socket).map_err(Errno::from)?;
        let v4 = name.as_sockaddr_in().map(|it| SocketAddr::V4((*it).into()));
        let Some(address) = v4.or(name.as_sockaddr_in6().map(|it| SocketAddr::V6((*it).into())))
        else {
            return Ok(name.as_unix_addr().is_some_and(|it| !it.is_unnamed()));
        };
        let has_rule = |port: u16| {
            let mut address = address;
            address.set_port(port);
            self.permits(&AccessRequest::Listen(&Address::internet(address)))
        };
        let is_listening = os::socket_option(socket, libc::SO_ACCEPTCONN)? != 0;
        Ok(is_listening
            || address.port() != 0
                && (self.is_learning() || has_rule(address.port()) || has_rule(0)))
    }

    fn permits(&self, request: &AccessRequest<'_>) -> bool {
        let as_a_whole = |rules: &Rules| {
            self.whole.as_ref().is_some_and(|(number, args, texts)| {
                rules.names(*number)
                    && rules.permits(&AccessRequest::Syscall { number: *number, args, texts })
            })
        };
        self.is_for_loading(request)
            || self.image.layers.iter().all(|rules| rules.permits(request) || as_a_whole(rules))
    }

    /// Whatever the policy, the supervisor may use a path only once it has resolved it.
    fn is_narrow(&self) -> bool {
        true
    }

    fn is_learning(&self) -> bool {
        self.image.layers[0].is_learning()
    }

    fn is_named(&self, _: c_long) -> bool {
        false
    }

    fn errno(&self) -> Option<c_int> {
        self.image.layers.iter().rev().find_map(|rules| rules.errno())
    }

    fn note_making(&self, path: &Path, is_exclusive: bool, mode: usize) {
        let making = Making { is_exclusive, mode, is_own_id: &|id| self.tree().has(id) };
        self.image.layers[0].note_making(path, &making);
    }
}
