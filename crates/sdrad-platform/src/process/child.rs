//! Host: the life of a child process, and the system calls that its first thread makes for the
//! host.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::fs::File;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sdrad_base::os::{self, Errno, Key, WRITABLE};
use sdrad_base::{Error, ErrorKind};
use sdrad_sys::child::SLOT;

use super::channel::Channel;
use super::launch;
use super::threads::Stock;
use crate::arena::{Arena, Source};
use crate::guard::MemoryGuard;
use crate::seam::Life;

/// One each for the child's first thread, the caller, and every thread that the domain starts.
pub const SLOTS: usize = 1024;
/// The addresses that the slots need, with room to align them.
pub const ANNEX: usize = (SLOTS + 1) * SLOT;
/// How often a wait checks that the child is alive.
pub const CHECK: Duration = Duration::from_millis(20);
/// A child that takes this long over one memory call is stopped, or has damaged its channel.
const TIMEOUT: Duration = Duration::from_secs(60);
const GONE: Errno = Errno(libc::ESRCH);

enum Status {
    /// The id stays this child's until it is reaped, which happens only under the lock.
    Alive(c_int),
    /// With the fatal signal, if any.
    Ended(Option<c_int>),
    /// The host has killed the child.
    Dismissed,
}

pub struct Child {
    /// The parent's process id. A `fork` of the host must leave the child alone.
    owner: c_int,
    life: Mutex<Status>,
    pub(super) arena: Arc<Arena>,
    pub slots: Range<usize>,
    control: Channel,
    /// Held for each use of `control`.
    turn: Mutex<()>,
    pub(super) threads: Mutex<Stock>,
}

impl Child {
    /// Starts a child whose slots are in the annex of `arena`, and in `memory` at the same offset.
    pub fn start(
        _: &MemoryGuard,
        arena: &Arc<Arena>,
        memory: &File,
        key: Option<Key>,
    ) -> Result<Child, Error> {
        let slots = os::span(arena.annex().start.next_multiple_of(SLOT), SLOTS * SLOT);
        let source = Source::file(libc::MAP_SHARED, memory.as_raw_fd(), slots.start);
        arena.annex_pages(&slots).map(&source, WRITABLE, key).map_err(Error::no_mapping)?;
        // SAFETY: the slot has just been mapped, and the annex is never changed again. Only an
        // armed thread changes an instance, and arming opens the key.
        let control = unsafe { Channel::new(arena, slots.start) };
        let life = Mutex::new(Status::Alive(launch::fork(control.clone(), control.open(false))?));
        let child = Child {
            owner: os::pid(),
            life,
            arena: Arc::clone(arena),
            slots,
            control,
            turn: Mutex::default(),
            threads: Mutex::default(),
        };
        // The child has no use for the host's key, so it maps its slots afresh.
        let (slots, flags) = (&child.slots, (libc::MAP_SHARED | libc::MAP_FIXED) as usize);
        let share =
            [slots.start, slots.len(), WRITABLE as usize, flags, source.fd as usize, slots.start];
        (child.wait_for(&child.control).and_then(|()| child.call(libc::SYS_mmap, &share)))
            .map_err(|errno| {
                child.check().err().unwrap_or_else(|| launch::failed("start")(errno))
            })?;
        Ok(child)
    }

    pub fn is_ours(&self) -> bool {
        self.owner == os::pid()
    }

    pub(super) fn wait_for(&self, channel: &Channel) -> Result<(), Errno> {
        let start = Instant::now();
        loop {
            channel.sleep(CHECK, None);
            if channel.is_back() {
                return Ok(());
            }
            if start.elapsed() > TIMEOUT {
                self.end();
            }
            self.check().map_err(|_| GONE)?;
            channel.wake();
        }
    }

    /// Makes a system call in the child. Missing arguments are zero.
    pub fn call(&self, number: c_long, arguments: &[usize]) -> Result<usize, Errno> {
        self.call_with(|_| Vec::new(), number, |_| arguments.to_vec())
    }

    /// As [`Child::call`], with data. Both closures get the data's address in the child.
    pub fn call_with(
        &self,
        data: impl FnOnce(usize) -> Vec<u64>,
        number: c_long,
        arguments: impl FnOnce(usize) -> Vec<usize>,
    ) -> Result<usize, Errno> {
        let _turn = os::lock(&self.turn);
        self.call_on(&self.control, data, number, arguments)
    }

    /// As [`Child::call_with`], on the stopped thread that has this channel.
    pub(super) fn call_on(
        &self,
        control: &Channel,
        data: impl FnOnce(usize) -> Vec<u64>,
        number: c_long,
        arguments: impl FnOnce(usize) -> Vec<usize>,
    ) -> Result<usize, Errno> {
        if self.life() != Life::Alive {
            return Err(GONE);
        }
        let (mut call, arguments): ([usize; 7], _) =
            ([number as usize, 0, 0, 0, 0, 0, 0], arguments(control.scratch()));
        call[1..=arguments.len()].copy_from_slice(&arguments);
        control.stage(&data(control.scratch()));
        control.ask(call);
        control.give(0);
        self.wait_for(control)?;
        os::check(control.result())
    }

    pub fn pid(&self) -> Option<c_int> {
        if let Status::Alive(pid) = *os::lock(&self.life) { Some(pid) } else { None }
    }

    /// Runs `body` while the child's ids cannot pass to another process. It gets that of the first.
    pub fn while_alive<R>(&self, body: impl FnOnce(c_int) -> R) -> Option<R> {
        if let Status::Alive(pid) = *os::lock(&self.life) { Some(body(pid)) } else { None }
    }

    /// Stops the domain code that the thread `tid` runs.
    pub fn kick(&self, tid: c_int) {
        let life = os::lock(&self.life);
        let Status::Alive(pid) = *life else { return };
        let arguments: [usize; 3] = [pid as usize, tid as usize, libc::SIGURG as usize];
        // SAFETY: the call takes no pointer, and the process is our child.
        let sent = unsafe { os::syscall(libc::SYS_tgkill, &arguments) };
        drop(life);
        // A host that has given up its privileges since may not signal the child.
        if sent == Err(Errno(libc::EPERM)) {
            let _ = self.call(libc::SYS_tgkill, &arguments);
        }
    }

    /// Fails if the child has ended, and then leaves no zombie.
    pub fn check(&self) -> Result<(), Error> {
        let mut life = os::lock(&self.life);
        life.reap(libc::WNOHANG);
        let signal = match *life {
            Status::Alive(_) => return Ok(()),
            Status::Ended(Some(libc::SIGSYS)) => {
                let what = "domain's process was killed by SIGSYS, as a seccomp filter does";
                return Err(Error::new(ErrorKind::Killed, what)
                    .help("the kernel's log names the system call; allow it in the filter"));
            }
            Status::Ended(signal) => signal,
            Status::Dismissed => {
                return Err(Error::new(ErrorKind::Killed, "domain's process had to be ended")
                    .help("it did not answer, or memory could not be mapped for it"));
            }
        };
        let how: String = signal.map_or("ended".into(), |it| format!("was killed by signal {it}"));
        Err(Error::new(ErrorKind::Killed, format!("domain's process {how}"))
            .help("look for a `kill`, or for the out-of-memory killer in the kernel's log"))
    }

    /// As [`Child::check`], but never waits for a thread that is ending the child.
    pub fn reap_if_ended(&self) -> bool {
        self.life.try_lock().is_ok_and(|mut life| {
            life.reap(libc::WNOHANG);
            !matches!(*life, Status::Alive(_))
        })
    }

    /// Lets the child go on, if it has been stopped.
    pub fn resume(&self) {
        if let Ok(Status::Alive(pid)) = self.life.try_lock().as_deref() {
            let _ = kill(Pid::from_raw(*pid), Signal::SIGCONT);
        }
    }

    /// What the last check has found.
    pub fn life(&self) -> Life {
        match *os::lock(&self.life) {
            Status::Alive(_) => Life::Alive,
            Status::Ended(_) => Life::Ended,
            Status::Dismissed => Life::Dismissed,
        }
    }

    pub fn end(&self) {
        let mut life = os::lock(&self.life);
        if !matches!(*life, Status::Alive(_)) {
            return;
        }
        while let Status::Alive(pid) = *life
            && kill(Pid::from_raw(pid), Signal::SIGKILL).is_err()
        {
            // The answer to another thread's request may overwrite this one.
            let control = &self.control;
            control.ask([libc::SYS_exit_group as usize, 0, 0, 0, 0, 0, 0]);
            control.give(0);
            std::thread::sleep(Duration::from_millis(1));
            life.reap(libc::WNOHANG);
        }
        life.reap(0);
        *life = Status::Dismissed;
    }
}

impl Status {
    fn reap(&mut self, options: c_int) {
        let Status::Alive(pid) = *self else { return };
        let mut status: MaybeUninit<c_int> = MaybeUninit::zeroed();
        // The child has no exit signal, so only a wait that asks for such children sees it.
        let options = (options | libc::__WALL) as usize;
        let arguments: [usize; 3] = [pid as usize, os::address_of_mut(&mut status), options];
        loop {
            // SAFETY: the kernel writes one integer to `status`, which starts as zero.
            let (reaped, status) =
                unsafe { (os::syscall(libc::SYS_wait4, &arguments), status.assume_init()) };
            match reaped {
                Ok(0) => return,
                Err(Errno(libc::EINTR)) => {}
                _ => {
                    return *self =
                        Status::Ended(libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status)));
                }
            }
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
