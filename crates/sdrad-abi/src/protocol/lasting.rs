//! Host: a callback that outlives a call. It runs on whichever thread of the domain calls it.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use sdrad_base::{Error, os};

use super::{Errand, callbacks, decode_at};
use crate::transfer::{self, Origin, Transfer};

type Answer = Box<dyn FnMut(&dyn Origin, Errand) -> Result<Vec<u8>, Error> + Send>;

pub struct Lasting {
    pub id: usize,
    /// `None` only while it is dropped.
    answer: Mutex<Option<Answer>>,
    /// The thread that is in the closure, or 0.
    runner: AtomicI32,
}

thread_local!(static IS_RUNNING: Cell<bool> = const { Cell::new(false) });

fn run<T>(users_code: impl FnOnce() -> T) -> thread::Result<T> {
    let before = IS_RUNNING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(users_code));
    IS_RUNNING.set(before);
    outcome
}

/// It is dropped in the middle of a reset, which must go on. The panic hook reports a panic.
impl Drop for Lasting {
    fn drop(&mut self) {
        let _ = run(|| *os::lock(&self.answer) = None);
    }
}

impl Lasting {
    /// Whether this thread is in one. It may be a domain's own thread, which cannot reset that domain.
    pub fn is_running() -> bool {
        IS_RUNNING.get()
    }

    /// Set in the number of each, and of no other callback.
    pub const MARK: usize = 1 << (usize::BITS - 2);

    pub fn new<A: Transfer, R: Transfer>(
        mut closure: impl FnMut(A) -> R + Send + 'static,
    ) -> Lasting {
        let answer: Answer = Box::new(move |origin, [_, address, length]| {
            let result = closure(decode_at(origin, address, length)?);
            transfer::to_bytes(&result).map_err(Error::invalid_input)
        });
        Lasting {
            id: callbacks::new_id() | Lasting::MARK,
            answer: Some(answer).into(),
            runner: 0.into(),
        }
    }

    /// Runs the closure on the real thread `tid`, after any other thread has finished with it.
    /// Returns the wire of its result.
    pub fn answer(&self, tid: i32, origin: &dyn Origin, errand: Errand) -> Result<Vec<u8>, Error> {
        if self.runner.load(Relaxed) == tid {
            return Err(Error::stale("domain called a callback that is already running"));
        }
        let mut answer = os::lock(&self.answer);
        self.runner.store(tid, Relaxed);
        let outcome = run(|| answer.as_mut().expect("it is not being dropped")(origin, errand));
        self.runner.store(0, Relaxed);
        outcome.unwrap_or_else(|payload| Err(Error::host_panic(payload)))
    }
}
