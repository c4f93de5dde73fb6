//! Host: the list of system calls that a domain may make.
//!
//! A call is emulated, passed on by its signature, or denied. Any other gets
//! `ENOSYS`, so that a library falls back as it would on an older kernel.

#![allow(unsafe_code, non_upper_case_globals)]

use std::ffi::c_long;

use libc::*;

use super::call::{Call, denied};
use super::{
    Reply, Stop, control, descriptors, identity, mappings, open, signals, threads, transmit,
    waiting,
};
use crate::error::{Error, ErrorKind};
use crate::inside::{
    SYS_SDRAD_INVALID, SYS_SDRAD_READY, SYS_SDRAD_SIZE, SYS_SDRAD_TWIN, SYS_SDRAD_WRONG_THREAD,
};
use crate::instance::task::Halt;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const X32_BIT: c_long = 0x4000_0000;
/// The most that the kernel writes for a socket address.
pub const SOCKET_ADDRESS: usize = size_of::<sockaddr_storage>();

pub(super) fn dispatch(call: &mut Call<'_>) -> Reply {
    if call.task.context.raw.arch != AUDIT_ARCH_X86_64 || call.number & X32_BIT != 0 {
        return Err(denied(
            "make a 32-bit or x32 system call",
            "only the 64-bit interface is allowed",
        ));
    }
    if call.booting() && !needed_for_loading(call.number) {
        // glibc takes ENOSYS from these two as leave to do without them.
        let optional: bool = matches!(call.number, SYS_rseq | SYS_clone3);
        return Err(Stop::Errno(if optional { ENOSYS } else { EPERM }));
    }
    match call.number {
        SYS_read | SYS_pread64 | SYS_recvfrom => transmit::receive(call),
        SYS_write | SYS_pwrite64 | SYS_sendto => transmit::send(call),
        SYS_readv | SYS_preadv | SYS_preadv2 => transmit::receive_vector(call),
        SYS_writev | SYS_pwritev | SYS_pwritev2 => transmit::send_vector(call),
        SYS_recvmsg => transmit::receive_message(call),
        SYS_sendmsg => transmit::send_message(call),
        SYS_sendmmsg | SYS_recvmmsg => transmit::several_messages(call),

        SYS_brk => mappings::set_break(call),
        SYS_mmap | SYS_munmap | SYS_mprotect | SYS_mremap => mappings::change(call),
        SYS_madvise => mappings::advise(call),
        SYS_msync | SYS_mincore | SYS_mlock | SYS_mlock2 | SYS_munlock => mappings::inspect(call),

        SYS_open | SYS_openat | SYS_creat => open::open(call),
        SYS_truncate => open::truncate(call),
        SYS_close => descriptors::close(call),
        SYS_close_range => descriptors::close_range(call),
        SYS_dup => descriptors::duplicate(call, 0),
        SYS_dup2 | SYS_dup3 => descriptors::duplicate_to(call),
        SYS_pipe | SYS_pipe2 | SYS_socketpair => descriptors::pair(call),
        SYS_socket => descriptors::socket(call),
        SYS_accept | SYS_accept4 => descriptors::accept(call),
        SYS_fcntl => control::fcntl(call),
        SYS_ioctl => control::ioctl(call),
        SYS_setsockopt | SYS_getsockopt => control::socket_option(call),

        SYS_futex => waiting::futex(call),
        SYS_poll | SYS_ppoll => waiting::poll(call),
        SYS_select | SYS_pselect6 => waiting::select(call),
        SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 => waiting::epoll(call),
        SYS_pause | SYS_rt_sigsuspend => waiting::suspend(call),

        SYS_rt_sigaction => signals::action(call),
        SYS_rt_sigprocmask => signals::mask(call),
        SYS_rt_sigpending => signals::pending(call),
        SYS_sigaltstack => signals::alternate_stack(call),
        SYS_rt_sigreturn => signals::return_from_handler(call),
        SYS_kill | SYS_tkill | SYS_tgkill => signals::send(call),

        SYS_clone => threads::clone(call),
        SYS_exit | SYS_exit_group => threads::exit(call),
        SYS_gettid | SYS_set_tid_address => threads::identify(call),
        SYS_arch_prctl => identity::segment_base(call),
        SYS_prctl => identity::prctl(call),
        SYS_umask => identity::umask(call),
        SYS_prlimit64 => identity::limits(call),
        // A domain has no child processes, and shares its caller's scheduling.
        SYS_wait4 | SYS_waitid => Err(Stop::Errno(ECHILD)),
        SYS_sched_setaffinity | SYS_sched_setscheduler | SYS_sched_setparam | SYS_setpriority => {
            Err(Stop::Errno(EPERM))
        }
        // The calling thread's list is the host's.
        SYS_set_robust_list => Ok(0),

        SYS_SDRAD_READY if call.booting() => Err(Stop::Halt(Halt::Finished)),
        SYS_SDRAD_TWIN => mappings::twin(call),
        SYS_SDRAD_SIZE => Ok(call.shared().memory().writable_size()),
        SYS_SDRAD_INVALID => Err(Error::invalid(&call.shared().message().unwrap_or_default()).into()),
        SYS_SDRAD_WRONG_THREAD => Err(Error::new(ErrorKind::Unsupported, "domain called a callback")
            .help("only the thread that made the call can; have the library's threads queue their results")
            .into()),
        sdrad_sys::SYS_SDRAD_PANIC => Err(Error::panicked(call.shared().message()).into()),
        number => match (signature(number), refusal(number)) {
            (Some((kind, arguments)), _) => pass(call, kind, arguments),
            (None, Some((name, help))) => Err(denied(format_args!("call {name}"), help)),
            (None, None) => Err(Stop::Errno(ENOSYS)),
        },
    }
}

/// Constructors run again in each instance, and must not repeat their effects.
#[rustfmt::skip]
fn needed_for_loading(number: c_long) -> bool {
    matches!(number,
        SYS_brk | SYS_mmap | SYS_munmap | SYS_mprotect | SYS_mremap | SYS_madvise
        // These refuse to write, or to use the host's descriptors, during a boot.
        | SYS_open | SYS_openat | SYS_close | SYS_read | SYS_pread64 | SYS_readv | SYS_lseek
        | SYS_write | SYS_writev | SYS_fcntl | SYS_getdents64 | SYS_futex
        | SYS_stat | SYS_lstat | SYS_fstat | SYS_newfstatat | SYS_statx | SYS_statfs | SYS_fstatfs
        | SYS_access | SYS_faccessat | SYS_faccessat2 | SYS_readlink | SYS_readlinkat | SYS_getcwd
        | SYS_arch_prctl | SYS_set_tid_address | SYS_set_robust_list | SYS_exit | SYS_exit_group
        | SYS_rt_sigaction | SYS_rt_sigprocmask | SYS_sigaltstack | SYS_rt_sigreturn | SYS_tgkill
        | SYS_getpid | SYS_getppid | SYS_gettid | SYS_getuid | SYS_geteuid | SYS_getgid | SYS_getegid
        | SYS_uname | SYS_sysinfo | SYS_getrlimit | SYS_prlimit64 | SYS_getrandom | SYS_getrusage
        | SYS_clock_gettime | SYS_clock_getres | SYS_gettimeofday | SYS_time | SYS_getcpu
        | SYS_sched_getaffinity | SYS_sched_yield | SYS_SDRAD_READY | sdrad_sys::SYS_SDRAD_PANIC)
}

/// What the monitor must know of an argument.
#[derive(Clone, Copy)]
enum Arg {
    /// A number or, in a prompt call, a pointer that the kernel only reads.
    Any,
    Fd,
    /// A descriptor that the host does not share.
    OwnFd,
    /// A descriptor or `AT_FDCWD`.
    Dir,
    /// Permissions, to which the domain's umask applies.
    Mode,
    /// A thread, for which the domain's own stands in.
    Thread,
    /// A buffer that the kernel reads, of so many bytes.
    In(usize),
    /// The same, with the length in the next argument.
    InBytes,
    /// A buffer that the kernel writes, of so many bytes.
    Out(usize),
    /// The same, with the length in the argument of this index.
    OutBytes(usize),
    /// An array of group ids, with the count in the first argument.
    OutGroups,
}

#[derive(Clone, Copy)]
enum Kind {
    Prompt,
    /// A prompt call that returns a new descriptor.
    Creates,
    /// It may wait, so its signature must list every pointer.
    Waits,
}

#[rustfmt::skip]
fn signature(number: c_long) -> Option<(Kind, &'static [Arg])> {
    use {Arg::*, Kind::*};
    const STAT: Arg = Out(size_of::<stat>());
    const STATFS: Arg = Out(size_of::<statfs>());
    const TIME: usize = size_of::<timespec>();
    const TIMER: usize = size_of::<itimerspec>();

    Some(match number {
        SYS_getpid | SYS_getppid | SYS_getuid | SYS_geteuid | SYS_getgid | SYS_getegid | SYS_getpgrp
        | SYS_getpgid | SYS_getsid | SYS_getpriority | SYS_sched_yield | SYS_sched_get_priority_max
        | SYS_sched_get_priority_min | SYS_access | SYS_unlink | SYS_rmdir | SYS_rename | SYS_link
        | SYS_symlink | SYS_chmod | SYS_chown | SYS_lchown | SYS_utime | SYS_utimes | SYS_setxattr
        | SYS_lsetxattr | SYS_removexattr | SYS_lremovexattr => (Prompt, &[]),
        SYS_lseek | SYS_fadvise64 | SYS_readahead => (Prompt, &[Fd]),
        SYS_fchmod | SYS_fchown | SYS_ftruncate | SYS_fallocate | SYS_fsetxattr | SYS_fremovexattr
        | SYS_bind | SYS_listen | SYS_shutdown | SYS_inotify_add_watch | SYS_inotify_rm_watch
            => (Prompt, &[OwnFd]),
        SYS_faccessat | SYS_faccessat2 | SYS_unlinkat | SYS_fchmodat | SYS_fchownat | SYS_utimensat
        | SYS_futimesat => (Prompt, &[Dir]),
        SYS_renameat | SYS_renameat2 | SYS_linkat => (Prompt, &[Dir, Any, Dir]),
        SYS_symlinkat => (Prompt, &[Any, Dir]),
        SYS_mkdir | SYS_mknod => (Prompt, &[Any, Mode]),
        SYS_mkdirat | SYS_mknodat => (Prompt, &[Dir, Any, Mode]),
        SYS_stat | SYS_lstat => (Prompt, &[Any, STAT]),
        SYS_fstat => (Prompt, &[Fd, STAT]),
        SYS_newfstatat => (Prompt, &[Dir, Any, STAT]),
        SYS_statx => (Prompt, &[Dir, Any, Any, Any, Out(256)]),
        SYS_statfs => (Prompt, &[Any, STATFS]),
        SYS_fstatfs => (Prompt, &[Fd, STATFS]),
        SYS_getdents | SYS_getdents64 | SYS_flistxattr => (Prompt, &[Fd, OutBytes(2)]),
        SYS_readlink | SYS_listxattr | SYS_llistxattr => (Prompt, &[Any, OutBytes(2)]),
        SYS_readlinkat => (Prompt, &[Dir, Any, OutBytes(3)]),
        SYS_getxattr | SYS_lgetxattr => (Prompt, &[Any, Any, OutBytes(3)]),
        SYS_fgetxattr => (Prompt, &[Fd, Any, OutBytes(3)]),
        SYS_getcwd | SYS_getrandom => (Prompt, &[OutBytes(1)]),
        SYS_getsockname | SYS_getpeername => (Prompt, &[Fd, Out(SOCKET_ADDRESS), Out(4)]),
        SYS_epoll_ctl => (Prompt, &[OwnFd, Any, Fd]),
        SYS_timerfd_settime => (Prompt, &[OwnFd, Any, Any, Out(TIMER)]),
        SYS_timerfd_gettime => (Prompt, &[Fd, Out(TIMER)]),
        SYS_clock_gettime | SYS_clock_getres | SYS_getrlimit => (Prompt, &[Any, Out(TIME)]),
        SYS_gettimeofday => (Prompt, &[Out(TIME), Out(8)]),
        SYS_time => (Prompt, &[Out(8)]),
        SYS_times => (Prompt, &[Out(size_of::<tms>())]),
        SYS_uname => (Prompt, &[Out(size_of::<utsname>())]),
        SYS_sysinfo => (Prompt, &[Out(size_of::<sysinfo>())]),
        SYS_getrusage => (Prompt, &[Any, Out(size_of::<rusage>())]),
        SYS_getresuid | SYS_getresgid => (Prompt, &[Out(4), Out(4), Out(4)]),
        SYS_getcpu => (Prompt, &[Out(4), Out(4)]),
        SYS_getgroups => (Prompt, &[Any, OutGroups]),
        SYS_sched_getaffinity => (Prompt, &[Thread, Any, OutBytes(1)]),
        SYS_sched_getparam => (Prompt, &[Thread, Out(4)]),
        SYS_sched_getscheduler => (Prompt, &[Thread]),

        SYS_eventfd | SYS_eventfd2 | SYS_epoll_create | SYS_epoll_create1 | SYS_timerfd_create
        | SYS_memfd_create | SYS_inotify_init | SYS_inotify_init1 => (Creates, &[]),

        SYS_fsync | SYS_fdatasync | SYS_sync_file_range | SYS_syncfs => (Waits, &[Fd]),
        SYS_flock => (Waits, &[OwnFd]),
        SYS_connect => (Waits, &[OwnFd, InBytes]),
        SYS_nanosleep => (Waits, &[In(TIME), Out(TIME)]),
        SYS_clock_nanosleep => (Waits, &[Any, Any, In(TIME), Out(TIME)]),
        SYS_sendfile => (Waits, &[Fd, Fd, Out(8)]),
        SYS_tee => (Waits, &[Fd, Fd]),
        SYS_splice | SYS_copy_file_range => (Waits, &[Fd, Out(8), Fd, Out(8)]),
        _ => return None,
    })
}

fn pass(call: &mut Call<'_>, kind: Kind, arguments: &[Arg]) -> Reply {
    for (index, argument) in arguments.iter().enumerate() {
        let value: usize = call.args[index];
        match *argument {
            Arg::Any => {}
            Arg::Fd => drop(call.hold(call.int(index))?),
            Arg::OwnFd => drop(call.hold_own(call.int(index))?),
            Arg::Dir => call.hold_directory(call.int(index))?,
            Arg::Mode => call.args[index] = identity::apply_umask(call, value),
            Arg::Thread => call.args[index] = threads::real_tid(call, value),
            Arg::In(length) => call.source(value, length)?,
            Arg::InBytes => call.source(value, call.args[index + 1])?,
            Arg::Out(length) => call.target(value, length)?,
            Arg::OutBytes(length) => call.target(value, call.args[length])?,
            Arg::OutGroups => call.target(value, 4 * call.int(0).max(0) as usize)?,
        }
    }
    match kind {
        Kind::Prompt => call.pass(),
        Kind::Creates => descriptors::create(call),
        // SAFETY: the signature of a call that waits lists each pointer and descriptor.
        Kind::Waits => unsafe { call.wait(call.number, call.args) },
    }
}

/// The calls that are never allowed, each with its name and what to do instead.
fn refusal(number: c_long) -> Option<(&'static str, &'static str)> {
    macro_rules! groups {
        ($($help:literal: $($call:ident)*;)*) => {
            match number {
                $($($call => Some((&stringify!($call)["SYS_".len()..], $help)),)*)*
                _ => None,
            }
        };
    }
    groups! {
        "it could reach memory past the protection keys, so it is never allowed":
            SYS_process_vm_readv SYS_process_vm_writev SYS_process_madvise SYS_ptrace SYS_userfaultfd
            SYS_io_uring_setup SYS_io_uring_enter SYS_io_uring_register SYS_vmsplice SYS_shmat
            SYS_shmdt SYS_remap_file_pages SYS_pkey_alloc SYS_pkey_free SYS_pkey_mprotect SYS_seccomp
            SYS_modify_ldt SYS_set_thread_area SYS_personality SYS_iopl SYS_ioperm SYS_pidfd_getfd;
        "a domain cannot start programs; start them from the host":
            SYS_fork SYS_vfork SYS_execve SYS_execveat;
        "it would send signals to the host's threads; to bound a call, use `Builder::timeout`":
            SYS_alarm SYS_setitimer SYS_rt_sigqueueinfo SYS_rt_tgsigqueueinfo SYS_pidfd_send_signal;
        "it would change the whole process; do that in the host":
            SYS_chdir SYS_fchdir SYS_chroot SYS_pivot_root SYS_mount SYS_umount2 SYS_unshare SYS_setns
            SYS_setuid SYS_setgid SYS_setreuid SYS_setregid SYS_setresuid SYS_setresgid SYS_setfsuid
            SYS_setfsgid SYS_setgroups SYS_capset SYS_setsid SYS_setpgid SYS_setrlimit SYS_mlockall
            SYS_munlockall SYS_landlock_restrict_self;
    }
}
