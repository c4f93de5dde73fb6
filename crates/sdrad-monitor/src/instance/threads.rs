//! Host: the list of an instance's threads, and how they are stopped.

use std::ffi::CString;
use std::mem;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use sdrad_base::Error;
use sdrad_base::os::{self, Scheduling};
use sdrad_platform::interrupt::{POLL, State, ThreadControl};
use sdrad_platform::worker::Worker;

use crate::instance::{Meter, virtual_tid};

/// What a blocked thread waits for.
#[derive(Clone, Copy, Default)]
pub enum Rest {
    /// Something in the middle of a job.
    #[default]
    Not,
    /// Work, in the place where it always does.
    Usual,
    /// A wake-up, while `word` holds `value`.
    Futex { word: usize, value: u32 },
}

/// The state of one thread that other threads can see.
#[derive(Default)]
pub struct Thread {
    pub control: Arc<ThreadControl>,
    /// Its id as the domain knows it, or -1 once it has left the domain for good.
    pub tid: AtomicI32,
    /// The domain's own signals: those that this thread is to take, and its mask.
    pub pending: AtomicU64,
    pub blocked: AtomicU64,
    /// The signals that it is waiting to take without a handler.
    pub awaited: AtomicU64,
    /// Whether it may be polling a `signalfd`.
    pub is_polling: AtomicBool,
    /// Whether it is in a system call that waits for work.
    pub is_waiting: AtomicBool,
    /// Whether that call is more than a turn of a spin loop.
    pub is_blocked: AtomicBool,
    /// For the caller: whether it has yet to take note of a change to its scheduling or its meter.
    pub is_changed: AtomicBool,
    /// Whether it is running set-up, or descends from a thread that was, or from the snapshot.
    pub is_from_setup: AtomicBool,
    /// The name that it has given itself, if it is the caller, or is to start with.
    name: Mutex<Option<CString>>,
    /// What the domain has set. New threads inherit it.
    scheduling: Mutex<Scheduling>,
    meter: Mutex<Meter>,
    rest: Mutex<Rest>,
}

impl Thread {
    pub fn has_ended(&self) -> bool {
        self.tid.load(Acquire) < 0
    }

    /// The signals that it would take now.
    pub fn accepted(&self) -> u64 {
        if self.has_ended() { 0 } else { !self.blocked.load(SeqCst) | self.awaited.load(SeqCst) }
    }

    pub fn scheduling(&self) -> MutexGuard<'_, Scheduling> {
        os::lock(&self.scheduling)
    }

    pub fn name(&self) -> MutexGuard<'_, Option<CString>> {
        os::lock(&self.name)
    }

    pub fn rest(&self) -> MutexGuard<'_, Rest> {
        os::lock(&self.rest)
    }

    pub fn meter(&self) -> MutexGuard<'_, Meter> {
        os::lock(&self.meter)
    }
}

pub struct Threads {
    /// The domain's main thread, which runs on whichever host thread calls.
    pub caller: Arc<Thread>,
    /// Set while the threads that the domain has started must end.
    pub stopping: AtomicBool,
    /// Set while those threads must stay in their waits, so that the caller can flush streams.
    pub are_held: AtomicBool,
    /// Set while those threads must park.
    pub are_parking: AtomicBool,
    /// How many of their system calls may be writing a buffer that the host shares.
    pub buffer_writers: AtomicUsize,
    /// Whether the caller has scheduling of its own, or a meter that is on.
    pub is_attended: AtomicBool,
    /// The monotonic clock's nanoseconds at the last fresh start.
    pub(super) started_at: AtomicU64,
    others: Mutex<Others>,
}

/// The threads that the domain has started.
#[derive(Default)]
pub struct Others {
    /// Each thread, with its host thread once that exists.
    pub started: Vec<(Arc<Thread>, Option<Worker>)>,
    /// The first crash among them.
    pub failure: Option<Error>,
    pub limit: Option<usize>,
    /// The CPU time of those that have ended.
    pub ended_time: Duration,
}

impl Others {
    /// The threads that can still run the domain's code.
    pub fn live(&self) -> impl Iterator<Item = &Arc<Thread>> {
        self.started.iter().map(|(thread, _)| thread).filter(|it| !it.has_ended())
    }

    pub fn forget_finished(&mut self) {
        self.started.retain(|it| !is_finished(it));
    }
}

fn is_finished((_, worker): &(Arc<Thread>, Option<Worker>)) -> bool {
    worker.as_ref().is_some_and(Worker::is_finished)
}

impl Threads {
    pub fn new(control: Arc<ThreadControl>) -> Threads {
        let caller = Arc::new(Thread { control, tid: virtual_tid().into(), ..Thread::default() });
        let (stopping, are_held, are_parking, buffer_writers) = Default::default();
        let (is_attended, started_at, others) = Default::default();
        Threads {
            caller,
            stopping,
            are_held,
            are_parking,
            buffer_writers,
            is_attended,
            started_at,
            others,
        }
    }

    pub fn others(&self) -> MutexGuard<'_, Others> {
        os::lock(&self.others)
    }

    /// Every thread, the caller first.
    pub fn all(&self) -> Vec<Arc<Thread>> {
        [&self.caller]
            .into_iter()
            .chain(self.others().started.iter().map(|(it, _)| it))
            .cloned()
            .collect()
    }

    /// Whether any thread but the caller can still run the domain's code.
    pub fn any_live(&self) -> bool {
        self.others().live().next().is_some()
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    /// In a forked host, forgets the threads if all had ended. It waits for no lock.
    pub fn forget_if_ended(&self) -> bool {
        let Ok(mut others) = self.others.try_lock() else { return false };
        let ended = others.started.iter().all(is_finished) && others.failure.is_none();
        if ended {
            // glibc has already taken their stacks back.
            mem::forget(mem::take(&mut others.started));
        }
        ended
    }

    /// Makes each thread end, and the call in progress too.
    pub fn interrupt_all(&self) {
        self.stopping.store(true, SeqCst);
        for Thread { control, .. } in self.all().iter().map(Arc::as_ref) {
            control.request_interrupt(State::InMonitor);
            // A thread that enters a child domain from now on sees `stopping` first.
            while control.has_inner() {
                control.expire_inner();
                std::thread::sleep(POLL);
            }
        }
    }

    /// Ends the threads and waits for them. Returns an unreported crash.
    pub fn stop(&self) -> Option<Error> {
        if !self.is_stopping() && self.others().started.is_empty() {
            return None;
        }
        self.interrupt_all();
        self.join();
        self.stopping.store(false, SeqCst);
        self.others().failure.take()
    }

    /// Waits for threads that are all on their way out.
    pub fn join(&self) {
        while !self.others().started.iter().all(is_finished) {
            std::thread::sleep(POLL);
        }
        let started = mem::take(&mut self.others().started);
        started.into_iter().filter_map(|(_, worker)| worker).for_each(Worker::join);
    }
}
