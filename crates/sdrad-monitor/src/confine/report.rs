//! Host: says why a process of the program has crashed, or has been ended.

#![forbid(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, pid_t};
use sdrad_base::arch::{DWARF_SP, RED_ZONE, untagged};
use sdrad_base::os::objects::{Mapping, Object};
use sdrad_base::os::{self, FileId};
use sdrad_base::report::Capture;
use sdrad_base::{Error, ErrorKind};
use sdrad_platform::mailbox::mailbox;
use sdrad_platform::worker::Worker;

use super::arch::{self, Registers};
use super::kernel::{self, Handle, Tracee};
use super::status::Status;
use super::tree::Tree;

/// How much of the stack a backtrace gets. An access that is this close to the stack pointer is an overflow.
const STACK: usize = 64 << 10;
const NEAR_NULL: usize = 64 << 10;
/// How long the supervisor waits for a report to be written. The program may have filled the pipe.
const PATIENCE: Duration = Duration::from_secs(1);

/// The end of what a process has written to standard error.
#[derive(Default)]
pub struct LastWords(Vec<u8>);

impl LastWords {
    const BYTES: usize = 1024;
    const LINES: usize = 5;

    /// Call this before a `write` or a `writev`.
    pub fn push(&mut self, thread: Tracee, number: c_long, &[_, address, count, ..]: &[usize; 6]) {
        let buffers = match number {
            libc::SYS_write => vec![[address, count]],
            _ => super::call::buffers(thread, address, count).unwrap_or_default(),
        };
        for [address, length] in buffers {
            let kept = length.min(LastWords::BYTES);
            self.0.extend(
                thread.read_some(address.wrapping_add(length - kept), kept).unwrap_or_default(),
            );
            self.0.drain(..self.0.len().saturating_sub(LastWords::BYTES));
        }
    }

    pub fn into_text(self) -> Option<String> {
        let text = String::from_utf8_lossy(&self.0);
        let lines: Vec<_> = text.trim().lines().collect();
        Some(lines[lines.len().saturating_sub(LastWords::LINES)..].join("\n"))
            .filter(|it| !it.is_empty())
    }
}

/// Words a report while its process lives. The closure writes it.
pub fn prepare(tree: &Tree, thread: pid_t, error: &Error) -> impl FnOnce() + use<> {
    let status = Status::of(thread).ok();
    let name = Error::printable(status.as_ref().map_or("?", |it| it.field("Name")));
    let process = status.as_ref().map_or(thread, |it| it.number("Tgid", 10) as pid_t);
    let text = format!("sdrad: {name} (process {process}): {error:?}\n");
    let shared = os::lock(&tree.stderr).as_ref().map(File::try_clone);
    let own = || Handle::open(process, thread)?.duplicate(libc::STDERR_FILENO).map(File::from);
    let file = shared.map_or_else(|| own().ok(), Result::ok);
    move || {
        let (done, end) = mailbox();
        let write = move || done.send(file.map(|mut it| it.write_all(text.as_bytes())));
        if Worker::spawn_inheriting(c"sdrad-run", write).is_ok() {
            end.wait(PATIENCE);
        }
    }
}

pub fn print(tree: &Tree, thread: pid_t, error: &Error) {
    prepare(tree, thread, error)();
}

/// Reports `error`, and kills the process.
pub fn end(tree: &Tree, process: pid_t, error: &Error) {
    print(tree, process, error);
    let _ = kernel::signal_process(process, libc::SIGKILL);
}

/// Whether the signal at which `thread` has stopped will end its process, as a crash does.
pub fn is_crash(thread: Tracee, signal: c_int) -> bool {
    [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS].contains(&signal)
        && Status::of(thread.0)
            .is_ok_and(|it| !it.has("SigCgt", signal) && !it.has("SigIgn", signal))
}

pub fn crash(
    tree: &Tree,
    thread: Tracee,
    signal: c_int,
    registers: &Registers,
    words: Option<String>,
) {
    let (registers, (code, address)) =
        (arch::for_unwinding(registers), thread.signal().unwrap_or_default());
    let (sp, address) = (registers[DWARF_SP], untagged(address));
    let (kind, what) = match signal {
        SIGABRT => (ErrorKind::Abort, "aborted".into()),
        SIGSYS => (ErrorKind::SyscallDenied, "got a fatal signal".into()),
        SIGFPE => (ErrorKind::Arithmetic, "divided by zero, or overflowed in arithmetic".into()),
        SIGILL | SIGTRAP => {
            (ErrorKind::IllegalInstruction, "ran an illegal instruction, or a trap".into())
        }
        _ if code <= 0 => (ErrorKind::AccessViolation, "was sent a fatal signal".into()),
        _ if code == libc::SI_KERNEL => {
            (ErrorKind::AccessViolation, "used a wild or misaligned pointer".into())
        }
        _ if address < NEAR_NULL => {
            (ErrorKind::AccessViolation, format!("used a null pointer at {address:#x}"))
        }
        SIGSEGV if address.abs_diff(sp) < STACK => {
            (ErrorKind::StackOverflow, "overflowed its stack".into())
        }
        _ => (ErrorKind::AccessViolation, format!("made a bad access at {address:#x}")),
    };
    let name = nix::sys::signal::Signal::try_from(signal).map_or("?", |it| it.as_str());
    let mappings = sdrad_scan::maps::read(format!("/proc/{}/maps", thread.0)).unwrap_or_default();
    // After an overflow the stack pointer lies below the frames.
    let stack = mappings
        .iter()
        .find(|it| it.changeable && it.range.end > sp)
        .map_or(sp, |it| it.range.start);
    let stack = stack.max(sp.saturating_sub(RED_ZONE));
    let bytes = thread.read_some(stack, STACK).unwrap_or_default();
    let capture = Capture::new(registers, stack, bytes, Arc::new(objects(thread, &mappings)), None);
    let error = Error::new(kind, format!("program {what} ({name})"));
    print(tree, thread.0, &error.with_capture(capture).with_last_words(words));
}

/// The programs and libraries among `mappings`.
fn objects(thread: Tracee, mappings: &[Mapping]) -> Vec<Object> {
    let files: Vec<_> = mappings.iter().filter(|it| it.path.is_absolute()).collect();
    let describe = |parts: &[&Mapping]| -> Option<Object> {
        let (first, last) = (parts.first()?, parts.last()?);
        // One that is not position-independent has its address zero at zero.
        let is_fixed = match thread.read(first.range.start, 17).ok()?[..] {
            [0x7f, b'E', b'L', b'F', .., kind] => u16::from(kind) == libc::ET_EXEC,
            _ => return None,
        };
        let file = FileId::at(&first.path);
        let range = if is_fixed { 0 } else { first.range.start }..last.range.end;
        Some(Object { path: first.path.clone(), file, range })
    };
    let mut all: Vec<_> = files.chunk_by(|a, b| a.path == b.path).filter_map(describe).collect();
    all.sort_by_key(|object| object.range.start == 0);
    all
}
