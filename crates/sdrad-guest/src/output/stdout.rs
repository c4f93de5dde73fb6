//! Host or domain: tells whether Rust's `stdout` holds part of a line, without taking its lock.
//!
//! The lock would make an empty call a fifth slower, and a thread may keep it for good. `std` does
//! not say where it keeps its state, so the boot finds that out by watching which words change.

#![allow(unsafe_code)]

use std::io::{self, Stderr, Stdout, Write};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{array, mem};

use sdrad_abi::hypercall::Service;

/// The size of the lock and the writer inside it.
const WORDS: usize = 7;
/// The size of the lock of `stderr`, which has no buffer.
const STDERR_WORDS: usize = 3;
pub type State = [usize; WORDS];

/// Stands in for the buffer's length if that was not found, so that every call flushes.
static UNKNOWN: AtomicUsize = AtomicUsize::new(1);
static LENGTH: AtomicPtr<usize> = AtomicPtr::new(UNKNOWN.as_ptr());
/// The state with the lock free, and with the calling thread holding it.
static LOCK: OnceLock<[State; 2]> = OnceLock::new();

fn words() -> *mut usize {
    // SAFETY: a `Stdout` is a reference to a static, and the sizes are checked.
    unsafe { mem::transmute::<Stdout, *mut usize>(io::stdout()) }
}

/// The host calls this too, for its own `stdout`.
pub fn state() -> State {
    // SAFETY: the words are in a static, which other statics follow.
    array::from_fn(|index| unsafe { words().add(index).read_volatile() })
}

/// The word by which the lock knows this thread.
pub fn thread_id() -> usize {
    // SAFETY: the sizes are checked, and an id has no padding.
    unsafe { mem::transmute::<std::thread::ThreadId, usize>(std::thread::current().id()) }
}

/// What the boot writes goes nowhere.
pub(super) fn start() {
    let _ = io::stdout().flush();
    let free = state();
    let mut stdout = io::stdout().lock();
    let [_, held] = LOCK.get_or_init(|| [free, state()]);
    let [one, three] = [&b"."[..], b".."].map(|text| (stdout.write(text), state()).1);
    let _ = stdout.flush();
    if let Some(index) = (0..WORDS).find(|&it| (free[it], one[it], three[it]) == (0, 1, 3)) {
        LENGTH.store(words().wrapping_add(index), Relaxed);
        let owner = (0..WORDS).find(|&it| (free[it], held[it]) == (0, thread_id()));
        let _ = Service::StdoutLayout.ask(index, owner.unwrap_or(WORDS));
        let owner = owner.map_or(0, |index| words().wrapping_add(index).addr());
        let _ = Service::OutputLocks.ask(owner, owner_of_stderr().unwrap_or(0));
    }
}

/// The address of the word in which the lock of `stderr` has its owner.
fn owner_of_stderr() -> Option<usize> {
    // SAFETY: a `Stderr` is a reference to a static, and the sizes are checked.
    let words = unsafe { mem::transmute::<Stderr, *const usize>(io::stderr()) };
    let _held = io::stderr().lock();
    let mut all = (0..STDERR_WORDS).map(|index| words.wrapping_add(index));
    // SAFETY: the words are in that static.
    all.find(|word| unsafe { word.read_volatile() } == thread_id()).map(<*const usize>::addr)
}

/// Nonzero if there may be something to write.
#[inline]
pub(super) fn pending() -> usize {
    // SAFETY: it points into a static.
    unsafe { LENGTH.load(Relaxed).read_volatile() }
}

pub(super) fn flush() {
    let is_another_threads = |[free, ours]: &[State; 2]| {
        let now = state();
        (0..WORDS).any(|it| free[it] != ours[it] && ![free[it], ours[it]].contains(&now[it]))
    };
    if pending() != 0 && !LOCK.get().is_some_and(is_another_threads) {
        let _ = Service::Flushing.ask(libc::STDOUT_FILENO as usize, 0);
        if io::stdout().flush().is_err() {
            super::fail(libc::STDOUT_FILENO);
        }
    }
}
