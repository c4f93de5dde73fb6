//! Host: how the kernel schedules threads, and their clocks.

use std::ffi::c_int;
use std::time::Duration;

use crate::os::{Errno, address_of, address_of_mut, syscall};

/// The size of a set that holds as many CPUs as Linux can have.
pub const CPU_SET: usize = sdrad_sys::layout::FIRST_AFFINITY_SIZE;

/// The CPUs on which a thread may run. 0 is the calling thread.
pub fn affinity(tid: c_int) -> Result<Vec<u8>, Errno> {
    let mut set = vec![0; CPU_SET];
    // SAFETY: the kernel writes at most `CPU_SET` bytes.
    let length = unsafe {
        syscall(libc::SYS_sched_getaffinity, &[tid as usize, CPU_SET, address_of_mut(&mut *set)])
    }?;
    set.truncate(length);
    Ok(set)
}

/// 0 is the calling thread.
pub fn set_affinity(tid: c_int, set: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel only reads the set.
    unsafe { syscall(libc::SYS_sched_setaffinity, &[tid as usize, set.len(), address_of(set)]) }
        .map(drop)
}

/// Keeps the calling thread on some CPUs until it is dropped.
pub struct Affinity {
    before: Vec<u8>,
}

impl Affinity {
    pub fn apply(set: &[u8]) -> Result<Affinity, Errno> {
        let before = affinity(0)?;
        set_affinity(0, set).map(|()| Affinity { before })
    }
}

impl Drop for Affinity {
    fn drop(&mut self) {
        let _ = set_affinity(0, &self.before);
    }
}

/// A thread's nice value.
pub fn nice(tid: c_int) -> Result<c_int, Errno> {
    // SAFETY: the call takes no pointer.
    unsafe { syscall(libc::SYS_getpriority, &[libc::PRIO_PROCESS as usize, tid as usize]) }
        .map(|value| 20 - value as c_int)
}

/// 0 is the calling thread.
pub fn set_nice(tid: c_int, nice: c_int) -> Result<(), Errno> {
    // SAFETY: the call takes no pointer.
    unsafe {
        syscall(libc::SYS_setpriority, &[libc::PRIO_PROCESS as usize, tid as usize, nice as usize])
    }
    .map(drop)
}

/// A thread's policy and real-time priority. 0 is the calling thread.
pub fn scheduler(tid: c_int) -> Result<[c_int; 2], Errno> {
    let mut priority: c_int = 0;
    // SAFETY: the kernel writes one `sched_param`, which is one integer.
    unsafe {
        syscall(libc::SYS_sched_getparam, &[tid as usize, address_of_mut(&mut priority)])?;
        Ok([syscall(libc::SYS_sched_getscheduler, &[tid as usize])? as c_int, priority])
    }
}

pub fn set_scheduler(tid: c_int, [policy, priority]: [c_int; 2]) -> Result<(), Errno> {
    let arguments = [tid as usize, policy as usize, address_of(&priority)];
    // SAFETY: the kernel reads one `sched_param`, which is one integer.
    unsafe { syscall(libc::SYS_sched_setscheduler, &arguments) }.map(drop)
}

/// A thread's NUMA policy.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct MemoryPolicy {
    pub mode: c_int,
    /// A bit for each node.
    pub nodes: [u64; MemoryPolicy::WORDS],
}

impl MemoryPolicy {
    /// Room for as many nodes as Linux can have.
    pub const WORDS: usize = 16;
    /// The kernel's `maxnode` for that many, which is one more.
    pub const MAX_NODE: usize = MemoryPolicy::WORDS * 64 + 1;

    /// The calling thread's.
    pub fn get() -> Result<MemoryPolicy, Errno> {
        let mut policy = MemoryPolicy::default();
        let (mode, nodes) = (address_of_mut(&mut policy.mode), address_of_mut(&mut policy.nodes));
        // SAFETY: the kernel writes one integer, and `WORDS` words.
        unsafe { syscall(libc::SYS_get_mempolicy, &[mode, nodes, MemoryPolicy::MAX_NODE]) }?;
        Ok(policy)
    }

    /// Makes it the calling thread's.
    pub fn set(&self) -> Result<(), Errno> {
        let arguments = [self.mode as usize, address_of(&self.nodes), MemoryPolicy::MAX_NODE];
        // SAFETY: the kernel reads `WORDS` words.
        unsafe { syscall(libc::SYS_set_mempolicy, &arguments) }.map(drop)
    }
}

/// How a thread is scheduled. `None` leaves a setting as it is.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Scheduling {
    pub affinity: Option<Vec<u8>>,
    pub nice: Option<c_int>,
    /// The policy and the real-time priority.
    pub policy: Option<[c_int; 2]>,
    pub memory: Option<Box<MemoryPolicy>>,
}

impl Scheduling {
    /// The calling thread's.
    pub fn get() -> Scheduling {
        let (affinity, nice, policy) = (affinity(0).ok(), nice(0).ok(), scheduler(0).ok());
        Scheduling { affinity, nice, policy, memory: MemoryPolicy::get().ok().map(Box::new) }
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.affinity.is_some() || self.has_more_than_affinity()
    }

    #[inline]
    pub fn has_more_than_affinity(&self) -> bool {
        self.nice.is_some() || self.policy.is_some() || self.memory.is_some()
    }

    /// Sets as much as it can, and returns whether that was all. 0 is the calling thread, and only
    /// that one gets the NUMA policy.
    pub fn apply(&self, tid: c_int) -> bool {
        let results = [
            self.affinity.as_ref().map(|set| set_affinity(tid, set)),
            self.nice.map(|nice| set_nice(tid, nice)),
            self.policy.map(|policy| set_scheduler(tid, policy)),
            self.memory.as_ref().filter(|_| tid == 0).map(|policy| policy.set()),
        ];
        results.iter().flatten().all(Result::is_ok)
    }
}

/// The monotonic clock as of the last tick, which takes only a few loads to read.
#[inline]
pub fn last_tick() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn clock(id: c_int) -> Result<Duration, Errno> {
    let mut time = [0_u64; 2];
    // SAFETY: the kernel writes one `timespec`.
    unsafe { syscall(libc::SYS_clock_gettime, &[id as usize, address_of_mut(&mut time)]) }?;
    Ok(Duration::new(time[0], time[1] as u32))
}
