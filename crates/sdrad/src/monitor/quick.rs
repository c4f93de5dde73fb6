//! Host: repeats a frequent system call whose checks have just been made.
//!
//! The general path takes locks, and that costs as much as a fast call itself. But until a
//! domain with one thread makes some other call, its descriptors and its writable pages stay
//! as they are. Every policy allows these calls on a descriptor that the domain holds.

#![allow(unsafe_code, non_upper_case_globals)]

use std::ffi::{c_int, c_long};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use libc::*;

use super::table::AUDIT_ARCH_X86_64;
use crate::instance::task::{Mode, Task};
use crate::memory::arena;
use crate::os;

/// The descriptors and buffers that the general path has lately approved.
#[derive(Clone, Default)]
pub struct Recent {
    descriptors: [Option<c_int>; 4],
    /// Whole pages.
    targets: [Range<usize>; 4],
}

impl Recent {
    pub(super) fn add_descriptor(&mut self, fd: c_int) {
        self.descriptors[fd as usize % 4] = Some(fd);
    }

    pub(super) fn add_target(&mut self, range: &Range<usize>) {
        if !self.has_target(range) {
            self.targets.rotate_right(1);
            self.targets[0] = os::page_down(range.start)..os::page_up(range.end);
        }
    }

    #[inline(always)]
    fn has_descriptor(&self, fd: c_int) -> bool {
        self.descriptors[fd as usize % 4] == Some(fd)
    }

    #[inline(always)]
    fn has_target(&self, range: &Range<usize>) -> bool {
        self.targets.iter().any(|target| !target.is_empty() && os::encloses(target, range))
    }
}

/// Whether what is recent stays true across this call, and may be added to.
pub(super) fn keeps_recent(task: &Task, number: c_long) -> bool {
    matches!(
        number,
        SYS_read | SYS_pread64 | SYS_recvfrom | SYS_write | SYS_pwrite64 | SYS_sendto | SYS_poll
    ) && task.mode == Mode::Normal
        && task.state.child.is_none()
        && task.is_caller()
        && !task.shared.has_threads()
}

/// Makes the call at which `task` has stopped, if no check is needed. Returns whether it did.
#[inline(always)]
pub fn answer(task: &mut Task) -> bool {
    let raw: &sdrad_sys::Context = &task.context.raw;
    if raw.code != super::SYS_USER_DISPATCH || raw.arch != AUDIT_ARCH_X86_64 {
        return false;
    }
    let (number, recent): (usize, &Recent) = (task.context[REG_RAX], &task.state.recent);
    let [a, b, c, d, e, f] = task.context.syscall_arguments();
    let (fd, buffer): (c_int, Range<usize>) = (a as c_int, os::span(b, c));
    let is_source = || fd != STDERR_FILENO && task.shared.arena.owns(&buffer);
    let is_known: bool = match number as c_long {
        SYS_getppid | SYS_getuid | SYS_geteuid => task.state.child.is_none(),
        SYS_read | SYS_pread64 => recent.has_descriptor(fd) && recent.has_target(&buffer),
        SYS_recvfrom => e == 0 && recent.has_descriptor(fd) && recent.has_target(&buffer),
        SYS_write | SYS_pwrite64 => recent.has_descriptor(fd) && is_source(),
        SYS_sendto => {
            e == 0 && d as c_int & MSG_ZEROCOPY == 0 && recent.has_descriptor(fd) && is_source()
        }
        SYS_poll => return b == 1 && poll_one(task, a, c),
        _ => false,
    };
    // SAFETY: the descriptor and the buffer are the domain's, and it has no other thread.
    is_known && unsafe { finish(task, &[number, a, b, c, d, e, f]) }
}

#[inline(always)]
fn poll_one(task: &mut Task, address: usize, timeout: usize) -> bool {
    const SIZE: usize = size_of::<pollfd>();
    let (mut entry, recent): (pollfd, &Recent) =
        (pollfd { fd: -1, events: 0, revents: 0 }, &task.state.recent);
    let copy: usize = os::address_of_mut(&mut entry);
    // SAFETY: the entry is in the domain's memory, any bytes are a valid `pollfd`, and the
    // kernel gets the monitor's copy, whose descriptor is the domain's.
    unsafe {
        let done: bool = recent.has_target(&os::span(address, SIZE))
            && arena::copy(copy, address, SIZE)
            && recent.has_descriptor(entry.fd)
            && finish(task, &[SYS_poll as usize, copy, 1, timeout, 0, 0, 0]);
        if done && !arena::copy(address, copy, SIZE) {
            task.context[REG_RAX] = -EFAULT as usize;
        }
        done
    }
}

/// # Safety
/// The call is harmless with the host's rights.
#[inline(always)]
unsafe fn finish(task: &mut Task, call: &[usize; 7]) -> bool {
    // SAFETY: passed on to the caller. The thread is armed, or it would not be here.
    let result: isize = unsafe { sdrad_sys::sdrad_syscall(call, 0) };
    if result != sdrad_sys::SYSCALL_RESTART {
        task.context[REG_RAX] = result as usize;
        task.shared.system_calls.fetch_add(1, Relaxed);
    }
    result != sdrad_sys::SYSCALL_RESTART
}
