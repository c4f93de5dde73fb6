//! Host: what a domain has in place of the host's standard output and standard error.

use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use nix::fcntl::{FallocateFlags, fallocate};
use sdrad_base::os::{self, Errno};
use sdrad_base::{Error, ErrorKind};
use sdrad_policy::Stdio;

use crate::files::{Description, Descriptor};

/// How much captured output may wait for the host.
const MAX_WAITING: u64 = 16 << 20;

/// The state of a file in memory to which a domain appends.
#[derive(Default)]
pub struct Capture {
    /// Where the bytes begin that the host has yet to take.
    taken: AtomicU64,
}

impl Capture {
    /// Call this before each write. The file is in append mode, so no other call can fill it.
    #[cold]
    pub fn check_room(&self, file: &Descriptor, length: usize) -> Result<(), Error> {
        let size = os::status(file.number()).map_or(0, |it| it.st_size as u64);
        if size.saturating_sub(self.taken.load(Relaxed)).saturating_add(length as u64)
            <= MAX_WAITING
        {
            return Ok(());
        }
        let what = format!(
            "domain would have more than {} MiB of captured output waiting",
            MAX_WAITING >> 20
        );
        Err(Error::new(ErrorKind::ResourceLimit, what)
            .help("take it with `Domain::take_stdout` or `take_stderr`, or write to a `Stream`"))
    }

    fn take(&self, file: &File) -> std::io::Result<Vec<u8>> {
        let file = &File::options().read(true).write(true).open(os::link_to(file.as_raw_fd()))?;
        let (start, end) = (self.taken.load(Relaxed), file.metadata()?.len());
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(end.saturating_sub(start) as usize)?;
        bytes.resize(end.saturating_sub(start) as usize, 0);
        file.read_exact_at(&mut bytes, start)?;
        self.taken.store(end, Relaxed);
        // A thread may be appending, so the file keeps its size.
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let _ = fallocate(file, hole, 0, end as i64);
        Ok(bytes)
    }
}

/// For descriptors 1 and 2. `None` stands for the host's.
#[derive(Clone, Default)]
pub struct Streams(pub [Option<Arc<Descriptor>>; 2]);

impl Streams {
    #[inline]
    pub fn are_hosts(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// Opens those that it lacks. A forked host must not share a file with its parent.
    #[cold]
    pub fn open(&mut self, kinds: [Stdio; 2]) -> Result<(), Error> {
        for (stream, kind) in self.0.iter_mut().zip(kinds).filter(|it| it.1 != Stdio::Inherit) {
            if stream.as_ref().is_none_or(|it| it.description.opener != os::pid()) {
                *stream = Some(open(kind).map_err(|errno| match errno.0 {
                    libc::EMFILE | libc::ENFILE => Error::no_descriptor(),
                    _ => Error::new(
                        ErrorKind::Io,
                        format!("cannot open a stream for a domain: {errno}"),
                    ),
                })?);
            }
        }
        Ok(())
    }

    /// What stream `index` has captured since the last time.
    pub fn take(&self, index: usize) -> Result<Vec<u8>, Error> {
        let stream = self.0[index].as_ref().filter(|it| it.description.opener == os::pid());
        let Some((stream, capture)) =
            stream.and_then(|it| Some((it, it.description.capture.as_ref()?)))
        else {
            return Ok(Vec::new());
        };
        let file = stream
            .file()
            .ok_or_else(|| sdrad_base::kept::closed_by_host("a domain's captured output"))?;
        capture.take(file).map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot read captured output: {error}"))
        })
    }
}

fn open(kind: Stdio) -> Result<Arc<Descriptor>, Errno> {
    let capture = (kind == Stdio::Capture).then(Capture::default);
    let file = match capture {
        // A child shares the file, and must not read what its parent has written.
        Some(_) => {
            let file = os::memory_file(c"output")?;
            OpenOptions::new().write(true).open(os::link_to(file.as_raw_fd()))?
        }
        None => OpenOptions::new().write(true).open("/dev/null")?,
    };
    os::set_flags(file.as_raw_fd(), libc::O_APPEND)?;
    let description = Description {
        hosts: true,
        stream: true,
        capture,
        opener: os::pid(),
        ..Description::default()
    };
    Ok(Descriptor::new(file.into(), description).given())
}
