//! Host: starts the threads of a library, and parks them for a snapshot.
//!
//! A parked thread is only its registers and the monitor's state for it. It gets a new real thread
//! when the domain first needs it after a reset, and repeats the system call in which it waited.

use std::ffi::{CString, c_int};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, mem};

use sdrad_base::os::{self, Scheduling};
use sdrad_base::{Error, ErrorKind};
use sdrad_platform::MemoryGuard;
use sdrad_platform::arch::Registers;
use sdrad_platform::interrupt::{POLL, State};
use sdrad_platform::mailbox::mailbox;
use sdrad_platform::worker::Worker;

use crate::budget::{self, Share};
use crate::instance::{Meter, Thread};
use crate::task::{Task, ThreadState};

/// How long threads get to finish their work and start to wait. Pools spin for a while first.
pub const PATIENCE: Duration = Duration::from_secs(2);

pub struct Parked {
    registers: Registers,
    state: ThreadState,
    tid: c_int,
    blocked: u64,
    name: Option<CString>,
    scheduling: Scheduling,
    time: Duration,
    /// Whether only a system call of another of the domain's threads can end its wait.
    is_asleep: bool,
}

/// Where the threads of an instance leave themselves when they park.
pub type Lot = Arc<Mutex<Vec<Parked>>>;

/// Whether the threads of the snapshot have yet to start, and when they must.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Waking {
    #[default]
    Never,
    OnDemand,
    AtEntry,
}

impl Parked {
    pub fn is_forked(&self) -> bool {
        self.state.forked.is_some()
    }
}

impl Task {
    /// Another thread of the instance, under the same policy.
    pub fn sibling(&self, guard: &MemoryGuard) -> Task {
        let (instance, supervisor) = (Arc::clone(&self.instance), Arc::clone(&self.supervisor));
        let task = Task::new(guard, instance, Arc::new(Thread::default()), supervisor);
        task.thread.is_from_setup.store(self.thread.is_from_setup.load(Relaxed), Relaxed);
        Task { phase: self.phase, rules: self.rules.clone(), lot: Arc::clone(&self.lot), ..task }
    }

    /// Lists a new thread. `None` if the instance's threads are ending.
    pub fn enlist(&self, limit: Option<usize>) -> Result<Option<Share>, Error> {
        let mut threads = self.instance.threads.others();
        if self.instance.threads.is_stopping() {
            return Ok(None);
        }
        threads.forget_finished();
        if let Some(limit) = limit.filter(|&limit| threads.live().count() >= limit) {
            let what = format!("domain started more than {limit} threads");
            return Err(
                Error::new(ErrorKind::ResourceLimit, what).help("see `Builder::thread_limit`")
            );
        }
        let mut share = Share::default();
        if !share.resize(budget::THREAD, budget::THREAD * threads.started.len()) {
            return Err(budget::exhausted());
        }
        threads.started.push((Arc::clone(&self.thread), None));
        self.instance.space().caller.revoke_cache();
        Ok(Some(share))
    }

    fn delist(&self) {
        self.instance.threads.others().started.retain(|it| !Arc::ptr_eq(&it.0, &self.thread));
    }

    /// Runs a listed thread. Its id goes to each of `words` that is not null, and is returned.
    pub fn spawn(self, share: Share, words: [usize; 2]) -> Result<c_int, Error> {
        let (instance, thread) = (Arc::clone(&self.instance), Arc::clone(&self.thread));
        let (started, mut tid) = mailbox();
        // `pthread_create` takes a lock of the loader's, under which the host may lock `threads`.
        let spawned = Worker::spawn_inheriting(c"sdrad-domain", move || {
            Arc::clone(&self.supervisor).run_thread(self, words, &started);
            drop(share);
        });
        let mut threads = instance.threads.others();
        threads.started.retain(|(other, _)| !Arc::ptr_eq(other, &thread));
        threads.started.push((thread, Some(spawned?)));
        drop(threads);
        tid.next().ok_or_else(|| Error::no_thread(&io::ErrorKind::BrokenPipe.into()))?
    }

    /// Waits for the instance's threads to wait for work. Returns whether they do in time.
    pub fn await_idle_threads(&self, patience: Duration) -> bool {
        let (threads, start) = (&self.instance.threads, Instant::now());
        let are_asleep = || {
            let calls = self.instance.system_calls.load(SeqCst);
            let mut live = threads.all().into_iter().skip(1).filter(|it| !it.has_ended());
            // One may have woken another after the look at that one.
            live.all(|thread| thread.is_asleep())
                && calls == self.instance.system_calls.load(SeqCst)
        };
        while !are_asleep() {
            if start.elapsed() > patience {
                return false;
            }
            std::thread::sleep(POLL);
        }
        true
    }

    /// Takes the instance's threads off their real ones. It fails if one has crashed.
    pub fn park_threads(&self) -> Result<Vec<Parked>, Error> {
        let threads = &self.instance.threads;
        threads.are_parking.store(true, SeqCst);
        threads.all()[1..].iter().for_each(|it| _ = it.control.request_interrupt(State::InMonitor));
        threads.join();
        threads.are_parking.store(false, SeqCst);
        let parked = mem::take(&mut *os::lock(&self.lot));
        threads.stop().map_or(Ok(parked), Err)
    }

    /// Call this on a library's thread that has halted to park.
    pub fn park(&self) {
        let (registers, mut state) = (&self.cpu.registers, self.state.clone());
        state.note_resting_place(registers.restart_point());
        os::lock(&self.lot).push(Parked {
            registers: registers.clone(),
            state,
            name: nix::sys::prctl::get_name().ok(),
            time: self.thread.time(),
            tid: self.thread.tid.swap(-1, SeqCst),
            blocked: self.thread.blocked.load(Relaxed),
            scheduling: self.thread.scheduling().clone(),
            is_asleep: self.state.sleeps_at == Some(registers.restart_point()),
        });
    }

    /// Makes `parked` the threads of the snapshot that is about to be taken.
    pub fn keep_threads(&mut self, parked: Vec<Parked>) {
        self.state.waking = match parked.iter().all(|it| it.is_asleep) {
            _ if parked.is_empty() => Waking::Never,
            true => Waking::OnDemand,
            false => Waking::AtEntry,
        };
        self.parked = parked;
    }

    /// Starts the threads of the snapshot. An error needs a reset.
    #[cold]
    pub fn wake_threads(&mut self, guard: &MemoryGuard) -> Result<(), Error> {
        (self.state.waking, self.state.touched) = (Waking::Never, true);
        self.clear_cache();
        self.lend_context();
        self.resume_threads(guard, &self.parked, true)
    }

    /// An error needs a reset.
    pub fn resume_threads(
        &self,
        guard: &MemoryGuard,
        parked: &[Parked],
        are_from_setup: bool,
    ) -> Result<(), Error> {
        // All are listed before any runs, since one may signal another at once.
        let (mut listed, mut outcome) = (Vec::new(), Ok(()));
        for Parked { registers, state, tid, blocked, name, scheduling, time, .. } in parked {
            let mut task = self.sibling(guard);
            task.cpu.registers.copy_from(registers);
            task.state = ThreadState { sleeps_at: None, ..state.clone() };
            task.thread.is_from_setup.fetch_or(are_from_setup, Relaxed);
            task.thread.tid.store(*tid, Relaxed);
            task.thread.blocked.store(*blocked, Relaxed);
            task.thread.scheduling().clone_from(scheduling);
            task.thread.name().clone_from(name);
            *task.thread.meter() = Meter::at(*time);
            match task.enlist(None) {
                Ok(share) => listed.extend(share.map(|share| (task, share))),
                Err(error) => outcome = Err(error),
            }
        }
        for (task, share) in listed {
            match outcome {
                Ok(()) => outcome = task.spawn(share, [0; 2]).map(drop),
                Err(_) => task.delist(),
            }
        }
        outcome
    }
}
