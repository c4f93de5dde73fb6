//! Host: the running program, as an instance must load it again.

#![allow(unsafe_code)]

mod binding;
mod dynamic;
mod library;
pub(crate) mod peers;

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::ops::{ControlFlow, Range};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::Elf64_Phdr;
use sdrad_base::kept::Kept;
use sdrad_base::os::objects::{HostObject, Object};
use sdrad_base::os::{self, FileId, ForkLock, Rank, objects};
use sdrad_base::{Error, ErrorKind};

use crate::coverage::{self, Counters};
use crate::machine::shortage;
pub use library::{HostSymbol, foreign_bindings, include_host};

/// Where an ELF header keeps the entry point.
const E_ENTRY: usize = 24;

/// An object that the monitor loads as the kernel would: the executable or its interpreter.
pub struct Image {
    /// The name under which [`Program::open`] finds it.
    pub name: PathBuf,
    /// Where the loader would say that it is.
    pub path: PathBuf,
    pub headers: Vec<Elf64_Phdr>,
    pub headers_at: usize,
    /// The addresses in the host.
    pub range: Range<usize>,
    pub entry: usize,
}

/// A file that the host has mapped.
pub struct Library {
    name: PathBuf,
    /// Where the file may be found, best first.
    paths: Vec<PathBuf>,
    range: Range<usize>,
    head: Vec<u8>,
    /// Kept open, so that an upgrade on disk does not reach later instances.
    pinned: Option<(Kept, FileId)>,
}

/// What an instance's loader takes for the executable.
pub enum Root {
    /// The executable, which holds the runtime.
    Own,
    /// The shared library that holds the runtime, which takes these symbols from its host.
    Library(Vec<HostSymbol>),
    /// The executable, which is linked with that library.
    Host(Image),
}

impl Image {
    /// What its address must be a multiple of.
    pub fn alignment(&self) -> usize {
        objects::segments(&self.headers)
            .map(|it| it.p_align as usize)
            .fold(os::page_size(), usize::max)
    }
}

pub struct Program {
    /// The object that holds the runtime.
    pub executable: Image,
    pub root: Root,
    pub interpreter: Option<Image>,
    /// One for each file that was built for coverage.
    pub coverage: Vec<Counters>,
    libraries: ForkLock<Vec<Library>>,
    /// The loader's variables, as they were when the host started.
    loader_environment: Option<Vec<Vec<u8>>>,
}

fn unsupported(what: &'static str, help: &'static str) -> Error {
    Error::new(ErrorKind::Unsupported, what).help(help)
}

pub fn outside_executable() -> Error {
    unsupported(
        "sdrad and the code that calls it are in different shared objects",
        "link both into one executable or cdylib",
    )
}

/// The error for a failure to read `/proc/self/maps`.
pub(crate) fn no_maps(error: io::Error) -> Error {
    let what = format!("cannot read /proc/self/maps: {error}");
    let help = match error.kind() {
        io::ErrorKind::NotFound => "mount /proc",
        _ => "let the program read /proc/self, in its sandbox or security profile",
    };
    shortage(error.into()).unwrap_or_else(|| Error::new(ErrorKind::Unsupported, what).help(help))
}

/// `None` in a static program. The kernel does not tell it to one that was started as `ld.so ./program`.
fn interpreter_base() -> Option<usize> {
    // SAFETY: the name is a C string, and `dladdr` only fills in the record.
    let ask = || unsafe {
        let (function, mut found) =
            (libc::dlsym(libc::RTLD_DEFAULT, c"__tls_get_addr".as_ptr()), std::mem::zeroed());
        (!function.is_null() && libc::dladdr(function, &mut found) != 0)
            .then(|| found.dli_fbase.addr())
    };
    let is_static = cfg!(target_feature = "crt-static");
    Some(os::auxiliary(libc::AT_BASE)).filter(|it| *it != 0).or_else(|| (!is_static).then(ask)?)
}

fn steers_loader(variable: &[u8]) -> bool {
    variable.starts_with(b"LD_") || variable.starts_with(b"GLIBC_TUNABLES=")
}

impl Program {
    pub fn inspect() -> Result<Program, Error> {
        let mappings = objects::file_mappings().map_err(no_maps)?;
        let mut images = Vec::new();
        let mut libraries = Vec::new();
        objects::visit(|object| {
            let (range, head) = (object.range(), object.head());
            let mut paths = Vec::new();
            if images.is_empty() {
                paths.push("/proc/self/exe".into());
            }
            let mapping = mappings.iter().find(|it| object.has_page(it.range.start));
            if let Some(mapping) = mapping {
                let Range { start, end } = mapping.range;
                paths.push(mapping.path.clone());
                // Reaches a deleted file too, but only for a privileged process.
                paths.push(format!("/proc/self/map_files/{start:x}-{end:x}").into());
            }
            let entry = head.get(E_ENTRY..).and_then(<[u8]>::first_chunk);
            images.push(Image {
                name: object.name.to_owned(),
                path: (mapping.map(|it| &*it.path).filter(|_| object.name.is_relative()))
                    .unwrap_or(object.name)
                    .to_owned(),
                headers: object.headers.to_vec(),
                headers_at: os::address_of(object.headers),
                range: range.clone(),
                entry: entry.map_or(0, |bytes| usize::from_le_bytes(*bytes)),
            });
            libraries.push(Library {
                name: object.name.to_owned(),
                paths,
                range,
                head,
                pinned: None,
            });
            ControlFlow::<()>::Continue(())
        });

        let own = (Program::inspect as *const ()).addr();
        let index = images.iter().rposition(|it| it.range.contains(&own));
        let executable = images.remove(index.ok_or_else(outside_executable)?);
        if executable.range.start == 0 {
            return Err(unsupported(
                "the executable is not position-independent",
                "build it as a PIE: drop `-C relocation-model=static` and `-no-pie`",
            ));
        }
        let root = match library::pin()? {
            None => Root::Own,
            Some(_) if library::has_loadable_host(&executable) => Root::Host(images.remove(0)),
            Some(handle) => Root::Library(library::host_symbols(handle, &executable)),
        };
        let base = interpreter_base();
        let interpreter = images.into_iter().find(|image| Some(image.range.start) == base);
        let loader_environment: Option<Vec<Vec<u8>>> = match fs::read("/proc/self/environ") {
            Ok(all) => {
                let variables = all.split(|&byte| byte == 0);
                Some(variables.filter(|it| steers_loader(it)).map(<[u8]>::to_vec).collect())
            }
            // Only root may read it in a process that is not dumpable.
            Err(error) => shortage(error.into()).map_or(Ok(None), Err)?,
        };
        let has_gcov = sdrad_sys::sdrad_has_gcov();
        Ok(Program {
            executable,
            root,
            interpreter,
            coverage: libraries.iter().filter_map(|it| it.counters(has_gcov)).collect(),
            libraries: ForkLock::new(Rank::Libraries, libraries),
            loader_environment,
        })
    }

    /// The root, and its distance from the host's copy in an instance whose runtime has this `shift`.
    pub fn locate_root(&self, shift: usize) -> (&Image, usize) {
        let Root::Host(image) = &self.root else { return (&self.executable, shift) };
        // The loader unmaps the slack that it has reserved behind an aligned library.
        let end = self.executable.range.end.wrapping_add(shift) + self.executable.alignment();
        let base = end.next_multiple_of(image.alignment());
        (image, base.wrapping_sub(image.range.start))
    }

    /// The environment that an instance boots with, in which the loader acts as the host's did.
    pub fn environment(&self, mut variables: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        if let Some(original) = &self.loader_environment {
            variables.retain(|variable| !steers_loader(variable));
            variables.extend(original.iter().cloned());
        }
        if self.coverage.iter().any(Counters::is_llvms) {
            for own in coverage::VARIABLES.map(str::as_bytes) {
                let name = own.split_inclusive(|&byte| byte == b'=').next().unwrap_or(own);
                variables.retain(|variable| !variable.starts_with(name));
                variables.push(own.to_vec());
            }
        }
        variables
    }

    /// Opens the host's own copy of what the loader looks for at `path`, if the
    /// host has one: found under the same path or, if `exists`, the same file name.
    pub fn open(&self, path: &Path, exists: bool) -> Option<Result<OwnedFd, Error>> {
        let mut libraries = self.libraries.lock();
        let same_name = |library: &Library| -> bool {
            exists && path.file_name().is_some() && library.name.file_name() == path.file_name()
        };
        let index = (libraries.iter().position(|library| library.name == path))
            .or_else(|| libraries.iter().position(same_name))?;
        Some(libraries[index].open())
    }

    pub fn has(&self, file: FileId) -> bool {
        let is_it = |library: &Library| library.pinned.as_ref().is_some_and(|it| it.1 == file);
        self.libraries.lock().iter().any(is_it)
    }

    pub fn file_of(&self, host: &HostObject<'_>) -> Option<FileId> {
        self.locate(host.base).map(|it| it.0).or_else(|| FileId::at(host.name))
    }

    /// Whether an instance's `object` is from the same file as `host`.
    pub fn is_copy_of(&self, object: &Object, host: &HostObject<'_>) -> bool {
        host.range().len() == os::page_up(object.range.len())
            && object.file.is_some()
            && self.file_of(host) == object.file
    }

    /// The file and offset of an address of the host's, if instances load that file too.
    pub fn locate(&self, address: usize) -> Option<(FileId, usize)> {
        let libraries = self.libraries.lock();
        let library = libraries.iter().find(|library| library.range.contains(&address))?;
        Some((library.pinned.as_ref()?.1, address - library.range.start))
    }
}

impl Library {
    fn counters(&self, has_gcov: bool) -> Option<Counters> {
        let file = self.paths.iter().filter_map(|it| File::open(it).ok()).find(|it| self.is(it))?;
        // SAFETY: the file has the headers and build id of what is loaded there, and a library
        // that has counters is made to stay below.
        let counters = unsafe { Counters::of(&file, self.range.start, has_gcov) }?;
        let name = CString::new(self.name.as_os_str().as_bytes()).ok()?;
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: the name is a C string, and with these flags no code is loaded or run.
        let stays = name.is_empty() || !unsafe { libc::dlopen(name.as_ptr(), flags) }.is_null();
        stays.then_some(counters)
    }

    fn is(&self, file: &File) -> bool {
        let mut head = vec![0; self.head.len()];
        file.read_exact_at(&mut head, 0).is_ok() && head == self.head
    }

    fn open(&mut self) -> Result<OwnedFd, Error> {
        let identify = |file: &File| os::status(file.as_raw_fd()).ok().map(|s| FileId::of(&s));
        self.pinned.take_if(|(file, _)| file.get().is_none());
        let mut is_forbidden = false;
        for (index, path) in self.paths.iter().enumerate() {
            if self.pinned.is_some() {
                break;
            }
            match File::open(path) {
                Ok(file) if self.is(&file) => {
                    self.pinned = identify(&file).map(|id| (Kept::new(file.into()), id));
                }
                Ok(_) => {}
                Err(error) => {
                    is_forbidden |= index == 0 && error.kind() == io::ErrorKind::PermissionDenied;
                    shortage(error.into()).map_or(Ok(()), Err)?;
                }
            }
        }
        let path = self.paths.first().unwrap_or(&self.name);
        let path = path.as_os_str().as_bytes();
        let path = String::from_utf8_lossy(path.strip_suffix(b" (deleted)").unwrap_or(path));
        let Some((file, _)) = &self.pinned else {
            if is_forbidden {
                return Err(unreadable(&path));
            }
            let what = format!("{path} is unreadable, or not the version that the host runs");
            return Err(Error::new(ErrorKind::Unsupported, what)
                .help("restart the program, or start the first domain before files are replaced"));
        };
        os::reopen(file.number(), libc::O_RDONLY).map_err(|errno| match errno.0 {
            libc::EACCES => unreadable(&path),
            _ => shortage(errno).unwrap_or_else(|| {
                Error::new(ErrorKind::Unsupported, format!("cannot open {path} again: {errno}"))
                    .help("keep /proc mounted")
            }),
        })
    }
}

fn unreadable(path: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("this process may not read {path}"))
        .help("each domain loads the program again; make its files readable for the process's user")
}
