//! Host: gives what a domain prints from Rust to the test harness, if that captures output.
//!
//! The harness captures `print!` for each thread, and `std` has no stable way to ask about it. But a
//! captured `print!` formats its arguments without the lock of `stdout`.

use std::cell::{Cell, OnceCell};
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, mem};

use sdrad_base::os;
use sdrad_guest::output::stdout;

use super::LAYOUT;

/// How often to look whether another thread has let go of `stdout`.
const ATTEMPTS: usize = 200;
const PAUSE: Duration = Duration::from_micros(250);
/// The most that waits for a thread, in bytes. What comes after that goes to the real stream.
const MAX_QUEUED: usize = 16 << 20;

static HAS_BEEN_SEEN: AtomicBool = AtomicBool::new(false);
/// Set once a thread has waited for `stdout` in vain, so that no other does.
static IS_KEPT_LOCKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_ON: Cell<Option<bool>> = const { Cell::new(None) };
    static HAS_QUEUE: Cell<bool> = const { Cell::new(false) };
    static QUEUE: OnceCell<Arc<Queue>> = const { OnceCell::new() };
}

/// What other threads have printed for a thread whose output is captured.
#[derive(Default)]
pub struct Queue(Mutex<Queued>);

#[derive(Default)]
struct Queued {
    texts: Vec<(c_int, String)>,
    size: usize,
}

impl Queue {
    /// Returns the length of `text`, or `None` if the queue is full.
    pub fn push(&self, fd: c_int, text: String) -> Option<usize> {
        let (mut queued, length) = (os::lock(&self.0), text.len());
        (queued.size < MAX_QUEUED).then(|| {
            queued.size += length + size_of::<(c_int, String)>();
            queued.texts.push((fd, text));
            length
        })
    }
}

/// Whether any thread has been found to be captured.
pub fn has_been_seen() -> bool {
    HAS_BEEN_SEEN.load(Relaxed)
}

/// Whether this thread's output is captured. That is found out once.
pub fn is_on() -> bool {
    let is_on = IS_ON.get().unwrap_or_else(|| probe() == Some(true));
    if IS_ON.replace(Some(is_on)).is_none() && is_on {
        HAS_BEEN_SEEN.store(true, Relaxed);
    }
    is_on
}

fn probe() -> Option<bool> {
    let (&[_, index], own) = (LAYOUT.get()?, stdout::thread_id());
    let owner = |state: &stdout::State| state.get(index).copied();
    // A `print!` that is not captured waits for the lock, whose owner may be waiting for the call.
    let mut attempts = if IS_KEPT_LOCKED.load(Relaxed) { 0 } else { ATTEMPTS };
    while ![0, own].contains(&owner(&stdout::state())?) {
        if attempts == 0 {
            IS_KEPT_LOCKED.store(true, Relaxed);
            return None;
        }
        attempts -= 1;
        std::thread::sleep(PAUSE);
    }
    let (before, during) = (stdout::state(), Cell::new(stdout::state()));
    let look = fmt::from_fn(|_| {
        during.set(stdout::state());
        Ok(())
    });
    print!("{look}");
    // If this thread held the lock before, taking it again has changed its count.
    Some(owner(&during.get())? != own || during.get() == before)
}

/// This thread's queue, if its output is captured.
pub fn queue() -> Option<Arc<Queue>> {
    is_on().then(|| HAS_QUEUE.set(true))?;
    QUEUE.try_with(|queue| Arc::clone(queue.get_or_init(Arc::default))).ok()
}

/// Prints what waits in this thread's queue.
pub fn drain() {
    if let Some(queue) = HAS_QUEUE.get().then(queue).flatten() {
        let queued = mem::take(&mut *os::lock(&queue.0));
        queued.texts.iter().for_each(|(fd, text)| write(*fd, text));
    }
}

/// Prints `text` after what waits, and returns its length.
pub fn print(fd: c_int, text: &str) -> usize {
    drain();
    write(fd, text);
    text.len()
}

fn write(fd: c_int, text: &str) {
    if fd == libc::STDERR_FILENO { eprint!("{text}") } else { print!("{text}") }
}
