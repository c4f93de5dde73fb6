//! Host: hands values and jobs to the runtime's threads.
//!
//! A thread's first wait on a channel of std's registers a thread-local's destructor. That takes the
//! loader's lock, which `dlopen` holds while constructors run, and a constructor may be waiting for this thread.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use sdrad_base::{Error, os};

pub type Job = Box<dyn FnOnce() + Send>;

struct Shared<T> {
    letters: Mutex<Letters<T>>,
    changed: Condvar,
}

struct Letters<T> {
    waiting: VecDeque<T>,
    has_sender: bool,
}

pub struct Sender<T>(Arc<Shared<T>>);

/// As an iterator it waits for each value, and ends once the sender is gone.
pub struct Receiver<T>(Arc<Shared<T>>);

pub fn mailbox<T>() -> (Sender<T>, Receiver<T>) {
    let letters = Mutex::new(Letters { waiting: VecDeque::new(), has_sender: true });
    let shared = Arc::new(Shared { letters, changed: Condvar::new() });
    (Sender(Arc::clone(&shared)), Receiver(shared))
}

impl<T> Letters<T> {
    fn has_no_news(&mut self) -> bool {
        self.has_sender && self.waiting.is_empty()
    }
}

impl<T> Sender<T> {
    pub fn send(&self, value: T) {
        os::lock(&self.0.letters).waiting.push_back(value);
        self.0.changed.notify_one();
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        os::lock(&self.0.letters).has_sender = false;
        self.0.changed.notify_one();
    }
}

impl<T> Receiver<T> {
    /// Waits for at most `limit`, and returns whether `next` would now return at once.
    pub fn wait(&self, limit: Duration) -> bool {
        let Shared { letters, changed } = &*self.0;
        let waited = changed.wait_timeout_while(os::lock(letters), limit, Letters::has_no_news);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

impl<T> Iterator for Receiver<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let Shared { letters, changed } = &*self.0;
        let waited = changed.wait_while(os::lock(letters), Letters::has_no_news);
        waited.unwrap_or_else(PoisonError::into_inner).waiting.pop_front()
    }
}

/// A thread that runs jobs in turn, until the last clone of this is dropped.
#[derive(Clone)]
pub(crate) struct Helper {
    pid: c_int,
    jobs: Arc<Sender<Job>>,
}

impl Helper {
    /// `spawn` starts a thread that runs its argument.
    pub fn start<T>(spawn: impl FnOnce(Job) -> Result<T, Error>) -> Result<Helper, Error> {
        let (jobs, inbox) = mailbox::<Job>();
        spawn(Box::new(move || inbox.for_each(|job| job())))?;
        Ok(Helper { pid: os::pid(), jobs: Arc::new(jobs) })
    }

    /// Empties `slot` if its helper has stayed behind in a `fork`, and returns the slot.
    pub fn own(slot: &mut Option<Helper>) -> &mut Option<Helper> {
        // Its mailbox may have been locked at the time.
        mem::forget(slot.take_if(|it| it.pid != os::pid()));
        slot
    }

    pub fn run<R: Send + 'static>(&self, job: impl FnOnce() -> R + Send + 'static) -> R {
        let (reply, mut answer) = mailbox();
        self.jobs.send(Box::new(move || reply.send(job())));
        answer.next().expect("a helper outlives its clones, and a panic on it aborts")
    }
}
