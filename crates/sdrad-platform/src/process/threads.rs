//! Host: the threads of a child process that run the domain's code. Each stands for a thread of the
//! host's, and takes on its scheduling.

#![allow(unsafe_code)]

use std::ffi::c_int;

use sdrad_base::os::{self, MemoryPolicy, Scheduling};
use sdrad_base::{Error, ErrorKind};
use sdrad_sys::child::SLOT;

use super::channel::Channel;
use super::child::{Child, SLOTS};
use crate::guard::MemoryGuard;

/// A thread of the child that is not running the domain.
pub struct Idle {
    pub channel: Channel,
    pub tid: c_int,
    /// `None` while it has the scheduling that it started with.
    scheduling: Option<Scheduling>,
}

#[derive(Default)]
pub struct Stock {
    idle: Vec<Idle>,
    /// The slots of threads that have ended.
    vacant: Vec<Channel>,
    /// How many slots have had a thread, that of the child's first aside.
    used: usize,
}

impl Child {
    pub fn take_thread(&self, _: &MemoryGuard) -> Result<Idle, Error> {
        let Stock { idle, vacant, used } = &mut *os::lock(&self.threads);
        if let Some(thread) = idle.pop() {
            return Ok(thread);
        }
        let channel = match vacant.pop() {
            Some(channel) => channel,
            None if *used + 1 == SLOTS => {
                let what = format!("domain started more than {} threads", SLOTS - 2);
                return Err(Error::new(ErrorKind::ResourceLimit, what)
                    .help("the process back end has room for no more; use fewer threads"));
            }
            None => {
                *used += 1;
                // SAFETY: `start` has mapped all slots, and the caller has a `MemoryGuard`.
                unsafe { Channel::new(&self.arena, self.slots.start + *used * SLOT) }
            }
        };
        let flags = libc::CLONE_VM
            | libc::CLONE_FS
            | libc::CLONE_FILES
            | libc::CLONE_SIGHAND
            | libc::CLONE_THREAD;
        let stack = channel.open(true);
        let started = self.call(libc::SYS_clone, &[flags as usize, stack]);
        match started.and_then(|tid| self.wait_for(&channel).map(|()| tid as c_int)) {
            Ok(tid) => Ok(Idle { channel, tid, scheduling: None }),
            Err(errno) => {
                vacant.push(channel);
                Err(Error::no_thread(&std::io::Error::from_raw_os_error(errno.0)))
            }
        }
    }

    /// A thread whose scheduling has changed ends, since a lower priority cannot be undone.
    pub fn give_thread(&self, thread: Idle) {
        if thread.scheduling.is_none() {
            return os::lock(&self.threads).idle.push(thread);
        }
        let Ok(_guard) = MemoryGuard::host() else { return };
        let call = |number, argument: usize| {
            self.call_on(&thread.channel, |_| Vec::new(), number, |_| vec![argument])
        };
        // The kernel clears that word when the thread has ended, which gives the turn back.
        let turn = os::address_of(thread.channel.turn());
        if call(libc::SYS_set_tid_address, turn).and_then(|_| call(libc::SYS_exit, 0)).is_ok() {
            os::lock(&self.threads).vacant.push(thread.channel);
        }
    }

    /// Returns whether `thread` has got all of `wanted`.
    pub fn schedule(&self, thread: &mut Idle, wanted: &Scheduling) -> bool {
        let before = thread.scheduling.replace(wanted.clone());
        if before.as_ref() == Some(wanted) {
            return true;
        }
        let set_policy = |policy: &MemoryPolicy| {
            let arguments = |nodes| vec![policy.mode as usize, nodes, MemoryPolicy::MAX_NODE];
            let nodes = |_| policy.nodes.to_vec();
            self.call_on(&thread.channel, nodes, libc::SYS_set_mempolicy, arguments).is_ok()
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
