//! Host: a child process, and the system calls that its servants make for the host.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid};
use sdrad_base::Error;
use sdrad_base::kept::Kept;
use sdrad_base::os::{self, Errno, Key, WRITABLE, page_size};
use sdrad_sys::child::SLOT;

use super::channel::Channel;
use super::crew::Crew;
use super::launch;
use super::life::Status;
use super::servant::{self, Order, Servant, order};
use crate::arena::{Arena, Source};
use crate::guard::MemoryGuard;
use crate::interrupt::POLL;
use crate::seam::{Isolation, Life};

/// One each for the two servants, the caller, and every thread that the domain starts.
pub const SLOTS: usize = 1025;
/// The most that the child has of the host's memory at a time.
pub const WINDOW: usize = 256 << 20;
/// The slots, with room to align them, the servants' orders, and the window.
pub const ANNEX: usize = (SLOTS + 1) * SLOT + 2 * os::LARGEST_PAGE + WINDOW;
/// How often a wait checks that the child is alive.
pub const CHECK: Duration = Duration::from_millis(20);
/// A thread of the domain that takes this long to answer is stopped, or has a damaged channel.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// As that, for an order, which may free much memory.
const TIMEOUT: Duration = Duration::from_secs(60);
pub const GONE: Errno = Errno(libc::ESRCH);

pub(super) struct Lives {
    main: Status,
    /// The crew's process, while it has one of its own.
    pub crew: Option<Status>,
}

impl Lives {
    /// The process in which the domain's threads run.
    fn of_threads(&self) -> Status {
        self.crew.filter(|_| self.main.pid().is_some()).unwrap_or(self.main)
    }

    fn reap(&mut self) {
        self.main.reap(libc::WNOHANG);
        self.crew.iter_mut().for_each(|crew| crew.reap(libc::WNOHANG));
    }
}

pub struct Child {
    /// The parent's process id. A `fork` of the host must leave the child alone.
    owner: c_int,
    /// The host's user and group when the child got them.
    ids: (Uid, Gid),
    pub(super) isolation: Isolation,
    pub(super) lives: Mutex<Lives>,
    pub(super) arena: Arc<Arena>,
    pub slots: Range<usize>,
    pub orders: Range<usize>,
    pub window: Range<usize>,
    pub mapper: Servant,
    pub(super) steward: Servant,
    /// The number of the last order. It is held for each.
    desk: Mutex<u32>,
    /// For a hardened domain: the empty file whose offset tells what has become of an order.
    pub(super) receipt: Option<Kept>,
    /// It is locked before `desk`, and that before `lives`.
    pub(super) crew: Mutex<Crew>,
    /// How many crews have been dismissed.
    pub(super) generation: AtomicU64,
}

impl Child {
    /// Starts a child whose annex is that of `arena`, and lies in `memory` at the same offset.
    pub fn start(
        _: &MemoryGuard,
        arena: &Arc<Arena>,
        memory: &File,
        key: Option<Key>,
        isolation: Isolation,
    ) -> Result<Child, Error> {
        let slots = os::span(arena.annex().start.next_multiple_of(SLOT), SLOTS * SLOT);
        let orders = os::span(slots.end, 2 * page_size());
        let window = os::span(orders.end, WINDOW);
        let source = Source::file(libc::MAP_SHARED, memory.as_raw_fd(), slots.start);
        let annex = arena.annex_pages(&(slots.start..window.end));
        annex.map(&source, WRITABLE, key).map_err(Error::no_mapping)?;
        // SAFETY: the pages have just been mapped, and the annex is never changed again. Only an
        // armed thread changes an instance, and arming opens the key.
        let [mapper, steward] = [0, 1].map(|index| unsafe {
            Servant::new(
                orders.start + index * page_size(),
                Channel::new(arena, slots.start + index * SLOT),
            )
        });
        let receipt = isolation.code.is_hardened().then(launch::receipt).transpose()?;
        mapper.open(true, None);
        let main = Status::Alive(launch::fork(mapper.clone())?);
        let (desk, crew, generation) = Default::default();
        let child = Child {
            owner: os::pid(),
            ids: (Uid::effective(), Gid::effective()),
            isolation,
            lives: Mutex::new(Lives { main, crew: None }),
            arena: Arc::clone(arena),
            slots,
            orders,
            window,
            mapper,
            steward,
            desk,
            receipt,
            crew,
            generation,
        };
        // The child has no use for the host's key, so it maps its pages afresh.
        let share = |range: &Range<usize>, rights: c_int| {
            let flags = (libc::MAP_SHARED | libc::MAP_FIXED) as usize;
            let fd = source.fd as usize;
            order(
                libc::SYS_mmap,
                &[range.start, range.len(), rights as usize, flags, fd, range.start],
            )
        };
        let first = [
            launch::end_with_host(),
            share(&child.slots, WRITABLE),
            share(&child.orders, libc::PROT_READ),
        ];
        child
            .carry_out(&child.mapper, &first, &[])
            .map_err(|errno| child.explain("start", errno))?;
        Ok(child)
    }

    pub(super) fn explain(&self, step: &'static str, errno: Errno) -> Error {
        self.check().err().unwrap_or_else(|| launch::failed(step)(errno))
    }

    pub fn is_ours(&self) -> bool {
        self.owner == os::pid()
    }

    /// If the host has given up privileges since, the child must do nothing with them.
    pub fn has_hosts_ids(&self) -> bool {
        self.ids == (Uid::effective(), Gid::effective())
    }

    /// Waits until `is_done` has an answer. It is asked when the turn is back, and now and then.
    pub(super) fn wait_for<T>(
        &self,
        channel: &Channel,
        limit: Duration,
        wake: impl Fn(),
        is_done: impl Fn() -> Option<T>,
    ) -> Result<T, Errno> {
        let start = Instant::now();
        loop {
            channel.sleep(CHECK, None);
            if let Some(answer) = is_done() {
                return Ok(answer);
            }
            if start.elapsed() > limit {
                self.end();
            }
            self.check().map_err(|_| GONE)?;
            if channel.is_back() {
                std::thread::sleep(POLL);
            }
            wake();
        }
    }

    /// Has the mapper make a system call. Missing arguments are zero.
    pub fn call(&self, number: c_long, arguments: &[usize]) -> Result<usize, Errno> {
        self.carry_out(&self.mapper, &[order(number, arguments)], &[])
    }

    pub fn unmap(&self, ranges: impl Iterator<Item = Range<usize>>) -> Result<(), Errno> {
        let calls: Vec<Order> =
            ranges.map(|it| order(libc::SYS_munmap, &[it.start, it.len()])).collect();
        self.carry_out(&self.mapper, &calls, &[]).map(drop)
    }

    /// Has `servant` make `calls` up to the first that fails, with `data` at [`Servant::data`].
    /// Returns the last result.
    pub fn carry_out(
        &self,
        servant: &Servant,
        calls: &[Order],
        data: &[u64],
    ) -> Result<usize, Errno> {
        let mut number = os::lock(&self.desk);
        let receipt =
            self.receipt.as_ref().map(|it| it.get().map(File::as_raw_fd).ok_or(Errno(libc::EBADF)));
        let receipt = receipt.transpose()?;
        calls.chunks(servant::MOST).try_fold(0, |_, calls| {
            if self.life() != Life::Alive {
                return Err(GONE);
            }
            *number = *number % servant::NUMBERS + 1;
            if *number == servant.last_number() {
                *number = *number % servant::NUMBERS + 1;
            }
            servant.post(*number, calls, data, receipt);
            let result = || match receipt {
                Some(fd) => servant::read_receipt(os::offset(fd).ok()?, *number),
                None => servant.reply.is_back().then(|| os::check(servant.reply.result())),
            };
            // An order whose fate is unknown must not be followed by another.
            self.wait_for(&servant.reply, TIMEOUT, || servant.wake(), result)
                .inspect_err(|_| self.end())?
        })
    }

    /// The process of the domain's threads.
    pub fn pid(&self) -> Option<c_int> {
        self.while_alive(|pid| pid)
    }

    /// Runs `body` while the ids of the domain's threads cannot pass to another process. It gets
    /// that of theirs.
    pub fn while_alive<R>(&self, body: impl FnOnce(c_int) -> R) -> Option<R> {
        os::lock(&self.lives).of_threads().pid().map(body)
    }

    /// Stops the domain code that the thread `tid` runs.
    pub fn kick(&self, tid: c_int) {
        let kick = |pid: c_int| {
            let arguments = [pid as usize, tid as usize, libc::SIGURG as usize];
            // SAFETY: the call takes no pointer, and the process is our child.
            (unsafe { os::syscall(libc::SYS_tgkill, &arguments) }, arguments)
        };
        // A host that has given up its privileges since may not signal the child.
        if let Some((Err(Errno(libc::EPERM)), arguments)) = self.while_alive(kick) {
            let _ = self.call(libc::SYS_tgkill, &arguments);
        }
    }

    /// Fails if the child has ended, and then leaves no zombie.
    pub fn check(&self) -> Result<(), Error> {
        let mut lives = os::lock(&self.lives);
        lives.reap();
        lives.of_threads().check()
    }

    /// As [`Child::check`], but never waits for a thread that is ending the child.
    pub fn reap_if_ended(&self) -> bool {
        self.lives.try_lock().is_ok_and(|mut lives| {
            lives.reap();
            lives.of_threads().pid().is_none()
        })
    }

    /// Lets the child go on, if it has been stopped.
    pub fn resume(&self) {
        if let Ok(lives) = self.lives.try_lock() {
            lives.crew.iter().chain([&lives.main]).for_each(|it| _ = it.signal(Signal::SIGCONT));
        }
    }

    /// What the last check has found.
    pub fn life(&self) -> Life {
        match os::lock(&self.lives).of_threads() {
            Status::Alive(_) => Life::Alive,
            Status::Ended(_) => Life::Ended,
            Status::Dismissed => Life::Dismissed,
        }
    }

    pub fn end(&self) {
        let mut lives = os::lock(&self.lives);
        let before = lives.of_threads();
        lives.crew.iter_mut().for_each(|crew| crew.end(&self.steward));
        lives.main.end(&self.mapper);
        if before.pid().is_none() {
            lives.main = before;
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.is_ours() {
            self.end();
        }
    }
}
