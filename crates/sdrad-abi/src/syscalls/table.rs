//! Host or domain: the system calls that the monitor knows.
//!
//! A row gives the call, its [arguments](Arg), its [action](Action), its [class](Class) under a
//! policy, and its flags. Calls that are alike share a row. One that this CPU lacks has a negative number.

use super::Action::{Fail, Forward, Handle, Never};
use super::Arg::{self, *};
use super::Class::*;
use super::Links::{Flags, Follows, Mask, Unlike};
use super::Need::{Lookup, Read, Write};
use super::Operand::{At, Plain};
use super::{
    BOOT, CACHED, CREATES, FORKED, Handler as H, IDLE, PATCHED, Row, SENDS, SOCKET_ADDRESS, WAITS,
};
use crate::arch::numbers::*;
use crate::hypercall::*;

const STAT: Arg = Out(size_of::<stat>());
const STATFS: Arg = Out(size_of::<statfs>());
const ADDRESS: Arg = Out(SOCKET_ADDRESS);
const EVENTS: Arg = OutArray(2, size_of::<epoll_event>());
const TIME: usize = size_of::<timespec>();
const LIMIT: Arg = Out(size_of::<rlimit>());
const TIMER: Arg = Out(size_of::<itimerspec>());

const PAST_KEYS: &str = "it could reach memory past the protection keys, so it is never allowed";
const RINGS: &str = "the monitor cannot check it; `Policy::allow_io_uring` gives the domain a process of its own, where it works";
const SIGNALS_HOST: &str =
    "it could send signals to the host; use `kill` for a program that the domain has started";
const WHOLE_PROCESS: &str = "it would change the whole process; do that in the host";

macro_rules! table {
    ($($($call:ident)|+: $args:tt $action:expr, $class:expr, $flags:expr;)*) => {
        &[$($(Row {
            number: $call,
            name: stringify!($call).split_at("SYS_".len()).1,
            args: &$args,
            action: $action,
            class: $class,
            flags: $flags,
        },)+)*]
    };
}

pub static TABLE: &[Row] = table! {
    // Data.
    SYS_read: [Fd, OutBytes(2), Int]
        Handle(H::Receive), Free, WAITS | BOOT | FORKED | PATCHED | CACHED | IDLE;
    SYS_pread64: [Fd, OutBytes(2), Int, Int]
        Handle(H::Receive), Free, WAITS | BOOT | FORKED | PATCHED | CACHED;
    SYS_recvfrom: [Fd, OutBytes(2), Int, Int, ADDRESS, OutAddressLength]
        Forward, Free, WAITS | FORKED | PATCHED | CACHED | IDLE;
    SYS_readv: [Fd, OutVector, Int] Handle(H::Receive), Free, WAITS | BOOT | FORKED | PATCHED | IDLE;
    SYS_preadv: [Fd, OutVector, Int, Int, Int] Handle(H::Receive), Free, WAITS;
    SYS_preadv2: [Fd, OutVector, Int, Int, Int, Int] Handle(H::Receive), Free, WAITS | IDLE;
    SYS_recvmsg: [Fd, Ptr, Int] Handle(H::ReceiveMessage), Free, WAITS | PATCHED | IDLE;
    SYS_recvmmsg: [Fd, Ptr, Int, Int, Ptr] Handle(H::Messages), Free, WAITS | IDLE;
    SYS_write: [Fd, InBytes, Int]
        Handle(H::Send), Free, WAITS | SENDS | BOOT | FORKED | PATCHED | CACHED;
    SYS_pwrite64: [SeekFd, InBytes, Int, Int]
        Handle(H::Send), Free, WAITS | SENDS | FORKED | PATCHED | CACHED;
    SYS_sendto: [Fd, InBytes, Int, Int, InAddress, Int]
        Handle(H::Send), Destination, WAITS | SENDS | FORKED | PATCHED | CACHED;
    SYS_writev: [Fd, InVector, Int]
        Handle(H::SendVector), Free, WAITS | SENDS | BOOT | FORKED | PATCHED;
    SYS_pwritev: [SeekFd, InVector, Int, Int, Int] Handle(H::SendVector), Free, WAITS | SENDS;
    SYS_pwritev2: [Fd, InVector, Int, Int, Int, Int] Handle(H::SendVector), Free, WAITS | SENDS;
    SYS_sendmsg: [Fd, Ptr, Int] Handle(H::SendMessage), Message, WAITS | SENDS | PATCHED;
    SYS_sendmmsg: [Fd, Ptr, Int, Int] Handle(H::Messages), Message, WAITS | SENDS;
    SYS_sendfile: [Fd, Fd, Out(8), Int] Forward, Free, WAITS;
    SYS_tee: [Fd, Fd, Int, Int] Forward, Free, WAITS;
    SYS_splice | SYS_copy_file_range: [Fd, Out(8), WrittenFd, Out(8), Int, Int]
        Forward, Free, WAITS;

    // Memory.
    SYS_brk: [Ptr] Handle(H::Break), Free, BOOT | FORKED | PATCHED;
    SYS_mmap: [Ptr, Int, Int, Int, Int, Int] Handle(H::Map), Free, BOOT | FORKED | PATCHED;
    SYS_munmap: [Ptr, Int] Handle(H::Unmap), Free, BOOT | FORKED | PATCHED;
    SYS_mprotect: [Ptr, Int, Int] Handle(H::Protect), Free, BOOT | FORKED | PATCHED;
    SYS_mremap: [Ptr, Int, Int, Int, Ptr] Handle(H::Remap), Free, BOOT | FORKED;
    SYS_madvise: [Ptr, Int, Int] Handle(H::Advise), Free, BOOT | FORKED | PATCHED;
    SYS_msync | SYS_mlock2: [Ptr, Int, Int] Handle(H::Inspect), Free, 0;
    SYS_mlock | SYS_munlock: [Ptr, Int] Handle(H::Inspect), Free, 0;
    SYS_mincore: [Ptr, Int, Ptr] Handle(H::Inspect), Free, BOOT;

    // Descriptors.
    SYS_open: [Text, Int, Int] Handle(H::Open), Opens, BOOT | FORKED;
    SYS_openat: [Dir, Text, Int, Int] Handle(H::Open), Opens, BOOT | FORKED | PATCHED;
    SYS_creat: [Text, Int] Handle(H::Open), Opens, FORKED;
    SYS_close: [Int] Handle(H::Close), Free, BOOT | FORKED | PATCHED;
    SYS_close_range: [Int, Int, Int] Handle(H::CloseRange), Free, FORKED;
    SYS_dup: [Fd] Handle(H::Duplicate), Free, FORKED;
    SYS_dup2: [Fd, Int] Handle(H::DuplicateTo), Free, FORKED;
    SYS_dup3: [Fd, Int, Int] Handle(H::DuplicateTo), Free, FORKED;
    SYS_fcntl: [Fd, Int, Ptr] Handle(H::Fcntl), Free, BOOT | FORKED | PATCHED;
    SYS_ioctl: [Fd, Int, Ptr] Handle(H::Ioctl), Free, FORKED | PATCHED;
    SYS_pipe: [Ptr] Handle(H::Pair), Whole, 0;
    SYS_pipe2: [Ptr, Int] Handle(H::Pair), Whole, 0;
    SYS_eventfd | SYS_epoll_create | SYS_epoll_create1 | SYS_inotify_init1: [Int]
        Forward, Whole, CREATES;
    SYS_eventfd2 | SYS_timerfd_create: [Int, Int] Forward, Whole, CREATES;
    SYS_inotify_init: [] Forward, Whole, CREATES;
    SYS_memfd_create: [Text, Int] Forward, Whole, CREATES;
    SYS_timerfd_settime: [OwnFd, Int, In(2 * TIME), TIMER] Forward, Free, 0;
    SYS_timerfd_gettime: [Fd, TIMER] Forward, Free, 0;
    SYS_inotify_add_watch: [OwnFd, Text, Int] Forward, Object(Plain(1), Read, Mask), 0;
    SYS_inotify_rm_watch: [OwnFd, Int] Forward, Free, 0;

    // Open files.
    SYS_lseek: [MovedFd, Int, Int] Forward, Free, BOOT | FORKED | PATCHED;
    SYS_fadvise64: [Fd, Int, Int, Int] Forward, Free, 0;
    SYS_readahead: [Fd, Int, Int] Forward, Free, 0;
    SYS_ftruncate: [ResizedFd, Int] Forward, Free, FORKED;
    SYS_fallocate: [ResizedFd, Int, Int, Int] Forward, Free, 0;
    SYS_fsync | SYS_fdatasync: [Fd] Forward, Free, WAITS | FORKED;
    SYS_sync: [] Forward, Whole, WAITS;
    SYS_syncfs: [Fd] Forward, Free, WAITS;
    SYS_sync_file_range: [Fd, Int, Int, Int] Forward, Free, WAITS;
    SYS_flock: [OwnFd, Int] Forward, Free, WAITS | FORKED;
    SYS_fstat: [Fd, STAT] Forward, Free, BOOT | FORKED | PATCHED;
    SYS_fstatfs: [Fd, STATFS] Forward, Free, BOOT | FORKED;
    SYS_getdents64: [Fd, OutBytes(2), Int] Handle(H::List), Free, BOOT | FORKED;
    SYS_getdents: [Fd, OutBytes(2), Int] Handle(H::List), Free, 0;
    SYS_flistxattr: [Fd, OutBytes(2), Int] Forward, Free, 0;
    SYS_fgetxattr: [Fd, Text, OutBytes(3), Int] Forward, Free, 0;
    SYS_fchmod: [OwnFd, Int] Forward, Attribute, FORKED;
    SYS_fchown: [OwnFd, Int, Int] Forward, Attribute, 0;
    SYS_fsetxattr: [OwnFd, Text, InBytes, Int, Int] Forward, Attribute, 0;
    SYS_fremovexattr: [OwnFd, Text] Forward, Attribute, 0;

    // Paths.
    SYS_stat: [Text, STAT] Forward, Object(Plain(0), Lookup, Follows), BOOT | FORKED;
    SYS_lstat: [Text, STAT] Forward, Object(Plain(0), Lookup, Unlike(SYS_stat)), BOOT | FORKED;
    SYS_newfstatat: [Dir, Text, STAT, Int]
        Forward, Object(At(1), Lookup, Flags(3)), BOOT | FORKED | PATCHED;
    SYS_statx: [Dir, Text, Int, Int, Out(256)]
        Forward, Object(At(1), Lookup, Flags(2)), BOOT | FORKED;
    SYS_statfs: [Text, STATFS] Forward, Object(Plain(0), Lookup, Follows), BOOT;
    SYS_access: [Text, Int] Forward, Object(Plain(0), Lookup, Follows), BOOT | FORKED;
    SYS_faccessat: [Dir, Text, Int] Forward, Object(At(1), Lookup, Follows), BOOT | FORKED;
    SYS_faccessat2: [Dir, Text, Int, Int] Forward, Object(At(1), Lookup, Flags(3)), BOOT | FORKED;
    SYS_readlink: [Text, OutBytes(2), Int] Forward, ReadLink(Plain(0)), BOOT | FORKED;
    SYS_readlinkat: [Dir, Text, OutBytes(3), Int] Forward, ReadLink(At(1)), BOOT | FORKED;
    SYS_getcwd: [OutBytes(1), Int] Handle(H::DirectoryName), Free, BOOT | FORKED;
    SYS_chdir: [Text] Handle(H::ChangeDirectory), Opens, BOOT | FORKED;
    SYS_fchdir: [Fd] Handle(H::ChangeDirectory), Free, BOOT | FORKED;
    SYS_listxattr: [Text, OutBytes(2), Int] Forward, Object(Plain(0), Read, Follows), 0;
    SYS_llistxattr: [Text, OutBytes(2), Int]
        Forward, Object(Plain(0), Read, Unlike(SYS_listxattr)), 0;
    SYS_getxattr: [Text, Text, OutBytes(3), Int] Forward, Object(Plain(0), Read, Follows), 0;
    SYS_lgetxattr: [Text, Text, OutBytes(3), Int]
        Forward, Object(Plain(0), Read, Unlike(SYS_getxattr)), 0;
    SYS_setxattr: [Text, Text, InBytes, Int, Int] Forward, Object(Plain(0), Write, Follows), 0;
    SYS_lsetxattr: [Text, Text, InBytes, Int, Int]
        Forward, Object(Plain(0), Write, Unlike(SYS_setxattr)), 0;
    SYS_removexattr: [Text, Text] Forward, Object(Plain(0), Write, Follows), 0;
    SYS_lremovexattr: [Text, Text] Forward, Object(Plain(0), Write, Unlike(SYS_removexattr)), 0;
    SYS_truncate: [Text, Int] Handle(H::Truncate), Opens, 0;
    SYS_chmod: [Text, Int] Forward, Object(Plain(0), Write, Follows), 0;
    SYS_fchmodat: [Dir, Text, Int] Forward, Object(At(1), Write, Follows), 0;
    SYS_chown: [Text, Int, Int] Forward, Object(Plain(0), Write, Follows), 0;
    SYS_lchown: [Text, Int, Int] Forward, Object(Plain(0), Write, Unlike(SYS_chown)), 0;
    SYS_fchownat: [Dir, Text, Int, Int, Int] Forward, Object(At(1), Write, Flags(4)), 0;
    SYS_utime: [Text, In(TIME)] Forward, Object(Plain(0), Write, Follows), 0;
    SYS_utimes: [Text, In(2 * TIME)] Forward, Object(Plain(0), Write, Follows), 0;
    SYS_futimesat: [Dir, Text, In(2 * TIME)] Forward, Object(At(1), Write, Follows), 0;
    SYS_utimensat: [Dir, Text, In(2 * TIME), Int] Forward, Object(At(1), Write, Flags(3)), 0;
    SYS_mkdir: [Text, Mode] Handle(H::Make), Make(Plain(0)), FORKED;
    SYS_mkdirat: [Dir, Text, Mode] Handle(H::Make), Make(At(1)), FORKED;
    SYS_mknod: [Text, Mode, Int] Handle(H::Make), Make(Plain(0)), 0;
    SYS_mknodat: [Dir, Text, Mode, Int] Handle(H::Make), Make(At(1)), 0;
    SYS_unlink | SYS_rmdir: [Text] Forward, Remove(Plain(0)), FORKED;
    SYS_unlinkat: [Dir, Text, Int] Forward, Remove(At(1)), FORKED;
    SYS_symlink: [Text, Text] Forward, Symlink(Plain(1)), 0;
    SYS_symlinkat: [Text, Dir, Text] Forward, Symlink(At(2)), 0;
    SYS_rename: [Text, Text] Forward, Rename(Plain(0), Plain(1)), 0;
    SYS_renameat: [Dir, Text, Dir, Text] Forward, Rename(At(1), At(3)), 0;
    SYS_renameat2: [Dir, Text, Dir, Text, Int] Forward, Rename(At(1), At(3)), 0;
    SYS_link: [Text, Text] Forward, Link(Plain(0), Plain(1)), 0;
    SYS_linkat: [Dir, Text, Dir, Text, Int] Forward, Link(At(1), At(3)), 0;

    // Sockets.
    SYS_socket: [Int, Int, Int] Handle(H::Socket), Socket, CREATES;
    SYS_socketpair: [Int, Int, Int, Ptr] Handle(H::Pair), Whole, 0;
    SYS_bind: [OwnFd, InAddress, Int] Handle(H::Bind), Bind, 0;
    SYS_connect: [OwnFd, InAddress, Int] Forward, Connect, WAITS;
    SYS_listen: [OwnFd, Int] Forward, Listen, 0;
    SYS_accept: [Fd, ADDRESS, Out(4)] Handle(H::Accept), Free, WAITS | CREATES | IDLE;
    SYS_accept4: [Fd, ADDRESS, Out(4), Int] Handle(H::Accept), Free, WAITS | CREATES | IDLE;
    SYS_shutdown: [OwnFd, Int] Forward, Free, FORKED;
    SYS_getsockname | SYS_getpeername: [Fd, ADDRESS, Out(4)] Forward, Free, 0;
    SYS_getsockopt: [Fd, Int, Int, Ptr, Out(4)] Handle(H::SocketOption), Free, 0;
    SYS_setsockopt: [OwnFd, Int, Int, Ptr, Int] Handle(H::SocketOption), SetOption, 0;

    // Waiting.
    SYS_futex: [Ptr, Int, Int, Ptr, Ptr, Int]
        Handle(H::Futex), Free, WAITS | BOOT | FORKED | PATCHED | IDLE;
    SYS_poll: [Ptr, Int, Int] Handle(H::Poll), Free, WAITS | BOOT | PATCHED | CACHED | IDLE;
    SYS_ppoll: [Ptr, Int, Ptr, Ptr, Int] Handle(H::Poll), Free, WAITS | BOOT | PATCHED | IDLE;
    SYS_select: [Int, Ptr, Ptr, Ptr, Ptr] Handle(H::Select), Free, WAITS | BOOT | IDLE;
    SYS_pselect6: [Int, Ptr, Ptr, Ptr, Ptr, Ptr] Handle(H::Select), Free, WAITS | BOOT | PATCHED | IDLE;
    SYS_epoll_ctl: [OwnFd, Int, Fd, Ptr] Handle(H::Watch), Free, PATCHED;
    SYS_epoll_wait: [Fd, EVENTS, Int, Int] Forward, Free, WAITS | PATCHED | IDLE;
    SYS_epoll_pwait: [Fd, EVENTS, Int, Int, Ptr, Int]
        Handle(H::Epoll), Free, WAITS | PATCHED | IDLE;
    SYS_epoll_pwait2: [Fd, EVENTS, Int, In(TIME), Ptr, Int] Handle(H::Epoll), Free, WAITS | IDLE;
    SYS_nanosleep: [In(TIME), Out(TIME)] Forward, Free, WAITS | BOOT | FORKED | IDLE;
    SYS_clock_nanosleep: [Clock, Int, In(TIME), Out(TIME)]
        Handle(H::Sleep), Free, WAITS | BOOT | FORKED | IDLE;
    SYS_pause: [] Handle(H::Suspend), Free, WAITS | BOOT | FORKED | IDLE;
    SYS_rt_sigsuspend: [Ptr, Int] Handle(H::Suspend), Free, WAITS | BOOT | IDLE;
    SYS_sched_yield: [] Forward, Free, BOOT | FORKED | PATCHED | IDLE;

    // Signals.
    SYS_rt_sigaction: [Int, Ptr, Ptr, Int] Handle(H::SignalAction), Free, BOOT;
    SYS_rt_sigprocmask: [Int, Ptr, Ptr, Int] Handle(H::SignalMask), Free, BOOT;
    SYS_rt_sigpending: [Ptr, Int] Handle(H::SignalsPending), Free, 0;
    SYS_sigaltstack: [Ptr, Ptr] Handle(H::SignalStack), Free, BOOT | FORKED;
    SYS_rt_sigreturn: [] Handle(H::SignalReturn), Free, BOOT;
    SYS_kill | SYS_tkill: [Int, Int] Handle(H::Kill), Free, 0;
    SYS_tgkill: [Int, Int, Int] Handle(H::Kill), Free, BOOT;
    SYS_rt_sigqueueinfo: [Int, Int, Ptr] Handle(H::Kill), Free, 0;
    SYS_rt_tgsigqueueinfo: [Int, Int, Int, Ptr] Handle(H::Kill), Free, 0;
    SYS_rt_sigtimedwait: [Ptr, Ptr, Ptr, Int] Handle(H::SignalWait), Free, WAITS | BOOT | IDLE;
    SYS_signalfd: [Int, Ptr, Int] Handle(H::SignalDescriptor), Whole, 0;
    SYS_signalfd4: [Int, Ptr, Int, Int] Handle(H::SignalDescriptor), Whole, 0;

    // Timers.
    SYS_alarm: [Int] Handle(H::IntervalTimer), Free, 0;
    SYS_getitimer: [Int, Ptr] Handle(H::IntervalTimer), Free, 0;
    SYS_setitimer: [Int, Ptr, Ptr] Handle(H::IntervalTimer), Free, 0;
    SYS_timer_create: [Int, Ptr, Ptr] Handle(H::Timer), Free, 0;
    SYS_timer_settime: [Int, Int, Ptr, Ptr] Handle(H::Timer), Free, 0;
    SYS_timer_gettime: [Int, Ptr] Handle(H::Timer), Free, 0;
    SYS_timer_getoverrun | SYS_timer_delete: [Int] Handle(H::Timer), Free, 0;

    // Message queues.
    SYS_mq_open: [Text, Int, Mode, Ptr] Handle(H::Queue), Whole, CREATES;
    SYS_mq_unlink: [Text] Forward, Whole, 0;
    SYS_mq_timedsend: [Fd, InBytes, Int, Int, In(TIME)] Forward, Free, WAITS | SENDS;
    SYS_mq_timedreceive: [Fd, OutBytes(2), Int, Out(4), In(TIME)] Forward, Free, WAITS | IDLE;
    SYS_mq_getsetattr: [OwnFd, Ptr, Out(size_of::<mq_attr>())] Forward, Free, 0;

    // Threads and processes.
    SYS_clone: [Int, Ptr, Ptr, Ptr, Ptr] Handle(H::Clone), Clone, BOOT;
    SYS_fork | SYS_vfork: [] Handle(H::Spawn), Program, 0;
    SYS_execve: [Ptr, Ptr, Ptr] Handle(H::Spawn), Program, 0;
    SYS_execveat: [Int, Ptr, Ptr, Ptr, Int] Handle(H::Spawn), Program, 0;
    SYS_wait4: [Int, Ptr, Int, Ptr] Handle(H::Wait), Free, 0;
    SYS_waitid: [Int, Int, Ptr, Int, Ptr] Handle(H::Wait), Free, 0;
    SYS_exit | SYS_exit_group: [Int] Handle(H::Exit), Free, BOOT;
    SYS_gettid: [] Handle(H::ThreadId), Free, BOOT | PATCHED;
    SYS_set_tid_address: [Ptr] Handle(H::ThreadId), Free, BOOT;
    SYS_set_robust_list: [Ptr, Int] Handle(H::RobustList), Free, BOOT | FORKED;
    SYS_arch_prctl: [Int, Ptr] Handle(H::ThreadPointer), Free, BOOT;
    SYS_prctl: [Int, Ptr, Ptr, Ptr, Ptr] Handle(H::Prctl), Free, BOOT | FORKED;
    SYS_umask: [Int] Handle(H::Umask), Free, BOOT | FORKED;
    SYS_getrlimit | SYS_setrlimit: [Int, Ptr] Handle(H::Limits), Free, BOOT | FORKED;
    SYS_prlimit64: [Int, Int, Ptr, LIMIT] Handle(H::Limits), Free, BOOT | FORKED;
    SYS_setuid | SYS_setgid: [Int] Handle(H::Credentials), Free, FORKED;
    SYS_setreuid | SYS_setregid: [Int, Int] Handle(H::Credentials), Free, FORKED;
    SYS_setresuid | SYS_setresgid: [Int, Int, Int] Handle(H::Credentials), Free, FORKED;

    // Facts of the process and the machine.
    SYS_getpid | SYS_getppid | SYS_getuid | SYS_geteuid: [] Forward, Free, BOOT | FORKED | PATCHED;
    SYS_getgid | SYS_getegid: [] Forward, Free, BOOT | FORKED;
    SYS_getresuid | SYS_getresgid: [Out(4), Out(4), Out(4)] Forward, Free, FORKED;
    SYS_getgroups: [Int, OutArray(0, 4)] Forward, Free, FORKED;
    SYS_capget: [Out(8), Out(24)] Forward, Free, BOOT | FORKED;
    SYS_getpgrp: [] Forward, Free, 0;
    SYS_getpgid | SYS_getsid | SYS_sched_get_priority_max | SYS_sched_get_priority_min: [Int]
        Forward, Free, BOOT;
    SYS_getrusage: [Int, Out(size_of::<rusage>())] Handle(H::CpuTime), Free, BOOT;
    SYS_times: [Out(size_of::<tms>())] Handle(H::CpuTime), Free, 0;
    SYS_uname: [Out(size_of::<utsname>())] Forward, Free, BOOT | FORKED;
    SYS_sysinfo: [Out(size_of::<sysinfo>())] Forward, Free, BOOT | FORKED;
    SYS_getcpu: [Out(4), Out(4), Ptr] Forward, Free, BOOT;
    SYS_getrandom: [OutBytes(1), Int, Int] Handle(H::Random), Free, BOOT | FORKED | PATCHED;
    SYS_clock_gettime: [Clock, Out(TIME)] Handle(H::CpuTime), Free, BOOT | FORKED;
    SYS_clock_getres: [Clock, Out(TIME)] Forward, Free, BOOT;
    SYS_gettimeofday: [Out(TIME), Out(8)] Forward, Free, BOOT | FORKED;
    SYS_time: [Out(8)] Forward, Free, BOOT | FORKED;

    // Scheduling.
    SYS_getpriority: [Int, Int] Handle(H::Priority), Free, BOOT;
    SYS_setpriority: [Int, Int, Int] Handle(H::Priority), Free, BOOT;
    SYS_sched_getaffinity: [Thread, Int, OutBytes(1)] Handle(H::Affinity), Free, BOOT;
    SYS_sched_setaffinity: [Thread, Int, Ptr] Handle(H::Affinity), Free, BOOT;
    SYS_sched_getparam: [Thread, Out(4)] Handle(H::Scheduler), Free, BOOT;
    SYS_sched_setparam: [Thread, Ptr] Handle(H::Scheduler), Free, BOOT;
    SYS_sched_getscheduler: [Thread] Handle(H::Scheduler), Free, BOOT;
    SYS_sched_setscheduler: [Thread, Int, Ptr] Handle(H::Scheduler), Free, BOOT;
    SYS_sched_rr_get_interval: [Thread, Out(TIME)] Forward, Free, BOOT;
    SYS_get_mempolicy: [Out(4), Ptr, Int, Int, Int] Handle(H::MemoryPolicy), Free, BOOT;
    SYS_set_mempolicy: [Int, Ptr, Int] Handle(H::MemoryPolicy), Free, BOOT;
    SYS_mbind: [Ptr, Int, Int, Ptr, Int, Int] Handle(H::MemoryPolicy), Free, BOOT;

    // As for a process without the privilege.
    SYS_mlockall: [Int] Handle(H::Privileged), Free, 0;
    SYS_clock_settime: [Int, Ptr] Handle(H::Privileged), Free, 0;
    SYS_munlockall | SYS_settimeofday: [] Fail(EPERM), Free, 0;

    // Hypercalls.
    SYS_SDRAD_READY: [Ptr] Handle(H::Ready), Free, BOOT;
    SYS_SDRAD_PANIC: [] Handle(H::Panic), Free, BOOT | FORKED;
    SYS_SDRAD_RELOCATE: [Ptr] Handle(H::Relocate), Free, FORKED;
    SYS_SDRAD_SIZE: [] Handle(H::WritableSize), Free, FORKED;
    SYS_SDRAD_INVALID: [] Handle(H::InvalidValue), Free, FORKED;
    SYS_SDRAD_CALLBACK: [Ptr, Ptr, Int] Handle(H::Callback), Free, 0;
    SYS_SDRAD_SERVICE: [Int, Ptr, Ptr] Handle(H::Service), Free, BOOT;
    SYS_SDRAD_DATA: [Int, Int, Int] Handle(H::Data), Free, 0;
    SYS_SDRAD_CHILD: [Int, Int, Ptr] Handle(H::Child), Free, 0;

    // Never allowed. Between `fork` and `execve`, the monitor notes some of the last kind instead.
    SYS_process_vm_readv | SYS_process_vm_writev | SYS_process_madvise | SYS_ptrace
        | SYS_userfaultfd | SYS_vmsplice | SYS_shmat | SYS_shmdt | SYS_remap_file_pages | SYS_pkey_alloc
        | SYS_pkey_free | SYS_pkey_mprotect | SYS_seccomp | SYS_modify_ldt | SYS_set_thread_area
        | SYS_personality | SYS_iopl | SYS_ioperm | SYS_pidfd_getfd: [] Never(PAST_KEYS), Free, 0;
    SYS_io_uring_setup | SYS_io_uring_enter | SYS_io_uring_register: [] Never(RINGS), Free, 0;
    SYS_pidfd_send_signal: [] Never(SIGNALS_HOST), Free, 0;
    SYS_setpgid: [Int, Int] Never(WHOLE_PROCESS), Free, 0;
    SYS_chroot | SYS_pivot_root | SYS_mount | SYS_umount2 | SYS_unshare | SYS_setns | SYS_setfsuid
        | SYS_setfsgid | SYS_setgroups | SYS_capset | SYS_setsid
        | SYS_landlock_restrict_self: [] Never(WHOLE_PROCESS), Free, 0;
};
