//! Host: the signals that are pending in a domain, and which of its threads takes each.
//!
//! A signal for the whole process goes to one thread that accepts it, and only that one is
//! interrupted. If the thread blocks it or ends first, it goes to another.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io::{Read, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use sdrad_base::os::{self, Errno, Resource};
use sdrad_platform::interrupt::State;

use crate::files::Descriptor;
use crate::instance::{Instance, Thread, TimerId};
use crate::signals::{FIRST_REAL_TIME, Info, bit};

/// The most signals, and the most timers, that a domain can have.
pub const MAX_QUEUED: usize = 4096;

struct Pending {
    info: Info,
    /// The thread that will take it. `None` while every thread blocks it.
    owner: Option<Arc<Thread>>,
    /// Whether it was sent to the process.
    is_shared: bool,
    timer: Option<TimerId>,
}

#[derive(Default)]
struct Queue {
    pending: Vec<Pending>,
    /// The `eventfd` behind each `signalfd`, and whether it is readable.
    readers: Vec<(Weak<Descriptor>, bool)>,
    /// For each timer, the overrun of the last signal that was taken.
    overruns: BTreeMap<TimerId, c_int>,
}

#[derive(Default)]
pub struct Signals {
    queue: Mutex<Queue>,
    /// The set of those that are pending for the process.
    shared: AtomicU64,
}

impl Pending {
    fn is_for(&self, thread: &Arc<Thread>) -> bool {
        self.owner.as_ref().is_some_and(|owner| Arc::ptr_eq(owner, thread))
    }
}

impl Instance {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        os::lock(&self.signals.queue)
    }

    /// The set of signals that are pending for the process.
    #[inline]
    pub fn shared_signals(&self) -> u64 {
        self.signals.shared.load(SeqCst)
    }

    pub fn has_pending_signals(&self) -> bool {
        !self.queue().pending.is_empty()
    }

    pub fn max_queued(&self) -> usize {
        let own = self.resources().settings.own_limit(Resource::RLIMIT_SIGPENDING);
        own.map_or(MAX_QUEUED, |limit| MAX_QUEUED.min(limit as usize))
    }

    /// Sends a signal to `target`, or to the process. `sender` is the thread that is in the monitor.
    pub fn send_signal(
        &self,
        info: Info,
        target: Option<&Arc<Thread>>,
        sender: Option<&Arc<Thread>>,
        timer: Option<TimerId>,
    ) -> Result<(), Errno> {
        let (signal, most) = (info.signal(), self.max_queued());
        let is_kept =
            target.unwrap_or(&self.threads.caller).blocked.load(SeqCst) & bit(signal) != 0;
        if !is_kept && self.process().actions.get(signal).ignores(signal) {
            return Ok(());
        }
        let mut queue = self.queue();
        let is_full = queue.pending.len() >= most;
        // A timer has one place in the queue, and so has each standard signal.
        let twin = queue.pending.iter_mut().find(|it| {
            let has_same_target = target.map_or(it.is_shared, |to| !it.is_shared && it.is_for(to));
            (it.info.signal(), it.timer) == (signal, timer) && has_same_target
        });
        match twin {
            Some(twin) if timer.is_some() => {
                twin.info.add_overruns(info.overruns().saturating_add(1));
                return Ok(());
            }
            Some(_) if signal < FIRST_REAL_TIME || (is_full && info.code() == libc::SI_USER) => {}
            _ if is_full
                && timer.is_none()
                && signal >= FIRST_REAL_TIME
                && info.code() != libc::SI_USER =>
            {
                return Err(Errno(libc::EAGAIN));
            }
            _ => queue.pending.push(Pending {
                info,
                owner: target.cloned(),
                is_shared: target.is_none(),
                timer,
            }),
        }
        self.route(queue, sender);
        Ok(())
    }

    /// Takes the first of `set` that is pending for `thread` or for the process.
    pub fn take_signal(&self, thread: &Arc<Thread>, set: u64) -> Option<Info> {
        let mut queue = self.queue();
        let fits =
            |it: &Pending| set & bit(it.info.signal()) != 0 && (it.is_shared || it.is_for(thread));
        let fitting = queue.pending.iter().enumerate().filter(|(_, it)| fits(it));
        let (index, _) = fitting.min_by_key(|(_, it)| (it.info.signal(), it.is_shared))?;
        let Pending { info, timer, .. } = queue.pending.remove(index);
        queue.overruns.extend(timer.map(|timer| (timer, info.overruns())));
        self.route(queue, Some(thread));
        Some(info)
    }

    /// Call this when `thread` has changed its mask, or has ended.
    pub fn reroute_signals(&self, thread: &Arc<Thread>) {
        self.route(self.queue(), Some(thread));
    }

    pub fn discard_signal(&self, signal: c_int) {
        let mut queue = self.queue();
        queue.pending.retain(|it| it.info.signal() != signal);
        self.route(queue, None);
    }

    /// Forgets a timer's signal and overrun.
    pub(super) fn forget_timer(&self, timer: TimerId) {
        let mut queue = self.queue();
        queue.pending.retain(|it| it.timer != Some(timer));
        queue.overruns.remove(&timer);
        self.route(queue, None);
    }

    pub fn overruns(&self, timer: TimerId) -> c_int {
        self.queue().overruns.get(&timer).copied().unwrap_or(0)
    }

    /// Keeps `reader` readable while a signal of its set is pending.
    pub fn watch_signals(&self, reader: &Arc<Descriptor>) {
        let mut queue = self.queue();
        let is_known = |it: Arc<Descriptor>| Arc::ptr_eq(&it.description, &reader.description);
        let known = queue.readers.iter().find(|it| it.0.upgrade().is_some_and(is_known));
        let is_readable = known.is_some_and(|it| it.1);
        if !queue.readers.iter().any(|it| it.0.ptr_eq(&Arc::downgrade(reader))) {
            queue.readers.push((Arc::downgrade(reader), is_readable));
        }
        self.route(queue, None);
    }

    /// A `signalfd` shows the signals for one thread only to that thread, so only while that polls.
    pub fn note_polling(&self, thread: &Arc<Thread>, is_polling: bool) {
        thread.is_polling.store(is_polling, SeqCst);
        if thread.pending.load(SeqCst) != 0 {
            self.reroute_signals(thread);
        }
    }

    /// For a reset, when only the caller is left.
    pub fn clear_signals(&self) {
        *self.queue() = Queue::default();
        self.signals.shared.store(0, Relaxed);
        self.threads.caller.pending.store(0, Relaxed);
    }

    /// Finds each signal a thread, publishes the sets, and interrupts those that have a new one.
    fn route(&self, mut queue: MutexGuard<'_, Queue>, current: Option<&Arc<Thread>>) {
        // Under the lock, so that the list has each thread to which an earlier pass gave a signal.
        let threads = self.threads.all();
        let set = |queue: &Queue, has: &dyn Fn(&Pending) -> bool| -> u64 {
            queue.pending.iter().filter(|it| has(it)).fold(0, |set, it| set | bit(it.info.signal()))
        };
        queue
            .pending
            .retain(|it| it.is_shared || it.owner.as_ref().is_some_and(|it| !it.has_ended()));
        // Before any mask is read. A thread that changes its mask then looks at this set.
        self.signals.shared.store(set(&queue, &|it| it.is_shared), SeqCst);
        // Between calls, the caller could take a signal only at the next one.
        let running = threads.iter().filter(|thread| thread.control.call().is_some());
        let candidates = current.into_iter().chain(running).chain(threads.first());
        for Pending { info, owner, .. } in queue.pending.iter_mut().filter(|it| it.is_shared) {
            let accepts = |thread: &&Arc<Thread>| thread.accepted() & bit(info.signal()) != 0;
            let present = owner.take().filter(|thread| thread.control.call().is_some());
            *owner = present
                .filter(|it| accepts(&it))
                .or_else(|| candidates.clone().find(accepts).cloned());
        }
        let has_news = |thread: &&Arc<Thread>| {
            let pending = set(&queue, &|it| it.is_for(thread));
            pending & !thread.pending.swap(pending, SeqCst) & thread.accepted() != 0
        };
        let woken: Vec<&Arc<Thread>> = threads.iter().filter(has_news).collect();
        let is_polling = |thread: &Arc<Thread>| thread.is_polling.load(SeqCst);
        let all = set(&queue, &|it| it.is_shared || it.owner.as_ref().is_some_and(is_polling));
        queue.readers.retain_mut(|(reader, is_readable)| {
            reader.upgrade().map(|reader| show(&reader, all, is_readable)).is_some()
        });
        drop(queue);
        for thread in woken.into_iter().filter(|it| current.is_none_or(|own| !Arc::ptr_eq(own, it)))
        {
            thread.control.request_interrupt(State::InMonitor);
        }
    }
}

/// The `eventfd` never blocks. A domain that writes to it only confuses itself.
fn show(reader: &Descriptor, pending: u64, is_readable: &mut bool) {
    let is_due = reader.description.signals.as_ref().is_some_and(|it| it.set() & pending != 0);
    match reader.file().filter(|_| std::mem::replace(is_readable, is_due) != is_due) {
        Some(mut file) if is_due => drop(file.write(&1_u64.to_ne_bytes())),
        Some(mut file) => drop(file.read(&mut [0; 8])),
        None => {}
    }
}
