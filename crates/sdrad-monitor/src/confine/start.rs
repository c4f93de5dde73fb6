//! Host: starts a supervisor. It is a copy of the calling process, but no child of it, and is in a session
//! of its own. So the program's `wait`, its terminal and its signals are as they would be without it.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use libc::pid_t;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sdrad_base::Error;
use sdrad_base::os::{self, Errno, syscall};

use super::kernel::{Handle, Listener, Tracee};
use super::tracer::Tracer;
use super::tree::Tree;
use super::ways::Ways;
use super::{Confinement, Owner, filter, serve};
use crate::programs::{Entrance, Refusal};

const STACK: usize = 8 << 20;

/// What the process in between shares with its parent.
struct Birth {
    work: Option<(Confinement, Ways, Owner)>,
    link: RawFd,
    /// Whether it writes to this process's standard error.
    reports: bool,
    supervisor: Result<pid_t, Errno>,
}

/// Starts a supervisor, which waits for one process to enter.
pub fn prepare(confinement: Confinement, owner: Owner) -> Result<Entrance, Error> {
    let is_command = matches!(owner, Owner::Command(_));
    // If it is closed, the link takes its number.
    let reports = is_command && os::flags(libc::STDERR_FILENO).is_ok();
    let ways = Ways::new(&confinement, is_command);
    let (link, far_end) = os::unix_socket_pair(libc::SOCK_SEQPACKET, 0).map_err(Refusal::Start)?;
    let work = Some((confinement, ways, owner));
    let mut birth =
        Birth { work, link: far_end.as_raw_fd(), reports, supervisor: Err(Errno(libc::ECHILD)) };
    let supervisor = fork_twice(&mut birth).map_err(Refusal::Start)?;
    Ok(Entrance {
        link,
        supervisor,
        filter: filter::compile(&ways),
        asks: ways.asks,
        may_dump: !ways.guards,
    })
}

fn fork_twice(birth: &mut Birth) -> Result<pid_t, Errno> {
    extern "C" fn between(birth: *mut c_void) -> c_int {
        // SAFETY: the parent waits in `clone` meanwhile, so this process may stand in for its thread. That
        // includes running the handlers of `pthread_atfork`, which leave the allocator usable in the copy.
        let (birth, forked) = unsafe { (&mut *birth.cast::<Birth>(), libc::fork()) };
        if forked != 0 {
            birth.supervisor =
                if forked < 0 { Err(io::Error::last_os_error().into()) } else { Ok(forked) };
            return 0;
        }
        let (work, link, reports) = (birth.work.take(), birth.link, birth.reports);
        let _ = panic::catch_unwind(AssertUnwindSafe(|| {
            work.map(|work| supervise(work, link, reports))
        }));
        // SAFETY: none of the host's exit handlers may run here.
        unsafe { libc::_exit(0) }
    }

    let stack = os::map_anonymous(STACK, libc::PROT_READ | libc::PROT_WRITE)?;
    // No handler of the host's may run in either process.
    let mask = os::swap_signal_mask(u64::MAX);
    // SAFETY: the stack and `birth` outlive their use, because of CLONE_VFORK. The process has no exit signal,
    // so the host's `wait` does not see it.
    unsafe {
        let top = std::ptr::with_exposed_provenance_mut(stack.end);
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::CLONE_FS;
        match libc::clone(between, top, flags, std::ptr::from_mut(birth).cast()) {
            ..0 => birth.supervisor = Err(io::Error::last_os_error().into()),
            child => _ = syscall(libc::SYS_wait4, &[child as usize, 0, libc::__WALL as usize]),
        }
        os::unmap(&stack);
    }
    os::swap_signal_mask(mask);
    birth.supervisor
}

fn supervise(
    (confinement, ways, owner): (Confinement, Ways, Owner),
    link: RawFd,
    reports: bool,
) -> Result<(), Errno> {
    let (link, stderr) = leave_host(link, reports)?;
    let [first, its_link] = Entrance::receive(link.as_raw_fd())?;
    let handle = reach(first, its_link, ways.asks);
    Entrance::send(link.as_raw_fd(), [handle.as_ref().err().map_or(0, |errno| errno.0), 0])?;
    let handle = handle?;
    let (threads, waits, is_watched, has_own_umask) = Default::default();
    let stderr = stderr.into();
    let tree =
        Arc::new(Tree { confinement, ways, threads, waits, is_watched, has_own_umask, stderr });
    let tracer = Tracer::new(Arc::clone(&tree), first, owner);
    // It holds a descriptor for each thread that has asked it something.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    if ways.asks {
        // The tracer must be free meanwhile, since the process may stop before it has sent the number.
        let listener =
            move || Ok(Listener::new(handle.duplicate(Entrance::receive(link.as_raw_fd())?[0])?));
        serve::start(tree, listener)?;
    }
    tracer.run();
    Ok(())
}

/// Traces the process, and tries each other way in which the supervisor will reach it.
fn reach(process: pid_t, its_link: RawFd, asks: bool) -> Result<Handle, Errno> {
    if asks {
        os::filter::survey()?;
    }
    Tracee(process).seize()?;
    let handle = Handle::open(process, process)?;
    if asks {
        handle.duplicate(its_link)?;
    }
    Tracee(process).read_some(0, 1).map(|_| handle)
}

/// Gives up all that this process has of the host's, but the link, and standard error if it `reports` there.
fn leave_host(link: RawFd, reports: bool) -> Result<(OwnedFd, Option<File>), Errno> {
    extern "C" fn end_wait(_: c_int) {}

    let stderr = os::duplicate(libc::STDERR_FILENO, 3).ok().filter(|_| reports);
    let link = os::duplicate(link, 3)?;
    let mut kept: Vec<_> = stderr.iter().chain([&link]).map(|it| it.as_raw_fd() as usize).collect();
    kept.sort_unstable();
    let firsts = [0].into_iter().chain(kept.iter().map(|fd| fd + 1));
    // SAFETY: no owner of the other descriptors runs again in this process, which never returns to the host's
    // code. The handler does nothing.
    unsafe {
        for (first, end) in
            firsts.zip(kept.iter().copied().chain([u32::MAX as usize])).filter(|it| it.0 < it.1)
        {
            syscall(libc::SYS_close_range, &[first, end - 1])?;
        }
        // The message of a panic must not go to a file of the program's.
        let nothing = syscall(libc::SYS_eventfd2, &[0, libc::EFD_NONBLOCK as usize])?;
        (1..3).try_for_each(|_| syscall(libc::SYS_dup, &[nothing]).map(drop))?;
        syscall(libc::SYS_setsid, &[])?;
        syscall(libc::SYS_prctl, &[libc::PR_SET_DUMPABLE as usize, 0])?;
        syscall(libc::SYS_prctl, &[libc::PR_SET_NAME as usize, os::address_of(c"sdrad-run")])?;
        for (signal, handler) in
            [(libc::SIGCHLD, libc::SIG_DFL), (serve::CUT, end_wait as *const () as usize)]
        {
            let action = libc::sigaction { sa_sigaction: handler, ..std::mem::zeroed() };
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
    Ok((link, stderr.map(File::from)))
}
