//! Host: the threads of a child process that run the domain's code. Each stands for a thread of the
//! host's, and takes on its scheduling.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_base::os::{self, Errno, MemoryPolicy, Scheduling};
use sdrad_base::{Error, ErrorKind};
use sdrad_sys::child::SLOT;

use super::channel::Channel;
use super::child::{Child, GONE, PATIENCE, SLOTS};
use super::servant::{Order, order};
use crate::guard::MemoryGuard;
use crate::seam::Life;

/// A thread of the child that is not running the domain.
pub struct Idle {
    pub channel: Channel,
    pub tid: c_int,
    /// The crew that it belongs to.
    generation: u64,
    /// `None` while it has the scheduling that it started with.
    scheduling: Option<Scheduling>,
}

#[derive(Default)]
pub struct Stock {
    idle: Vec<Idle>,
    /// The slots of threads that have ended.
    vacant: Vec<Channel>,
    /// How many slots have had a thread, those of the servants aside.
    used: usize,
}

impl Child {
    pub fn take_thread(&self, _: &MemoryGuard) -> Result<Idle, Error> {
        let mut crew = self.crew()?;
        let Stock { idle, vacant, used } = &mut crew.threads;
        if let Some(thread) = idle.pop() {
            return Ok(thread);
        }
        let channel = match vacant.pop() {
            Some(channel) => channel,
            None if *used + 2 == SLOTS => {
                let what = format!("domain started more than {} threads", SLOTS - 3);
                return Err(Error::new(ErrorKind::ResourceLimit, what)
                    .help("the process back end has room for no more; use fewer threads"));
            }
            None => {
                *used += 1;
                // SAFETY: `start` has mapped all slots, and the caller has a `MemoryGuard`.
                unsafe { Channel::new(&self.arena, self.slots.start + (*used + 1) * SLOT) }
            }
        };
        let flags = libc::CLONE_VM
            | libc::CLONE_FS
            | libc::CLONE_FILES
            | libc::CLONE_SIGHAND
            | libc::CLONE_THREAD;
        channel.open();
        let clone = order(libc::SYS_clone, &[flags as usize, channel.stack_top()]);
        let started = self.carry_out(&self.steward, &[clone], &[]);
        let generation = self.generation.load(Relaxed);
        match started.and_then(|tid| self.await_turn(&channel).map(|()| tid as c_int)) {
            Ok(tid) => Ok(Idle { channel, tid, generation, scheduling: None }),
            Err(errno) => {
                vacant.push(channel);
                Err(Error::no_thread(&std::io::Error::from_raw_os_error(errno.0)))
            }
        }
    }

    fn await_turn(&self, channel: &Channel) -> Result<(), Errno> {
        self.wait_for(channel, PATIENCE, || channel.wake(), || channel.is_back().then_some(()))
    }

    /// Has a stopped thread make a system call, with `data` at [`Channel::scratch`].
    fn ask(&self, channel: &Channel, call: Order, data: &[u64]) -> Result<usize, Errno> {
        if self.life() != Life::Alive {
            return Err(GONE);
        }
        channel.stage(data);
        channel.ask(call);
        channel.give(0);
        self.await_turn(channel).and_then(|()| os::check(channel.result()))
    }

    /// Whether `thread` has gone with its crew.
    pub fn has_dismissed(&self, thread: &Idle) -> bool {
        thread.generation != self.generation.load(Relaxed)
    }

    /// A thread whose scheduling has changed ends, since a lower priority cannot be undone.
    pub fn give_thread(&self, thread: Idle) {
        if self.has_dismissed(&thread) {
            return;
        }
        if thread.scheduling.is_none() {
            return os::lock(&self.crew).threads.idle.push(thread);
        }
        let Ok(_guard) = MemoryGuard::host() else { return };
        let call =
            |number, argument: usize| self.ask(&thread.channel, order(number, &[argument]), &[]);
        // The kernel clears that word when the thread has ended, which gives the turn back.
        let turn = os::address_of(thread.channel.turn());
        if call(libc::SYS_set_tid_address, turn).and_then(|_| call(libc::SYS_exit, 0)).is_ok() {
            os::lock(&self.crew).threads.vacant.push(thread.channel);
        }
    }

    /// Returns whether `thread` has got all of `wanted`.
    pub fn schedule(&self, thread: &mut Idle, wanted: &Scheduling) -> bool {
        let before = thread.scheduling.replace(wanted.clone());
        if before.as_ref() == Some(wanted) {
            return true;
        }
        let set_policy = |policy: &MemoryPolicy| {
            let arguments =
                [policy.mode as usize, thread.channel.scratch(), MemoryPolicy::MAX_NODE];
            self.ask(&thread.channel, order(libc::SYS_set_mempolicy, &arguments), &policy.nodes)
                .is_ok()
        };
        let has_policy = wanted.memory.as_deref().is_none_or(set_policy);
        // The id came through memory that the domain can write.
        // SAFETY: the call takes no pointer, and with signal 0 it only asks.
        let is_childs = |pid: c_int| unsafe {
            os::syscall(libc::SYS_tgkill, &[pid as usize, thread.tid as usize]).is_ok()
        };
        self.while_alive(|pid| is_childs(pid) && wanted.apply(thread.tid)) == Some(true)
            && has_policy
    }
}
